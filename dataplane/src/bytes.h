/* Big-endian fields at any alignment, and the Internet checksum over them. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

static inline uint16_t get16(const uint8_t *at)
{
    uint16_t value = 0;
    memcpy(&value, at, sizeof value);
    return be16toh(value);
}

static inline uint32_t get32(const uint8_t *at)
{
    uint32_t value = 0;
    memcpy(&value, at, sizeof value);
    return be32toh(value);
}

static inline uint64_t get64(const uint8_t *at)
{
    uint64_t value = 0;
    memcpy(&value, at, sizeof value);
    return be64toh(value);
}

static inline void put16(uint8_t *at, uint32_t value)
{
    uint16_t field = htobe16((uint16_t)value);
    memcpy(at, &field, sizeof field);
}

static inline void put32(uint8_t *at, uint32_t value)
{
    uint32_t field = htobe32(value);
    memcpy(at, &field, sizeof field);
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
