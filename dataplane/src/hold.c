/*
 * The hold, where packets wait while their chain is rerouted.
 *
 * Invariant: nothing leaves until it is told to open, and then all leaves in the order it came.
 *
 * Once it is open, each newcomer pushes the oldest packet out, so the backlog cannot grow whatever
 * the traffic does. The backlog itself leaves at twice the rate at which it gathered. The functions
 * therefore see about three times their load, for half as long as the hold lasted.
 */
#include "hold.h"

#include "app.h"

#include <rte_cycles.h>

enum {
    CATCH_UP = 2,
    /* One burst just before the opening says nothing about the rate. */
    SHORTEST_SAMPLE_NS = 10000000,
};

/* Its frame follows it. */
struct entry {
    uint16_t length, direction;
};

struct hold {
    struct hold_counters count;
    uint8_t *ring;
    size_t size, head, used;
    uint64_t first_arrival;
    uint64_t gap, due; /* between two packets of the backlog, and the next one's time */
};

static void ring_put(struct hold *hold, const void *bytes, size_t length)
{
    size_t at = (hold->head + hold->used) % hold->size, part = RTE_MIN(length, hold->size - at);
    memcpy(hold->ring + at, bytes, part);
    memcpy(hold->ring, (const uint8_t *)bytes + part, length - part);
    hold->used += length;
}

static void ring_read(const struct hold *hold, size_t skip, void *bytes, size_t length)
{
    size_t at = (hold->head + skip) % hold->size, part = RTE_MIN(length, hold->size - at);
    memcpy(bytes, hold->ring + at, part);
    memcpy((uint8_t *)bytes + part, hold->ring, length - part);
}

static void keep(struct hold *hold, const struct arrival *arrival, uint64_t now)
{
    struct entry entry = {arrival->length, arrival->input};
    if (entry.length > LARGEST_FRAME || sizeof entry + entry.length > hold->size - hold->used) {
        hold->count.table_full++;
    } else {
        if (!hold->count.held++)
            hold->first_arrival = now;
        ring_put(hold, &entry, sizeof entry);
        ring_put(hold, arrival->frame, entry.length);
    }
    buffer_free(arrival->buffer);
}

static bool release_oldest(struct hold *hold, const struct turn *turn)
{
    struct entry entry;
    ring_read(hold, 0, &entry, sizeof entry);
    struct rte_mbuf *buffer = buffer_new(entry.length);
    if (buffer)
        ring_read(hold, sizeof entry, buffer_bytes(buffer), entry.length);
    if (!emit(turn, buffer, entry.direction))
        return false;
    hold->head = (hold->head + sizeof entry + entry.length) % hold->size;
    hold->used -= sizeof entry + entry.length;
    hold->count.held--;
    hold->count.released++;
    return true;
}

static void process(void *state, const struct turn *turn, const struct arrival *burst,
                    unsigned count)
{
    struct hold *hold = state;
    for (const struct arrival *each = burst; each < burst + count; each++) {
        bool flowing = hold->gap && outbox_room(turn->outbox);
        if (flowing && !hold->count.held) {
            hold->count.released += emit(turn, each->buffer, each->input);
            continue;
        }
        if (flowing)
            release_oldest(hold, turn);
        keep(hold, each, turn->now);
    }
}

static void set_pace(struct hold *hold, uint64_t now)
{
    uint64_t sample = RTE_MAX(now - hold->first_arrival, (uint64_t)SHORTEST_SAMPLE_NS);
    uint64_t gap = sample / (CATCH_UP * (hold->count.held + hold->count.table_full) + 1);
    hold->gap = RTE_MIN(gap + 1, (uint64_t)NS_PER_S / HOLD_LEAST_RATE);
    hold->due = now;
}

static bool tick(void *state, const struct turn *turn)
{
    struct hold *hold = state;
    if (!hold->count.open)
        return false;
    if (!hold->gap)
        set_pace(hold, turn->now);
    uint64_t burst = (HOLD_BURST - 1) * hold->gap;
    if (hold->due + burst < turn->now)
        hold->due = turn->now - burst;
    while (hold->count.held && hold->due <= turn->now && release_oldest(hold, turn))
        hold->due += hold->gap;
    return hold->count.held;
}

static unsigned message(void *state, enum request request, uint64_t counters[MAX_COUNTERS])
{
    struct hold *hold = state;
    hold->count.open |= request == REQUEST_OPEN;
    memcpy(counters, &hold->count, sizeof hold->count);
    return sizeof hold->count / sizeof *counters;
}

static void destroy(void *state)
{
    struct hold *hold = state;
    app_free(hold->ring);
    app_free(hold);
}

static enum status init(struct setup *setup)
{
    struct hold_parameters given;
    if (setup->size != sizeof given)
        return STATUS_MALFORMED;
    memcpy(&given, setup->parameters, sizeof given);
    if (!within(given.memory_kib, 1, MAX_MEMORY_KIB))
        return STATUS_RANGE;
    struct hold *hold = app_memory(1, sizeof *hold);
    if (!hold)
        return STATUS_MEMORY;
    hold->size = (size_t)given.memory_kib * 1024;
    hold->ring = app_memory(hold->size, 1);
    if (!hold->ring) {
        destroy(hold);
        return STATUS_MEMORY;
    }
    setup->state = hold;
    setup->gate_count = HOLD_GATES;
    return STATUS_OK;
}

const struct app hold_app = {init, process, tick, message, destroy};
