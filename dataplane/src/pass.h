/*
 * The pass, which runs the modules of consecutive functions on one parse of each packet.
 *
 * Its script is too long for one request. So it is made empty, is written piece by piece, and is
 * then loaded. Until that has succeeded it drops everything. sfc_nfp/plugin/passes.py packs these.
 */
#pragma once

#include "app.h"
#include "module.h"

enum {
    MOST_STEPS = 128,
    MAX_REDIRECTS = 16,
    MAX_SCRIPT = 64 << 20,
    SCRIPT_ALIGN = 16,
    KEY_SIZE = 16,
    NAME_SIZE = 32,
    LABEL_SIZE = 128,
    QUOTED_SIZE = 96,
    LARGEST_REPLY = 1280,
};

struct pass_parameters {
    uint32_t script_size, redirects;
    uint32_t settles; /* the flows want to know of final verdicts */
    uint32_t guards;  /* some function may drop or rewrite, so what cannot be judged is dropped */
    uint32_t memory_kib; /* for fragments */
    uint8_t digest[KEY_SIZE];
};

/* The script is a row of these. Each is followed by its setup and its rule, both padded. */
struct step_header {
    char module[NAME_SIZE];
    /* Steps with equal keys share a state, or a tally, whichever passes they are in. */
    uint8_t state_key[KEY_SIZE], tally_key[KEY_SIZE];
    char label[LABEL_SIZE]; /* for alerts */
    uint32_t setup_size, rule_size;
    uint8_t function; /* a function has one step for each of its clusters */
    uint8_t directions;
    uint8_t policy;  /* VERDICT_PASS: the packets only count in this state */
    uint8_t exit;    /* where it redirects to, from 1 */
    uint8_t primary; /* the function's counters are this step's */
    uint8_t serves;  /* it prepares packets for later steps, and has no say in what is final */
    uint16_t memory_mib;
};

struct pass_counters {
    uint64_t steps; /* 0 until it is loaded */
    uint64_t malformed, no_room, fragments_refused, datagrams_held, datagrams_timed_out;
};

/* A function's. Its module's own follow them. */
struct function_counters {
    uint64_t packets, detected, alerts, discarded, redirected, sent;
};

struct alert {
    uint64_t number; /* the function's, from 1 */
    uint64_t time;   /* nanoseconds since 1970 */
    uint64_t value;
    uint8_t verdict, direction;
    uint16_t quoted_size;
    uint32_t padding;
    char reason[REASON_SIZE], label[LABEL_SIZE];
    uint8_t quoted[QUOTED_SIZE]; /* the packet, from its IP header on */
};

/* How every request about a pass starts. */
struct question {
    uint64_t at; /* an offset in the script, an alert's number or a cursor */
    uint32_t step, padding;
};

struct reply {
    size_t size;
    uint8_t bytes[LARGEST_REPLY];
};

/* The input is the direction. Exit 0 leads on, the redirects follow, and the last is for drops. */
static inline uint32_t pass_output(const struct pass_parameters *pass, uint32_t exit, bool final,
                                   enum direction direction)
{
    return 2 * (pass->settles ? 2 * exit + final : exit) + direction;
}

/* For the polling thread. `bytes` are what follows the question. */
enum status pass_ask(void *state, const struct turn *turn, unsigned operation,
                     struct question question, const uint8_t *bytes, size_t size,
                     struct reply *reply);

/* For the worker, while the pass is not ready. It sets `step` to the one that failed. */
enum status pass_load(void *state, uint16_t *step);

/* For the polling thread. `pass_start` follows a load that succeeded. */
bool pass_ready(const void *state);
void pass_start(void *state);
