/* Finds a frame's headers. Every pointer and length that it gives lies within the frame. */
#pragma once

#include "gate.h"

#include <netinet/in.h>

enum {
    LARGEST_L2 = L2_SIZE + 2 * TAG_SIZE,
    IPV4_SIZE = 20,
    IPV4_LENGTH = 2,
    IPV4_ID = 4,
    IPV4_FRAGMENT = 6,
    IPV4_TTL = 8,
    IPV4_PROTOCOL = 9,
    IPV4_CHECKSUM = 10,
    IPV4_DF = 0x4000,
    IPV4_MF = 0x2000,
    IPV6_SIZE = 40,
    IPV6_LENGTH = 4,
    IPV6_NEXT = 6,
    IPV6_HOP_LIMIT = 7,
    IPV6_FRAGMENT_SIZE = 8,
    PORTS_SIZE = 4,
    TCP_SIZE = 20,
    TCP_FLAGS = 13,
    TCP_RST = 4,
    UDP_SIZE = 8,
    UDP_LENGTH = 4,
};

enum { ETH_TYPE_IPV4 = 0x0800, ETH_TYPE_IPV6 = 0x86dd, ETH_TYPE_SERVICE_TAG = 0x88a8 };

struct packet {
    uint8_t *l3;
    uint8_t *l4;        /* in a fragment, its share of the datagram */
    uint8_t *next;      /* the byte that names what is at `l4`, or names an IPv6 fragment header */
    uint32_t l3_length; /* without Ethernet's padding */
    uint32_t l4_length;
    uint8_t protocol;
    bool ipv6;
    bool fragment; /* IPv6: the fragment header ends at `l4` */
};

bool packet_parse_ipv6(struct packet *packet, uint8_t *l3, uint32_t length, bool quoted);

/* For the packet that an ICMP error quotes, which may be cut short. */
bool packet_parse_quote(struct packet *packet, const struct packet *error);

/* These two need a TCP or UDP header. A UDP checksum that IPv4 left out is right, and stays out. */
bool packet_l4_checksum_right(const struct packet *packet);
void packet_set_l4_checksum(const struct packet *packet);

bool ipv4_checksum_right(const uint8_t *l3);
void ipv4_set_checksum(uint8_t *l3);

static inline bool ipv6_is_extension(uint8_t protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_AH;
}

static inline uint32_t ipv4_header(const uint8_t *l3)
{
    return (l3[0] & 15U) * 4;
}

/* The offset of the first EtherType that is not the gate's tag, or one of up to two more. */
static inline uint32_t frame_type_offset(const uint8_t *frame, uint32_t length)
{
    uint32_t at = TYPE_OFFSET;
    while (at + TAG_SIZE + 2 <= RTE_MIN(length, (uint32_t)LARGEST_L2) &&
           (get16(frame + at) == ETH_TYPE_TAG || get16(frame + at) == ETH_TYPE_SERVICE_TAG))
        at += TAG_SIZE;
    return at;
}

static inline bool packet_parse_ipv4(struct packet *packet, uint8_t *l3, uint32_t length,
                                     bool quoted)
{
    if (length < IPV4_SIZE || l3[0] >> 4 != 4)
        return false;
    uint32_t header = ipv4_header(l3), total = get16(l3 + IPV4_LENGTH);
    if (quoted)
        total = RTE_MIN(total, length);
    if (header < IPV4_SIZE || total < header || total > length)
        return false;
    *packet = (struct packet){
        .l3 = l3,
        .l4 = l3 + header,
        .next = l3 + IPV4_PROTOCOL,
        .l3_length = total,
        .l4_length = total - header,
        .protocol = l3[IPV4_PROTOCOL],
        .fragment = (get16(l3 + IPV4_FRAGMENT) & 0x3fff) != 0,
    };
    return true;
}

/* False unless the frame holds a whole IPv4 or IPv6 packet. */
static inline bool packet_parse(struct packet *packet, uint8_t *frame, uint32_t length)
{
    uint32_t at = frame_type_offset(frame, length) + 2;
    uint16_t type = get16(frame + at - 2);
    if (type == ETH_TYPE_IPV4)
        return packet_parse_ipv4(packet, frame + at, length - at, false);
    return type == ETH_TYPE_IPV6 && packet_parse_ipv6(packet, frame + at, length - at, false);
}

static inline bool packet_parse_buffer(struct packet *packet, const struct rte_mbuf *buffer)
{
    return packet_parse(packet, buffer_bytes(buffer), buffer->data_len);
}

/* Zero unless it is TCP or UDP with all of that header. */
static inline uint32_t packet_l4_header(const struct packet *packet)
{
    if (packet->protocol == IPPROTO_UDP)
        return packet->l4_length >= UDP_SIZE ? UDP_SIZE : 0;
    if (packet->protocol != IPPROTO_TCP || packet->l4_length < TCP_SIZE)
        return 0;
    uint32_t size = (packet->l4[12] >> 4U) * 4U;
    return TCP_SIZE <= size && size <= packet->l4_length ? size : 0;
}

static inline uint32_t packet_l4_checksum_offset(const struct packet *packet)
{
    return packet->protocol == IPPROTO_TCP ? 16 : 6;
}

static inline uint32_t packet_address_size(const struct packet *packet)
{
    return packet->ipv6 ? 16 : 4;
}

/* The source, which the destination follows. */
static inline uint8_t *packet_addresses(const struct packet *packet)
{
    return packet->l3 + (packet->ipv6 ? 8 : 12);
}

static inline uint8_t packet_tos(const struct packet *packet)
{
    return (uint8_t)(packet->ipv6 ? get16(packet->l3) >> 4 : packet->l3[1]);
}

static inline uint8_t *packet_ttl(const struct packet *packet)
{
    return packet->l3 + (packet->ipv6 ? IPV6_HOP_LIMIT : IPV4_TTL);
}
