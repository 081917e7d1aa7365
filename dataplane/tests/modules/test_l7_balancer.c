#include "l7_talk.h"

static const char GET[] = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
static struct peer client, server;
static uint8_t expected[STREAM_SIZE];
static uint32_t expected_length;

static void expect_nothing(void)
{
    enum direction direction = FORWARD;
    CHECK(!take_wire(&direction, &(struct wire){}));
}

static void finish(void)
{
    expect_nothing();
    stop_apps();
}

static void write_request(bool keeps_alive)
{
    static const char form[] = "POST /x HTTP/1.1\r\nConnection: %s\r\nCookie: %0*d\r\n%s\r\n";
    int cookie = 1 + (int)draw(chance(30) ? 6000 : 100);
    uint32_t body = chance(50) ? 0 : draw(chance(20) ? 17000 : 3000);
    client.length = (uint32_t)sprintf((char *)client.out, form, "Keep-Alive", cookie, 0, "");
    expected_length =
        (uint32_t)sprintf((char *)expected, form, keeps_alive ? "Keep-Alive" : "close     ", cookie,
                          0, keeps_alive ? "" : "Connection: close\r\n");
    while (body--)
        client.out[client.length++] = expected[expected_length++] = (uint8_t)draw(256);
    for (uint32_t size = 1 + draw(8000); server.length < size;)
        server.out[server.length++] = (uint8_t)draw(256);
}

static void reach_client(const struct wire *wire)
{
    CHECK(wire->to == CLIENT && wire->to_mac == CLIENT && !(wire->flags & (TCP_RST | TCP_FIN)));
    if (!(wire->flags & TCP_SYN)) {
        receive(&client, wire);
    } else if (!client.open) {
        CHECK(wire->ack == client.offer.seq + 1 && wire->mss == (wire->ipv6 ? 1440 : 1460));
        CHECK(!wire->scale == !client.offer.scale && wire->sack == client.offer.sack);
        open_client(&client, wire);
    }
}

static void reach_server(const struct wire *wire)
{
    CHECK(wire->from == CLIENT && wire->to_port == SERVER_PORT && wire->to_mac == wire->to);
    CHECK(wire->to == 2);
    if (!(wire->flags & TCP_SYN)) {
        receive(&server, wire);
        server.answers = server.received == expected_length;
        send_more(&server);
    } else if (!server.open) {
        CHECK(wire->mss <= client.offer.mss && wire->scale == client.offer.scale);
        CHECK(wire->sack == client.offer.sack && wire->stamped == client.offer.stamped);
        server.heard = *wire;
        server.recent = wire->stamp;
        make_offer(&server, answer_to(wire, TCP_SYN | TCP_ACK));
    }
}

/* Whatever the two ends offer and the network does, each gets the other's stream whole. */
static void exchange(void)
{
    bool keeps_alive = chance(30);
    start_balancer(16, HAS_MACS | (keeps_alive ? KEEPS_ALIVE : 0));
    draw_peer(&client, &server);
    draw_peer(&server, &client);
    write_request(keeps_alive);
    loss = chance(20) ? 0 : draw(25);
    struct wire syn = syn_from(1234, chance(50));
    syn.tags = (uint8_t)draw(3);
    make_offer(&client, syn);
    for (unsigned timeouts = 0; client.received < server.length;) {
        /* Time passes too slowly for a lossy server to count as failed. */
        if (!queued(&wires[0]) && !queued(&wires[1])) {
            CHECK(loss && ++timeouts < 3000);
            now += (server.open ? 1 : 10) * (uint64_t)MS;
            time_out(&client);
            time_out(&server);
        }
        carry_some(reach_server, reach_client);
    }
    CHECK(!memcmp(server.in, expected, expected_length));
    CHECK(client.received == server.length && !memcmp(client.in, server.out, server.length));
    CHECK(module_counters()[COUNT_OPENED] == 1);
    queue_free(&wires[0]);
    queue_free(&wires[1]);
    finish();
}

/* The server that the request goes to, or the status of its refusal. */
static int fate_of(const char *request)
{
    static uint16_t port = 100;
    struct wire wire = shake_hands(syn_from(++port, seed > 7), request), out;
    enum direction direction = FORWARD;
    for (uint32_t left = wire.length; left; left -= wire.length) {
        wire.length = RTE_MIN(left, 1 + draw(chance(50) ? 3 : 1400));
        send_wire(FORWARD, &wire);
        CHECK(take_wire(&direction, &out));
        if (direction == FORWARD)
            return out.to;
        if (out.flags & TCP_FIN)
            return (int)strtol((const char *)out.data + 9, nullptr, 10);
        wire.seq += wire.length;
        wire.data += wire.length;
    }
    return 0;
}

static void routes(void)
{
    static const struct {
        const char *request;
        int fate;
    } cases[] = {
        {"GET / HTTP/1.1\r\nHost: static.example\r\n\r\n", 4},
        {"\r\nGET / HTTP/1.0\nhOsT:\tSTATIC.example.:8080 \n\n", 4},
        {"GET http://static.example?q HTTP/1.1\r\nHost: other\r\n\r\n", 4},
        {"GET /api/a.json HTTP/1.1\r\nHost: a.b.static.example\r\n\r\n", 5},
        {"GET /api/a.json?x=1 HTTP/1.1\r\nHost: astatic.example\r\n\r\n", 6},
        {"GET /api.json HTTP/1.1\r\nHost: [::1]:80\r\nX-Host: static.example\r\n\r\n", 6},
        {"GET /api?.json HTTP/1.0\r\n\r\n", 2},
        {"GET http://other HTTP/1.1\r\nHost: static.example\r\n\r\n", 1},
        {"GET / HTTP/1.1\r\nHost: static.example\r\n", 0},
        {"OPTIONS * HTTP/1.1\r\n\r\n", 404},
        {"GET / HTTP/1.1\r\nHost: a\r\nHost: static.example\r\n\r\n", 400},
        {"GET / HTTP/1.1\r\nHost : static.example\r\n\r\n", 400},
        {"GET / HTTP/1.1\r\nA: b\r\n Host: static.example\r\n\r\n", 400},
        {"GET / HTTP/1.1\r\nA: b\rHost: static.example\r\n\r\n", 400},
        {"GET http://static.example:x@other/ HTTP/1.1\r\n\r\n", 400},
        {"GET /  HTTP/1.1\r\n\r\n", 400},
        {"PRI * HTTP/2.0\r\n\r\n", 400},
        {"\26\3\1", 400},
    };
    start_balancer(64, 0);
    for (size_t at = 0; at < RTE_DIM(cases); at++)
        CHECK(fate_of(cases[at].request) == cases[at].fate);
    static char endless[REQUEST_SIZE + 1];
    CHECK(fate_of(memset(endless, 'a', REQUEST_SIZE)) == 431);
    int shares[4] = {};
    for (int at = 0; at < 200; at++) {
        shares[fate_of(GET)]++;
        now += SECOND;
    }
    CHECK(abs(shares[1] - 50) < 4 && abs(shares[2] - 100) < 4);
    finish();
}

/* Sends the request, and answers the SYN. Gives the header with which the server gets it. */
static struct wire connect_to_server(const struct wire *request)
{
    send_wire(FORWARD, request);
    struct wire syn = expect(FORWARD, TCP_SYN), answer = answer_to(&syn, TCP_SYN | TCP_ACK);
    answer.seq = 5000;
    send_wire(REVERSE, &answer);
    struct wire arrived = expect(FORWARD, TCP_ACK);
    answer = answer_to(&arrived, TCP_ACK);
    send_wire(REVERSE, &answer);
    CHECK(expect(REVERSE, TCP_ACK).ack == request->seq + request->length);
    arrived.data = expected;
    return arrived;
}

static size_t entries(void)
{
    size_t count = 0;
    uint64_t cursor = 0;
    while (table_next(&((struct balancer *)module_state())->connections, now, &cursor))
        count++;
    return count;
}

static void cookies(void)
{
    uint8_t key[SECRET_SIZE] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    /* From the reference implementation's vectors. */
    CHECK(keyed_hash(key, &(uint64_t){0x0706050403020100}, 1) == 0x93f5f5799a932462);
    start_balancer(16, 0);
    struct wire first = {};
    for (uint16_t port = 1; port < 500; port++) {
        first = shake_hands(syn_from(port, port % 2), "");
        send_wire(FORWARD, &first);
    }
    first = shake_hands(syn_from(1, false), GET);
    enum direction direction = FORWARD;
    for (unsigned bit = 0; bit < 80; bit++) {
        struct wire forged = first;
        forged.ack ^= bit < 32 ? 1U << bit : 0;
        forged.seq ^= bit / 32 == 1 ? 1U << bit % 32 : 0;
        forged.from_port ^= bit >= 64 ? 1U << bit % 32 : 0;
        send_wire(FORWARD, &forged);
        CHECK(!take_wire(&direction, &forged) || (forged.flags == TCP_RST && bit / 32 != 1));
    }
    CHECK(!entries() && module_counters()[COUNT_STRAY] > 30);
    finish();

    start_balancer(16, 0);
    now = draw(1000) * SECOND;
    struct wire late = shake_hands(syn_from(2, false), GET);
    first = shake_hands(syn_from(1, false), GET);
    now += 56 * SECOND;
    connect_to_server(&first);
    now += (COOKIE_SECONDS - 56) * SECOND;
    send_wire(FORWARD, &late);
    CHECK(expect(REVERSE, TCP_RST).seq == late.ack && entries() == 1);
    finish();
}

static void failures(void)
{
    start_balancer(16, HAS_MACS);
    struct wire request = shake_hands(syn_from(1, chance(50)), GET);
    send_wire(FORWARD, &request);
    struct wire refused = expect(FORWARD, TCP_SYN), reset = answer_to(&refused, TCP_RST | TCP_ACK);
    send_wire(REVERSE, &reset);
    struct wire silent = expect(FORWARD, TCP_SYN), third = {};
    CHECK(silent.to != refused.to && silent.to_mac == silent.to);
    for (int repeat = 0; repeat < 2; repeat++) {
        now += SECOND * 6 / 10;
        send_wire(FORWARD, &request);
        third = expect(FORWARD, TCP_SYN);
        CHECK((third.to == silent.to) == !repeat);
    }
    struct wire tardy = answer_to(&silent, TCP_SYN | TCP_ACK);
    CHECK(send_wire(REVERSE, &tardy) == VERDICT_DISCARD);
    CHECK(fate_of(GET) && module_counters()[COUNT_FAILED] == 2);
    reset = answer_to(&third, TCP_RST | TCP_ACK);
    send_wire(REVERSE, &reset);
    for (int repeat = 0; repeat < 2; repeat++) {
        struct wire answer = expect(REVERSE, TCP_ACK | TCP_FIN);
        CHECK(answer.from == VIRTUAL && answer.from_port == VIRTUAL_PORT);
        CHECK(answer.seq == request.ack && !memcmp(answer.data, "HTTP/1.1 503 ", 13));
        if (repeat)
            request = answer_to(&answer, TCP_ACK | TCP_FIN);
        send_wire(FORWARD, &request);
    }
    struct wire last = expect(REVERSE, TCP_ACK);
    CHECK(!last.length && last.ack == request.seq + 1);
    finish();
}

static void lifetimes(void)
{
    start_balancer(16, 0);
    struct wire syn = syn_from(1, false), request = shake_hands(syn, GET);
    struct wire arrived = connect_to_server(&request), end = answer_to(&arrived, TCP_ACK);
    now += 599 * SECOND;
    send_wire(REVERSE, &end);
    expect(REVERSE, TCP_ACK);
    now += 601 * SECOND;
    CHECK(send_wire(REVERSE, &end) == VERDICT_DISCARD);

    for (int reuse = 0; reuse < 4; reuse++) {
        syn.seq += 100;
        request = shake_hands(syn, GET);
        arrived = connect_to_server(&request);
        end = answer_to(&arrived, reuse % 2 ? TCP_RST : TCP_ACK);
        send_wire(REVERSE, &end);
        expect(REVERSE, end.flags);
        send_wire(FORWARD, &request);
        CHECK(expect(FORWARD, TCP_ACK).ack == 5001);
    }
    now += (COOKIE_SECONDS + 2) * SECOND;
    CHECK(!entries());

    /* Slow clients give way to a quick one, and to each other. */
    struct wire slow = shake_hands(syn_from(9, false), "GET");
    send_wire(FORWARD, &slow);
    expect(REVERSE, TCP_ACK);
    for (int others = 0; others < 300; others++)
        CHECK(!fate_of("GET /"));
    CHECK(fate_of(GET) && entries() <= 32);
    slow.seq += slow.length;
    send_wire(FORWARD, &slow);
    for (enum direction way = FORWARD; take_wire(&way, &end);)
        CHECK(end.flags == TCP_RST);
    finish();
}

static uint32_t icmp_sum(const struct packet *packet)
{
    uint32_t sum = 0;
    for (const uint8_t *at = packet->l4 - 32 * (size_t)packet->ipv6;
         at < packet->l4 + packet->l4_length; at += 2)
        sum += get16(at);
    return sum % 0xffff;
}

/* The error about `sent` must leave as one about `seen`, with the same sum. */
static void check_error(enum direction direction, const struct wire *sent, const struct wire *seen)
{
    struct frame given = too_big(sent, 1280), wanted = too_big(seen, 1280), got;
    struct packet before, after, model;
    judge(direction, given);
    CHECK(take_sent(&direction, &got) && parse(&before, given) && parse(&after, got));
    CHECK(parse(&model, wanted) && icmp_sum(&before) == icmp_sum(&after));
    CHECK(after.l4[-1] == seen->from && !memcmp(after.l4 + 4, model.l4 + 4, model.l4_length - 4));
    free(given.bytes);
    free(wanted.bytes);
    free(got.bytes);
}

static void errors_and_strangers(void)
{
    start_balancer(16, KEEPS_ALIVE);
    struct wire request = shake_hands(syn_from(1, chance(50)), GET);
    struct wire arrived = connect_to_server(&request), reply = answer_to(&arrived, TCP_ACK);
    send_wire(REVERSE, &reply);
    struct wire passed = expect(REVERSE, TCP_ACK);
    check_error(FORWARD, &passed, &reply);
    check_error(REVERSE, &arrived, &request);

    struct wire other = syn_from(5, request.ipv6);
    other.to = FIRST_SERVER;
    send_wire(FORWARD, &other);
    CHECK(expect(FORWARD, TCP_SYN).to == FIRST_SERVER);
    other.to_port = SERVER_PORT;
    CHECK(send_wire(FORWARD, &other) == VERDICT_DISCARD);
    struct shape shape = {.ipv6 = request.ipv6, .tcp = true, .source = FIRST_SERVER, .payload = 99};
    for (uint32_t offset = 0; offset <= 24; offset += 24) {
        struct frame fragment = build_fragment(&shape, offset, offset + 24);
        CHECK(judge(FORWARD, fragment).verdict == VERDICT_DISCARD);
        CHECK(judge(REVERSE, fragment).verdict == VERDICT_DISCARD);
        if (shape.ipv6) {
            fragment.bytes[ETHERNET_SIZE + IPV6_SIZE] = IPPROTO_DSTOPTS;
            CHECK(judge(FORWARD, fragment).verdict == VERDICT_DISCARD);
        }
        free(fragment.bytes);
    }
    finish();
}

/* What a direct balancer hands over, one with the same key takes up. */
static void handing_over(void)
{
    start_balancer(16, HAS_KEY | HAS_MACS | DIRECT);
    struct wire request = shake_hands(syn_from(1, chance(50)), GET), rest = request, handed = {};
    request.length = 5;
    rest.seq += 5;
    rest.data += 5;
    rest.length -= 5;
    send_wire(FORWARD, &request);
    CHECK(expect(REVERSE, TCP_ACK).ack == rest.seq);
    for (int repeat = 0; repeat < 2; repeat++) {
        send_wire(FORWARD, &rest);
        handed = expect(FORWARD, TCP_ACK);
        CHECK(handed.to == VIRTUAL && handed.to_mac == 2 && handed.seq == request.seq);
        CHECK(handed.length == strlen(GET) && !memcmp(handed.data, GET, handed.length));
    }
    rest.ack += 100;
    send_wire(FORWARD, &rest);
    struct wire later = expect(FORWARD, TCP_ACK);
    CHECK(later.to_mac == 2 && later.seq == rest.seq && later.ack == rest.ack);
    finish();
    start_balancer(16, HAS_KEY);
    handed.data = (const uint8_t *)GET;
    connect_to_server(&handed);
    finish();
}

static void merged_acks(void)
{
    static const uint32_t given[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10},
                          left[] = {8, 10, 10, 10};
    start_balancer(16, 0);
    struct wire ack = shake_hands(syn_from(1, false), GET);
    connect_to_server(&ack);
    ack.seq += ack.length;
    ack.length = 0;
    struct rte_mbuf *burst[RTE_DIM(given)];
    for (size_t at = 0; at < RTE_DIM(given); at++) {
        struct wire later = ack;
        later.ack += given[at];
        struct frame frame = frame_of(&later);
        burst[at] = buffer_for(FORWARD, frame);
        free(frame.bytes);
    }
    host_receive(&host, burst, RTE_DIM(burst), now);
    tick();
    for (size_t at = 0; at < RTE_DIM(left); at++)
        CHECK(expect(FORWARD, TCP_ACK).ack == 5001 + left[at]);
    finish();
}

static bool is_asked_to_close(uint16_t flags, const char *request)
{
    start_balancer(16, flags);
    struct wire first = shake_hands(syn_from(1, false), request);
    bool longer = connect_to_server(&first).length > first.length;
    finish();
    return longer;
}

static void what_is_kept(void)
{
    CHECK(!is_asked_to_close(0, GET) && is_asked_to_close(HAS_KEY, GET));
    CHECK(is_asked_to_close(0, "HEAD / HTTP/1.1\r\n\r\n"));
    CHECK(is_asked_to_close(0, "GET / HTTP/1.1\r\nContent-Length: 1\r\n\r\n"));
    CHECK(is_asked_to_close(0, "GET / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"));
    CHECK(is_asked_to_close(0, "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"));
    CHECK(is_asked_to_close(0, "GET / HTTP/1.1\r\n\r\nGET /api.json HTTP/1.1\r\n\r\n"));
}

/* What the server gets when the client has had these bytes and asks again. */
static struct wire after_reply(const char *text, uint8_t flags)
{
    start_balancer(16, 0);
    struct wire request = shake_hands(syn_from(1, chance(50)), GET);
    struct wire arrived = connect_to_server(&request), reply = answer_to(&arrived, flags);
    reply.data = (const uint8_t *)text;
    reply.length = (uint32_t)strlen(text);
    send_wire(REVERSE, &reply);
    request.ack += expect(REVERSE, flags).length;
    request.seq += request.length;
    send_wire(FORWARD, &request);
    enum direction direction = REVERSE;
    CHECK(take_wire(&direction, &arrived) && direction == FORWARD);
    if (arrived.flags == TCP_RST)
        CHECK(expect(REVERSE, TCP_RST).from == VIRTUAL && module_counters()[COUNT_UNREADABLE]);
    finish();
    return arrived;
}

static void odd_replies(void)
{
    static const char whole[] = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na\r\n";
    CHECK(after_reply(whole, TCP_ACK).length == strlen(GET));
    CHECK(!after_reply(whole, TCP_ACK | TCP_FIN).length);
    CHECK(!after_reply("HTTP/1.1 200 OK\r\n\r\nuntil it closes", TCP_ACK).length);
    CHECK(!after_reply("HTTP/1.1 100 Continue\r\n\r\n", TCP_ACK).length);
    CHECK(after_reply("ICY 200 OK\r\n\r\n", TCP_ACK).flags == TCP_RST);
    CHECK(after_reply("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", TCP_ACK).flags == TCP_RST);
}

/* The request moves to a new connection with the same server, while the old one still speaks. */
static void stale_segments(void)
{
    static const char put[] = "PUT /api.json HTTP/1.1\r\n\r\n", done[] = "HTTP/1.1 204 \r\n\r\n";
    start_balancer(16, 0);
    struct wire old = shake_hands(syn_from(1, false), "GET /api.json HTTP/1.1\r\n\r\n"), next = old;
    struct wire arrived = connect_to_server(&old), reply = answer_to(&arrived, TCP_ACK);
    reply.data = (const uint8_t *)done;
    reply.length = sizeof done - 1;
    send_wire(REVERSE, &reply);
    next.ack += expect(REVERSE, TCP_ACK).length;
    next.seq += old.length;
    next.data = (const uint8_t *)put;
    next.length = sizeof put - 1;
    send_wire(FORWARD, &next);
    CHECK(expect(FORWARD, TCP_RST).seq == next.seq);
    struct wire syn = expect(FORWARD, TCP_SYN), answer = answer_to(&syn, TCP_SYN | TCP_ACK);
    send_wire(REVERSE, &reply);
    CHECK(expect(FORWARD, TCP_RST).seq == next.seq && before(next.seq, syn.seq));
    send_wire(FORWARD, &old);
    /* Linux takes a first number from a clock, so a fast reply may have got past it. */
    answer.seq = reply.seq - 1;
    send_wire(REVERSE, &answer);
    arrived = expect(FORWARD, TCP_ACK);
    CHECK(arrived.seq == syn.seq + 1 && arrived.ack == answer.seq + 1);
    answer = answer_to(&arrived, TCP_ACK);
    for (int round = 0; round < 2; round++) {
        send_wire(REVERSE, &reply);
        expect_nothing();
        answer.block[0] = answer.ack + 5;
        answer.block[1] = answer.ack + 9;
        send_wire(REVERSE, &answer);
        struct wire passed = expect(REVERSE, TCP_ACK);
        CHECK(passed.ack == next.seq + next.length && passed.block[0] == passed.ack + 5);
    }

    /* Its body goes once round the sequence numbers. */
    next.seq += next.length;
    next.length = 0;
    for (int part = 0; part < 32; part++) {
        next.seq += 1U << 27;
        send_wire(FORWARD, &next);
        arrived = expect(FORWARD, TCP_ACK);
        answer = answer_to(&arrived, TCP_ACK);
        send_wire(REVERSE, &answer);
        CHECK(expect(REVERSE, TCP_ACK).ack == next.seq);
    }
    check_error(REVERSE, &arrived, &next);
    finish();
}

static void resume_from(const char *hex)
{
    uint8_t piece[MODULE_CHUNK];
    size_t size = strlen(hex) / 2;
    for (size_t at = 0; at < size; at++)
        piece[at] = (uint8_t)strtoul((char[]){hex[2 * at], hex[2 * at + 1], 0}, nullptr, 16);
    start_balancer(16, 0);
    CHECK(!sfc_nfp_module.push(module_state(), now, piece, size - 1));
    CHECK(!sfc_nfp_module.push(module_state(), now, piece, size - 8));
    CHECK(sfc_nfp_module.push(module_state(), now, piece, size) && entries() == 2);
    size = sfc_nfp_module.pull(module_state(), now, &(uint64_t){}, piece);
    stop_apps();
    start_balancer(16, 0);
    CHECK(sfc_nfp_module.push(module_state(), now, piece, size) && entries() == 2);
    struct wire more = syn_from(1, false);
    more.flags = TCP_ACK;
    more.seq = 1 + strlen(GET);
    more.ack = 3177594871U;
    send_wire(FORWARD, &more);
    struct wire arrived = expect(FORWARD, TCP_ACK), reply = answer_to(&arrived, TCP_ACK);
    CHECK(arrived.to == 2 && arrived.seq == more.seq && arrived.ack == 5001);
    send_wire(REVERSE, &reply);
    reply = expect(REVERSE, TCP_ACK);
    CHECK(reply.from == VIRTUAL && reply.seq == more.ack && reply.ack == more.seq);
    finish();
}

/* What builds with each earlier layout pulled after `connect_to_server`, from ports 1 and 2. */
static void earlier_layouts(void)
{
    resume_from("0000cab28b00000000000000ff0f0000f63f66bd01000000f73f66bd000000006e2c66bd00000000"
                "b4050000000018020000000000000002000000000000000000000000401f00000000000200000002"
                "000000b0fd7f00000000000700000000000000000000000001000000000000000000cab28b000000"
                "00000000ff0f0000f630f75301000000f730f753000000006e1df75300000000b405000000001802"
                "0000000000000001000000000000000000000000401f00000000000100000002000000b0fd7f0000"
                "000000070000000000000000000000000200000000000000");
    resume_from("0000cab28b0000000000000000000000f630f75301000000f730f753000000006e1df75300000000"
                "b4050000000018020000000000000001000000000000000000000000401f00000000000100000002"
                "00000001f730f753f730f7531c000000000000000000000000000000000000000000000700000000"
                "000000000000000002000000000000000000cab28b0000000000000000000000f63f66bd01000000"
                "f73f66bd000000006e2c66bd00000000b40500000000180200000000000000020000000000000000"
                "00000000401f0000000000020000000200000001f73f66bdf73f66bd1c0000000000000000000000"
                "0000000000000000000000070000000000000000000000000100000000000000");
}

static void scenario(void)
{
    static void (*const parts[])(void) = {routes,         cookies,        failures,
                                          lifetimes,      handing_over,   errors_and_strangers,
                                          merged_acks,    what_is_kept,   odd_replies,
                                          stale_segments, earlier_layouts};
    if (seed <= 2 * RTE_DIM(parts))
        parts[seed % RTE_DIM(parts)]();
    exchange();
    conversation();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 600);
}
