/*
 * A gate is the PCP and VID of a frame's outermost tag, read as one 15-bit number. Frames keep that
 * tag for as long as they are in the plug-in, and only its number changes.
 */
#pragma once

#include "buffer.h"
#include "bytes.h"

enum {
    GATE_CONTROL = 1,
    GATE_FIRST = 16,
    GATE_OUTPUT = 0x4000,
    GATE_NONE = 0xffff,
    MACS_SIZE = 12,
    TAG_SIZE = 4,
    TYPE_OFFSET = MACS_SIZE + TAG_SIZE,
    L2_SIZE = TYPE_OFFSET + 2, /* with the gate's tag and no other */
    ETH_TYPE_TAG = 0x8100,
    ETH_TYPE_LOCAL = 0x88b5, /* IEEE 802's first local experimental type */
};

/* GATE_NONE unless the frame is one segment of at least L2_SIZE bytes. */
static inline uint16_t gate_get(const struct rte_mbuf *buffer)
{
    if (unlikely(buffer->nb_segs != 1 || buffer->data_len < L2_SIZE))
        return GATE_NONE;
    uint32_t tag = get32(buffer_bytes(buffer) + MACS_SIZE);
    return tag >> 16 == ETH_TYPE_TAG ? (uint16_t)((tag >> 1 & 0x7000) | (tag & 0xfff)) : GATE_NONE;
}

static inline void gate_put(uint8_t *frame, uint32_t gate)
{
    put32(frame + MACS_SIZE, (uint32_t)ETH_TYPE_TAG << 16 | gate >> 12 << 13 | (gate & 0xfff));
}
