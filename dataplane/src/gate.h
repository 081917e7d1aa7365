/* A gate is the PCP and VID of a frame's outermost tag, read as one 15-bit number. */
#pragma once

#include "buffer.h"
#include "bytes.h"

enum {
    GATE_CONTROL = 1,
    GATE_FIRST = 16,
    GATE_OUTPUT = 0x4000,
    GATE_NONE = 0xffff,
    MACS_SIZE = 12,
    ETHERNET_SIZE = 14,
    TAG_SIZE = 4,
    ETH_TYPE_TAG = 0x8100,
    ETH_TYPE_LOCAL = 0x88b5, /* IEEE 802's first local experimental type */
};

/* Through registers: compilers call memmove for an overlap, even of 12 bytes. */
static inline void move_macs(uint8_t *to, const uint8_t *from)
{
    uint64_t head = 0;
    uint32_t tail = 0;
    memcpy(&head, from, sizeof head);
    memcpy(&tail, from + sizeof head, sizeof tail);
    memcpy(to, &head, sizeof head);
    memcpy(to + sizeof head, &tail, sizeof tail);
}

/* What is left has a whole Ethernet header. GATE_NONE leaves the frame as it was. */
static inline uint16_t gate_pop(struct rte_mbuf *buffer)
{
    uint8_t *frame = buffer_bytes(buffer);
    if (buffer->nb_segs != 1 || buffer->data_len < ETHERNET_SIZE + TAG_SIZE ||
        get16(frame + MACS_SIZE) != ETH_TYPE_TAG)
        return GATE_NONE;
    uint16_t tci = get16(frame + ETHERNET_SIZE);
    move_macs(frame + TAG_SIZE, frame);
    rte_pktmbuf_adj(buffer, TAG_SIZE);
    return (uint16_t)(tci >> 13 << 12 | (tci & 0xfff));
}

static inline bool gate_push(struct rte_mbuf *buffer, uint32_t gate)
{
    uint8_t *frame = (uint8_t *)rte_pktmbuf_prepend(buffer, TAG_SIZE);
    if (!frame)
        return false;
    move_macs(frame, frame + TAG_SIZE);
    put16(frame + MACS_SIZE, ETH_TYPE_TAG);
    put16(frame + ETHERNET_SIZE, gate >> 12 << 13 | (gate & 0xfff));
    return true;
}
