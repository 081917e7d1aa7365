/* Against a twin that refills every bucket, a millisecond at a time. */
#include "wire.h"

enum { SOURCES = 4 };

static struct {
    struct grouping grouping;
    uint64_t cost;
    uint32_t burst, only_openings;
} setup;

static void start(void)
{
    CHECK(start_module(&setup, sizeof setup, nullptr, 0, VERDICT_DISCARD));
}

static void scenario(void)
{
    uint32_t cost = 1 + draw(40), credits[SOURCES];
    bool ipv6 = chance(50);
    setup.grouping = per(PER_SOURCE, 16);
    setup.grouping.prefixes[ipv6][0] -= 3;
    setup.cost = (uint64_t)cost * MS;
    setup.burst = 1 + draw(6);
    setup.only_openings = chance(50);
    start();
    for (unsigned at = 0; at < SOURCES; at++)
        credits[at] = cost * setup.burst;
    for (unsigned count = 0; count < 500; count++) {
        for (uint32_t ms = draw(chance(2) ? 300 : 4); ms; ms--, now += MS)
            for (unsigned at = 0; at < SOURCES; at++)
                credits[at] += credits[at] < cost * setup.burst;
        if (count == 250)
            restart_with_state(start);
        struct wire wire = {ipv6, .client = draw(8 * SOURCES), .flags = chance(70) ? SYN : ACK};
        bool charged = !setup.only_openings || wire.flags == SYN;
        bool over = charged && credits[wire.client / 8] < cost;
        credits[wire.client / 8] -= charged && !over ? cost : 0;
        CHECK(stopped(wire, FORWARD) == over);
    }
    unsigned passed = 0;
    for (uint32_t source = SOURCES; source < 100; source++)
        passed += !stopped((struct wire){ipv6, .client = 8 * source, .flags = SYN}, FORWARD);
    CHECK(passed <= 32 && module_counters()[0] == 100 - SOURCES - passed);
    stop_apps();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 20);
}
