/*
 * join-bench BRANCHES [writer]
 *
 * Prints the join's cost in nanoseconds per copy: all that the app does from fork to
 * release, with DPDK's real buffers, for 64-byte packets of 10,000 connections. The first branch is
 * routed. As a writer it returns first, so that its copy is held, which is the dearest case.
 */
#include "app.h"
#include "join.h"
#include "packet.h"

#include <rte_cycles.h>
#include <rte_eal.h>
#include <stdio.h>
#include <stdlib.h>

/* The median of many short rounds leaves out those in which another process had the core. */
enum { CONNECTIONS = 10000, FRAME = 64 + TAG_SIZE, BURST = 32, BURSTS = 100, ROUNDS = 2001 };

static struct outbox outbox;
static void *state;
static struct rte_mbuf model;
static uint64_t cycles;

static struct rte_mbuf *make_packet(uint32_t connection)
{
    struct rte_mbuf *buffer = buffer_new(FRAME);
    uint8_t *frame = memset(buffer_bytes(buffer), 0, FRAME), *l3 = frame + L2_SIZE;
    put16(frame + TYPE_OFFSET, 0x0800);
    put32(l3, 0x45000000 + FRAME - L2_SIZE);
    put16(l3 + IPV4_TTL, 64 << 8 | IPPROTO_UDP);
    put32(l3 + 12, 0x0a000000 + connection);
    put32(l3 + 16, 0xc0000201);
    put32(l3 + IPV4_SIZE, (1024 + connection) << 16 | 53);
    put16(l3 + IPV4_SIZE + UDP_LENGTH, FRAME - L2_SIZE - IPV4_SIZE);
    ipv4_set_checksum(l3);
    gate_put(frame, GATE_FIRST + JOIN_FORK);
    return buffer;
}

static void timed_process(const struct arrival *arrivals, unsigned count, uint64_t now)
{
    struct turn turn = {&outbox, now, GATE_FIRST};
    uint64_t start = rte_rdtsc_precise();
    for (unsigned at = 0; at < count; at += BURST)
        join_app.process(state, &turn, arrivals + at, RTE_MIN(count - at, (unsigned)BURST));
    join_app.tick(state, &turn);
    cycles += rte_rdtsc_precise() - start;
}

static void run_burst(uint32_t number)
{
    struct arrival arrivals[BURST * MAX_BRANCHES];
    unsigned count = BURST;
    for (unsigned at = 0; at < count; at++)
        arrivals[at] = arrival_of(make_packet((number * BURST + at) % CONNECTIONS), JOIN_FORK);
    while (count) {
        timed_process(arrivals, count, (uint64_t)number * NS_PER_US);
        count = 0;
        for (struct rte_mbuf *sent = nullptr; outbox_take(&outbox, &sent, 1);) {
            uint16_t gate = gate_get(sent) - GATE_OUTPUT - GATE_FIRST;
            if (gate == JOIN_RELEASE)
                buffer_free(sent);
            else
                arrivals[count++] = arrival_of(sent, gate);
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
    uint32_t branches = argc > 1 ? (uint32_t)strtoul(argv[1], nullptr, 10) : 2;
    struct join_parameters parameters = {
        16384, 1500, 1000000, branches, {{BRANCH_ROUTED | BRANCH_KNOWN_MACS, WRITES_SOURCE, {0}}}};
    if (argc <= 2)
        parameters.branches[0].writes = 0;
    struct setup setup = {.parameters = &parameters,
                          .size = offsetof(struct join_parameters, branches) +
                                  branches * sizeof(struct branch_parameters)};
    if (rte_eal_init(RTE_DIM(eal), eal) < 0 || !buffer_start(&model) ||
        join_app.init(&setup) != STATUS_OK) {
        (void)fprintf(stderr, "cannot start a join of %u branches\n", branches);
        return EXIT_FAILURE;
    }
    state = setup.state;

    double times[ROUNDS];
    uint32_t number = 0;
    run_burst(number++); /* A new join's first packets walk. */
    for (unsigned round = 0; round < ROUNDS; round++) {
        cycles = 0;
        for (unsigned burst = 0; burst < BURSTS; burst++)
            run_burst(number++);
        times[round] = 1e9 * (double)cycles / (double)rte_get_tsc_hz() / BURSTS / BURST / branches;
    }
    union {
        uint64_t values[MAX_COUNTERS];
        struct join_counters named;
    } counters;
    join_app.message(setup.state, REQUEST_READ, counters.values);
    if (counters.named.released != (uint64_t)number * BURST || counters.named.walked != BURST) {
        (void)fprintf(stderr, "the join did not fork and release every packet\n");
        return EXIT_FAILURE;
    }
    qsort(times, ROUNDS, sizeof *times, compare);
    printf("%.1f\n", times[ROUNDS / 2]);
    return EXIT_SUCCESS;
}
