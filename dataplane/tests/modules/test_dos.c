/* Against a twin that keeps every packet, and adds up those in the window. */
#include "wire.h"

enum { PACKETS = 400, SOURCES = 3 };

static void start(struct grouping grouping, uint64_t packets, uint64_t most)
{
    struct {
        struct grouping grouping;
        uint64_t window, packets;
    } setup = {grouping, SECOND, packets};
    CHECK(start_module(&setup, sizeof setup, &most, sizeof most, VERDICT_DISCARD));
}

static struct {
    uint64_t time;
    uint32_t subject, amount;
} seen[PACKETS];

static uint64_t sum_within(uint64_t age, unsigned latest)
{
    uint64_t sum = 0;
    for (unsigned at = 0; at <= latest; at++)
        if (seen[at].subject == seen[latest].subject && now - seen[at].time <= age)
            sum += seen[at].amount;
    return sum;
}

static void against_twin(void)
{
    bool by_source = chance(50), packets = chance(50), ipv6 = chance(50);
    uint64_t most = (uint64_t)(packets ? 1 : 300) * (10 + draw(60));
    start(per(by_source ? PER_SOURCE : 0, 16), packets, most);
    for (unsigned count = 0; count < PACKETS; count++) {
        now += (uint64_t)draw(chance(2) ? 1500 : 20) * MS;
        struct wire wire = {ipv6, true, .client = draw(SOURCES), .length = draw(600)};
        seen[count].time = now;
        seen[count].subject = by_source ? wire.client : 0;
        seen[count].amount = packets ? 1 : wire.length + (ipv6 ? 48 : 28);
        CHECK(stopped(wire, FORWARD) ? sum_within(SECOND - 1, count) > most
                                     : sum_within(SECOND / 32 * 31, count) <= most);
    }
    stop_apps();
}

static void start_small(void)
{
    start(per(PER_SOURCE, 16), true, 2);
}

static void moved_state(void)
{
    struct wire wire = {.client = 1};
    start_small();
    CHECK(!stopped(wire, FORWARD));
    wait_ms(600);
    CHECK(!stopped(wire, FORWARD));
    restart_with_state(start_small);
    wait_ms(600);
    CHECK(!stopped(wire, FORWARD) && stopped(wire, FORWARD));
    stop_apps();
}

static void full_table(void)
{
    start_small();
    unsigned passed = 0;
    for (uint32_t source = 0; source < 100; source++)
        for (unsigned repeat = 0; repeat < 3; repeat++)
            passed += !stopped((struct wire){.client = source}, FORWARD);
    CHECK(passed >= 2 * 16 && module_counters()[0] == (uint64_t)3 * (100 - passed / 2));
    wait_ms(1100);
    CHECK(!stopped((struct wire){.client = 99}, FORWARD));
    stop_apps();
}

static void scenario(void)
{
    against_twin();
    moved_state();
    full_table();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 20);
}
