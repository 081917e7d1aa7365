/*
 * Requests on the control gate. Making or destroying an instance allocates, so the polling thread
 * hands that to a worker, and answers when it is done.
 */
#pragma once

#include "host.h"

#include <semaphore.h>
#include <stdatomic.h>

enum { CONTROL_VERSION = 3, MAX_JOBS = 64 };
enum operation {
    OPERATION_HELLO = 1,
    OPERATION_CREATE,
    OPERATION_DESTROY,
    OPERATION_READ,
    OPERATION_OPEN,
    /* These are for a pass. */
    OPERATION_LOAD,
    OPERATION_WRITE,
    OPERATION_INSPECT,
    OPERATION_ALERTS,
    OPERATION_PULL,
    OPERATION_PUSH,
};
enum app_code { APP_WINDOW = 1, APP_JOIN, APP_REASSEMBLY, APP_HOLD, APP_PASS };

/* Little-endian, after the Ethernet header. The parameters follow, then the counters. */
struct control_header {
    uint8_t version, operation, status, code;
    uint32_t serial;
    uint16_t base, gate_count, parameter_size, counter_count;
};

struct job {
    struct rte_mbuf *request;
    struct control_header header;
    struct instance *instance; /* with one, the job is to destroy it; without, to make one */
    struct instance *loading;  /* or else to load this pass */
};

struct control {
    sem_t wake;
    bool extra_queues; /* the ring port is set up wrongly */

    /* answered <= done <= posted. The worker owns the jobs from `done` to `posted`. */
    _Atomic uint64_t answered, done, posted;
    struct job jobs[MAX_JOBS];
};

/* For the polling thread. */
void control_request(struct host *host, struct rte_mbuf *request, uint64_t now);
void control_finish(struct host *host);

/* For the worker, after `wake`. */
void control_work(struct control *control);

void instance_destroy(struct instance *instance);
