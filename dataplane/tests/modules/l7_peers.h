/*
 * A client and its servers, each a small TCP that checks all that it receives, on a network that
 * loses, repeats and reorders. Like real ones, they repeat only their first unanswered segment.
 */
#pragma once

#include "l7_wire.h"

enum { STREAM_SIZE = 24000 };

struct peer {
    struct wire offer; /* its SYN */
    struct wire heard; /* the other end's */
    bool open, answers;
    uint32_t acked, sent, edge, received, recent; /* offsets in the streams; the last timestamp */
    uint32_t room, size, length, clock;
    struct peer *other;
    uint8_t out[STREAM_SIZE], in[STREAM_SIZE];
};

static struct queue wires[2]; /* to the balancer, and from it */
static uint32_t loss;

static void put_on_wire(struct queue *queue, struct frame frame, enum direction direction)
{
    for (int copies = chance(loss) ? 0 : 1 + chance(loss / 3); copies; copies--)
        push(queue, frame_copy(frame.bytes, frame.length), direction);
    free(frame.bytes);
    if (queued(queue) > 1 && chance(loss))
        RTE_SWAP(queue->items[queue->tail - 1], queue->items[queue->tail - 2]);
}

static uint32_t stamp_of(const struct peer *peer)
{
    return peer->clock + (uint32_t)(now / MS);
}

static void transmit(const struct peer *peer, struct wire wire)
{
    wire.stamp = stamp_of(peer);
    put_on_wire(&wires[0], frame_of(&wire), wire.from == CLIENT ? FORWARD : REVERSE);
}

static uint32_t scale_of(const struct wire *syn, const struct wire *other)
{
    return syn->scale && other->scale ? syn->scale - 1U : 0;
}

static uint32_t window_of(const struct peer *peer)
{
    uint32_t scale = scale_of(&peer->offer, &peer->heard);
    return RTE_MIN(peer->room >> scale, 65535U) << scale;
}

static struct wire segment_at(const struct peer *peer, uint32_t offset)
{
    struct wire wire = answer_to(&peer->heard, TCP_ACK);
    wire.seq = peer->offer.seq + 1 + offset;
    wire.ack = peer->heard.seq + 1 + peer->received;
    wire.window = (uint16_t)(window_of(peer) >> scale_of(&peer->offer, &peer->heard));
    wire.stamped = peer->offer.stamped && peer->heard.stamped;
    wire.echo = peer->recent;
    return wire;
}

static uint32_t send_from(const struct peer *peer, uint32_t offset)
{
    struct wire wire = segment_at(peer, offset);
    uint32_t mss = RTE_MIN(peer->heard.mss, peer->offer.mss) - 12U * wire.stamped;
    uint32_t room = peer->edge > offset ? peer->edge - offset : 1;
    wire.length = RTE_MIN(RTE_MIN(peer->length - offset, room), RTE_MIN(mss, peer->size));
    wire.data = peer->out + offset;
    transmit(peer, wire);
    return offset + wire.length;
}

static void send_more(struct peer *peer)
{
    peer->sent = RTE_MAX(peer->sent, peer->acked);
    while (peer->answers &&
           peer->sent < RTE_MIN(RTE_MIN(peer->length, peer->edge), peer->acked + 10 * peer->size))
        peer->sent = send_from(peer, peer->sent);
}

static void time_out(struct peer *peer)
{
    if (!peer->open && peer->offer.flags)
        transmit(peer, peer->offer);
    else if (peer->answers && peer->acked < peer->length)
        peer->sent = send_from(peer, peer->acked);
}

static void check_segment(const struct peer *peer, const struct wire *wire)
{
    uint32_t first = peer->offer.seq + 1, since = stamp_of(peer) - wire->echo;
    CHECK(wire->from == peer->offer.to && wire->from_port == peer->offer.to_port);
    CHECK(wire->ack - first <= peer->length && wire->tags == peer->offer.tags);
    CHECK(!wire->length || wire->length + wire->options <= peer->offer.mss);
    CHECK(wire->stamped == (peer->offer.stamped && peer->heard.stamped));
    CHECK(!wire->stamped ||
          (since <= now / MS && wire->stamp - peer->heard.stamp + now / MS <= 2 * now / MS));
    if (wire->block[0] != wire->block[1]) {
        CHECK(peer->offer.sack && peer->heard.sack);
        CHECK(wire->block[0] - first < peer->length && wire->block[1] - first <= peer->length);
    }
}

static void check_window(const struct peer *peer, const struct wire *wire)
{
    /* Before the splice, the client sees the balancer's own window. */
    uint32_t window = (uint32_t)wire->window << scale_of(&peer->heard, &peer->offer);
    uint32_t most = 65535U << scale_of(&peer->heard, &peer->offer);
    if (wire->length && peer->other->open) {
        uint32_t real = RTE_MIN(window_of(peer->other), most);
        CHECK(window <= real && window + 128 > real);
    }
}

static void take_in(struct peer *peer, const struct wire *wire)
{
    peer->open = true;
    uint32_t offset = wire->seq - peer->heard.seq - 1, acked = wire->ack - peer->offer.seq - 1;
    CHECK(offset + wire->length <= STREAM_SIZE);
    if (acked >= peer->acked) {
        peer->acked = acked;
        peer->edge = acked + ((uint32_t)wire->window << scale_of(&peer->heard, &peer->offer));
    }
    if (offset <= peer->received && peer->received < offset + wire->length) {
        uint32_t end = RTE_MIN(offset + wire->length, peer->received + window_of(peer));
        memcpy(peer->in + peer->received, wire->data + (peer->received - offset),
               end - peer->received);
        peer->received = end;
        peer->recent = wire->stamp;
    }
    struct wire ack = segment_at(peer, peer->sent);
    if (offset > peer->received && peer->offer.sack && peer->heard.sack) {
        ack.block[0] = wire->seq;
        ack.block[1] = wire->seq + wire->length;
    }
    if (wire->length)
        transmit(peer, ack);
    send_more(peer);
}

static void receive(struct peer *peer, const struct wire *wire)
{
    check_segment(peer, wire);
    check_window(peer, wire);
    take_in(peer, wire);
}

static void open_client(struct peer *client, const struct wire *greeting)
{
    if (client->open)
        return;
    client->heard = *greeting;
    client->recent = greeting->stamp;
    client->edge = greeting->window;
    client->open = client->answers = true;
    transmit(client, segment_at(client, 0));
    send_more(client);
}

static void carry_some(void (*reach_server)(const struct wire *),
                       void (*reach_client)(const struct wire *))
{
    enum direction direction = FORWARD;
    for (struct frame frame; queued(&wires[0]) && chance(90); free(frame.bytes)) {
        struct item item = pop(&wires[0]);
        judge(item.number, frame = item.frame);
    }
    for (struct frame frame; take_sent(&direction, &frame);)
        put_on_wire(&wires[1], frame, direction);
    if (queued(&wires[1])) {
        struct item item = pop(&wires[1]);
        struct wire wire = wire_of(item.frame);
        (item.number == FORWARD ? reach_server : reach_client)(&wire);
        free(item.frame.bytes);
    }
}

static void draw_peer(struct peer *peer, struct peer *other)
{
    static const uint16_t sizes[] = {300, 536, 1300, 1440, 1460, 9000};
    *peer = (struct peer){
        .offer = {.seq = chance(20) ? -draw(3000) : draw(UINT32_MAX),
                  .mss = sizes[draw(RTE_DIM(sizes))],
                  .scale = chance(70) ? 1 + draw(15) : 0,
                  .sack = chance(70),
                  .stamped = chance(70)},
        .room = chance(30) ? 200 + draw(2000) : 1 + draw(1 << 25) + 200,
        .size = chance(30) ? 20 + draw(300) : 9000,
        .clock = draw(UINT32_MAX),
        .other = other,
    };
    peer->room = RTE_ALIGN_CEIL(peer->room, 1U << scale_of(&peer->offer, &peer->offer));
}

/* Gives the peer's SYN the ends, flags and acknowledgement of `like`. */
static void make_offer(struct peer *peer, struct wire like)
{
    const struct wire *own = &peer->offer;
    bool first = like.flags == TCP_SYN;
    like.seq = own->seq;
    like.mss = own->mss;
    like.window = (uint16_t)RTE_MIN(peer->room, 65535U);
    like.scale = first || peer->heard.scale ? own->scale : 0;
    like.sack = own->sack && (first || peer->heard.sack);
    like.stamped = own->stamped && (first || peer->heard.stamped);
    peer->offer = like;
    transmit(peer, like);
}
