#include "packet.h"

#include <rte_ip.h>

enum { ICMP_SIZE = 8, ICMP_ERRORS = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 11 | 1 << 12 };

bool packet_parse_ipv6(struct packet *packet, uint8_t *l3, uint32_t length, bool quoted)
{
    if (length < IPV6_SIZE || l3[0] >> 4 != 6)
        return false;
    uint32_t total = IPV6_SIZE + get16(l3 + IPV6_LENGTH), at = IPV6_SIZE;
    if (quoted)
        total = RTE_MIN(total, length);
    if (total > length)
        return false;
    uint8_t *next = l3 + IPV6_NEXT;
    while (ipv6_is_extension(*next)) {
        if (at + 2 > total)
            return false;
        uint32_t size = *next == IPPROTO_AH ? (l3[at + 1] + 2U) * 4 : (l3[at + 1] + 1U) * 8;
        next = l3 + at;
        at += size;
    }
    bool fragment = *next == IPPROTO_FRAGMENT;
    at += fragment ? IPV6_FRAGMENT_SIZE : 0;
    if (at > total)
        return false;
    *packet = (struct packet){
        .l3 = l3,
        .l4 = l3 + at,
        .next = next,
        .l3_length = total,
        .l4_length = total - at,
        .protocol = fragment ? l3[at - IPV6_FRAGMENT_SIZE] : *next,
        .ipv6 = true,
        .fragment = fragment,
    };
    return true;
}

bool packet_parse_quote(struct packet *packet, const struct packet *error)
{
    if (error->fragment || error->l4_length < ICMP_SIZE)
        return false;
    uint8_t type = error->l4[0], *quote = error->l4 + ICMP_SIZE;
    uint32_t length = error->l4_length - ICMP_SIZE;
    if (error->ipv6)
        return error->protocol == IPPROTO_ICMPV6 && type < 128 &&
               packet_parse_ipv6(packet, quote, length, true);
    return error->protocol == IPPROTO_ICMP && type < 16 && ICMP_ERRORS >> type & 1 &&
           packet_parse_ipv4(packet, quote, length, true);
}

/* DPDK adds two bytes at a time, so it gets only the rest. */
static uint16_t sum_of(const uint8_t *bytes, uint32_t length)
{
    __extension__ unsigned __int128 even = 0, odd = 0;
    uint64_t words[2];
    constexpr uint32_t step = sizeof words;
    for (; length >= step; length -= step, bytes += step) {
        memcpy(&words[0], bytes, sizeof words[0]);
        memcpy(&words[1], bytes + sizeof words[0], sizeof words[1]);
        even += words[0];
        odd += words[1];
    }
    even += odd;
    uint32_t wide = rte_raw_cksum(&even, sizeof even);
    return rte_be_to_cpu_16(sum_fold(wide + rte_raw_cksum(bytes, length)));
}

static uint16_t l4_sum(const struct packet *packet)
{
    uint32_t pseudo = sum_of(packet_addresses(packet), 2 * packet_address_size(packet));
    return sum_fold(pseudo + packet->protocol + packet->l4_length +
                    sum_of(packet->l4, packet->l4_length));
}

static bool l4_checksum_left_out(const struct packet *packet)
{
    return packet->protocol == IPPROTO_UDP &&
           !get16(packet->l4 + packet_l4_checksum_offset(packet));
}

bool packet_l4_checksum_right(const struct packet *packet)
{
    return l4_checksum_left_out(packet) ? !packet->ipv6 : l4_sum(packet) == 0xffff;
}

void packet_set_l4_checksum(const struct packet *packet)
{
    if (l4_checksum_left_out(packet))
        return;
    uint8_t *field = packet->l4 + packet_l4_checksum_offset(packet);
    put16(field, 0);
    uint16_t checksum = (uint16_t)~l4_sum(packet);
    put16(field, checksum || packet->protocol == IPPROTO_TCP ? checksum : 0xffff);
}

bool ipv4_checksum_right(const uint8_t *l3)
{
    return sum_of(l3, ipv4_header(l3)) == 0xffff;
}

void ipv4_set_checksum(uint8_t *l3)
{
    put16(l3 + IPV4_CHECKSUM, 0);
    put16(l3 + IPV4_CHECKSUM, (uint16_t)~sum_of(l3, ipv4_header(l3)));
}
