/*
 * The twin is the receiver: an array that takes whatever the readers let through. It must never
 * be able to read a pattern, however the sender cuts, repeats, forges and floods; and an honest
 * sender without a pattern must get everything through.
 */
#include "dpi_rig.h"

enum { LONGEST = 7000 };
enum opening { HANDSHAKE, PICKED_UP, ONE_WAY, OPENINGS };

static struct wire wire;
static enum opening opening;
static uint32_t first, length, delivered;
static char text[LONGEST], received[LONGEST];
static bool has[LONGEST];

static bool send_flags(uint8_t flags, uint32_t sequence, uint32_t ack, enum direction direction)
{
    return passes(wire_frame(flagged(wire, flags, sequence, ack), direction), direction, false);
}

static void acknowledge(void)
{
    if (opening != ONE_WAY)
        send_flags(ACK, 51, first + delivered, REVERSE);
}

static struct frame segment(uint32_t sequence, const void *bytes, uint32_t size)
{
    struct wire carrying = flagged(wire, ACK, sequence, 51);
    carrying.payload = bytes;
    carrying.length = size;
    return wire_frame(carrying, FORWARD);
}

static void send_text(uint32_t from, uint32_t to)
{
    if (!passes(segment(first + from, text + from, to - from), FORWARD, chance(5)))
        return;
    memcpy(received + from, text + from, to - from);
    memset(has + from, true, to - from);
    while (delivered < length && has[delivered])
        delivered++;
    if (chance(50))
        acknowledge();
}

static void flood(unsigned connections, uint32_t size)
{
    while (connections--) {
        struct wire other = {wire.ipv6, .client = 1000 + draw(1000), .flags = ACK, .length = size};
        passes(wire_frame(other, FORWARD), FORWARD, false);
    }
}

/* None of these reaches the receiver. */
static void deceive(uint32_t near)
{
    static const char decoy[] = "----------------";
    uint32_t elsewhere = chance(50) ? first + near - draw(20) : draw(UINT32_MAX);
    switch (draw(opening == ONE_WAY ? 3 : 7)) {
    case 0:
        passes(segment(elsewhere, decoy, 1 + draw(16)), FORWARD, false);
        break;
    case 1:
        flood(draw(2 * CAPACITY), 1);
        break;
    case 2:
        flood(draw(5), 9000);
        break;
    case 3:
        send_flags(SYN, chance(50) ? first - 1 : elsewhere, 0, FORWARD);
        break;
    default:
        send_flags((uint8_t[]){RST, FIN | ACK, SYN | ACK}[draw(3)], elsewhere, 51, FORWARD);
    }
}

static void connect_anew(void)
{
    first = chance(30) ? UINT32_MAX - draw(length) : chance(30) ? first : draw(UINT32_MAX);
    delivered = 0;
    memset(has, 0, sizeof has);
    if (opening != PICKED_UP)
        send_flags(SYN, first - 1, 0, FORWARD);
    if (opening == HANDSHAKE) {
        CHECK(send_flags(SYN | ACK, 50, first, REVERSE));
        send_flags(ACK, first, 51, FORWARD);
    }
}

/* Full of near misses. Returns where the pattern is, if there is one. */
static uint32_t compose(const char *pattern)
{
    length = 20 + draw(chance(50) ? 30 : LONGEST - 20);
    for (uint32_t at = 0; at < length; at++)
        text[at] = (char)(at % 4 ? "atckevil0 "[draw(10)] : '.');
    uint32_t place = draw(length - 12);
    for (uint32_t at = 0; pattern && pattern[at]; at++)
        text[place + at] = pattern[at];
    return place;
}

static void send_piece(uint32_t place)
{
    uint32_t from = chance(40) ? delivered : chance(50) ? place + draw(8) : draw(length);
    uint32_t size = 1 + draw(chance(50) || length < 50 ? 4 : 1460);
    if (from < place && place < from + size && chance(70))
        size = place - from + draw(4);
    send_text(from, RTE_MIN(from + size, length));
}

static void transfer(const char *pattern, bool honest)
{
    uint32_t place = compose(pattern);
    connect_anew();
    bool found = false;
    for (unsigned step = 0; step < 400 && delivered < length; step++) {
        if (!honest && chance(10))
            deceive(place + 6);
        send_piece(place);
        CHECK(!reason || !honest || (pattern && !strcmp(reason, "pattern")));
        found |= reason != nullptr;
    }
    CHECK(!pattern || !memmem(received, delivered, pattern, strlen(pattern)));
    CHECK(!honest || (pattern ? found : delivered == length));
}

static void single_packets(void)
{
    struct wire datagram = {wire.ipv6, true, .payload = "an attack, bye", .length = 14};
    CHECK(!passes(wire_frame(datagram, FORWARD), FORWARD, false));
    datagram.length = 8;
    CHECK(passes(wire_frame(datagram, FORWARD), FORWARD, false));
    datagram.payload = "k, bye  ";
    CHECK(passes(wire_frame(datagram, FORWARD), FORWARD, false));
    struct frame padded = wire_frame(datagram, FORWARD);
    put16(padded.bytes + padded.length - datagram.length - UDP_SIZE + UDP_LENGTH, UDP_SIZE + 6);
    CHECK(!passes(padded, FORWARD, false));

    opening = HANDSHAKE;
    connect_anew();
    struct frame damaged = segment(first, "xyz", 3);
    damaged.bytes[damaged.length - 1]++;
    CHECK(!passes(damaged, FORWARD, false) && !strcmp(reason, "checksum"));
    struct wire urgent = flagged(wire, ACK | URG, first, 51);
    urgent.length = 1;
    CHECK(!passes(wire_frame(urgent, FORWARD), FORWARD, false) && !strcmp(reason, "urgent"));
    CHECK(passes(segment(first, "bye", 3), FORWARD, false));
    CHECK(!passes(segment(first, "bya", 3), FORWARD, false) && !strcmp(reason, "conflict"));
    CHECK(!send_flags(FIN | ACK, first + 3, 51, FORWARD) && !strcmp(reason, "pattern"));
}

static void scenario(void)
{
    static const char *const patterns[] = {nullptr, "attack", "ev1234il"};
    bool honest = chance(40);
    start_streams(honest ? 256 : 40);
    wire = (struct wire){chance(50), .client = 3, .server = 2};
    opening = draw(OPENINGS);
    if (opening != ONE_WAY)
        CHECK(send_flags(SYN, 0, 0, FORWARD) && send_flags(SYN | ACK, 0, 1, REVERSE));
    wire.client = 1;
    transfer(patterns[draw(3)], honest);
    if (opening != PICKED_UP) {
        send_flags(RST, first + delivered, 0, FORWARD);
        first += honest || opening == ONE_WAY ? 1 << 20 : 0;
        transfer(patterns[draw(3)], honest);
    }
    start_streams(40);
    single_packets();
}

enum { FULL = 1400, BYTES_READ = 2 };

static void begin_stream(enum opening how, uint32_t kib)
{
    start_streams(kib);
    wire = (struct wire){.client = 1, .server = 2};
    opening = how;
    connect_anew();
    memset(text, '-', FULL);
}

static uint32_t send_unacknowledged(unsigned segments)
{
    for (unsigned at = 0; at < segments; at++)
        CHECK(passes(segment(first + at * FULL, text, FULL), FORWARD, false));
    return first + segments * FULL;
}

/* The sender repeats what was stopped, and the reader that stopped it is gone. */
static void update_of_the_patterns(void)
{
    begin_stream(HANDSHAKE, 40);
    CHECK(passes(segment(first, "att", 3), FORWARD, false));
    CHECK(send_flags(ACK, 51, first + 3, REVERSE));
    CHECK(!passes(segment(first + 3, "ack", 3), FORWARD, false));
    sfc_nfp_module.destroy(readers[1]);
    readers[1] = new_reader("attack|assault");
    CHECK(!passes(segment(first + 3, "ack", 3), FORWARD, false) && !strcmp(reason, "stopped"));
    CHECK(send_flags(ACK, 51, first + 3, REVERSE));
}

static void ends_that_keep_moving_the_start(void)
{
    begin_stream(PICKED_UP, 256);
    counters[BYTES_READ] = 0;
    uint32_t sent = send_unacknowledged(100) - first;
    for (uint32_t back = 1; back <= 100; back++) {
        send_flags(ACK, 51, first - back, REVERSE);
        CHECK(passes(segment(first - back, "-", 1), FORWARD, false) || back > 2);
    }
    CHECK(reason && counters[BYTES_READ] < (uint64_t)READERS * 10 * sent);
}

static void one_ack_for_more_than_the_buffer(void)
{
    begin_stream(HANDSHAKE, 40);
    uint32_t next = send_unacknowledged(100);
    CHECK(send_flags(ACK, 51, next, REVERSE));
    first = next;
    CHECK(!passes(segment(send_unacknowledged(100), "attack", 6), FORWARD, false));
    CHECK(!strcmp(reason, "pattern"));
}

static bool send_bytes(uint8_t flags, uint32_t sequence, uint32_t ack, const char *bytes,
                       enum direction direction)
{
    struct wire carrying = flagged(wire, flags, sequence, ack);
    carrying.payload = bytes;
    carrying.length = (uint32_t)strlen(bytes);
    return passes(wire_frame(carrying, direction), direction, false);
}

/* The pointer may lie beyond its segment, and the receiver then takes a later byte out. */
static void urgent_pointer_without_data(enum opening how)
{
    begin_stream(how, 40);
    CHECK(!send_flags(ACK | URG, first, 51, FORWARD) && !strcmp(reason, "urgent"));
    CHECK(send_bytes(ACK, first, 51, "hello", FORWARD));
}

static void ports_of_a_stopped_stream(void)
{
    begin_stream(HANDSHAKE, 40);
    CHECK(!send_bytes(ACK, first, 51, "attack", FORWARD));
    CHECK(send_flags(SYN, first + 9999, 0, FORWARD));
    CHECK(!send_bytes(ACK, first + 6, 51, "hello", FORWARD));
    CHECK(send_flags(SYN | ACK, 7000, first + 10000, REVERSE));
    CHECK(send_bytes(ACK, first + 10000, 7001, "hello", FORWARD));
}

/* The server takes the first SYN's data. Its answer, or a repeat of it, follows a forged SYN. */
static void second_syn_after_data(bool answered)
{
    begin_stream(PICKED_UP, 40);
    CHECK(send_bytes(SYN, first - 1, 0, "att", FORWARD));
    CHECK(!answered || send_flags(SYN | ACK, 50, first + 3, REVERSE));
    send_flags(SYN, first + 9999, 0, FORWARD);
    CHECK(send_flags(SYN | ACK, 50, first + 3, REVERSE));
    CHECK(!send_bytes(ACK, first + 3, 51, "ack", FORWARD));
}

/* On ports that are used again, it starts behind what the old stream had acknowledged. */
static void server_that_hides_its_answer(uint8_t forged)
{
    begin_stream(HANDSHAKE, 40);
    CHECK(send_flags(RST, 51, 0, REVERSE));
    first += 10000;
    CHECK(send_flags(SYN, first - 1, 0, FORWARD));
    send_flags(forged, 50, first, REVERSE);
    CHECK(send_flags(SYN | ACK, 10, first, REVERSE));
    CHECK(send_flags(ACK, first, 11, FORWARD));
    CHECK(!send_bytes(ACK, 11, first, "attack", REVERSE) && !strcmp(reason, "pattern"));
}

/* The client's second SYN crosses the answer to its first, and leaves the server one to spare. */
static void repeated_syn(uint32_t spare, bool decoy)
{
    begin_stream(PICKED_UP, 40);
    CHECK(send_flags(SYN, first - 1, 0, FORWARD));
    CHECK(!decoy || send_flags(SYN | ACK, 50, first + 9999, REVERSE));
    CHECK(send_flags(SYN | ACK, 50, first, REVERSE));
    CHECK(send_flags(SYN, first - 1, 0, FORWARD) && send_flags(ACK, first, 51, FORWARD));
    CHECK(send_bytes(ACK, 51, first, "att", REVERSE) && send_flags(ACK, first, 54, FORWARD));
    bool passed = send_flags(SYN | ACK, spare, first, REVERSE);
    CHECK(!send_bytes(ACK, 54, first, "ack", REVERSE) && !strcmp(reason, "pattern"));
    CHECK(passed == (spare == 50));
}

/* The receiver's place then seems to lie ahead of the stream. The readers are spared the decoys. */
static void decoys_for_half_the_numbers(void)
{
    enum { SIZE = 60000 };
    begin_stream(HANDSHAKE, 320);
    CHECK(send_bytes(ACK, first, 51, "att", FORWARD) && send_flags(ACK, 51, first + 3, REVERSE));
    struct frame frame = segment(0, nullptr, SIZE);
    struct visit visit = {};
    struct stream_view view;
    CHECK(parse(&visit.packet, frame));
    for (uint32_t sent = 0; sent < (1U << 31) + SIZE; sent += SIZE) {
        put32(visit.packet.l4 + 4, first + 3 + sent);
        packet_set_l4_checksum(&visit.packet);
        readers_annotate(streams, &visit, FORWARD, &view);
    }
    free(frame.bytes);
    CHECK(!send_bytes(ACK, first + 3, 51, "ack", FORWARD));
}

static void only_alert(struct module_turn *turn __rte_unused, struct visit *visit __rte_unused,
                       const char *why, uint64_t value __rte_unused)
{
    reason = why;
}

static void flood_of_matches(void)
{
    begin_stream(HANDSHAKE, 40);
    policy = only_alert;
    static char flooding[6 * 1000];
    for (size_t at = 0; at < sizeof flooding; at++)
        flooding[at] = "attack"[at % 6];
    CHECK(!passes(segment(first, flooding, sizeof flooding), FORWARD, false));
    CHECK(!strcmp(reason, "pattern"));
    CHECK(passes(segment(first + sizeof flooding, "att", 3), FORWARD, false));
    CHECK(!passes(segment(first + sizeof flooding + 3, "ack", 3), FORWARD, false));
    CHECK(!strcmp(reason, "pattern"));
    policy = discard;
}

int main(int argc, char **argv)
{
    CHECK(!new_reader("(") && !new_reader("a*") && !new_reader("(*UTF8)a"));
    length = LONGEST;
    update_of_the_patterns();
    ends_that_keep_moving_the_start();
    one_ack_for_more_than_the_buffer();
    flood_of_matches();
    urgent_pointer_without_data(HANDSHAKE);
    urgent_pointer_without_data(PICKED_UP);
    ports_of_a_stopped_stream();
    second_syn_after_data(false);
    second_syn_after_data(true);
    server_that_hides_its_answer(SYN);
    server_that_hides_its_answer(SYN | ACK);
    repeated_syn(50, false);
    repeated_syn(53, false);
    repeated_syn(53, true);
    decoys_for_half_the_numbers();
    return run_seeds(argc, argv, scenario, 300);
}
