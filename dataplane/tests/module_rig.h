/*
 * Runs the module that the test is linked with, in a real pass. harness.h has the rest: `feed` a
 * frame to input FORWARD or REVERSE, `tick`, `take` what leaves, and end with `stop_apps`.
 */
#pragma once

#include "harness.h"
#include "pass.h"

/* False if the module refuses the setup or the rule. `policy` is what `detect` gives. */
bool start_module(const void *setup, size_t setup_size, const void *rule, size_t rule_size,
                  enum verdict policy);

/* For a pass of several steps, all of that module. `write_step` returns the bytes that it took. */
size_t write_step(uint8_t *script, struct step_header header, const void *setup, const void *rule);
bool start_pass(struct pass_parameters parameters, const uint8_t *script);

struct judgement {
    enum verdict verdict; /* a pass, an alert, a discard for any kind of drop, or a redirect */
    bool final;
};

/* Feeds one frame and ends the poll. What goes on waits for `take_sent`. */
struct judgement judge(enum direction direction, struct frame frame);

/* The next frame that goes on, the module's own included, and the way that it goes. */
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
