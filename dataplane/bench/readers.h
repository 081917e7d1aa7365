/* A stream and its dpi readers, called as a pass would. For the benchmark and the tests. */
#pragma once

#include "app.h"
#include "dpi.h"
#include "sequence.h"
#include "stream.h"

enum { READERS_BLOCKS = 32 };

struct readers_memory {
    struct module_setup setup;
    void *blocks[READERS_BLOCKS];
    unsigned count;
};

static inline void *readers_allocate(struct module_setup *setup, size_t count, size_t size)
{
    struct readers_memory *memory = (struct readers_memory *)setup;
    return memory->count < READERS_BLOCKS
               ? memory->blocks[memory->count++] = app_memory(count, size)
               : nullptr;
}

static inline struct module_setup *readers_setup(struct readers_memory *memory, const void *bytes,
                                                 size_t size)
{
    memory->setup = (struct module_setup){bytes, size, 0x9e3779b97f4a7c15, readers_allocate};
    return &memory->setup;
}

static inline void readers_free(struct readers_memory *memory)
{
    while (memory->count)
        app_free(memory->blocks[--memory->count]);
}

/* For a visit whose packet is parsed. */
static inline void readers_annotate(struct streams *streams, struct visit *visit,
                                    enum direction direction, struct stream_view *view)
{
    visit->header = visit->packet.fragment ? 0 : packet_l4_header(&visit->packet);
    visit->verdict = VERDICT_PASS;
    visit->stream = is_tcp(visit) ? view : nullptr;
    if (visit->stream)
        streams_follow(streams, visit, direction, view);
}
