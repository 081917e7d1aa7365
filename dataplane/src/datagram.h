/* One datagram's fragments, gathered and cut again as Linux does when it forwards with conntrack.
 */
#pragma once

#include "packet.h"
#include "store.h"

enum { MAX_PIECES = 512, LARGEST_DATAGRAM = LARGEST_L2 + IPV6_SIZE + 65535 };

/* What a fragment's headers say. */
struct fragment {
    uint32_t id, offset;
    bool more;
};

/* What the fragments of one datagram have in common. */
struct datagram_key {
    uint8_t addresses[32];
    uint32_t id;
    uint16_t vlans[2];
    uint16_t ipv6, protocol;
};

/* A stored fragment. The array of them is indexed by the stored frame's handle. */
struct piece {
    uint32_t next;
    uint32_t offset, end; /* within the datagram's payload */
    uint16_t data;        /* where that starts in the frame */
    bool continues;       /* it arrived last, straight after the piece before it */
};

struct shelf {
    struct store store;
    struct piece *pieces;
};

/* Zeroed, it is empty. */
struct datagram {
    uint32_t first, last, piece_count;
    uint32_t length, received; /* of payload */
    uint32_t largest, largest_df;
    uint16_t l3, next; /* offsets in the first fragment, as in `struct packet` */
    uint8_t ecn_seen;
    bool ipv6, last_in;
};

enum outcome {
    OUTCOME_KEPT,
    OUTCOME_COMPLETE,
    /* For these three the fragment is dropped. */
    OUTCOME_DUPLICATE,
    OUTCOME_BAD_FRAGMENT,
    OUTCOME_NO_ROOM,
    /* The whole datagram is. */
    OUTCOME_BAD_DATAGRAM,
    /* So is it here, but Linux then treats the fragment as a packet of its own. */
    OUTCOME_STRAY,
};

struct fragment fragment_of(const struct packet *packet);
struct datagram_key datagram_key_of(const struct rte_mbuf *buffer, const struct packet *packet);
uint32_t datagram_hash(const struct datagram_key *key, uint32_t seed);

/* Copies the fragment; the buffer stays the caller's. */
enum outcome datagram_add(struct datagram *datagram, struct shelf *shelf,
                          const struct rte_mbuf *buffer, const struct packet *packet);

void datagram_clear(struct datagram *datagram, struct shelf *shelf);

/* Writes a complete datagram out as one frame, and returns its length. 0: Linux would drop it. */
uint32_t datagram_assemble(const struct datagram *datagram, const struct shelf *shelf,
                           uint8_t frame[LARGEST_DATAGRAM]);

/* How to cut an assembled datagram again. */
struct cut {
    const uint8_t *l2;
    uint32_t l2_size;
    const struct packet *whole;
    uint32_t mtu;
    uint32_t ipv6_id;
    bool keeps_df; /* Linux clears it on the fragments that it forwards */
};

/* Returns the number of fragments, or 0 if there were too many or too few buffers. */
unsigned datagram_cut(const struct datagram *datagram, const struct shelf *shelf,
                      const struct cut *cut, struct rte_mbuf *fragments[MAX_PIECES]);

static inline bool datagram_may_be_cut_smaller(const struct datagram *datagram)
{
    return !datagram->ipv6 && datagram->largest_df != datagram->largest;
}
