/*
 * A module for the tests, which does what a payload's first byte says: D detect, F final, B both,
 * and A answer with a copy that starts with a. With a rule, it detects every packet from that many
 * on, counted over its cluster.
 */
#include "module.h"

static void *init(struct module_setup *setup)
{
    return setup->memory(setup, 1, sizeof(uint64_t));
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    uint64_t *seen = state;
    const uint64_t *most = turn->rule;
    for (struct visit *const *each = burst; each < burst + count; each++) {
        struct visit *visit = *each;
        if (!visit->header || !visit_payload_length(visit))
            continue;
        uint8_t word = *visit_payload(visit);
        turn->counters[0] = ++*seen;
        turn->counters[1] = RTE_MAX(turn->counters[1], (uint64_t)visit_payload_length(visit));
        turn->counters[2] += visit->stream != nullptr;
        visit->final = word == 'F' || word == 'B';
        if (turn->rule_size ? *seen > *most : word == 'D' || word == 'B')
            turn->detect(turn, visit, "signal", *seen);
        uint8_t *answer = word == 'A' ? turn->send(turn, !turn->direction, visit->length) : nullptr;
        if (answer) {
            memcpy(answer, visit->frame, visit->length);
            answer[visit_payload(visit) - visit->frame] = 'a';
            visit->verdict = VERDICT_CONSUMED;
        }
    }
}

const struct module sfc_nfp_module = {MODULE_VERSION, .counters = "seen longest streamed",
                                      .reassembled = true, .init = init, .process = process};
