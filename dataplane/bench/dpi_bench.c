/*
 * dpi-bench SETUP PAYLOADS
 *
 * Prints the Gb/s of IP packets that the stream and dpi modules get through on one core, and how
 * many packets they detected of how many. SETUP holds dpi's setup. PAYLOADS is cut into the
 * 1,500-byte packets of 1,000 TCP connections that take turns; every second one is acknowledged,
 * and the time for those packets counts too.
 */
#include "readers.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CONNECTIONS = 1000, PACKET = 1500, HEADERS = IPV4_SIZE + TCP_SIZE, DATA = PACKET - HEADERS };
enum { LARGEST_FILE = 1 << 24, ROUNDS = 101, BURSTS = 125 };

static struct streams *streams;
static void *dpi;
static uint32_t sequences[CONNECTIONS];
static uint64_t detected, spent;

static void note(struct module_turn *turn __rte_unused, struct visit *visit __rte_unused,
                 const char *reason __rte_unused, uint64_t value)
{
    detected += value != 0;
}

static size_t load(const char *path, uint8_t *bytes)
{
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(bytes, 1, LARGEST_FILE, file) : 0;
    return file && !fclose(file) ? size : 0;
}

static uint64_t thread_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Data goes forward; without any, it is an ACK that comes back. */
static void make(uint8_t *frame, uint32_t connection, const uint8_t *data)
{
    uint8_t *l3 = memset(frame + L2_SIZE, 0, HEADERS), *l4 = l3 + IPV4_SIZE;
    put16(frame + MACS_SIZE, ETH_TYPE_TAG);
    put16(frame + TYPE_OFFSET, ETH_TYPE_IPV4);
    put32(l3, 0x45000000 + (data ? PACKET : HEADERS));
    l3[IPV4_PROTOCOL] = IPPROTO_TCP;
    put32(l3 + (data ? 12 : 16), 0x0a000000 + connection);
    put32(l4 + (data ? 4 : 8), sequences[connection]);
    put16(l4 + 12, TCP_SIZE << 10 | ACK);
    if (data) {
        memcpy(l4 + TCP_SIZE, data, DATA);
        sequences[connection] += DATA;
    }
    struct packet packet;
    if (packet_parse(&packet, frame, L2_SIZE + PACKET))
        packet_set_l4_checksum(&packet);
}

static void run(uint8_t frames[][L2_SIZE + PACKET], enum direction direction)
{
    static uint64_t counters[MODULE_COUNTERS];
    struct visit visits[MODULE_BURST], *burst[MODULE_BURST];
    struct stream_view views[MODULE_BURST];
    struct module_turn turn = {.direction = direction, .counters = counters, .detect = note};
    uint64_t start = thread_ns();
    for (unsigned at = 0; at < MODULE_BURST; at++) {
        burst[at] = &visits[at];
        if (!packet_parse(&visits[at].packet, frames[at], sizeof frames[at]))
            abort();
        readers_annotate(streams, &visits[at], direction, &views[at]);
    }
    sfc_nfp_module.process(dpi, &turn, burst, MODULE_BURST);
    spent += thread_ns() - start;
}

static int compare(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

int main(int argc, char **argv)
{
    static alignas(16) uint8_t setup[LARGEST_FILE], payloads[LARGEST_FILE];
    static uint8_t frames[MODULE_BURST][L2_SIZE + PACKET];
    static struct readers_memory memory;
    size_t setup_size = argc == 3 ? load(argv[1], setup) : 0;
    size_t payload_count = setup_size ? load(argv[2], payloads) / DATA : 0;
    struct stream_setup stream_setup = {((struct dpi_setup *)setup)->capacity, 64 << 10};
    streams = streams_new(readers_setup(&memory, &stream_setup, sizeof stream_setup));
    dpi = sfc_nfp_module.init(readers_setup(&memory, setup, setup_size));
    if (!payload_count || !streams || !dpi) {
        (void)fprintf(stderr, "usage: dpi-bench SETUP PAYLOADS\n");
        return EXIT_FAILURE;
    }
    uint64_t times[ROUNDS], sent = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned burst = 0; burst < BURSTS; burst++, sent += MODULE_BURST) {
            for (unsigned at = 0; at < MODULE_BURST; at++)
                make(frames[at], (sent + at) % CONNECTIONS,
                     payloads + (sent + at) % payload_count * DATA);
            run(frames, FORWARD);
            for (unsigned at = 0; at < MODULE_BURST; at++)
                make(frames[at], (sent + at) % CONNECTIONS, nullptr);
            if (sent / CONNECTIONS % 2)
                run(frames, REVERSE);
        }
        times[round] = spent;
        spent = 0;
    }
    qsort(times, ROUNDS, sizeof *times, compare);
    uint64_t median = times[ROUNDS / 2];
    printf("%.2f %" PRIu64 " %" PRIu64 "\n", 8.0 * PACKET * MODULE_BURST * BURSTS / (double)median,
           detected, sent);
    return EXIT_SUCCESS;
}
