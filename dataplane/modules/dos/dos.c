/* Detects every packet of a subject while its traffic, let through or not, is over a rate. */
#include "subject.h"
#include "tally.h"

struct dos {
    struct dos_setup {
        struct grouping grouping;
        uint64_t window;
        uint64_t counts_packets; /* or else bytes */
    } setup;
    struct table subjects;
};

static void *init(struct module_setup *setup)
{
    struct dos *dos = state_from(setup, sizeof dos->setup, sizeof *dos);
    if (!dos || !grouping_valid(&dos->setup.grouping) || !window_valid(dos->setup.window))
        return nullptr;
    bool ready = table_init(&dos->subjects, setup, dos->setup.grouping.capacity,
                            sizeof(struct connection_key), sizeof(struct tally));
    return ready ? dos : nullptr;
}

/* The rule is the most that one window may hold. */
static bool accepts(const void *state __rte_unused, const void *rule __rte_unused, size_t size)
{
    return size == sizeof(uint64_t);
}

static struct tally *tally_of(struct dos *dos, const struct visit *visit, uint64_t now)
{
    struct connection_key whole = sent(visit), key = subject_of(&dos->setup.grouping, &whole);
    return subject_entry(&dos->subjects, &key, now, now + dos->setup.window);
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    struct dos *dos = state;
    uint64_t most = *(const uint64_t *)turn->rule, window = dos->setup.window;
    uint64_t slice = slice_at(turn->now, window);
    bool packets = dos->setup.counts_packets;
    for (unsigned at = 0; at < count; at++) {
        struct tally *tally = tally_of(dos, burst[at], turn->now);
        if (!tally) {
            detect_table_full(turn, burst[at]);
        } else if (tally_add(tally, slice, packets ? 1 : burst[at]->packet.l3_length) > most) {
            double rate = (double)tally->sum * (double)SECOND / (double)window;
            turn->detect(turn, burst[at], packets ? "pps" : "kbps",
                         (uint64_t)(packets ? rate : rate / 125));
        }
    }
}

static size_t pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    struct dos *dos = state;
    return tallies_pull(&dos->subjects, dos->setup.window, now, cursor, piece);
}

static bool push(void *state, uint64_t now, const uint8_t *piece, size_t size)
{
    struct dos *dos = state;
    return tallies_push(&dos->subjects, dos->setup.window, now, piece, size);
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .counters = "table_full",
    .init = init,
    .accepts = accepts,
    .process = process,
    .pull = pull,
    .push = push,
};
