/* Buffers for the packets that apps make. Each is one segment, with room for tags in front. */
#pragma once

#include <rte_mbuf.h>

enum { LARGEST_FRAME = 9728 };

/* Allocates, so not for the packet path. `model` is any buffer that the switch has received. */
bool buffer_start(struct rte_mbuf *model);

/* nullptr if there is none left. */
struct rte_mbuf *buffer_new(uint32_t length);

void buffer_free(struct rte_mbuf *buffer);

static inline uint8_t *buffer_bytes(const struct rte_mbuf *buffer)
{
    return rte_pktmbuf_mtod(buffer, uint8_t *);
}
