/* Big-endian fields at any alignment, and the Internet checksum over them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint16_t get16(const uint8_t *at)
{
    return (uint16_t)(at[0] << 8 | at[1]);
}

static inline uint32_t get32(const uint8_t *at)
{
    return (uint32_t)get16(at) << 16 | get16(at + 2);
}

static inline void put16(uint8_t *at, uint32_t value)
{
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

static inline void put32(uint8_t *at, uint32_t value)
{
    put16(at, value >> 16);
    put16(at + 2, value);
}

static inline uint16_t sum_fold(uint32_t sum)
{
    sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)(sum + (sum >> 16));
}

/* RFC 1624: a checksum that was wrong before the change stays wrong. */
static inline void put16_checksummed(uint8_t *at, uint32_t value, uint8_t *checksum)
{
    uint32_t sum = (uint32_t)(uint16_t)~get16(checksum) + (uint16_t)~get16(at) + (uint16_t)value;
    put16(checksum, (uint16_t)~sum_fold(sum));
    put16(at, value);
}
