/* The one queue through which all packets leave, so that they leave in the order that apps chose.
 */
#pragma once

#include "gate.h"

enum { OUTBOX_SIZE = 4096 };

struct outbox {
    uint64_t put, taken;
    struct rte_mbuf *buffers[OUTBOX_SIZE];
};

static inline uint32_t outbox_room(const struct outbox *outbox)
{
    return OUTBOX_SIZE - (uint32_t)(outbox->put - outbox->taken);
}

/* Takes the buffer whether or not it succeeds. NULL, as from a failed allocation, fails. */
static inline bool outbox_put(struct outbox *outbox, struct rte_mbuf *buffer, uint32_t gate)
{
    if (!buffer)
        return false;
    if (!outbox_room(outbox) || !gate_push(buffer, GATE_OUTPUT | gate)) {
        buffer_free(buffer);
        return false;
    }
    /* A NIC's hash and checksum verdicts describe the bytes as they arrived. */
    buffer->ol_flags &= RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;
    outbox->buffers[outbox->put++ % OUTBOX_SIZE] = buffer;
    return true;
}

static inline uint16_t outbox_take(struct outbox *outbox, struct rte_mbuf **buffers, uint16_t most)
{
    uint16_t count = 0;
    while (count < most && outbox->taken < outbox->put)
        buffers[count++] = outbox->buffers[outbox->taken++ % OUTBOX_SIZE];
    return count;
}
