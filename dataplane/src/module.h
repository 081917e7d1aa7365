/*
 * What a loadable module provides: one function that runs inside the switch. docs/apps.md has an
 * example.
 *
 * A module's *state* is made from its *setup*, and is shared by all functions of a cluster. Each of
 * them brings a *rule* of its own, such as a threshold. A state outlives a change of rule.
 *
 * `init`, `accepts` and `destroy` run on a worker thread. The others run on one poll-mode thread at
 * a time, and may neither block nor allocate.
 */
#pragma once

#include "packet.h"

enum {
    MODULE_VERSION = 1,
    MODULE_BURST = 32,
    MODULE_COUNTERS = 24,
    MODULE_CHUNK = 1024,
    MODULE_TICK_NS = 10000000,
    REASON_SIZE = 32,
};

enum direction { FORWARD, REVERSE };

enum verdict {
    VERDICT_PASS,
    VERDICT_ALERT,    /* goes on */
    VERDICT_DISCARD,  /* a later function of the pass may still redirect it */
    VERDICT_REDIRECT, /* leaves by the function's redirect port */
    VERDICT_DROP,     /* whatever the policy */
    VERDICT_CONSUMED, /* ends here, and does not count as dropped */
};

/* A whole IPv4 or IPv6 packet. A module may rewrite its bytes, but none that give a length. */
struct visit {
    struct packet packet;
    uint8_t *frame; /* the MACs, the gate's tag, up to two of the tenant's, and the type */
    uint32_t length;
    uint32_t header; /* the length of the TCP or UDP header; 0 without one, and in any fragment */

    /* nullptr until a module that this one needs has set it. */
    const struct stream_view *stream;

    /* For the module to set. Both are 0 as it gets the packet. */
    uint8_t verdict;
    /* The verdict holds for the rest of this TCP or UDP connection, in both directions. The switch
     * may then keep its packets from the module, except for fragments, SYN, FIN and RST. */
    bool final;
};

struct module_turn {
    uint64_t now; /* nanoseconds */
    enum direction direction;
    const void *rule; /* aligned for any type */
    size_t rule_size;
    /* MODULE_COUNTERS of them, this function's own. */
    uint64_t *counters;

    /* Gives the packet the verdict that the function's policy names, and raises an alert unless
     * there have been too many. `value` is what was measured, or which pattern was found. */
    void (*detect)(struct module_turn *turn, struct visit *visit, const char *reason,
                   uint64_t value);

    /* Room for a frame of the module's own, laid out like a visit's, or nullptr. The module fills
     * in all of it but the gate's tag before it returns. It leaves the function after this burst.
     */
    uint8_t *(*send)(struct module_turn *turn, enum direction direction, uint32_t length);
};

struct module_setup {
    const void *bytes; /* aligned for any type, and gone once `init` returns */
    size_t size;
    uint64_t seed; /* random and secret */

    /* Zeroed and cache-aligned, or nullptr. It is freed with the state, also if `init` fails. A
     * page takes no memory until it is written. */
    void *(*memory)(struct module_setup *setup, size_t count, size_t size);
};

/* Only `version` and `process` are required. */
struct module {
    uint32_t version;     /* MODULE_VERSION */
    const char *counters; /* the names of the turn's counters, with a space between them */

    /* A fragmented datagram comes as one packet. In the pass of such a module, it may for any. */
    bool reassembled;

    /* The state, or nullptr to refuse the setup. */
    void *(*init)(struct module_setup *setup);
    /* Whether the rule is well formed. `state` may be in use: read only what `init` alone wrote. */
    bool (*accepts)(const void *state, const void *rule, size_t size);

    /* Up to MODULE_BURST packets of one direction, in order. */
    void (*process)(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count);
    /* About every MODULE_TICK_NS, for each function that uses the state. */
    void (*tick)(void *state, struct module_turn *turn);
    /* The counters are about to be read: bring those up to date that `process` does not keep. */
    void (*message)(void *state, struct module_turn *turn);

    /* Writes the next piece of the state, moves the cursor on from 0, and returns the piece's size,
     * or 0 at the end. Packets come between calls. Give times as ages, since clocks differ. */
    size_t (*pull)(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK]);
    /* Takes in one such piece, at any alignment and perhaps twice. False if it is malformed. */
    bool (*push)(void *state, uint64_t now, const uint8_t *piece, size_t size);

    /* Frees what did not come from `memory`. */
    void (*destroy)(void *state);
};

/* Each module defines this. */
[[gnu::visibility("default")]] extern const struct module sfc_nfp_module;

static inline uint8_t *visit_payload(const struct visit *visit)
{
    return visit->packet.l4 + visit->header;
}

static inline uint32_t visit_payload_length(const struct visit *visit)
{
    return visit->packet.l4_length - visit->header;
}
