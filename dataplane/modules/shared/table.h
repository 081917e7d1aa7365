/*
 * A hash table of fixed size whose entries expire, so that nothing has to sweep it.
 *
 * A key has two buckets of eight slots, and goes into the emptier. With twice as many slots as its
 * capacity, a table practically never refuses a key below that capacity. The hash is secret, so a
 * sender cannot aim at a bucket.
 */
#pragma once

#include "module.h"

enum { TABLE_WAYS = 8, TABLE_TAG_BITS = 16, TABLE_MAX_CAPACITY = 1 << 24 };

struct table {
    /* One for each slot: when it expires, in nanoseconds, with a tag in place of the low bits. */
    uint64_t *stamps;
    uint8_t *entries; /* the value, then the key */
    uint64_t secret[2];
    uint32_t bucket_mask, key_size, value_size;
};

/* Both sizes are multiples of 8. A key's padding must be zeroed. */
bool table_init(struct table *table, struct module_setup *setup, uint32_t capacity,
                uint32_t key_size, uint32_t value_size);

/* These give the key's value, or nullptr. */
void *table_find(const struct table *table, const void *key, uint64_t now);
/* For a key that was not found. The value is zeroed. With `evict`, it takes the place of the entry
 * that would expire first; without, it fails if its buckets are full. */
void *table_add(struct table *table, const void *key, uint64_t now, uint64_t expires, bool evict);

/* To within 66 µs, and never early. 0 removes the entry. */
void table_expire(struct table *table, const void *value, uint64_t expires);

/* The value of the next live entry from slot `*cursor` on. */
void *table_next(const struct table *table, uint64_t now, uint64_t *cursor);

/* For a module's `pull` and `push`: pieces of entries, each with the time that it has left. The
 * values go as they are, so the module must be safe with any bytes in them. */
size_t table_pull(const struct table *table, uint64_t now, uint64_t *cursor, uint8_t *piece,
                  size_t room);
bool table_push(struct table *table, uint64_t now, const uint8_t *piece, size_t size);

static inline const void *table_key(const struct table *table, const void *value)
{
    return (const uint8_t *)value + table->value_size;
}

static inline uint64_t table_slots(const struct table *table)
{
    return ((uint64_t)table->bucket_mask + 1) * TABLE_WAYS;
}

/* A connection as both of its directions name it. Without TCP or UDP, the ports are 0. */
struct connection_key {
    uint8_t addresses[2][16]; /* first that of the end which sends forward */
    uint16_t ports[2];        /* in network order */
    uint8_t protocol, ipv6;
    uint16_t padding;
};

static inline struct connection_key connection_of(const struct visit *visit,
                                                  enum direction direction)
{
    const struct packet *packet = &visit->packet;
    const uint8_t *source = packet_addresses(packet);
    struct connection_key key = {.protocol = packet->protocol, .ipv6 = packet->ipv6};
    if (packet->ipv6) {
        memcpy(key.addresses[direction], source, 16);
        memcpy(key.addresses[!direction], source + 16, 16);
    } else {
        memcpy(key.addresses[direction], source, 4);
        memcpy(key.addresses[!direction], source + 4, 4);
    }
    if (visit->header) {
        memcpy(&key.ports[direction], packet->l4, 2);
        memcpy(&key.ports[!direction], packet->l4 + 2, 2);
    }
    return key;
}
