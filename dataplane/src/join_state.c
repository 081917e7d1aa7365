#include "join_state.h"

enum { SMALLEST_MTU = 68 };

static enum status read_parameters(struct join_parameters *given, const struct setup *setup)
{
    size_t head = offsetof(struct join_parameters, branches);
    if (setup->size < head)
        return STATUS_MALFORMED;
    memcpy(given, setup->parameters, RTE_MIN(setup->size, sizeof *given));
    if (!within(given->branch_count, 2, MAX_BRANCHES))
        return STATUS_RANGE;
    if (setup->size != head + given->branch_count * sizeof *given->branches)
        return STATUS_MALFORMED;
    unsigned writers = 0, routers = 0;
    for (unsigned at = 0; at < given->branch_count; at++) {
        if (given->branches[at].writes > WRITES_ALL)
            return STATUS_RANGE;
        if (given->branches[at].flags & BRANCH_SPEAKS &&
            (at + 1 < given->branch_count || routers || writers ||
             given->branches[at].writes & WRITES_PAYLOAD))
            return STATUS_RANGE;
        writers += given->branches[at].writes != 0;
        routers += given->branches[at].flags & BRANCH_ROUTED;
    }
    bool sound = writers <= 1 && within(given->memory_kib, 1, MAX_MEMORY_KIB) &&
                 within(given->mtu, SMALLEST_MTU, LARGEST_FRAME) && given->timeout_us;
    return sound ? STATUS_OK : STATUS_RANGE;
}

static void place_branches(struct join *join, const struct join_parameters *given)
{
    const struct branch_parameters *router = nullptr;
    join->places_known = true;
    join->kept = cover_all_but(0);
    for (unsigned at = 0; at < given->branch_count; at++) {
        const struct branch_parameters *each = &given->branches[at];
        struct branch *branch = &join->branches[at];
        branch->routed_before = (uint8_t)join->routed_count;
        branch->has_macs = router && router->flags & BRANCH_KNOWN_MACS;
        branch->learns_macs = router && !branch->has_macs;
        if (branch->has_macs)
            memcpy(branch->macs, router->macs, MACS_SIZE);
        if (each->writes) {
            join->writer = 1U << at;
            join->kept = cover_all_but(each->writes);
        }
        if (each->flags & BRANCH_SPEAKS)
            join->speaker = 1U << at;
        if (each->flags & BRANCH_ROUTED) {
            join->places_known &= !router || branch->has_macs;
            join->last_routed = 1U << at;
            join->routed_count++;
            router = each;
        }
    }
}

enum status join_init(struct setup *setup)
{
    struct join_parameters given = {};
    enum status status = read_parameters(&given, setup);
    if (status != STATUS_OK)
        return status;
    struct join *join = app_memory(1, sizeof *join);
    if (!join)
        return STATUS_MEMORY;
    join->branch_count = given.branch_count;
    join->mtu = given.mtu;
    join->timeout = (uint64_t)given.timeout_us * NS_PER_US;
    join->unproven = (1U << given.branch_count) - 1;
    join->seed = (uint32_t)setup->seed;
    /* One lap in, so that "a lap ago" is never negative. */
    join->forks.oldest = join->forks.next = STAMPS + (setup->seed >> 32) % STAMPS;
    join->walks.oldest = join->walks.next = STAMPS + (setup->seed >> 48) % STAMPS;
    place_branches(join, &given);
    /* Only a writer's copies are ever held. */
    if (!store_init(&join->store, join->writer ? given.memory_kib : 0)) {
        join_destroy(join);
        return STATUS_MEMORY;
    }
    setup->state = join;
    setup->gate_count = join_branch_gate(given.branch_count);
    return STATUS_OK;
}

unsigned join_message(void *state, enum request, uint64_t counters[MAX_COUNTERS])
{
    const struct join *join = state;
    size_t size = offsetof(struct join_counters, branches) +
                  join->branch_count * sizeof *join->count.branches;
    memcpy(counters, &join->count, size);
    return (unsigned)(size / sizeof *counters);
}

void join_destroy(void *state)
{
    struct join *join = state;
    store_destroy(&join->store);
    app_free(join);
}
