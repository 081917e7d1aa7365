/*
 * A sum over a sliding window. It covers between 31 and 32 of the window's 32 slices, so it never
 * includes anything older than the window, and reads a steady rate at most 3 % low.
 */
#pragma once

#include "subject.h"

enum { TALLY_SLICES = 32 };

struct tally {
    uint64_t slice, sum;
    uint32_t amounts[TALLY_SLICES];
};

static inline uint64_t slice_at(uint64_t now, uint64_t window)
{
    return now / (window / TALLY_SLICES);
}

/* Returns the new sum. */
static inline uint64_t tally_add(struct tally *tally, uint64_t slice, uint32_t amount)
{
    if (slice - tally->slice >= TALLY_SLICES)
        *tally = (struct tally){.slice = slice};
    while (tally->slice != slice) {
        uint32_t *oldest = &tally->amounts[++tally->slice % TALLY_SLICES];
        tally->sum -= *oldest;
        *oldest = 0;
    }
    uint32_t *newest = &tally->amounts[slice % TALLY_SLICES];
    amount = amount < UINT32_MAX - *newest ? amount : UINT32_MAX - *newest;
    *newest += amount;
    return tally->sum += amount;
}

static inline bool window_valid(uint64_t window)
{
    return UINT64_C(1000000) <= window && window <= UINT64_C(1) << 42;
}

/* For the `pull` and `push` of a table of tallies. A push replaces a subject's tally. */
struct saved_tally {
    struct connection_key key;
    uint32_t by_age[TALLY_SLICES];
};

static inline size_t tallies_pull(const struct table *table, uint64_t window, uint64_t now,
                                  uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    uint64_t slice = slice_at(now, window);
    size_t size = 0;
    struct saved_tally saved;
    for (struct tally *tally = nullptr;
         size + sizeof saved <= MODULE_CHUNK && (tally = table_next(table, now, cursor));
         size += sizeof saved) {
        tally_add(tally, slice, 0);
        memcpy(&saved.key, table_key(table, tally), sizeof saved.key);
        for (unsigned age = 0; age < TALLY_SLICES; age++)
            saved.by_age[age] = tally->amounts[(slice - age) % TALLY_SLICES];
        memcpy(piece + size, &saved, sizeof saved);
    }
    return size;
}

static inline bool tallies_push(struct table *table, uint64_t window, uint64_t now,
                                const uint8_t *piece, size_t size)
{
    struct saved_tally saved;
    for (; size >= sizeof saved; size -= sizeof saved, piece += sizeof saved) {
        memcpy(&saved, piece, sizeof saved);
        struct tally *tally = subject_entry(table, &saved.key, now, now + window);
        if (!tally)
            return false;
        *tally = (struct tally){.slice = slice_at(now, window)};
        for (unsigned age = 0; age < TALLY_SLICES; age++)
            tally->sum += tally->amounts[(tally->slice - age) % TALLY_SLICES] = saved.by_age[age];
    }
    return !size;
}
