/* Against a twin that has a flag for each connection. */
#include "wire.h"

enum { SERVERS = 2, PORTS = 8, LIMIT = 3, CAPACITY = 16, TIMEOUT_S = 300 };

static bool trusts;

static void start(void)
{
    struct {
        struct grouping grouping;
        uint64_t timeout;
    } setup = {per(PER_DESTINATION, CAPACITY), TIMEOUT_S * SECOND};
    uint32_t rule[] = {LIMIT, 1 | (uint32_t)trusts << 16};
    CHECK(start_module(&setup, sizeof setup, rule, sizeof rule, VERDICT_DISCARD));
}

static bool open_up(struct wire wire)
{
    if (stopped(flagged(wire, SYN, 10, 0), FORWARD))
        return false;
    CHECK(!stopped(flagged(wire, SYN, 10, 0), FORWARD));
    CHECK(!stopped(flagged(wire, SYN | ACK, 50, 11), REVERSE));
    struct frame frame = wire_frame(flagged(wire, ACK, 11, 51), FORWARD);
    CHECK(judge(FORWARD, frame).final == trusts);
    free(frame.bytes);
    return true;
}

static void against_twin(bool ipv6)
{
    bool open[SERVERS][PORTS] = {};
    unsigned counts[SERVERS] = {};
    for (unsigned step = 0; step < 200; step++) {
        struct wire wire = {ipv6, .client = 9, .server = draw(SERVERS), .client_port = draw(PORTS)};
        bool *is_open = &open[wire.server][wire.client_port];
        enum direction first = draw(2);
        if (!*is_open) {
            *is_open = counts[wire.server] < LIMIT;
            counts[wire.server] += *is_open;
            CHECK(open_up(wire) == *is_open);
        } else {
            bool reset = chance(50);
            CHECK(!stopped(flagged(wire, reset ? RST : FIN | ACK, 11, 11), first));
            CHECK(module_counters()[1] == counts[0] + counts[1] - reset);
            CHECK(reset || !stopped(flagged(wire, FIN | ACK, 11, 11), !first));
            *is_open = false;
            counts[wire.server]--;
        }
        if (step == 100)
            restart_with_state(start);
    }
    wait_ms(1000 * (TIMEOUT_S - 1));
    CHECK(module_counters()[1] == counts[0] + counts[1]);
    wait_ms(1000);
    CHECK(!module_counters()[1]);
}

static void reset_and_forged_reset(bool ipv6)
{
    struct wire wire = {ipv6, .client = 9, .server = 7, .server_port = 80};
    for (wire.client_port = 1; wire.client_port <= (uint16_t)LIMIT; wire.client_port++)
        CHECK(open_up(wire));
    CHECK(!stopped(flagged(wire, ACK, 0, 0), FORWARD));
    struct frame frame = wire_frame(flagged(wire, SYN, 10, 0), FORWARD);
    CHECK(judge(FORWARD, frame).verdict == VERDICT_DISCARD);
    free(frame.bytes);
    enum direction direction = FORWARD;
    struct packet reset;
    CHECK(take_sent(&direction, &frame) && direction == REVERSE && parse(&reset, frame));
    struct frame expected = wire_frame(flagged(wire, RST | ACK, 0, 11), REVERSE);
    size_t addresses = (size_t)(packet_addresses(&reset) - frame.bytes);
    CHECK(
        !memcmp(frame.bytes + addresses, expected.bytes + addresses, frame.length - addresses - 6));
    CHECK(packet_l4_checksum_right(&reset) && (ipv6 || ipv4_checksum_right(reset.l3)));
    free(frame.bytes);
    free(expected.bytes);

    struct wire cheat = wire;
    cheat.client_port = 1;
    CHECK(!stopped(flagged(cheat, RST, trusts ? 12345 : 11, 0), FORWARD) && open_up(wire));
    cheat.length = 5;
    CHECK(stopped(flagged(cheat, ACK, 11, 51), FORWARD));
}

static void closed_only_as_the_server_would(bool ipv6)
{
    struct wire wire = {ipv6, .client = 9, .server = 7, .client_port = 1}, data = wire;
    data.length = 100;
    CHECK(open_up(wire));
    CHECK(!stopped(flagged(data, ACK, 5000, 51), FORWARD));
    uint32_t wrong[] = {10, 12, 5100, 1U << 30};
    for (unsigned at = 0; at < RTE_DIM(wrong); at++)
        CHECK(!stopped(flagged(wire, RST, wrong[at], 0), FORWARD));
    CHECK(!stopped(flagged(wire, FIN | ACK, 5100, 51), FORWARD));
    wait_ms(130000);
    CHECK(module_counters()[1] == 1);
    uint32_t sent = 11;
    for (; sent < 3000; sent += data.length) {
        CHECK(!stopped(flagged(wire, ACK, 51, sent), REVERSE));
        CHECK(!stopped(flagged(data, ACK, sent, 51), FORWARD));
    }
    CHECK(!stopped(flagged(wire, RST, sent - data.length * chance(50), 0), FORWARD));
    wait_ms(1);
    CHECK(!module_counters()[1]);
}

/* The client lost its connection without a word, and opens another from the same port. */
static void opened_anew(bool ipv6)
{
    struct wire wire = {ipv6, .client = 9, .server = 7, .client_port = 1};
    uint32_t first = draw(UINT32_MAX);
    CHECK(open_up(wire) && !stopped(flagged(wire, SYN, first, 0), FORWARD));
    CHECK(!stopped(flagged(wire, SYN | ACK, 90, first + 1), REVERSE));
    CHECK(module_counters()[1] == 1 && !stopped(flagged(wire, RST, first + 1, 0), FORWARD));
    CHECK(!module_counters()[1]);
}

static void scenario(void)
{
    bool ipv6 = chance(50);
    trusts = false;
    start();
    closed_only_as_the_server_would(ipv6);
    opened_anew(ipv6);
    stop_apps();
    trusts = chance(50);
    start();
    against_twin(ipv6);
    reset_and_forged_reset(ipv6);
    unsigned opened = LIMIT;
    for (uint32_t server = 100; server < 200; server++)
        opened += !stopped((struct wire){ipv6, .server = server, .flags = SYN}, FORWARD);
    CHECK(opened == CAPACITY && module_counters()[0] == 100 + LIMIT - CAPACITY);
    wait_ms(120000);
    CHECK(module_counters()[1] == LIMIT);
    stop_apps();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 10);
}
