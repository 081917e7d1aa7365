/*
 * A sum over a sliding window. It covers between 31 and 32 of the window's 32 slices, so it never
 * includes anything older than the window, and reads a steady rate at most 3 % low.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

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
