/* Gives each TCP segment its view, for the readers that follow in the pass. It judges nothing. */
#include "stream.h"

#include "sequence.h"

struct annotator {
    struct streams *streams;
    struct stream_view views[MODULE_BURST];
};

static void *init(struct module_setup *setup)
{
    struct annotator *annotator = setup->memory(setup, 1, sizeof *annotator);
    return annotator && (annotator->streams = streams_new(setup)) ? annotator : nullptr;
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    struct annotator *annotator = state;
    for (unsigned at = 0; at < count; at++) {
        if (is_tcp(burst[at])) {
            streams_follow(annotator->streams, burst[at], turn->direction, &annotator->views[at]);
            burst[at]->stream = &annotator->views[at];
        }
    }
}

static void message(void *state, struct module_turn *turn)
{
    const struct annotator *annotator = state;
    memcpy(turn->counters, streams_counters(annotator->streams), sizeof(struct stream_counters));
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .counters = "streams streams_evicted pages_evicted",
    .reassembled = true,
    .init = init,
    .process = process,
    .message = message,
};
