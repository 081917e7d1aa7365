/* The one queue through which all packets leave, so that they leave in the order that apps chose.
 */
#pragma once

#include "gate.h"

/* Half of the smallest pool that Open vSwitch gives a port. */
enum { OUTBOX_SIZE = 8192 };

struct outbox {
    uint64_t put, taken;
    struct rte_mbuf *buffers[OUTBOX_SIZE];
};

static inline uint32_t outbox_length(const struct outbox *outbox)
{
    return (uint32_t)(outbox->put - outbox->taken);
}

static inline uint32_t outbox_room(const struct outbox *outbox)
{
    return OUTBOX_SIZE - outbox_length(outbox);
}

/* Takes the buffer whether or not it succeeds. nullptr, as from a failed allocation, fails. */
static inline bool outbox_put(struct outbox *outbox, struct rte_mbuf *buffer, uint32_t gate)
{
    if (!buffer)
        return false;
    if (unlikely(!outbox_room(outbox))) {
        buffer_free(buffer);
        return false;
    }
    gate_put(buffer_bytes(buffer), GATE_OUTPUT | gate);
    /* A NIC's hash and checksum verdicts describe the bytes as they arrived. */
    buffer->ol_flags &= RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;
    /* From 3.6, Open vSwitch takes any buffer that has a segment size for one to cut. */
    buffer->tx_offload = 0;
    outbox->buffers[outbox->put++ % OUTBOX_SIZE] = buffer;
    return true;
}

static inline uint16_t outbox_take(struct outbox *outbox, struct rte_mbuf **buffers, uint16_t most)
{
    uint64_t first = outbox->taken;
    uint16_t count = (uint16_t)RTE_MIN(outbox_length(outbox), (uint32_t)most);
    for (unsigned at = 0; at < count; at++)
        buffers[at] = outbox->buffers[(first + at) % OUTBOX_SIZE];
    outbox->taken += count;
    return count;
}
