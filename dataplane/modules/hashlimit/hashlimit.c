/*
 * A token bucket for each subject. A bucket is kept as the time at which it will be full again,
 * which is also when its entry expires.
 */
#include "sequence.h"
#include "subject.h"

struct hashlimit {
    struct hashlimit_setup {
        struct grouping grouping;
        uint64_t cost; /* of a packet, in nanoseconds */
        uint32_t burst;
        uint32_t only_openings;
    } setup;
    struct table buckets;
};

static void *init(struct module_setup *setup)
{
    struct hashlimit *limit = state_from(setup, sizeof limit->setup, sizeof *limit);
    bool ready = limit && grouping_valid(&limit->setup.grouping) && limit->setup.burst &&
                 limit->setup.cost < FOR_EVER / limit->setup.burst &&
                 table_init(&limit->buckets, setup, limit->setup.grouping.capacity,
                            sizeof(struct connection_key), sizeof(uint64_t));
    return ready ? limit : nullptr;
}

static void charge(struct hashlimit *limit, struct module_turn *turn, struct visit *visit)
{
    uint64_t now = turn->now, cost = limit->setup.cost;
    struct connection_key whole = sent(visit), key = subject_of(&limit->setup.grouping, &whole);
    uint64_t *full = table_find(&limit->buckets, &key, now);
    if (!full && !(full = table_add(&limit->buckets, &key, now, now + cost, false))) {
        detect_table_full(turn, visit);
    } else if (*full > now + cost * (limit->setup.burst - 1)) {
        turn->detect(turn, visit, "burst", limit->setup.burst);
    } else {
        *full = RTE_MAX(*full, now) + cost;
        table_expire(&limit->buckets, full, *full);
    }
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    struct hashlimit *limit = state;
    for (unsigned at = 0; at < count; at++)
        if (!limit->setup.only_openings ||
            (is_tcp(burst[at]) && opens(burst[at]->packet.l4[TCP_FLAGS])))
            charge(limit, turn, burst[at]);
}

struct saved {
    struct connection_key key;
    uint64_t lack;
};

static size_t pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    const struct table *buckets = &((struct hashlimit *)state)->buckets;
    size_t size = 0;
    const uint64_t *full = nullptr;
    while (size + sizeof(struct saved) <= MODULE_CHUNK &&
           (full = table_next(buckets, now, cursor))) {
        struct saved saved = {*(const struct connection_key *)table_key(buckets, full),
                              RTE_MAX(*full, now) - now};
        memcpy(piece + size, &saved, sizeof saved);
        size += sizeof saved;
    }
    return size;
}

static bool push(void *state, uint64_t now, const uint8_t *piece, size_t size)
{
    struct hashlimit *limit = state;
    struct saved saved;
    for (; size >= sizeof saved; size -= sizeof saved, piece += sizeof saved) {
        memcpy(&saved, piece, sizeof saved);
        uint64_t when = now + RTE_MIN(saved.lack, limit->setup.cost * limit->setup.burst);
        uint64_t *full = subject_entry(&limit->buckets, &saved.key, now, when);
        if (!full)
            return false;
        *full = when;
    }
    return !size;
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .counters = "table_full",
    .reassembled = true,
    .init = init,
    .process = process,
    .pull = pull,
    .push = push,
};
