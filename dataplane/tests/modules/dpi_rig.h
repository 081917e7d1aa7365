/* Two readers that discard, one after the other, on one stream. */
#pragma once

#include "../../bench/readers.h"
#include "wire.h"

enum { CAPACITY = 8, READERS = 2 };

static struct readers_memory reader_memory, stream_memory;
static struct streams *streams;
static void *readers[READERS];
static uint64_t counters[MODULE_COUNTERS];
static const char *reason; /* why the latest packet was stopped */

static void discard(struct module_turn *turn __rte_unused, struct visit *visit, const char *why,
                    uint64_t value __rte_unused)
{
    visit->verdict = VERDICT_DISCARD;
    reason = why;
}

static typeof(discard) *policy = discard;

static void *new_reader(const char *expression)
{
    struct {
        struct dpi_setup setup;
        struct dpi_pattern pattern;
        char text[64];
    } given = {{CAPACITY, 1}, {1, 0}, ""};
    size_t size = strlen(expression) + 1;
    memcpy(given.text, expression, size);
    return sfc_nfp_module.init(readers_setup(&reader_memory, &given, sizeof given - 64 + size));
}

/* The readers are compiled once, and outlive each stream. */
static void start_streams(uint32_t kib)
{
    static uint64_t started;
    if (!started) {
        readers[0] = new_reader("ev[0-9]{2,9}il|bye$");
        readers[1] = new_reader("attack");
    }
    readers_free(&stream_memory);
    struct stream_setup given = {CAPACITY, kib};
    readers_setup(&stream_memory, &given, sizeof given)->seed += ++started;
    streams = streams_new(&stream_memory.setup);
    CHECK(streams && readers[0] && readers[1]);
}

/* Frees the frame. If it is `lost`, a function between the two readers drops it. */
static bool passes(struct frame frame, enum direction direction, bool lost)
{
    struct visit visit = {}, *burst = &visit;
    struct stream_view view;
    struct module_turn turn = {.direction = direction, .counters = counters, .detect = policy};
    reason = nullptr;
    if (parse(&visit.packet, frame)) {
        readers_annotate(streams, &visit, direction, &view);
        for (unsigned at = 0; at < (lost ? 1 : READERS) && !reason; at++)
            sfc_nfp_module.process(readers[at], &turn, &burst, 1);
    }
    free(frame.bytes);
    return !reason && !lost;
}
