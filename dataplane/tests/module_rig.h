/*
 * Runs the module that the test is linked with, in a real pass. harness.h has the rest: `feed` a
 * frame to input FORWARD or REVERSE, `tick`, `take` what leaves, and end with `stop_apps`.
 */
#pragma once

#include "harness.h"
#include "module.h"

/* False if the module refuses the setup or the rule. `policy` is what `detect` gives. */
bool start_module(const void *setup, size_t setup_size, const void *rule, size_t rule_size,
                  enum verdict policy);

struct judgement {
    enum verdict verdict; /* a pass, an alert, a discard for any kind of drop, or a redirect */
    bool final;
};

/* Feeds one frame and ends the poll. What leaves is still to `take`, but for alerts. */
struct judgement judge(enum direction direction, struct frame frame);

/* The next frame that leaves, the module's own included, and the way that it goes. */
bool take_sent(enum direction *direction, struct frame *frame);

/* The module's counters, after its `message`. */
const uint64_t *module_counters(void);
/* For a test to call `pull` and `push` with. */
void *module_state(void);
/* Of the latest alert. They are rate-limited, so let `now` pass first. */
const char *last_reason(void);
uint64_t last_value(void);

/* Plays a fuzzer's input to the started module: packets of a few connections in both directions,
 * well formed, damaged and raw; time; its state pulled, damaged and pushed. Then stops it. */
void fuzz_module(const uint8_t *data, size_t size);
