/* Reassembly's side of sfc_nfp/plugin/apps.py. */
#pragma once

#include <stdint.h>

enum reassembly_gate {
    REASSEMBLY_FRAGMENT = 0,
    REASSEMBLY_PROXY = 0,
    /* A proxy comes in on one of these, and its fragments go out on the same. */
    REASSEMBLY_ONWARD,
    REASSEMBLY_TO_FUNCTION,
    REASSEMBLY_GATES,
};

struct reassembly_parameters {
    uint32_t memory_kib, max_datagrams, mtu, ipv4_timeout_us, ipv6_timeout_us, ticket_timeout_us;
    uint32_t exits; /* further gates that work like REASSEMBLY_TO_FUNCTION */
};

struct reassembly_counters {
    uint64_t held, proxied, resumed, passed, denied, timed_out, duplicates;
    uint64_t invalid, unmatched, table_full;
};
