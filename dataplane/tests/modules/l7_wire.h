/* Segments and a service for the HTTP balancer's checks. Nothing here shares the module's code. */
#pragma once

#include "../../modules/l7-balancer/connection.h"
#include "module_rig.h"

/* The last byte of each address. */
enum { CLIENT = 7, VIRTUAL = 99, FIRST_SERVER = 1, VIRTUAL_PORT = 80, SERVER_PORT = 8000 };
static const uint64_t SECOND = 1000 * (uint64_t)MS;

struct wire {
    bool ipv6, sack, stamped;
    uint8_t tags, from, to, from_mac, to_mac, flags, scale /* from 1 */;
    uint16_t from_port, to_port, window, mss;
    uint32_t seq, ack, stamp, echo, block[2], length, options;
    const uint8_t *data;
};

static inline struct frame frame_of(const struct wire *wire)
{
    uint8_t options[40] = {}, *at = options;
    if (wire->mss) {
        put32(at, 0x02040000U | wire->mss);
        at += 4;
    }
    if (wire->scale) {
        put32(at, 0x03030000U | (wire->scale - 1U) << 8);
        at += 3;
    }
    if (wire->sack) {
        put16(at, 0x0402);
        at += 2;
    }
    for (int kind = 0; kind < 2; kind++) {
        if (kind ? wire->block[0] == wire->block[1] : !wire->stamped)
            continue;
        /* The timestamps lie at an odd offset, as they may. */
        put32(at, kind ? 0x01050a00 : 0x01080a00);
        put32(at + 3, kind ? wire->block[0] : wire->stamp);
        put32(at + 7, kind ? wire->block[1] : wire->echo);
        at += 11;
    }
    uint32_t size = RTE_ALIGN_CEIL((uint32_t)(at - options), 4U);
    struct shape shape = {.ipv6 = wire->ipv6,
                          .tcp = true,
                          .tags = wire->tags,
                          .ttl = 9,
                          .payload = size + wire->length};
    struct frame frame = build(&shape);
    uint8_t *l4 = frame.bytes + shape_l4(&shape);
    frame.bytes[5] = wire->to_mac;
    frame.bytes[11] = wire->from_mac;
    l4[wire->ipv6 ? -17 : -5] = wire->from;
    l4[-1] = wire->to;
    put32(l4, (uint32_t)wire->from_port << 16 | wire->to_port);
    put32(l4 + 4, wire->seq);
    put32(l4 + 8, wire->ack);
    put32(l4 + 12, (5 + size / 4) << 28 | (uint32_t)wire->flags << 16 | wire->window);
    memcpy(l4 + 20, options, size);
    if (wire->length)
        memcpy(l4 + 20 + size, wire->data, wire->length);
    seal(&shape, frame);
    return frame;
}

static inline void read_options(struct wire *wire, const uint8_t *at, const uint8_t *end)
{
    static const uint8_t least[256] = {[2] = 4, [3] = 3, [5] = 10, [8] = 10};
    for (; at + 1 < end && *at; at += *at == 1 ? 1 : at[1]) {
        if (*at != 1 && (at + least[*at] > end || at[1] < 2))
            break;
        wire->sack |= *at == 4;
        if (*at == 2) {
            wire->mss = get16(at + 2);
        } else if (*at == 3) {
            wire->scale = at[2] + 1;
        } else if (*at == 5) {
            wire->block[0] = get32(at + 2);
            wire->block[1] = get32(at + 6);
        } else if (*at == 8) {
            wire->stamped = true;
            wire->stamp = get32(at + 2);
            wire->echo = get32(at + 6);
        }
    }
}

/* The frame must be a segment with right checksums. */
static inline struct wire wire_of(struct frame frame)
{
    struct packet packet;
    CHECK(parse(&packet, frame) && packet.protocol == IPPROTO_TCP && packet_l4_header(&packet));
    CHECK(packet_l4_checksum_right(&packet) && (packet.ipv6 || ipv4_checksum_right(packet.l3)));
    const uint8_t *l4 = packet.l4, *end = l4 + packet_l4_header(&packet);
    struct wire wire = {
        .ipv6 = packet.ipv6,
        .tags = (uint8_t)((packet.l3 - frame.bytes - ETHERNET_SIZE) / 4),
        .from = l4[packet.ipv6 ? -17 : -5],
        .to = l4[-1],
        .from_mac = frame.bytes[11],
        .to_mac = frame.bytes[5],
        .from_port = get16(l4),
        .to_port = get16(l4 + 2),
        .seq = get32(l4 + 4),
        .ack = get32(l4 + 8),
        .flags = l4[13],
        .window = get16(l4 + 14),
        .options = (uint32_t)(end - l4 - 20),
        .data = end,
        .length = packet.l4_length - (uint32_t)(end - l4),
    };
    read_options(&wire, l4 + 20, end);
    return wire;
}

static inline enum verdict send_wire(enum direction direction, const struct wire *wire)
{
    struct frame frame = frame_of(wire);
    enum verdict verdict = judge(direction, frame).verdict;
    free(frame.bytes);
    return verdict;
}

/* Servers 1 to 3, of weights 1, 2 and 1, take the path /. Servers 4, 5 and 6 take the host
 * static.example, the hosts below it, and paths from /api that end in .json, which come first. */
static inline void start_balancer(uint32_t capacity, uint16_t flags)
{
    static const char routes[] = "\16\0\0static.example"
                                 "\17\0\0.static.example"
                                 "\0\4\5/api.json"
                                 "\0\1\0/";
    enum { SERVERS = 12, SIZE = sizeof(struct service) + SERVERS * sizeof(struct server) };
    struct service *service = calloc(1, SIZE + sizeof routes);
    CHECK(service);
    *service = (struct service){.idle_seconds = 600,
                                .mss = 1460,
                                .flags = flags,
                                .server_count = SERVERS,
                                .route_count = 4};
    for (unsigned at = 0; at < SERVERS; at++) {
        uint8_t ipv6 = at % 2, number = FIRST_SERVER + at / 2, last = ipv6 ? 15 : 3;
        struct server *server = &service->servers[at];
        *server = (struct server){.end.port = SERVER_PORT,
                                  .ipv6 = ipv6,
                                  .pool = number > 3 ? number - 4 : 3,
                                  .weight = number == 2 ? 2 : 1};
        server->end.address[last] = server->mac[5] = number;
        service->ends[ipv6].address[last] = VIRTUAL;
        service->ends[ipv6].port = VIRTUAL_PORT;
    }
    memcpy((uint8_t *)service + SIZE, routes, sizeof routes);
    CHECK(
        start_module(&capacity, sizeof capacity, service, SIZE + sizeof routes - 1, VERDICT_ALERT));
    free(service);
    /* A seed must repeat its run. */
    memset(((struct balancer *)module_state())->key, 0, SECRET_SIZE);
}

/* The next segment that leaves. Its data lasts until the next call. */
static inline bool take_wire(enum direction *direction, struct wire *wire)
{
    static struct frame frame;
    free(frame.bytes);
    frame.bytes = nullptr;
    if (!take_sent(direction, &frame))
        return false;
    *wire = wire_of(frame);
    return true;
}

static inline struct wire expect(enum direction direction, uint8_t flags)
{
    enum direction way = FORWARD;
    struct wire wire;
    CHECK(take_wire(&way, &wire) && way == direction && (wire.flags & ~TCP_PSH) == flags);
    return wire;
}

static inline struct wire answer_to(const struct wire *wire, uint8_t flags)
{
    return (struct wire){
        .ipv6 = wire->ipv6,
        .tags = wire->tags,
        .from = wire->to,
        .to = wire->from,
        .from_mac = wire->to_mac,
        .to_mac = wire->from_mac,
        .from_port = wire->to_port,
        .to_port = wire->from_port,
        .flags = flags,
        .window = 5000,
        .seq = wire->ack,
        .ack = wire->seq + wire->length + !!(wire->flags & (TCP_SYN | TCP_FIN)),
        .stamped = wire->stamped,
        .stamp = wire->echo,
        .echo = wire->stamp,
    };
}

static inline struct wire syn_from(uint16_t port, bool ipv6)
{
    return (struct wire){.ipv6 = ipv6,
                         .from = CLIENT,
                         .to = VIRTUAL,
                         .from_mac = CLIENT,
                         .to_mac = VIRTUAL,
                         .from_port = port,
                         .to_port = VIRTUAL_PORT,
                         .flags = TCP_SYN,
                         .mss = 1460};
}

/* Gives the client's first segment of data, unsent. */
static inline struct wire shake_hands(struct wire syn, const char *request)
{
    send_wire(FORWARD, &syn);
    struct wire greeting = expect(REVERSE, TCP_SYN | TCP_ACK);
    struct wire first = answer_to(&greeting, TCP_ACK);
    first.data = (const uint8_t *)request;
    first.length = (uint32_t)strlen(request);
    return first;
}

/* An ICMP error from host 50 to the segment's source, that says that it was too big. */
static inline struct frame too_big(const struct wire *wire, uint16_t mtu)
{
    struct frame quoted = frame_of(wire);
    struct shape shape = {.ipv6 = wire->ipv6, .tags = wire->tags, .source = 50};
    uint32_t l3 = shape_l3(&shape), l4 = shape_l4(&shape);
    shape.payload = l4 - l3 + 8;
    struct frame frame = build(&shape);
    uint8_t *icmp = frame.bytes + l4;
    icmp[-1] = wire->from;
    frame.bytes[l3 + (wire->ipv6 ? IPV6_NEXT : IPV4_PROTOCOL)] = wire->ipv6 ? 58 : 1;
    put32(icmp, wire->ipv6 ? 2U << 24 : 0x03040000);
    put32(icmp + 4, mtu);
    memcpy(icmp + 8, quoted.bytes + l3, shape.payload);
    free(quoted.bytes);
    return frame;
}
