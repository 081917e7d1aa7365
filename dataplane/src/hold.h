/* The hold's side of sfc_nfp/plugin/apps.py. */
#pragma once

#include <stdint.h>

enum hold_gate { HOLD_FORWARD, HOLD_REVERSE, HOLD_EARLY_FORWARD, HOLD_EARLY_REVERSE, HOLD_GATES };
enum { HOLD_DIRECTIONS = 2, HOLD_GRACE_NS = 20000000 };

/* The backlog shrinks by at least this many packets a second, and by at most a burst each tick. */
enum { HOLD_LEAST_RATE = 20000, HOLD_BURST = 16 };

struct hold_parameters {
    uint32_t memory_kib;
};

struct hold_counters {
    uint64_t held, released, table_full, open;
};
