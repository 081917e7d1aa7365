#include "host.h"

#include "control.h"

/* A poll's cost grows only with the instances that it brings packets. */
enum { UNFED_TICKS_PER_POLL = 8 };

static void feed(struct host *host, struct instance *instance, const struct arrival *burst,
                 unsigned count, uint64_t now)
{
    if (!count)
        return;
    struct turn turn = {&host->outbox, now, instance->base};
    instance->app->process(instance->state, &turn, burst, count);
    if (!instance->fed)
        host->fed[host->fed_count++] = instance;
    instance->fed = true;
}

void host_receive(struct host *host, struct rte_mbuf **buffers, unsigned count, uint64_t now)
{
    struct arrival burst[HOST_BURST];
    struct instance *current = nullptr;
    unsigned gathered = 0;
    for (unsigned at = 0; at < count; at++)
        rte_prefetch0(buffer_bytes(buffers[at]));
    for (unsigned at = 0; at < count; at++) {
        uint16_t gate = gate_get(buffers[at]);
        struct instance *owner = gate < GATE_OUTPUT ? host->owners[gate] : nullptr;
        if (owner != current) {
            feed(host, current, burst, gathered, now);
            current = owner;
            gathered = 0;
        }
        if (owner)
            burst[gathered++] = arrival_of(buffers[at], gate - owner->base);
        else if (gate == GATE_CONTROL && host->control)
            control_request(host, buffers[at], now);
        else
            buffer_free(buffers[at]);
    }
    feed(host, current, burst, gathered, now);
}

void host_wake(struct host *host, struct instance *instance)
{
    if (!instance->awake)
        host->awake[host->awake_count++] = instance;
    instance->awake = true;
}

static bool tick(struct host *host, const struct instance *instance, uint64_t now)
{
    struct turn turn = {&host->outbox, now, instance->base};
    return instance->app->tick(instance->state, &turn);
}

void host_tick(struct host *host, uint64_t now)
{
    unsigned left = RTE_MIN(host->awake_count, (unsigned)UNFED_TICKS_PER_POLL);
    for (; left; left--) {
        if (host->next_to_tick >= host->awake_count)
            host->next_to_tick = 0;
        struct instance *instance = host->awake[host->next_to_tick];
        instance->awake = instance->fed || tick(host, instance, now);
        if (instance->awake)
            host->next_to_tick++;
        else
            host->awake[host->next_to_tick] = host->awake[--host->awake_count];
    }
    while (host->fed_count) {
        struct instance *instance = host->fed[--host->fed_count];
        instance->fed = false;
        if (tick(host, instance, now))
            host_wake(host, instance);
    }
    if (host->control)
        control_finish(host);
}

bool host_add(struct host *host, struct instance *instance)
{
    unsigned end = instance->base + instance->gate_count;
    if (instance->base < GATE_FIRST || end > GATE_OUTPUT)
        return false;
    for (unsigned gate = instance->base; gate < end; gate++)
        if (host->owners[gate])
            return false;
    for (unsigned gate = instance->base; gate < end; gate++)
        host->owners[gate] = instance;
    host->instances[host->instance_count++] = instance;
    return true;
}

static void take_out(struct instance **list, unsigned *count, const struct instance *instance)
{
    for (unsigned at = 0; at < *count; at++)
        if (list[at] == instance)
            list[at] = list[--*count];
}

void host_remove(struct host *host, struct instance *instance)
{
    for (unsigned gate = 0; gate < instance->gate_count; gate++)
        host->owners[instance->base + gate] = nullptr;
    take_out(host->instances, &host->instance_count, instance);
    take_out(host->awake, &host->awake_count, instance);
    take_out(host->fed, &host->fed_count, instance);
}
