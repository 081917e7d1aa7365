/* Feeds `segment_receive`, and sends whatever it hands to an app straight to the outbox. */
#pragma once

#include "harness.h"
#include "segment.h"

static enum status echo_init(struct setup *setup)
{
    setup->gate_count = 1;
    return STATUS_OK;
}

static void echo_process(void *state, const struct turn *turn, const struct arrival *burst,
                         unsigned count)
{
    (void)state;
    CHECK(count <= HOST_BURST);
    for (unsigned at = 0; at < count; at++)
        emit(turn, burst[at].buffer, 0);
}

static bool echo_tick(void *state, const struct turn *turn)
{
    (void)state, (void)turn;
    return false;
}

static void echo_destroy(void *state)
{
    (void)state;
}

static inline void start_echo(void)
{
    static const struct app echo = {echo_init, echo_process, echo_tick, NULL, echo_destroy};
    host.offload = (struct offload_counters){0};
    start_app(&echo, NULL, 0);
}
