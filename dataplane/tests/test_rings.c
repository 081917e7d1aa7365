/* DPDK's own rings, under a port that is only their names and the hooks of its transmit queues. */
#include "control.h"
#include "harness.h"
#include "rings.h"

#include <rte_ethdev.h>
#include <rte_ring.h>

enum { QUEUES = 4, RING_SIZE = 1024, DEPTH = 5119, BACKLOG = 2048 };

static struct rte_ring *rings[QUEUES];
static rte_tx_callback_fn hooks[QUEUES];
static uint32_t sent[QUEUES], seen[QUEUES], refused[QUEUES];

struct rte_ring *rte_ring_lookup(const char *name)
{
    unsigned long queue = strtoul(name + strlen("ETH_RXTX"), nullptr, 10);
    return queue < QUEUES ? rings[queue] : nullptr;
}

int rte_eth_dev_info_get(uint16_t port_id __rte_unused, struct rte_eth_dev_info *dev_info)
{
    *dev_info = (struct rte_eth_dev_info){.nb_rx_queues = 1, .nb_tx_queues = QUEUES};
    return 0;
}

const struct rte_eth_rxtx_callback *rte_eth_add_tx_callback(uint16_t port_id __rte_unused,
                                                            uint16_t queue_id,
                                                            rte_tx_callback_fn fn,
                                                            void *user_param __rte_unused)
{
    hooks[queue_id] = fn;
    return (const void *)&hooks[queue_id];
}

/* An app that wants each queue's packets in order, and refuses what finds the outbox long. */
static void process(void *state __rte_unused, const struct turn *turn, const struct arrival *burst,
                    unsigned count)
{
    for (const struct arrival *each = burst; each < burst + count; each++) {
        CHECK(get32(each->frame) == seen[each->input]++);
        if (outbox_length(turn->outbox) < BACKLOG) {
            emit(turn, each->buffer, 0);
        } else {
            refused[each->input]++;
            buffer_free(each->buffer);
        }
    }
}

static bool rest(void *state __rte_unused, const struct turn *turn __rte_unused)
{
    return false;
}

static void destroy(void *state __rte_unused)
{
}

static enum status init(struct setup *setup)
{
    setup->gate_count = QUEUES;
    return STATUS_OK;
}

/* Gives how many the ring took. */
static unsigned send_on(uint16_t queue, unsigned count)
{
    for (unsigned done = 0; done < count; done++) {
        uint8_t bytes[60] = {};
        put32(bytes, sent[queue]);
        struct rte_mbuf *buffer = buffer_for(queue, (struct frame){bytes, sizeof bytes});
        if (hooks[queue])
            CHECK(hooks[queue](0, queue, &buffer, 1, nullptr) == 1);
        if (rte_ring_enqueue(rings[queue], buffer)) {
            buffer_free(buffer);
            return done;
        }
        sent[queue]++;
    }
    return count;
}

static void poll_once(void)
{
    rings_poll(&host, nullptr, 0, now);
    struct rte_mbuf *burst[HOST_BURST];
    for (unsigned count = outbox_take(&host.outbox, burst, HOST_BURST); count--;)
        buffer_free(burst[count]);
}

static void drain(void)
{
    do
        poll_once();
    while (outbox_length(&host.outbox));
    CHECK(!memcmp(sent, seen, sizeof sent));
}

static void scenario(void)
{
    static const struct app app = {init, process, rest, nullptr, destroy};
    static struct control control;
    start_app(&app, "", 0);
    host.control = &control;
    for (unsigned at = 0; at < QUEUES; at++) {
        rings[at] = aligned_alloc(RTE_CACHE_LINE_SIZE, (size_t)rte_ring_get_memsize(RING_SIZE));
        CHECK(!rte_ring_init(rings[at], "ring", RING_SIZE, RING_F_SP_ENQ | RING_F_SC_DEQ));
    }
    CHECK(rings_start(0, QUEUES) && send_on(1, 1));
    drain();

    /* A stall loses nothing that fits. */
    CHECK(send_on(1, 2 * DEPTH) == DEPTH);
    drain();
    CHECK(!refused[1]);

    /* One thread's overload neither holds up nor loses the few packets of others. */
    for (unsigned round = 0; round < 500; round++) {
        CHECK(send_on(2, 2 * HOST_BURST) == 2 * HOST_BURST && send_on(1, 1) && send_on(3, 1));
        poll_once();
    }
    CHECK(refused[2] && !refused[1] && !refused[3] && seen[1] == sent[1] && seen[3] == sent[3]);
    drain();

    rings_stop();
    for (unsigned at = 0; at < QUEUES; at++)
        free(rings[at]);
    host.control = nullptr;
    stop_apps();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 1);
}
