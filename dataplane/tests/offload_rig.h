/* Feeds `segment_receive`, and sends whatever it hands to an app straight to the outbox. */
#pragma once

#include "harness.h"
#include "segment.h"

static enum status echo_init(struct setup *setup)
{
    setup->gate_count = 1;
    return STATUS_OK;
}

static void echo_process(void *, const struct turn *turn, const struct arrival *burst,
                         unsigned count)
{
    CHECK(count <= HOST_BURST);
    for (unsigned at = 0; at < count; at++)
        emit(turn, burst[at].buffer, 0);
}

static bool echo_tick(void *, const struct turn *)
{
    return false;
}

static void echo_destroy(void *)
{
}

static inline void start_echo(void)
{
    static const struct app echo = {echo_init, echo_process, echo_tick, nullptr, echo_destroy};
    host.offload = (struct offload_counters){};
    start_app(&echo, nullptr, 0);
}
