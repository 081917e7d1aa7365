/*
 * Hooks the host onto the ring port of the process that loads this library.
 *
 * The ring driver gives each transmit queue a ring of its own, and Open vSwitch gives each thread a
 * transmit queue. The port has one receive queue, whose callback drains the other rings too. So
 * apps run on one thread at a time and need no lock, packets leave in one order, and a change in
 * the number of poll-mode threads needs no change to the port.
 *
 * On a switch with userspace TSO, the port has the device that intake.c describes instead.
 */
#include "control.h"
#include "intake.h"

#include <pthread.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_ring.h>
#include <stdio.h>
#include <time.h>

#define DEVICE "net_ring_nfp"

enum { MAX_RINGS = 16, BURSTS_PER_RING = 32, WATCH_NS = 20000000 };

static struct control control;
static struct host host = {.control = &control};
static struct rte_ring *rings[MAX_RINGS];
static const struct rte_eth_rxtx_callback *_Atomic hook;
static _Atomic uint16_t hooked_port;

static uint64_t clock_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static bool has_extra_queues(uint16_t port)
{
    struct rte_eth_dev_info info;
    return rte_eth_dev_info_get(port, &info) || info.nb_rx_queues != 1;
}

static uint16_t poll_rings(uint16_t port, uint16_t queue, struct rte_mbuf **buffers, uint16_t count,
                           uint16_t most, void *unused)
{
    (void)queue, (void)unused;
    uint64_t now = clock_ns();
    uint32_t waiting = 0;
    for (unsigned ring = 1; ring < MAX_RINGS && rings[ring]; ring++)
        waiting |= (uint32_t)!rte_ring_empty(rings[ring]) << ring;
    /* A ring has one consumer. With more receive queues, that is the switch. */
    if (count || waiting)
        control.extra_queues = has_extra_queues(port);

    for (unsigned at = 0; at < count; at += HOST_BURST)
        host_receive(&host, buffers + at, RTE_MIN(count - at, (unsigned)HOST_BURST), now);
    for (; waiting && !control.extra_queues; waiting &= waiting - 1) {
        struct rte_ring *ring = rings[rte_bsf32(waiting)];
        struct rte_mbuf *burst[HOST_BURST];
        unsigned got = HOST_BURST;
        for (unsigned round = 0; round < BURSTS_PER_RING && got == HOST_BURST; round++) {
            got = rte_ring_dequeue_burst(ring, (void **)burst, HOST_BURST, NULL);
            host_receive(&host, burst, got, now);
        }
    }
    host_tick(&host, now);
    return outbox_take(&host.outbox, buffers, most);
}

static uint16_t poll_intake(uint16_t port, uint16_t queue, struct rte_mbuf **buffers,
                            uint16_t count, uint16_t most, void *token)
{
    (void)queue;
    if (!intake_is_current(token))
        return count;
    uint64_t now = clock_ns();
    /* Only a device that was wrongly given a real sub-device receives any. */
    rte_pktmbuf_free_bulk(buffers, count);
    intake_poll(&host, port, now);
    host_tick(&host, now);
    return outbox_take(&host.outbox, buffers, most);
}

/* No thread polls the port by now. Instances outlive it, and resume if it comes back. */
static int detach(uint16_t port, enum rte_eth_event_type event, void *unused, void *result)
{
    (void)event, (void)unused, (void)result;
    const struct rte_eth_rxtx_callback *old = hook;
    if (!old || port != hooked_port)
        return 0;
    if (!rte_eth_remove_rx_callback(port, 0, old))
        rte_free((void *)old);
    intake_stop(&host);
    for (struct rte_mbuf *left = NULL; outbox_take(&host.outbox, &left, 1);)
        buffer_free(left);
    hook = NULL;
    sem_post(&control.wake);
    return 0;
}

static bool is_configured(const char *device, uint16_t *port, struct rte_eth_dev_info *info)
{
    return !rte_eth_dev_get_port_by_name(device, port) && !rte_eth_dev_info_get(*port, info) &&
           info->nb_rx_queues;
}

static void hook_onto(uint16_t port, rte_rx_callback_fn poll, void *token)
{
    hooked_port = port;
    if (!rte_eth_dev_callback_register(port, RTE_ETH_EVENT_DESTROY, detach, NULL))
        hook = rte_eth_add_rx_callback(port, 0, poll, token);
}

static void attach(void)
{
    uint16_t port = 0;
    struct rte_eth_dev_info info;
    if (is_configured(INTAKE_DEVICE, &port, &info)) {
        void *token = intake_start();
        if (token)
            hook_onto(port, poll_intake, token);
        return;
    }
    if (!is_configured(DEVICE, &port, &info))
        return;
    for (unsigned ring = 0; ring < MAX_RINGS; ring++) {
        char name[RTE_RING_NAMESIZE];
        (void)snprintf(name, sizeof name, "ETH_RXTX%u_%s", ring, DEVICE);
        rings[ring] = rte_ring_lookup(name);
        if (!rings[ring] && ring < info.max_tx_queues)
            return;
    }
    hook_onto(port, poll_rings, NULL);
}

static void *work(void *unused)
{
    (void)unused;
    for (;;) {
        if (hook) {
            sem_wait(&control.wake);
            control_work(&control);
        } else {
            nanosleep(&(struct timespec){.tv_nsec = WATCH_NS}, NULL);
            attach();
        }
    }
    return NULL;
}

/* DPDK loads this before its allocator is ready and long before the port exists. */
RTE_INIT(start_worker)
{
    pthread_t worker = 0;
    if (!sem_init(&control.wake, 0, 0) && !pthread_create(&worker, NULL, work, NULL)) {
        pthread_setname_np(worker, "sfc-nfp");
        pthread_detach(worker);
    }
}
