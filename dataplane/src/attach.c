/*
 * Hooks the host onto the ring port of the process that loads this library.
 *
 * Its device is the one that rings.c describes, or with userspace TSO the one that intake.c does.
 */
#include "control.h"
#include "intake.h"
#include "rings.h"

#include <pthread.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <time.h>

enum { WATCH_NS = 20000000 };

static struct control control;
static struct host host = {.control = &control};
static const struct rte_eth_rxtx_callback *_Atomic hook;
static _Atomic uint16_t hooked_port;

static uint64_t clock_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static uint16_t poll_rings(uint16_t, uint16_t, struct rte_mbuf **buffers, uint16_t count,
                           uint16_t most, void *)
{
    uint64_t now = clock_ns();
    rings_poll(&host, buffers, count, now);
    host_tick(&host, now);
    return outbox_take(&host.outbox, buffers, most);
}

static uint16_t poll_intake(uint16_t port, uint16_t, struct rte_mbuf **buffers, uint16_t count,
                            uint16_t most, void *token)
{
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
static int detach(uint16_t port, enum rte_eth_event_type, void *, void *)
{
    const struct rte_eth_rxtx_callback *old = hook;
    if (!old || port != hooked_port)
        return 0;
    if (!rte_eth_remove_rx_callback(port, 0, old))
        rte_free((void *)old);
    intake_stop(&host);
    rings_stop();
    for (struct rte_mbuf *left = nullptr; outbox_take(&host.outbox, &left, 1);)
        buffer_free(left);
    hook = nullptr;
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
    if (!rte_eth_dev_callback_register(port, RTE_ETH_EVENT_DESTROY, detach, nullptr))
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
    if (is_configured(RINGS_DEVICE, &port, &info) && rings_start(port, info.max_tx_queues))
        hook_onto(port, poll_rings, nullptr);
}

static void *work(void *)
{
    for (;;) {
        if (hook) {
            sem_wait(&control.wake);
            control_work(&control);
        } else {
            nanosleep(&(struct timespec){.tv_nsec = WATCH_NS}, nullptr);
            attach();
        }
    }
    return nullptr;
}

/* DPDK loads this before its allocator is ready and long before the port exists. */
RTE_INIT(start_worker)
{
    pthread_t worker = 0;
    if (!sem_init(&control.wake, 0, 0) && !pthread_create(&worker, nullptr, work, nullptr)) {
        pthread_setname_np(worker, "sfc-nfp");
        pthread_detach(worker);
    }
}
