/* Runs the instances: hands them the packets for their gates, and gives them time. */
#pragma once

#include "app.h"

enum { MAX_PARAMETERS = 256, HOST_BURST = 32 };

struct instance {
    const struct app *app;
    void *state;
    uint16_t base, gate_count;
    uint8_t code;
    bool fed;   /* it got packets in this poll */
    bool awake; /* it wants ticks */
    uint16_t parameter_size;
    uint8_t parameters[MAX_PARAMETERS];
};

/* In the order of OFFLOAD_COUNTERS in sfc_nfp/plugin/control.py. */
struct offload_counters {
    uint64_t segment_mtu; /* 0 unless the switch sends the port TSO packets */
    uint64_t segmented, segments, checksummed, malformed, no_buffer, queue_full;
};

/* Belongs to the thread that polls the ring, so none of it is locked. Zeroed, it is ready. */
struct host {
    struct outbox outbox;
    struct instance *owners[GATE_OUTPUT];
    struct instance *instances[GATE_OUTPUT], *fed[GATE_OUTPUT], *awake[GATE_OUTPUT];
    unsigned instance_count, fed_count, awake_count, next_to_tick;
    struct control *control;
    struct offload_counters offload;
};

/* Takes up to HOST_BURST tagged frames. */
void host_receive(struct host *host, struct rte_mbuf **buffers, unsigned count, uint64_t now);

void host_wake(struct host *host, struct instance *instance);

/* Ends a poll. What it leaves in the outbox is the caller's to take. */
void host_tick(struct host *host, uint64_t now);

/* False if any of its gates is taken or out of range. */
bool host_add(struct host *host, struct instance *instance);
void host_remove(struct host *host, struct instance *instance);
