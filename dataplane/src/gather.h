/* A bounded table of the datagrams whose fragments are coming in. */
#pragma once

#include "datagram.h"

enum stage { STAGE_FREE, STAGE_GATHERING, STAGE_JUDGING };

struct gathered {
    struct datagram_key key;
    uint8_t side;
    struct datagram datagram;
    enum stage stage;
    uint32_t next; /* in its bucket while gathering, or in the free list */
    uint32_t serial;
    uint64_t deadline;
};

struct gatherer {
    /* The caller sets these three before `gather_init`. */
    uint32_t capacity, seed;
    uint32_t timeouts_us[2]; /* IPv4, IPv6 */

    uint64_t held, timed_out, unclaimed; /* the last were complete */
    struct shelf shelf;
    struct gathered *entries; /* from 1 */
    uint32_t *buckets;
    uint32_t first_free, ever_used, swept;
};

bool gather_init(struct gatherer *gatherer, uint32_t memory_kib);
void gather_destroy(struct gatherer *gatherer);

/* Copies a fragment in, and gives its datagram's entry. Those of different sides never meet. */
enum outcome gather_add(struct gatherer *gatherer, const struct rte_mbuf *buffer,
                        const struct packet *packet, uint8_t side, uint64_t now,
                        struct gathered **entry);

/* A complete datagram takes no more fragments, and stays until the deadline. */
void gather_close(struct gatherer *gatherer, struct gathered *entry, uint64_t deadline);
void gather_discard(struct gatherer *gatherer, struct gathered *entry);

/* Drops every incomplete datagram, as timed out. */
void gather_forget(struct gatherer *gatherer);

/* Expires a few entries, and returns whether any are left. */
bool gather_sweep(struct gatherer *gatherer, uint64_t now);
