/* What vscan and hscan share: counting the distinct things that a subject has probed. */
#pragma once

#include "subject.h"

/* The setup is a `struct grouping`. */
struct scan_rule {
    uint64_t window, most;
};

enum scanned { SCANNED_PORTS, SCANNED_HOSTS };

void *scan_init(struct module_setup *setup, enum scanned scanned);
bool scan_accepts(const void *state, const void *rule, size_t size);
void scan_process(void *state, struct module_turn *turn, struct visit *const *burst,
                  unsigned count);
void scan_tick(void *state, struct module_turn *turn);
size_t scan_pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK]);
bool scan_push(void *state, uint64_t now, const uint8_t *piece, size_t size);

#define SCAN_MODULE(init_function)                                                                 \
    {                                                                                              \
        .version = MODULE_VERSION,                                                                 \
        .counters = "table_full probes",                                                           \
        .reassembled = true,                                                                       \
        .init = (init_function),                                                                   \
        .accepts = scan_accepts,                                                                   \
        .process = scan_process,                                                                   \
        .tick = scan_tick,                                                                         \
        .pull = scan_pull,                                                                         \
        .push = scan_push,                                                                         \
    }
