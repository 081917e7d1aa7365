#include "wire.h"

enum { MOST = 10 };
enum fault { NO_FLAGS, SYN_FIN, STRAY_RESET, STRAY_UNANSWERED, HALF_OPEN, SYN_SCAN, BLIND, FAULTS };

static void start(uint32_t capacity)
{
    struct {
        struct grouping grouping;
        uint64_t window;
    } setup = {per(PER_SOURCE, capacity), 60 * SECOND};
    uint64_t most = MOST;
    CHECK(start_module(&setup, sizeof setup, &most, sizeof most, VERDICT_DISCARD));
}

static void start_large(void)
{
    start(256);
}

static void pass(struct wire wire, uint8_t flags, uint32_t sequence, uint32_t ack,
                 enum direction direction)
{
    CHECK(!stopped(flagged(wire, flags, sequence, ack), direction));
}

static void shake_hands(struct wire wire, uint32_t first)
{
    pass(wire, SYN, first, 0, FORWARD);
    pass(wire, SYN | ACK, 50, first + 1, REVERSE);
    pass(wire, ACK, first + 1, 51, FORWARD);
}

static void behave(struct wire wire)
{
    uint32_t first = chance(50) ? UINT32_MAX - draw(9) : draw(1 << 30);
    switch (draw(3)) {
    case 0:
        shake_hands(wire, first);
        break;
    case 1: /* It was open before. */
        pass(wire, ACK, first + 1, 51, FORWARD);
        break;
    default:
        pass(wire, SYN, first, 0, FORWARD);
        pass(wire, RST | ACK, 0, first + 1, REVERSE);
        return;
    }
    for (uint32_t sent = 1; sent < 500000; sent += 50000) {
        pass(wire, ACK, 51, first + sent, REVERSE);
        pass(wire, ACK, first + sent + 50000, 51, FORWARD);
    }
    pass(wire, chance(50) ? RST : FIN | ACK, first + 500001, 51, FORWARD);
}

static void misbehave(struct wire wire, enum fault fault)
{
    static const uint8_t flags[] = {0, SYN | FIN, ACK, ACK, SYN, SYN, SYN};
    stopped(flagged(wire, flags[fault], 7, 0), FORWARD);
    if (fault >= HALF_OPEN)
        pass(wire, SYN | ACK, 50, 8, REVERSE);
    if (fault == STRAY_RESET || fault == SYN_SCAN)
        stopped(flagged(wire, RST, 8, 0), fault == SYN_SCAN ? FORWARD : REVERSE);
    if (fault == BLIND) {
        pass(wire, ACK, 8, 51, FORWARD);
        for (uint32_t guess = 1; guess < 4; guess++)
            stopped(flagged(wire, RST, guess << 24, 0), FORWARD);
    }
}

static void scenario(void)
{
    struct wire wire = {chance(50), .client = 1, .server = 2}, open = wire, other = wire;
    start_large();
    shake_hands(open, 7);
    for (wire.client_port = 1; wire.client_port <= (uint16_t)(5 * MOST); wire.client_port++)
        behave(wire);
    for (unsigned count = 0; count < MOST; count++, wire.client_port++)
        misbehave(wire, draw(FAULTS));
    wait_ms(3100);
    const uint64_t *counters = module_counters();
    CHECK(counters[1] + counters[2] + counters[3] == MOST);
    behave(wire);
    wire.client_port++;
    misbehave(wire, draw(FAULTS));
    wait_ms(3100);
    wire.client_port++;
    CHECK(stopped(flagged(wire, SYN, 7, 0), FORWARD) && last_value() == MOST + 1);
    pass(open, ACK, 8, 51, FORWARD);
    restart_with_state(start_large);
    CHECK(stopped(flagged(wire, SYN, 7, 0), FORWARD));
    other.client = 3;
    behave(other);
    wait_ms(64000);
    shake_hands(wire, 99);
    stop_apps();

    start(16);
    unsigned passed = 0;
    for (wire.client = 0; wire.client < 100; wire.client++)
        passed += !stopped(flagged(wire, FIN, 0, 0), FORWARD);
    CHECK(passed <= 32 && module_counters()[0] == 100 - passed);
    stop_apps();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 15);
}
