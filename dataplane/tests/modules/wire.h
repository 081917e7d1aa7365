/* Packets between numbered hosts, for the detectors' tests. */
#pragma once

#include "sequence.h"
#include "subject.h"

/* Last, since its `now` is a global. */
#include "module_rig.h"

struct wire {
    bool ipv6, udp;
    uint32_t client, server;
    uint16_t client_port, server_port;
    uint32_t sequence, ack;
    uint8_t flags;
    const void *payload; /* nullptr for any bytes */
    uint32_t length;
};

/* The client sends forward. */
static inline struct frame wire_frame(struct wire wire, enum direction direction)
{
    struct shape shape = {.ipv6 = wire.ipv6, .tcp = !wire.udp, .ttl = 64, .payload = wire.length};
    struct frame frame = build(&shape);
    uint8_t *l4 = frame.bytes + shape_l4(&shape), *ends[2] = {l4 - (wire.ipv6 ? 20 : 8), l4 - 4};
    put32(ends[direction], wire.client);
    put32(ends[!direction], wire.server);
    put16(direction == FORWARD ? l4 : l4 + 2, wire.client_port);
    put16(direction == FORWARD ? l4 + 2 : l4, wire.server_port);
    if (!wire.udp) {
        put32(l4 + 4, wire.sequence);
        put32(l4 + 8, wire.ack);
        l4[TCP_FLAGS] = wire.flags;
        put16(l4 + 14, 1000);
    }
    if (wire.payload)
        memcpy(frame.bytes + frame.length - wire.length, wire.payload, wire.length);
    seal(&shape, frame);
    return frame;
}

/* Whether it is stopped. Whatever goes on is thrown away. */
static inline bool stopped(struct wire wire, enum direction direction)
{
    struct frame frame = wire_frame(wire, direction);
    bool verdict = judge(direction, frame).verdict > VERDICT_ALERT;
    do
        free(frame.bytes);
    while (take_sent(&direction, &frame));
    return verdict;
}

static inline struct wire flagged(struct wire wire, uint8_t flags, uint32_t sequence, uint32_t ack)
{
    wire.flags = flags;
    wire.sequence = sequence;
    wire.ack = ack;
    return wire;
}

static inline struct grouping per(uint32_t fields, uint32_t capacity)
{
    return (struct grouping){capacity, fields, {{32, 32}, {128, 128}}, 0};
}

/* In steps, so that the module is ticked. */
static inline void wait_ms(uint32_t ms)
{
    for (uint32_t step = 0; ms; ms -= step) {
        step = RTE_MIN(ms, 500U);
        now += (uint64_t)step * MS;
        tick();
    }
}

/* Starts the module afresh, with the state that it had. */
static inline void restart_with_state(void (*start)(void))
{
    static uint8_t pieces[64][MODULE_CHUNK];
    size_t sizes[64], count = 0;
    for (uint64_t cursor = 0;
         (sizes[count] = sfc_nfp_module.pull(module_state(), now, &cursor, pieces[count]));)
        CHECK(++count < RTE_DIM(sizes));
    stop_apps();
    start();
    tick();
    while (count--)
        CHECK(sfc_nfp_module.push(module_state(), now, pieces[count], sizes[count]));
}

/* With a tiny table. The setup's words follow a grouping, which the input's size picks. */
static inline void fuzz_start(size_t size, const uint64_t *words, size_t count,
                              const uint64_t *rule, size_t rule_count)
{
    struct {
        struct grouping grouping;
        uint64_t words[2];
    } setup = {per(size / 2 % 16, 4), {0}};
    for (size_t at = 0; at < count; at++)
        setup.words[at] = words[at];
    CHECK(start_module(&setup, sizeof setup.grouping + count * sizeof *words, rule,
                       rule_count * sizeof *rule, size & 32 ? VERDICT_ALERT : VERDICT_DISCARD));
}
