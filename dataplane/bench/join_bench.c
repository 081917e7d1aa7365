/*
 * Prints the join's cost in nanoseconds per copy: all that the host and the app do from fork to
 * release, with DPDK's real buffers, for 64-byte packets of 10,000 connections. The first branch is
 * a routed writer and returns first, so its copy is held, which is the dearest case.
 */
#include "host.h"
#include "join.h"
#include "packet.h"

#include <rte_cycles.h>
#include <rte_eal.h>
#include <stdio.h>
#include <stdlib.h>

enum { CONNECTIONS = 10000, FRAME = 64, BURSTS = 20000, ROUNDS = 9 };

static struct host host;
static struct rte_mbuf model;
static uint64_t cycles;

static struct rte_mbuf *make_packet(uint32_t connection)
{
    struct rte_mbuf *buffer = buffer_new(FRAME);
    uint8_t *frame = memset(buffer_bytes(buffer), 0, FRAME), *l3 = frame + ETHERNET_SIZE;
    put16(frame + MACS_SIZE, 0x0800);
    put32(l3, 0x45000000 + FRAME - ETHERNET_SIZE);
    put16(l3 + IPV4_TTL, 64 << 8 | IPPROTO_UDP);
    put32(l3 + 12, 0x0a000000 + connection);
    put32(l3 + 16, 0xc0000201);
    put32(l3 + IPV4_SIZE, (1024 + connection) << 16 | 53);
    put16(l3 + IPV4_SIZE + UDP_LENGTH, FRAME - ETHERNET_SIZE - IPV4_SIZE);
    ipv4_set_checksum(l3);
    gate_push(buffer, GATE_FIRST + JOIN_FORK);
    return buffer;
}

static unsigned timed_poll(struct rte_mbuf **buffers, unsigned count, uint64_t now)
{
    uint64_t start = rte_rdtsc_precise();
    for (unsigned at = 0; at < count; at += HOST_BURST)
        host_receive(&host, buffers + at, RTE_MIN(count - at, (unsigned)HOST_BURST), now);
    host_tick(&host, now);
    count = outbox_take(&host.outbox, buffers, HOST_BURST * MAX_BRANCHES);
    cycles += rte_rdtsc_precise() - start;
    return count;
}

static void run_burst(uint32_t number)
{
    struct rte_mbuf *buffers[HOST_BURST * MAX_BRANCHES];
    unsigned count = HOST_BURST;
    for (unsigned at = 0; at < count; at++)
        buffers[at] = make_packet((number * HOST_BURST + at) % CONNECTIONS);
    while (count) {
        unsigned sent = timed_poll(buffers, count, (uint64_t)number * NS_PER_US);
        count = 0;
        for (unsigned at = 0; at < sent; at++) {
            uint16_t gate = gate_pop(buffers[at]) - GATE_OUTPUT;
            if (gate != GATE_FIRST + JOIN_RELEASE && gate_push(buffers[at], gate))
                buffers[count++] = buffers[at];
            else
                buffer_free(buffers[at]);
        }
    }
}

static int compare(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

int main(int argc, char **argv)
{
    char *eal[] = {argv[0],          "--no-huge",        "-m", "256", "--no-pci", "--no-shconf",
                   "--no-telemetry", "--log-level=error"};
    uint32_t branches = argc > 1 ? (uint32_t)strtoul(argv[1], NULL, 10) : 2;
    struct join_parameters parameters = {
        16384, 1500, 1000000, branches, {{BRANCH_ROUTED | BRANCH_KNOWN_MACS, WRITES_SOURCE, {0}}}};
    struct setup setup = {.parameters = &parameters,
                          .size = offsetof(struct join_parameters, branches) +
                                  branches * sizeof(struct branch_parameters)};
    if (rte_eal_init(RTE_DIM(eal), eal) < 0 || !buffer_start(&model) ||
        join_app.init(&setup) != STATUS_OK) {
        (void)fprintf(stderr, "cannot start a join of %u branches\n", branches);
        return EXIT_FAILURE;
    }
    static struct instance instance = {.app = &join_app, .base = GATE_FIRST};
    instance.state = setup.state;
    instance.gate_count = setup.gate_count;
    host_add(&host, &instance);

    double times[ROUNDS];
    uint32_t number = 0;
    run_burst(number++); /* A new join's first packets walk. */
    for (unsigned round = 0; round < ROUNDS; round++) {
        cycles = 0;
        for (unsigned burst = 0; burst < BURSTS; burst++)
            run_burst(number++);
        times[round] =
            1e9 * (double)cycles / (double)rte_get_tsc_hz() / BURSTS / HOST_BURST / branches;
    }
    union {
        uint64_t values[MAX_COUNTERS];
        struct join_counters named;
    } counters;
    join_app.message(setup.state, counters.values);
    if (counters.named.released != (uint64_t)number * HOST_BURST ||
        counters.named.walked != HOST_BURST) {
        (void)fprintf(stderr, "the join did not fork and release every packet\n");
        return EXIT_FAILURE;
    }
    qsort(times, ROUNDS, sizeof *times, compare);
    printf("%.1f\n", times[ROUNDS / 2]);
    return EXIT_SUCCESS;
}
