#include "wire.h"

enum { SIZE = 100, FLOOR = 10 };

static void start(void)
{
    uint64_t setup[] = {SECOND, 5}, rule[] = {200, (uint64_t)FLOOR * SIZE};
    CHECK(start_module(setup, sizeof setup, rule, sizeof rule, VERDICT_DISCARD));
}

/* So many packets at once, then a second's silence. Returns how many were stopped. */
static unsigned second_of(unsigned packets)
{
    unsigned count = 0;
    while (packets--) {
        bool ipv6 = chance(50);
        uint32_t headers = (ipv6 ? IPV6_SIZE : IPV4_SIZE) + UDP_SIZE;
        count += stopped((struct wire){ipv6, .udp = true, .length = SIZE - headers}, FORWARD);
    }
    wait_ms(1000);
    return count;
}

static void scenario(void)
{
    unsigned usual = 1 + draw(40), most = 3 * RTE_MAX(usual, (unsigned)FLOOR);
    start();
    for (unsigned second = 0; second < 8; second++)
        CHECK(!second_of(usual));
    restart_with_state(start);
    CHECK(!second_of(most));
    CHECK(second_of(most + 1) == 1 && !strcmp(last_reason(), "percent") && last_value() >= 200);
    for (unsigned second = 0; second < 5; second++)
        second_of(most);
    CHECK(!second_of(most + 1));
    stop_apps();

    start();
    CHECK(!second_of(1) && !second_of(10 * FLOOR));
    stop_apps();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 8);
}
