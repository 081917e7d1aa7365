/*
 * Detects traffic while it is far above its usual rate: the mean of past windows, weighted towards
 * the latest once there are `history` of them. The mean leaves out the window that has just ended,
 * since the sliding one still overlaps it.
 */
#include "subject.h"
#include "tally.h"

enum { LEARNING_WINDOWS = 3 };

struct usual {
    uint64_t windows;
    uint64_t sum; /* the mean's bytes, times `windows` */
};

struct anomaly {
    struct anomaly_setup {
        uint64_t window, history;
    } setup;
    struct tally recent;
    struct usual usual;
    uint64_t ends; /* the current window; 0 before the first packet */
    uint64_t current, previous;
    bool has_previous;
};

struct anomaly_rule {
    uint64_t percent;
    uint64_t floor; /* bytes in a window: less than this is never usual */
};

static void *init(struct module_setup *setup)
{
    struct anomaly *anomaly = state_from(setup, sizeof anomaly->setup, sizeof *anomaly);
    bool valid = anomaly && window_valid(anomaly->setup.window) &&
                 anomaly->setup.history >= LEARNING_WINDOWS;
    return valid ? anomaly : nullptr;
}

static bool accepts(const void *state __rte_unused, const void *rule, size_t size)
{
    return size == sizeof(struct anomaly_rule) && ((const struct anomaly_rule *)rule)->floor;
}

static void end_windows(struct anomaly *anomaly, uint64_t now)
{
    struct usual *usual = &anomaly->usual;
    for (; anomaly->ends && anomaly->ends <= now; anomaly->ends += anomaly->setup.window) {
        if (anomaly->has_previous) {
            if (usual->windows < anomaly->setup.history)
                usual->windows++;
            else
                usual->sum -= usual->sum / usual->windows;
            usual->sum += anomaly->previous;
        }
        anomaly->has_previous = true;
        anomaly->previous = anomaly->current;
        anomaly->current = 0;
    }
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    struct anomaly *anomaly = state;
    const struct anomaly_rule *rule = turn->rule;
    if (!anomaly->ends)
        anomaly->ends = turn->now + anomaly->setup.window;
    end_windows(anomaly, turn->now);
    bool learned = anomaly->usual.windows >= LEARNING_WINDOWS;
    uint64_t mean = learned ? anomaly->usual.sum / anomaly->usual.windows : 0;
    double usual = (double)RTE_MAX(mean, rule->floor);
    double most = usual + usual * (double)rule->percent / 100;
    uint64_t slice = slice_at(turn->now, anomaly->setup.window);
    for (unsigned at = 0; at < count; at++) {
        uint32_t bytes = burst[at]->packet.l3_length;
        anomaly->current += bytes;
        double recent = (double)tally_add(&anomaly->recent, slice, bytes);
        if (learned && recent > most)
            turn->detect(turn, burst[at], "percent", (uint64_t)(100 * (recent - usual) / usual));
    }
}

static void tick(void *state, struct module_turn *turn)
{
    end_windows(state, turn->now);
}

static size_t pull(void *state, uint64_t now __rte_unused, uint64_t *cursor,
                   uint8_t piece[MODULE_CHUNK])
{
    const struct anomaly *anomaly = state;
    memcpy(piece, &anomaly->usual, sizeof anomaly->usual);
    return (*cursor)++ ? 0 : sizeof anomaly->usual;
}

static bool push(void *state, uint64_t now __rte_unused, const uint8_t *piece, size_t size)
{
    struct anomaly *anomaly = state;
    struct usual usual;
    if (size != sizeof usual)
        return false;
    memcpy(&usual, piece, sizeof usual);
    if (usual.windows > anomaly->setup.history)
        return false;
    anomaly->usual = usual;
    return true;
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .init = init,
    .accepts = accepts,
    .process = process,
    .tick = tick,
    .pull = pull,
    .push = push,
};
