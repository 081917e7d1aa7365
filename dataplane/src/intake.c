/*
 * With userspace TSO on, Open vSwitch drops a packet that needs an offload which its port's device
 * does not offer, and the ring driver offers none. The fail-safe driver offers those that all its
 * sub-devices have, so while its only one is absent it offers TSO and checksums, sends nothing and
 * receives nothing. Unlike a tap it has no other end: only this library can make a packet come out.
 *
 * The switch frees whatever a device did not send, so the transmit callback takes a reference.
 */
#define ALLOW_EXPERIMENTAL_API /* rte_eth_dev_conf_get */

#include "intake.h"

#include "control.h"
#include "segment.h"

#include <rte_ethdev.h>
#include <rte_ring.h>
#include <stdlib.h>

enum {
    QUEUE_SIZE = 4096,
    /* One packet may become dozens, and apps refuse what finds the outbox long. So packets wait
     * here while it is, unless that would risk the copies that are on their way back. */
    BURST = 8,
    LONG_OUTBOX = 256,
    LONG_QUEUE = QUEUE_SIZE / 4,
    REVIEW_NS = 1000000,
    TAG_ROOM = 12, /* what sfc_nfp/plugin/install.py adds to the port's MTU */
};

static struct rte_ring *queue;
static _Atomic uint64_t queue_full;
static void *_Atomic attachment;
static uint16_t hook_count;
static uint64_t next_review;

/* Runs on any thread of the switch. */
static uint16_t take(uint16_t, uint16_t, struct rte_mbuf **buffers, uint16_t count, void *token)
{
    if (!intake_is_current(token))
        return count;
    for (unsigned at = 0; at < count; at++)
        for (struct rte_mbuf *part = buffers[at]; part; part = part->next)
            rte_mbuf_refcnt_update(part, 1);
    unsigned taken = rte_ring_mp_enqueue_burst(queue, (void **)buffers, count, nullptr);
    for (unsigned at = taken; at < count; at++) {
        buffer_free(buffers[at]);
        queue_full++;
    }
    return 0;
}

/* The switch changes queues and MTU without notice. A queue drops all until it is hooked. */
static void review(struct host *host, uint16_t port)
{
    struct rte_eth_dev_info info;
    struct rte_eth_conf settings;
    uint16_t mtu = 0;
    if (rte_eth_dev_info_get(port, &info) || rte_eth_dev_get_mtu(port, &mtu) ||
        rte_eth_dev_conf_get(port, &settings))
        return;
    host->control->extra_queues = info.nb_rx_queues != 1;
    /* The switch has discarded the sender's segment size, and a jumbo port's may not fit others. */
    uint32_t size = RTE_MIN((uint32_t)mtu - TAG_ROOM, (uint32_t)RTE_ETHER_MTU);
    host->offload.segment_mtu = settings.txmode.offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO ? size : 0;
    while (hook_count < info.nb_tx_queues &&
           rte_eth_add_tx_callback(port, hook_count, take, attachment))
        hook_count++;
}

void *intake_start(void)
{
    if (!queue)
        queue = rte_ring_create("sfc_nfp_intake", QUEUE_SIZE, SOCKET_ID_ANY, RING_F_SC_DEQ);
    /* Never freed, so that no later token equals it. */
    attachment = queue ? malloc(1) : nullptr;
    return attachment;
}

bool intake_is_current(const void *token)
{
    return token == attachment;
}

void intake_poll(struct host *host, uint16_t port, uint64_t now)
{
    if (now >= next_review) {
        next_review = now + REVIEW_NS;
        review(host, port);
    }
    host->offload.queue_full = queue_full;
    struct rte_mbuf *burst[BURST];
    unsigned got = BURST;
    for (unsigned round = 0; round < LONG_QUEUE / BURST && got == BURST; round++) {
        if (outbox_length(&host->outbox) >= LONG_OUTBOX && rte_ring_count(queue) < LONG_QUEUE)
            return;
        got = rte_ring_sc_dequeue_burst(queue, (void **)burst, BURST, nullptr);
        if (got)
            segment_receive(host, burst, got, (uint32_t)host->offload.segment_mtu, now);
    }
}

void intake_stop(struct host *host)
{
    host->offload.segment_mtu = 0;
    attachment = nullptr;
    hook_count = 0;
    for (void *left = nullptr; queue && !rte_ring_sc_dequeue(queue, &left);)
        buffer_free(left);
    next_review = 0;
}
