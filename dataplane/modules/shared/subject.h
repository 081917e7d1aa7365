/* Whom a detector counts a packet against: some of its addresses and ports. */
#pragma once

#include "table.h"

enum {
    PER_SOURCE = 1,
    PER_DESTINATION = 2,
    PER_SOURCE_PORT = 4,
    PER_DESTINATION_PORT = 8,
};

/* Laid out as in sfc_nfp/kinds/_subjects.py. */
struct grouping {
    uint32_t capacity;
    uint32_t fields;
    uint8_t prefixes[2][2]; /* by IP version, for the source and the destination */
    uint32_t padding;
};

/* A table's entry that only its module removes. */
static const uint64_t FOR_EVER = UINT64_C(1) << 62;
static const uint64_t SECOND = 1000000000;

static inline bool grouping_valid(const struct grouping *grouping)
{
    return RTE_MAX(grouping->prefixes[0][0], grouping->prefixes[0][1]) <= 32 &&
           RTE_MAX(grouping->prefixes[1][0], grouping->prefixes[1][1]) <= 128;
}

static inline void keep_prefix(uint8_t address[16], uint32_t length)
{
    if (length >= 128)
        return;
    address[length / 8] &= (uint8_t)(0xff00 >> length % 8);
    memset(address + length / 8 + 1, 0, 15 - length / 8);
}

/* `whole` has the source first. All that the grouping does not name is zeroed. */
static inline struct connection_key subject_of(const struct grouping *grouping,
                                               const struct connection_key *whole)
{
    struct connection_key key = {};
    for (unsigned end = 0; end < 2; end++) {
        if (grouping->fields & PER_SOURCE << end) {
            memcpy(key.addresses[end], whole->addresses[end], sizeof key.addresses[end]);
            keep_prefix(key.addresses[end], grouping->prefixes[whole->ipv6 != 0][end]);
            key.ipv6 = whole->ipv6;
        }
        if (grouping->fields & PER_SOURCE_PORT << end)
            key.ports[end] = whole->ports[end];
    }
    return key;
}

/* With its sender as the source, whichever way it goes. */
static inline struct connection_key sent(const struct visit *visit)
{
    return connection_of(visit, FORWARD);
}

/* With the end that sends in that direction as the source. */
static inline struct connection_key seen_from(const struct connection_key *key, unsigned direction)
{
    struct connection_key turned = *key;
    for (unsigned end = 0; end < 2; end++) {
        memcpy(turned.addresses[end], key->addresses[end ^ direction], sizeof key->addresses[end]);
        turned.ports[end] = key->ports[end ^ direction];
    }
    return turned;
}

/* The subject's value, new and zeroed if need be. nullptr if the table is full. */
static inline void *subject_entry(struct table *table, const struct connection_key *key,
                                  uint64_t now, uint64_t expires)
{
    void *value = table_find(table, key, now);
    if (value)
        table_expire(table, value, expires);
    return value ? value : table_add(table, key, now, expires, false);
}

/* A packet that cannot be counted might be over the threshold, so the policy applies to it.
 * "table_full" is the first counter of each module that calls this. */
static inline void detect_table_full(struct module_turn *turn, struct visit *visit)
{
    turn->counters[0]++;
    turn->detect(turn, visit, "table_full", 0);
}

/* A state that starts with a copy of its setup, which must have that size. */
static inline void *state_from(struct module_setup *setup, size_t setup_size, size_t state_size)
{
    void *state = setup->size == setup_size ? setup->memory(setup, 1, state_size) : nullptr;
    return state ? memcpy(state, setup->bytes, setup_size) : nullptr;
}
