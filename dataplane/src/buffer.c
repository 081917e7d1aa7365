/*
 * The switch sizes each port's pool for that port alone, and frees it when the port changes. So
 * apps keep no buffer of the switch's and draw none from its pools. These two are never freed: a
 * NIC's queue may hold one of their buffers for any length of time.
 */
#include "buffer.h"

#include <string.h>

enum { POOL_CACHE = 256, SMALL_FRAME = 2048 };

static struct pool {
    const char *name;
    uint16_t largest;
    unsigned count;
    struct rte_mempool *buffers;
} pools[] = {
    {"sfc_nfp_small", SMALL_FRAME, 16383, nullptr},
    {"sfc_nfp_jumbo", LARGEST_FRAME, 4095, nullptr},
};

/* Open vSwitch prepares a buffer's private area once, and reuses it as the last packet left it. A
 * copy of any used one is therefore as good as its own, whatever the layout. */
static void adopt(struct rte_mempool *pool, void *model, void *buffer, unsigned)
{
    memcpy(rte_mbuf_to_priv(buffer), rte_mbuf_to_priv(model), rte_pktmbuf_priv_size(pool));
}

bool buffer_start(struct rte_mbuf *model)
{
    for (struct pool *pool = pools; pool < pools + RTE_DIM(pools); pool++) {
        if (pool->buffers)
            continue;
        pool->buffers =
            rte_pktmbuf_pool_create(pool->name, pool->count, POOL_CACHE, model->priv_size,
                                    pool->largest + RTE_PKTMBUF_HEADROOM, SOCKET_ID_ANY);
        if (!pool->buffers)
            return false;
        rte_mempool_obj_iter(pool->buffers, adopt, model);
    }
    return true;
}

struct rte_mbuf *buffer_new(uint32_t length)
{
    if (length > LARGEST_FRAME)
        return nullptr;
    struct rte_mempool *pool = likely(length <= SMALL_FRAME) ? pools[0].buffers : pools[1].buffers;
    struct rte_mbuf *buffer = rte_pktmbuf_alloc(pool);
    if (buffer) {
        buffer->data_len = (uint16_t)length;
        buffer->pkt_len = length;
    }
    return buffer;
}

void buffer_free(struct rte_mbuf *buffer)
{
    rte_pktmbuf_free(buffer);
}
