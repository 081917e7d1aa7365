/* A join's memory. join.c says why it is enough. */
#pragma once

#include "app.h"
#include "stamp.h"
#include "store.h"

enum { STAMPS = 32768, BUCKETS = 4096, DOUBT_BITS = 32 };

/* One packet, from its fork until its stamp is used again. */
struct slot {
    uint64_t since;
    uint32_t whole, kept; /* fingerprints: of every field, and of those that the writer keeps */
    uint32_t connection;
    uint32_t label; /* what the stamp replaced */
    uint32_t frame; /* the writer's copy, while other branches are owed */
    uint8_t owed;   /* a bit for each branch */
    bool open;      /* neither released nor given up */
    bool walking;   /* it is counted in `walkers` */
    uint8_t ttl;
    union {
        struct { /* of a fork */
            int16_t ttl_spent;
            uint8_t held_l2_size, l2_size;
            /* As the last routed branch left them, less the gate's tag. */
            uint8_t macs[MACS_SIZE], types[LARGEST_L2 - TYPE_OFFSET];
        };
        struct { /* of a walker */
            uint64_t forks_before, hop_since;
            uint16_t bucket;
        };
    };
};

static_assert(sizeof(struct slot) == RTE_CACHE_LINE_MIN_SIZE, "a packet costs one cache line");

/* A sequence number's slot and stamp are that number modulo STAMPS. */
struct range {
    uint64_t oldest, next;
    alignas(RTE_CACHE_LINE_MIN_SIZE) struct slot slots[STAMPS];
};

struct branch {
    uint64_t passed; /* it has returned or dropped every fork before this one */
    uint64_t heard;
    /* How a packet looks at this branch's place in the serial chain. */
    uint8_t routed_before;
    bool has_macs, learns_macs;
    uint8_t macs[MACS_SIZE];
};

struct join {
    uint32_t branch_count, routed_count, mtu, seed;
    struct cover kept;                      /* the fields that the writer leaves alone */
    uint32_t writer, last_routed, unproven; /* sets of branches */
    bool places_known;                      /* each routed branch's copy can be addressed to it */
    bool irregular;                         /* the speaker has not always taken one off the TTL */
    uint32_t speaker;                       /* the set of the branch that speaks, if any */
    uint64_t timeout;
    struct branch branches[MAX_BRANCHES];
    struct join_counters count;
    struct store store;
    struct range forks, walks;
    /* By connection: walkers that have yet to reach the last branch. */
    uint16_t walkers[BUCKETS];
    /* By stamp: one-bit digests of fingerprints that were owed when it was reused. New ones go in
     * the upper half, and age into the lower. */
    uint64_t doubts[STAMPS];
    /* The same for both ranges, but only of copies that could pass for the speaker's own. */
    uint64_t strays[2 * STAMPS];
    uint64_t doubts_since;
};

static inline struct slot *slot_of(struct join *join, uint16_t stamp)
{
    return &(stamp < STAMPS ? &join->forks : &join->walks)->slots[stamp % STAMPS];
}

/* The slot whose stamp the packet bears, if the branch has yet to return it. */
static inline struct slot *owed_slot(struct join *join, const struct packet *packet,
                                     unsigned branch, uint16_t *stamp)
{
    if (!stamp_get(packet, stamp))
        return nullptr;
    struct slot *slot = slot_of(join, *stamp);
    return slot->owed >> branch & 1 ? slot : nullptr;
}

/* Takes the stamp out of the packet that an ICMP error from this branch quotes. */
[[gnu::noinline]] void join_restore(struct join *join, const struct rte_mbuf *buffer,
                                    unsigned branch);

enum status join_init(struct setup *setup);
unsigned join_message(void *state, enum request request, uint64_t counters[MAX_COUNTERS]);
void join_destroy(void *state);
