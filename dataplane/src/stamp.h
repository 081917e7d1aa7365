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

static inline uint32_t label_of_stamp(bool ipv6, uint32_t stamp)
{
    return (ipv6 ? LABEL_STAMPED : LABEL_DF) | stamp;
}

static inline bool stamp_get(const struct packet *packet, uint16_t *stamp)
{
    uint32_t label = label_get(packet);
    *stamp = (uint16_t)label;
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

static inline uint32_t hash_address(const struct packet *packet, unsigned which, uint32_t hash)
{
    const uint8_t *addresses = packet_addresses(packet);
    return packet->ipv6 ? rte_hash_crc(addresses + (size_t)which * 16, 16, hash)
                        : rte_hash_crc_4byte(get32(addresses + (size_t)which * 4), hash);
}

static inline uint32_t ports_of(const struct packet *packet)
{
    return packet->l4_length >= PORTS_SIZE ? get32(packet->l4) : 0;
}

/* Needs no more of a packet than an ICMP error quotes. */
static inline uint32_t hash_connection(const struct packet *packet, uint32_t seed)
{
    uint32_t hash = rte_hash_crc_8byte((uint64_t)ports_of(packet) << 8 | packet->protocol, seed);
    return hash_address(packet, 1, hash_address(packet, 0, hash));
}

/* All that follows the ports, but the checksum, which a writer changes with them. */
static inline uint32_t hash_payload(const struct packet *packet, uint32_t seed)
{
    uint32_t checksum = packet_l4_checksum_offset(packet), after = checksum + 2;
    if (packet->l4_length < after)
        return seed;
    uint32_t hash = rte_hash_crc(packet->l4 + PORTS_SIZE, checksum - PORTS_SIZE, seed);
    return rte_hash_crc(packet->l4 + after, packet->l4_length - after, hash);
}

/* Covers every field that is not in `writes`, nor changed by a router or by the stamp. */
static inline uint32_t fingerprint(const struct packet *packet, uint32_t payload, uint32_t writes)
{
    uint64_t word = (uint64_t)ports_of(packet) << 32 | (uint64_t)packet->ipv6 << 16 |
                    (uint64_t)packet->protocol << 8;
    if (writes & WRITES_SOURCE_PORT)
        word &= ~(0xffffULL << 48);
    if (writes & WRITES_DESTINATION_PORT)
        word &= ~(0xffffULL << 32);
    if (!(writes & WRITES_TOS))
        word |= packet_tos(packet);
    uint32_t hash = rte_hash_crc_8byte(word, writes & WRITES_PAYLOAD ? 0 : payload);
    if (!(writes & WRITES_SOURCE))
        hash = hash_address(packet, 0, hash);
    if (!(writes & WRITES_DESTINATION))
        hash = hash_address(packet, 1, hash);
    return hash;
}
