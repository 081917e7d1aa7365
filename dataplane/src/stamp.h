/* How the join marks a copy and knows it again. */
#pragma once

#include "join.h"
#include "packet.h"

#include <rte_hash_crc.h>

/* An IPv6 stamp has these bits above it in the flow label. An IPv4 one comes with DF set, so that
 * no branch returns the copy as fragments. */
enum { LABEL_STAMPED = 0xa0000, LABEL_MASK = 0xfffff, LABEL_DF = 0x10000 };

/* The bits that a stamp replaces: the flow label, or the IP ID and DF. */
static inline uint32_t label_get(const struct packet *packet)
{
    if (packet->ipv6)
        return get32(packet->l3) & LABEL_MASK;
    return get16(packet->l3 + IPV4_ID) |
           (get16(packet->l3 + IPV4_FRAGMENT) & IPV4_DF ? LABEL_DF : 0);
}

/* Swapped, since a function's kernel would merge TCP segments whose IP IDs count up (GRO). */
static inline uint32_t label_of_stamp(bool ipv6, uint32_t stamp)
{
    return (ipv6 ? LABEL_STAMPED : LABEL_DF) | rte_bswap16((uint16_t)stamp);
}

static inline bool stamp_get(const struct packet *packet, uint16_t *stamp)
{
    uint32_t label = label_get(packet);
    *stamp = rte_bswap16((uint16_t)label);
    return label == label_of_stamp(packet->ipv6, *stamp);
}

/* RFC 1624 again, for three words at once: a wrong header checksum stays wrong. */
static inline void label_and_ttl_put(uint8_t *l3, bool ipv6, uint32_t label, uint8_t ttl)
{
    if (ipv6) {
        put32(l3, (get32(l3) & ~(uint32_t)LABEL_MASK) | label);
        l3[IPV6_HOP_LIMIT] = ttl;
        return;
    }
    uint32_t old_flags = get16(l3 + IPV4_FRAGMENT), old_ttl = get16(l3 + IPV4_TTL);
    uint32_t flags = (old_flags & ~(uint32_t)IPV4_DF) | (label & LABEL_DF ? IPV4_DF : 0);
    uint32_t new_ttl = (uint32_t)ttl << 8 | (old_ttl & 0xff);
    uint32_t removed = get16(l3 + IPV4_CHECKSUM) + get16(l3 + IPV4_ID) + old_flags + old_ttl;
    uint32_t sum = 4 * 0xffff - removed + (label & 0xffff) + flags + new_ttl;
    put16(l3 + IPV4_ID, label);
    put16(l3 + IPV4_FRAGMENT, flags);
    put16(l3 + IPV4_TTL, new_ttl);
    put16(l3 + IPV4_CHECKSUM, (uint16_t)~sum_fold(sum));
}

/* DPDK's function asks at each call what the CPU can do, which costs more than the CRC. */
static inline uint32_t hash_word(uint64_t word, uint32_t hash)
{
#if defined(__x86_64__) && defined(__SSE4_2__)
    return (uint32_t)__builtin_ia32_crc32di(hash, word);
#else
    return rte_hash_crc_8byte(word, hash);
#endif
}

/* In the CPU's byte order, which a hash does not mind. */
static inline uint64_t word_at(const uint8_t *at)
{
    uint64_t word = 0;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Masks for the fields that a fingerprint covers. None covers what routers and stamps change. */
struct cover {
    uint64_t header, source, destination;
    uint32_t payload;
};

static inline struct cover cover_all_but(uint32_t writes)
{
    return (struct cover){
        .header = ~((writes & WRITES_SOURCE_PORT ? 0xffffULL << 48 : 0) |
                    (writes & WRITES_DESTINATION_PORT ? 0xffffULL << 32 : 0) |
                    (writes & WRITES_TOS ? 0xff : 0)),
        .source = writes & WRITES_SOURCE ? 0 : UINT64_MAX,
        .destination = writes & WRITES_DESTINATION ? 0 : UINT64_MAX,
        .payload = writes & WRITES_PAYLOAD ? 0 : UINT32_MAX,
    };
}

/* `payload` is from `hash_payload`. */
static inline uint32_t fingerprint(const struct packet *packet, uint32_t payload,
                                   struct cover cover)
{
    const uint8_t *at = packet_addresses(packet);
    uint64_t ports = likely(packet->l4_length >= PORTS_SIZE) ? get32(packet->l4) : 0;
    uint64_t header = ports << 32 | (uint64_t)packet->ipv6 << 16 | (uint64_t)packet->protocol << 8 |
                      packet_tos(packet);
    uint32_t hash = hash_word(header & cover.header, payload & cover.payload);
    if (!packet->ipv6)
        return hash_word(get64(at) & (cover.source << 32 | cover.destination >> 32), hash);
    hash = hash_word(word_at(at) & cover.source, hash);
    hash = hash_word(word_at(at + 8) & cover.source, hash);
    hash = hash_word(word_at(at + 16) & cover.destination, hash);
    return hash_word(word_at(at + 24) & cover.destination, hash);
}

/* Needs no more of a packet than an ICMP error quotes. */
static inline uint32_t hash_connection(const struct packet *packet, uint32_t seed)
{
    return fingerprint(packet, seed, cover_all_but(WRITES_TOS));
}

/* All that follows the ports, but the checksum, which a writer changes with them. */
static inline uint32_t hash_payload(const struct packet *packet, uint32_t seed)
{
    const uint8_t *l4 = packet->l4;
    size_t at = 0, length = packet->l4_length;
    uint32_t hash = seed;
    if (packet->protocol == IPPROTO_TCP && length >= TCP_SIZE) {
        hash = hash_word(get64(l4 + 12) & ~0xffff0000ULL, hash_word(word_at(l4 + 4), hash));
        at = TCP_SIZE;
    } else if (packet->protocol == IPPROTO_UDP && length >= UDP_SIZE) {
        hash = hash_word(get16(l4 + UDP_LENGTH), hash);
        at = UDP_SIZE;
    } else {
        return hash;
    }
    for (; at + 8 <= length; at += 8)
        hash = hash_word(word_at(l4 + at), hash);
    uint64_t tail = get64(l4 + length - 8) & ((1ULL << 8 * (length - at)) - 1);
    return hash_word(tail << 8 | (length & 0xff), hash);
}
