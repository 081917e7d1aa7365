/*
 * The hold, where packets wait while their chain is rerouted.
 *
 * Invariant: nothing leaves until it is told to open, and then all leaves in the order it came.
 *
 * A datagram is the exception. Cut by an update, its fragments would meet in a function that
 * reassembles, and those that took the old order would skip what the new order puts ahead of it. So
 * before a chain closes its fragments come through the early gates, which let them on until the
 * first packet has to wait. The rest of such a datagram follows it if it comes soon, or is dropped.
 *
 * Once it is open, each newcomer pushes the oldest packet out, so the backlog cannot grow whatever
 * the traffic does. The backlog itself leaves at twice the rate at which it gathered. The functions
 * therefore see about three times their load, for half as long as the hold lasted.
 */
#include "hold.h"

#include "app.h"
#include "datagram.h"

#include <rte_cycles.h>

enum {
    CATCH_UP = 2,
    /* One burst just before the opening says nothing about the rate. */
    SHORTEST_SAMPLE_NS = 10000000,
    REMEMBERED = 4096,
};

/* Its frame follows it. */
struct entry {
    uint16_t length, direction;
};

struct passed {
    struct datagram_key key;
    uint64_t until; /* 0 if the place is free */
};

struct hold {
    struct hold_counters count;
    uint8_t *ring;
    size_t size, head, used;
    uint64_t first_arrival;
    uint64_t gap, due; /* between two packets of the backlog, and the next one's time */
    uint32_t seed;
    bool closed;
    struct passed passed[REMEMBERED];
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
    struct entry entry = {arrival->length, arrival->input % HOLD_DIRECTIONS};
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

/* Sends on or drops a fragment whose datagram does not wait. */
static bool goes_ahead(struct hold *hold, const struct turn *turn, const struct arrival *arrival)
{
    struct packet packet;
    if (!packet_parse(&packet, arrival->frame, arrival->length) || !packet.fragment)
        return false;
    struct datagram_key key = datagram_key_of(arrival->buffer, &packet);
    struct passed *passed = &hold->passed[datagram_hash(&key, hold->seed) % REMEMBERED];
    if (!hold->closed && arrival->input >= HOLD_EARLY_FORWARD)
        *passed = (struct passed){key, turn->now + HOLD_GRACE_NS};
    else if (!passed->until || memcmp(&passed->key, &key, sizeof key) != 0)
        return false;
    if (turn->now < passed->until)
        emit(turn, arrival->buffer, arrival->input % HOLD_DIRECTIONS);
    else
        buffer_free(arrival->buffer);
    return true;
}

static void process(void *state, const struct turn *turn, const struct arrival *burst,
                    unsigned count)
{
    struct hold *hold = state;
    for (const struct arrival *each = burst; each < burst + count; each++) {
        if (goes_ahead(hold, turn, each))
            continue;
        hold->closed = true;
        bool flowing = hold->gap && outbox_room(turn->outbox);
        if (flowing && !hold->count.held) {
            hold->count.released += emit(turn, each->buffer, each->input % HOLD_DIRECTIONS);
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
    hold->seed = (uint32_t)setup->seed;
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
