/* Several requests on one connection, for several servers, over the network of l7_peers.h. */
#pragma once

#include "l7_peers.h"

enum { TALK_REQUESTS = 6, TALK_SERVERS = 3, FIRST_TALKER = 4 };

static struct talk {
    struct peer client, servers[TALK_SERVERS];
    uint32_t parsed[TALK_SERVERS];
    uint8_t replies[STREAM_SIZE];
    uint32_t ends[TALK_REQUESTS + 1]; /* of the replies, after a 0 */
    uint32_t server_of[TALK_REQUESTS], asked, answered, moves;
    bool pipelines, small;
} talk;

/* Bodies look like the ends of replies, so that nothing but their framing tells the real one. */
static char *write_body(char *at, uint32_t length)
{
    static const char decoy[] = "\r\n0\r\n\r\nHTTP/1.1 204 \r\n\r\n";
    for (uint32_t done = 0, start = draw(sizeof decoy); done < length; done++)
        *at++ = decoy[(start + done) % (sizeof decoy - 1)];
    return at;
}

static char *write_reply(char *at)
{
    uint32_t length = chance(10) ? 0 : draw(3000);
    if (chance(20))
        at = stpcpy(at, "HTTP/1.1 103 Early Hints\r\nContent-Length: 9\r\n\r\n");
    if (chance(15))
        return stpcpy(at, "HTTP/1.1 304 Not Modified\r\nContent-Length: 77\r\n\r\n");
    at = stpcpy(at, "HTTP/1.1 200 OK\r\nContent-Type: a\r\nX-Content-Length: 1\r\n");
    if (chance(50))
        return write_body(at + sprintf(at, "CONTENT-length:\t%u \n\n", length), length);
    at = stpcpy(at, "Transfer-Encoding: gzip, Chunked\r\nContent-Length: 5\r\n\r\n");
    for (unsigned chunks = draw(5); chunks; chunks--) {
        uint32_t size = 1 + draw(700);
        at = write_body(at + sprintf(at, chance(50) ? "%X\r\n" : "0%x;a=1\r\n", size), size);
        at = stpcpy(at, "\r\n");
    }
    return stpcpy(at, chance(50) ? "0\r\n\r\n" : "0\r\nA: b\r\n\r\n");
}

static void ask_next(void)
{
    static const char *const hosts[TALK_SERVERS] = {"static.example", "a.static.example", "b"};
    struct peer *client = &talk.client;
    uint32_t number = talk.asked;
    bool early = talk.pipelines && number && client->received > talk.ends[number - 1];
    if (number == TALK_REQUESTS || (client->received < talk.ends[number] && !early))
        return;
    bool stays = number && chance(50), post = number == TALK_REQUESTS - 1 && chance(50);
    talk.server_of[number] = stays ? talk.server_of[number - 1] : draw(TALK_SERVERS);
    talk.moves += !number || post || talk.server_of[number] != talk.server_of[number - 1];
    client->length += (uint32_t)sprintf((char *)client->out + client->length,
                                        "%s /api/%u.json HTTP/1.1\r\nHost: %s\r\nA: %0*d\r\n\r\n",
                                        post ? "PUT" : "GET", number, hosts[talk.server_of[number]],
                                        talk.small ? 1 : 1500, 0);
    talk.asked++;
    send_more(client);
}

static void answer_next(uint32_t index)
{
    struct peer *server = &talk.servers[index];
    const uint8_t *start = server->in + talk.parsed[index];
    const uint8_t *end = memmem(start, server->received - talk.parsed[index], "\r\n\r\n", 4);
    if (!end)
        return;
    uint32_t number = talk.answered++, length = talk.ends[number + 1] - talk.ends[number];
    CHECK(start[9] == '0' + number && talk.server_of[number] == index);
    CHECK(!memmem(start, (size_t)(end - start), "Connection: close", 17) == (*start == 'G'));
    memcpy(server->out + server->length, talk.replies + talk.ends[number], length);
    server->length += length;
    talk.parsed[index] = (uint32_t)(end + 4 - server->in);
    server->answers = true;
    send_more(server);
}

/* As a real TCP, it ignores what belongs to another connection between the same ports. */
static bool belongs(const struct peer *peer, const struct wire *wire)
{
    return wire->seq - peer->heard.seq - 1 <= STREAM_SIZE - wire->length &&
           wire->ack - peer->offer.seq - 1 <= peer->length;
}

static void talk_to_server(const struct wire *wire)
{
    uint32_t index = wire->to - FIRST_TALKER;
    CHECK(index < TALK_SERVERS && wire->to_mac == wire->to);
    struct peer *server = &talk.servers[index];
    if (wire->flags & TCP_RST) {
        /* As in Linux, any reset within the window ends a handshake. */
        uint32_t ahead = wire->seq - server->heard.seq - 1 - server->received;
        if (server->offer.flags && ahead <= (server->open ? 0 : server->offer.window)) {
            server->offer.flags = 0;
            server->open = server->answers = false;
        }
    } else if (wire->flags & TCP_SYN && server->open) {
        transmit(server, segment_at(server, server->sent));
    } else if (wire->flags & TCP_SYN && server->offer.flags && wire->seq == server->heard.seq) {
        transmit(server, server->offer);
    } else if (wire->flags & TCP_SYN) {
        draw_peer(server, &talk.client);
        server->offer.seq = draw(UINT32_MAX);
        server->heard = *wire;
        server->recent = wire->stamp;
        talk.parsed[index] = 0;
        make_offer(server, answer_to(wire, TCP_SYN | TCP_ACK));
    } else if (!server->offer.flags) {
        transmit(server, answer_to(wire, TCP_RST));
    } else if (belongs(server, wire)) {
        take_in(server, wire);
        answer_next(index);
    }
}

static void talk_to_client(const struct wire *wire)
{
    struct peer *client = &talk.client;
    if (wire->flags & TCP_RST) {
        CHECK(wire->seq != client->heard.seq + 1 + client->received);
    } else if (wire->flags & TCP_SYN) {
        open_client(client, wire);
    } else if (belongs(client, wire) && !(wire->stamped && before(wire->stamp, client->recent))) {
        take_in(client, wire);
        ask_next();
    }
}

/* Each request reaches its own server once, and the client gets the replies as one stream. */
static void conversation(void)
{
    start_balancer(16, HAS_MACS);
    memset(&talk, 0, sizeof talk);
    talk.pipelines = chance(30);
    talk.small = chance(70);
    draw_peer(&talk.client, nullptr);
    for (unsigned at = 0; at < TALK_REQUESTS; at++) {
        char *start = (char *)talk.replies;
        talk.ends[at + 1] = (uint32_t)(write_reply(start + talk.ends[at]) - start);
    }
    loss = chance(30) ? 0 : draw(25);
    ask_next();
    make_offer(&talk.client, syn_from(1234, chance(50)));
    unsigned timeouts = 0;
    while (talk.client.received < talk.ends[TALK_REQUESTS]) {
        if (!queued(&wires[0]) && !queued(&wires[1])) {
            CHECK(++timeouts < 3000);
            now += 5 * (uint64_t)MS;
            time_out(&talk.client);
            for (unsigned at = 0; at < TALK_SERVERS; at++)
                time_out(&talk.servers[at]);
        }
        carry_some(talk_to_server, talk_to_client);
    }
    CHECK(!memcmp(talk.client.in, talk.replies, talk.client.received));
    if (!loss && !talk.pipelines && talk.small && talk.client.size > 1000) {
        CHECK(!timeouts && module_counters()[COUNT_OPENED] == talk.moves);
        CHECK(module_counters()[COUNT_REUSED] == TALK_REQUESTS - talk.moves);
    }
    queue_free(&wires[0]);
    queue_free(&wires[1]);
    stop_apps();
}
