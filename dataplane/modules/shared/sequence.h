/* A TCP header's fields, and the order of sequence numbers. */
#pragma once

#include "module.h"

enum { FIN = 1, SYN = 2, RST = 4, ACK = 16, URG = 32 };

struct segment {
    uint32_t sequence, ack;
    uint32_t end; /* the number after its payload, SYN and FIN */
    uint8_t flags;
};

static inline bool is_tcp(const struct visit *visit)
{
    return visit->packet.protocol == IPPROTO_TCP && visit->header;
}

static inline struct segment segment_of(const struct visit *visit)
{
    const uint8_t *header = visit->packet.l4;
    uint8_t flags = header[TCP_FLAGS];
    uint32_t length = visit_payload_length(visit) + !!(flags & SYN) + !!(flags & FIN);
    return (struct segment){get32(header + 4), get32(header + 8), get32(header + 4) + length,
                            flags};
}

static inline bool opens(uint8_t flags)
{
    return (flags & (SYN | ACK | RST)) == SYN;
}

static inline bool accepts_opening(uint8_t flags)
{
    return (flags & (SYN | ACK | RST)) == (SYN | ACK);
}

/* How far `number` is ahead of `base`. */
static inline int32_t ahead(uint32_t number, uint32_t base)
{
    return (int32_t)(number - base);
}
