/* Against a twin that has a time for every port and host. */
#include "scanners.h"

enum { SOURCES = 2, ITEMS = 40 };

static uint64_t detected, counters[MODULE_COUNTERS];

static void note(struct module_turn *turn __rte_unused, struct visit *visit __rte_unused,
                 const char *reason __rte_unused, uint64_t value)
{
    detected = value;
}

/* As another function of the cluster. Returns the count if it is over the rule's, or else 0. */
static uint64_t probe_under(const struct scan_rule *rule, struct wire wire)
{
    struct frame frame = wire_frame(wire, FORWARD);
    struct visit visit = {}, *burst = &visit;
    CHECK(parse(&visit.packet, frame));
    visit.header = packet_l4_header(&visit.packet);
    struct module_turn turn = {now, .rule = rule, .counters = counters, .detect = note};
    detected = 0;
    scan_process(module_state(), &turn, &burst, 1);
    free(frame.bytes);
    return detected;
}

static void start(uint32_t fields, uint32_t capacity, struct scan_rule rule)
{
    struct grouping setup = per(fields, capacity);
    CHECK(start_module(&setup, sizeof setup, &rule, sizeof rule, VERDICT_DISCARD));
}

static struct wire probe(bool ipv6, uint32_t source, uint32_t item)
{
    bool ports = scanned == SCANNED_PORTS;
    return (struct wire){ipv6, false, source, ports ? 1 : item, 9, ports ? item : 80, .flags = SYN};
}

static void against_twin(bool ipv6)
{
    /* Nothing exceeds the first, so that every probe is recorded. */
    struct scan_rule rules[] = {{SECOND, ITEMS}, {SECOND / 2, draw(8)}, {SECOND / 5, draw(4)}};
    uint64_t times[SOURCES][ITEMS] = {};
    now += SECOND;
    start(PER_SOURCE, 128, rules[0]);
    tick();
    for (unsigned step = 0; step < 600; step++) {
        now += (uint64_t)draw(chance(1) ? 1500 : 40) * MS;
        tick();
        uint32_t source = draw(SOURCES), item = draw(ITEMS), count = 0;
        const struct scan_rule *rule = &rules[draw(3)];
        times[source][item] = now;
        for (unsigned at = 0; at < ITEMS; at++)
            count += now - times[source][at] < rule->window;
        CHECK(probe_under(rule, probe(ipv6, source, item)) == (count > rule->most ? count : 0));
    }
    stop_apps();
}

/* DPX's example: 700 ports in the last three seconds and 900 in the last five. */
static void differing_parameters(void)
{
    struct scan_rule first = {5 * SECOND, 1000}, second = {3 * SECOND, 500};
    start(0, 2048, first);
    for (uint32_t item = 0; item < 899; item++) {
        wait_ms(item == 200 ? 3500 : 0);
        CHECK(!stopped(probe(false, 1, item), FORWARD));
    }
    CHECK(probe_under(&second, probe(false, 2, 899)) == 700);
    CHECK(!stopped(probe(false, 1, 899), FORWARD));
    stop_apps();
}

static void start_small(void)
{
    start(PER_SOURCE, 64, (struct scan_rule){SECOND, 5});
}

static void replies_and_floods(bool ipv6)
{
    start_small();
    for (uint32_t at = 0; at < 20; at++) {
        bool ports = scanned == SCANNED_PORTS;
        struct wire query = {ipv6, true, ports ? 7 : 100 + at, 1, ports ? at : 9, 53, .flags = 0};
        CHECK(!stopped(query, FORWARD) && !stopped(query, REVERSE));
    }
    for (uint32_t item = 0; item < 300; item++) {
        struct wire wire = probe(ipv6, 2, item);
        wire.udp = true;
        if (item == 3)
            restart_with_state(start_small);
        CHECK(stopped(wire, FORWARD) == (item >= 5) && stopped(wire, FORWARD) == (item >= 5));
    }
    CHECK(!module_counters()[0]);
    unsigned passed = 0;
    for (uint32_t source = 1000; source < 1300; source++)
        passed += !stopped(probe(ipv6, source, 1), FORWARD);
    CHECK(passed < 128 && module_counters()[0] == 300 - passed);
    wait_ms(1000);
    CHECK(!stopped(probe(ipv6, 1299, 1), FORWARD));
    stop_apps();
}

static void scenario(void)
{
    scanned = seed % 2;
    against_twin(chance(50));
    replies_and_floods(chance(50));
    if (seed <= 2)
        differing_parameters();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 16);
}
