/* The window's side of sfc_nfp/plugin/apps.py. */
#pragma once

#include <stdint.h>

enum window_gate {
    WINDOW_FORWARD,
    WINDOW_REVERSE,
    /* Input: from the reader's egress port. Output: to its ingress port. */
    WINDOW_READER_FORWARD,
    WINDOW_READER_REVERSE,
    WINDOW_GATES,
};

struct window_parameters {
    uint32_t memory_kib, max_lag, max_held, copy_delay_us, marker_interval_us, strikes;
};

struct window_counters {
    uint64_t lag, held, in_line, released, returned, swallowed, dropped, changed;
    uint64_t unmatched, table_full, markers;
};
