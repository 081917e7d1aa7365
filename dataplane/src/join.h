/* The join's side of sfc_nfp/plugin/apps.py. */
#pragma once

#include <stdint.h>

enum { MAX_BRANCHES = 8 };

/* Gate 0 forks and releases. Branch i has gates 1 + 2i, for copies, and 2 + 2i, for ICMP errors. */
enum { JOIN_FORK = 0, JOIN_RELEASE = 0 };

static inline uint16_t join_branch_gate(unsigned branch)
{
    return (uint16_t)(1 + 2 * branch);
}

static inline uint16_t join_restore_gate(unsigned branch)
{
    return (uint16_t)(2 + 2 * branch);
}

/* A branch that SPEAKS is the last, and the only router. Its own packets return with its copies. */
enum { BRANCH_ROUTED = 1, BRANCH_KNOWN_MACS = 2, BRANCH_SPEAKS = 4 };

enum {
    WRITES_SOURCE = 1,
    WRITES_DESTINATION = 2,
    WRITES_SOURCE_PORT = 4,
    WRITES_DESTINATION_PORT = 8,
    WRITES_TOS = 16,
    WRITES_PAYLOAD = 32,
    WRITES_ALL = 63,
};

struct branch_parameters {
    uint32_t flags, writes;
    uint8_t macs[12];
};

/* A request carries `branch_count` branches only. */
struct join_parameters {
    uint32_t memory_kib, mtu, timeout_us, branch_count;
    struct branch_parameters branches[MAX_BRANCHES];
};

struct join_counters {
    uint64_t held, released, forked, walked, timed_out, unmatched, table_full, malformed, restored;
    struct {
        uint64_t dropped, returned, wait_ns;
    } branches[MAX_BRANCHES];
};
