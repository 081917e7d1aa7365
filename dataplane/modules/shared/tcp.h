/* Reads, changes and makes TCP segments. */
#pragma once

#include "module.h"

enum {
    TCP_FIN = 1,
    TCP_SYN = 2,
    TCP_PSH = 8,
    TCP_ACK = 16,
    TCP_SEQ_AT = 4,
    TCP_ACK_AT = 8,
    TCP_WINDOW_AT = 14,
    MAC_SIZE = 6,
    LARGEST_SCALE = 14,
    LARGEST_WINDOW = 0xffff,
    LEAST_MSS = 216,
    STAMPS_SIZE = 12, /* the timestamp option, padded */
};

enum side { SOURCE, DESTINATION };

struct end {
    uint8_t address[16];
    uint16_t port;
};

/* What a SYN offers. No `bool`, since a push may put any byte here. */
struct terms {
    uint16_t mss;
    uint8_t scale, scales, sack, stamps;
};

/* The numbers are as the segment arrived. */
struct tcp {
    struct visit *visit;
    uint32_t seq, ack, stamp, echo;
    uint16_t window;
    uint8_t flags;
    struct terms terms;
    uint8_t *stamps, *blocks; /* the timestamp and SACK options, or nullptr */
    const uint8_t *data;
    uint32_t length;
};

struct draft {
    uint32_t seq, ack, stamp, echo;
    uint16_t window;
    uint8_t flags;
    bool stamped;
    struct terms offer;    /* of a SYN */
    const uint8_t *blocks; /* a SACK option */
    const uint8_t *data;
    uint32_t length;
};

static inline bool before(uint32_t early, uint32_t late)
{
    return (early - late) >> 31;
}

static inline uint8_t *address_at(const struct packet *packet, enum side side)
{
    return packet_addresses(packet) + (size_t)side * packet_address_size(packet);
}

/* The packet must show its ports. */
struct end end_of(const struct packet *packet, enum side side);

static inline bool same_end(const struct end *left, const struct end *right)
{
    return left->port == right->port && !memcmp(left->address, right->address, 16);
}

/* These two keep IPv4's header checksum right, and leave the next layer's to `reseal`. */
void set_address(const struct packet *packet, enum side side, const uint8_t *address);
void set_end(const struct packet *packet, enum side side, const struct end *end);

/* The sum of the first `length` bytes of TCP or ICMP, with the addresses if its checksum covers
 * them. Take it before a change and `reseal` after: a checksum that was wrong then stays wrong. */
uint16_t covered_sum(const struct packet *packet, uint32_t length);
void reseal(const struct packet *packet, uint32_t length, uint16_t earlier);

/* For a visit with a TCP header. False if its options are malformed. */
bool tcp_parse(struct tcp *tcp, struct visit *visit);
bool tcp_intact(const struct tcp *tcp);
void tcp_remove_option(uint8_t *option);

/* Sends between the model's ends, with its tags: its own way, or back. The data goes in as many
 * segments as `mss` needs. */
void tcp_send(struct module_turn *turn, const struct tcp *model, enum direction direction,
              struct draft draft, uint32_t mss);
/* Answers as a closed port does. */
void tcp_reset(struct module_turn *turn, const struct tcp *tcp);
