/*
 * The ring driver gives each transmit queue a ring of its own, and Open vSwitch gives each thread a
 * transmit queue. The port has one receive queue, whose callback drains the other rings too. So
 * apps run on one thread at a time and need no lock, packets leave in one order, and a change in
 * the number of poll-mode threads needs no change to the port.
 *
 * A ring holds 1,023 packets: less than a port's queue, and than the copies that a reader may
 * return at once. So a thread that finds its ring full moves the oldest to an annex, which is
 * drained first. It does that only to send, so a ring is never left empty while its annex is not.
 */
#include "rings.h"

#include "control.h"

#include <rte_ethdev.h>
#include <rte_ring.h>
#include <rte_spinlock.h>
#include <stdio.h>

enum {
    MAX_RINGS = 16,
    ANNEX_SIZE = 4096,
    ROUNDS_PER_POLL = 32,
    /* Apps refuse what finds the outbox long. So packets wait here while it is, unless that would
     * risk the copies that are on their way back. */
    LONG_OUTBOX = 512,
    LONG_ANNEX = ANNEX_SIZE * 3 / 4,
    NO_PORT = RTE_MAX_ETHPORTS,
};

static struct lane {
    struct rte_ring *ring;
    rte_spinlock_t taking; /* from the ring or the annex. Nobody waits for it. */
    uint32_t first;
    _Atomic uint32_t count;
    struct rte_mbuf *annex[ANNEX_SIZE];
} lanes[MAX_RINGS];

static _Atomic uint16_t our_port = NO_PORT;
static uint16_t hook_count;

/* A ring has one consumer. With more receive queues, that is the switch. */
static bool has_extra_queues(struct rte_eth_dev_info *info)
{
    return rte_eth_dev_info_get(our_port, info) || info->nb_rx_queues != 1;
}

/* Runs on the sending thread. It stays with whichever device next gets the port's number. */
static uint16_t make_room(uint16_t port, uint16_t queue, struct rte_mbuf **, uint16_t count, void *)
{
    struct lane *lane = &lanes[queue];
    struct rte_eth_dev_info info;
    if (port != our_port || rte_ring_free_count(lane->ring) >= count || has_extra_queues(&info) ||
        !rte_spinlock_trylock(&lane->taking))
        return count;
    for (void *oldest = nullptr; lane->count < ANNEX_SIZE &&
                                 rte_ring_free_count(lane->ring) < count &&
                                 !rte_ring_dequeue(lane->ring, &oldest);)
        lane->annex[(lane->first + lane->count++) % ANNEX_SIZE] = oldest;
    rte_spinlock_unlock(&lane->taking);
    return count;
}

/* The switch changes queues without notice. */
static void review(struct host *host)
{
    struct rte_eth_dev_info info;
    host->control->extra_queues = has_extra_queues(&info);
    while (!host->control->extra_queues && hook_count < RTE_MIN(info.nb_tx_queues, MAX_RINGS) &&
           rte_eth_add_tx_callback(our_port, hook_count, make_room, nullptr))
        hook_count++;
}

static struct rte_mbuf *take_from_annex(struct lane *lane)
{
    lane->count--;
    return lane->annex[lane->first++ % ANNEX_SIZE];
}

static unsigned take(struct lane *lane, struct rte_mbuf **burst)
{
    if (!rte_spinlock_trylock(&lane->taking))
        return 0;
    unsigned got = 0;
    while (lane->count && got < HOST_BURST)
        burst[got++] = take_from_annex(lane);
    got += rte_ring_dequeue_burst(lane->ring, (void **)burst + got, HOST_BURST - got, nullptr);
    rte_spinlock_unlock(&lane->taking);
    return got;
}

/* Hands the host a burst from each of those lanes. Gives the ones that may have more. */
static uint32_t serve(struct host *host, uint32_t chosen, uint64_t now)
{
    for (uint32_t left = chosen; left; left &= left - 1) {
        struct rte_mbuf *burst[HOST_BURST];
        unsigned got = take(&lanes[rte_bsf32(left)], burst);
        host_receive(host, burst, got, now);
        if (got < HOST_BURST)
            chosen &= ~(1U << rte_bsf32(left));
    }
    return chosen;
}

static uint32_t crowded_among(uint32_t chosen)
{
    uint32_t crowded = 0;
    for (; chosen; chosen &= chosen - 1)
        crowded |= (uint32_t)(lanes[rte_bsf32(chosen)].count >= LONG_ANNEX) << rte_bsf32(chosen);
    return crowded;
}

bool rings_start(uint16_t port, unsigned count)
{
    for (unsigned at = 0; at < MAX_RINGS; at++) {
        char name[RTE_RING_NAMESIZE];
        (void)snprintf(name, sizeof name, "ETH_RXTX%u_%s", at, RINGS_DEVICE);
        lanes[at].ring = rte_ring_lookup(name);
        if (!lanes[at].ring && at < count)
            return false;
    }
    /* The switch itself receives from the first ring, which only its main thread sends to. */
    hook_count = 1;
    our_port = port;
    return true;
}

void rings_poll(struct host *host, struct rte_mbuf **received, unsigned count, uint64_t now)
{
    uint32_t waiting = 0;
    for (unsigned at = 1; at < MAX_RINGS && lanes[at].ring; at++)
        waiting |= (uint32_t)!rte_ring_empty(lanes[at].ring) << at;
    if (count || waiting)
        review(host);
    for (unsigned at = 0; at < count; at += HOST_BURST)
        host_receive(host, received + at, RTE_MIN(count - at, (unsigned)HOST_BURST), now);
    if (host->control->extra_queues)
        return;
    for (unsigned round = 0; waiting && round < ROUNDS_PER_POLL; round++) {
        uint32_t crowded = crowded_among(waiting);
        if (!crowded && outbox_length(&host->outbox) >= LONG_OUTBOX)
            return;
        /* A crowded lane keeps the outbox long, so the others must not wait for that to end. */
        waiting = serve(host, waiting & ~crowded, now);
        waiting |= serve(host, crowded, now);
    }
}

void rings_stop(void)
{
    our_port = NO_PORT;
    for (struct lane *lane = lanes; lane < lanes + MAX_RINGS; lane++)
        while (lane->count)
            buffer_free(take_from_annex(lane));
}
