/* Carries segments between the two halves of an open connection. */
#include "connection.h"

enum { LEAST_PATH_MTU = 576, ICMP_MTU_AT = 6, MOST_MERGED = 8 };

void splice_address_server(const struct step *step, enum side side)
{
    const struct connection *connection = step->connection;
    struct visit *visit = step->tcp.visit;
    set_end(&visit->packet, side, &connection->end);
    if (connection->has_mac)
        memcpy(visit->frame + (side == SOURCE ? MAC_SIZE : 0), connection->mac, MAC_SIZE);
}

static uint16_t window_for_server(const struct connection *connection, uint16_t window)
{
    return connection->server.scales ? window : scaled(window, connection->client.scale, 0);
}

void splice_send_held(struct step *step)
{
    const struct connection *connection = step->connection;
    struct held_request *request = step->request;
    uint32_t done = RTE_MIN(request->sent - request->start, request->length);
    uint32_t room = before(request->sent, request->edge) ? request->edge - request->sent : 1;
    struct draft draft = {
        .seq = request->start + done + connection->leap,
        .ack = request->ack - connection->seq_shift,
        .flags = TCP_ACK | TCP_PSH,
        .window = window_for_server(connection, request->window),
        .stamped = connection->server.stamps,
        .stamp = connection->stamp,
        .echo = request->echo - connection->stamp_shift,
        .data = request->bytes + done,
        .length = RTE_MIN(request->length - done, room),
    };
    uint32_t mss = RTE_MIN(connection->server.mss, connection->client.mss);
    if (step->turn->direction == FORWARD) {
        splice_address_server(step, DESTINATION);
        step->queued = connection;
    }
    tcp_send(step->turn, &step->tcp, FORWARD, draft, mss);
    request->sent = request->start + done + draft.length;
}

static void send_held_again(struct step *step)
{
    step->request->sent = step->request->arrived;
    splice_send_held(step);
}

static void shift(uint8_t *field, uint32_t by)
{
    put32(field, get32(field) + by);
}

static void shift_blocks(uint8_t *blocks, uint32_t by)
{
    for (uint32_t at = 2; at < blocks[1]; at += 4)
        shift(blocks + at, by);
}

/* Of two acknowledgements in one burst, the later says all that the earlier did. Repeats and those
 * with SACK blocks tell of loss, so they all go on. */
static void merge_acks(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    if (tcp->flags != TCP_ACK || tcp->length || tcp->blocks)
        return;
    struct bare_ack *last = step->acks;
    while (last < step->acks + step->ack_count && last->connection != step->connection)
        last++;
    uint32_t merged = 1;
    if (last == step->acks + step->ack_count) {
        step->ack_count++;
    } else if (before(last->ack, tcp->ack) && last->merged < MOST_MERGED) {
        last->visit->verdict = VERDICT_CONSUMED;
        merged += last->merged;
    }
    *last = (struct bare_ack){step->connection, tcp->visit, tcp->ack, merged};
}

/* Lets the translated segment go on, or sends it anew if it does not suit its receiver. */
static void deliver(struct step *step, const struct terms *receiver, bool unstamped,
                    uint32_t withheld)
{
    struct visit *visit = step->tcp.visit;
    const struct connection *connection = step->connection;
    bool fits = visit->packet.l4_length <= TCP_SIZE + (uint32_t)receiver->mss || !step->tcp.length;
    if (likely(fits && !unstamped && !withheld && step->queued != connection)) {
        visit->verdict = VERDICT_PASS;
        merge_acks(step);
        return;
    }
    struct tcp tcp;
    if (!tcp_parse(&tcp, visit) || !tcp_intact(&tcp))
        return;
    uint32_t clock = (uint32_t)(step->turn->now / NS_PER_MS) + connection->stamp_shift;
    struct draft draft = {
        .seq = tcp.seq,
        .ack = tcp.ack,
        .flags = tcp.flags & ((withheld ? 0 : TCP_FIN | TCP_PSH) | TCP_RST | TCP_ACK),
        .window = tcp.window,
        .stamped = unstamped || tcp.stamps,
        .stamp = unstamped ? clock : tcp.stamp,
        .echo = unstamped ? connection->stamp : tcp.echo,
        .blocks = tcp.blocks,
        .data = tcp.data,
        .length = tcp.length - withheld,
    };
    tcp_send(step->turn, &tcp, step->turn->direction, draft, receiver->mss);
    step->queued = connection;
    count(step, COUNT_CUT);
}

void splice_from_client(struct step *step, uint32_t withheld)
{
    const struct tcp *tcp = &step->tcp;
    const struct connection *connection = step->connection;
    const struct packet *packet = &tcp->visit->packet;
    /* With no replies to see, only the client can show that the server has the request. */
    if (connection->phase == HANDED_OVER && step->request &&
        (connection->ack != connection->cookie + 1 ||
         before(connection->first + 1 + REQUEST_SIZE, tcp->seq)))
        release_request(step);
    if (step->request && tcp->length && !(tcp->flags & TCP_RST) &&
        before(tcp->seq, request_end(step->request))) {
        send_held_again(step);
        return;
    }
    uint16_t sum = covered_sum(packet, tcp->visit->header);
    splice_address_server(step, DESTINATION);
    shift(packet->l4 + TCP_SEQ_AT, connection->leap);
    if (tcp->flags & TCP_ACK)
        shift(packet->l4 + TCP_ACK_AT, -connection->seq_shift);
    put16(packet->l4 + TCP_WINDOW_AT, window_for_server(connection, tcp->window));
    if (tcp->stamps && connection->server.stamps)
        shift(tcp->stamps + 6, -connection->stamp_shift);
    else if (tcp->stamps)
        tcp_remove_option(tcp->stamps);
    if (tcp->blocks && connection->server.sack)
        shift_blocks(tcp->blocks, -connection->seq_shift);
    else if (tcp->blocks)
        tcp_remove_option(tcp->blocks);
    reseal(packet, tcp->visit->header, sum);
    deliver(step, &connection->server, false, withheld);
}

/* Follows the server's progress through the held bytes. False if the segment says nothing more. */
static bool follow(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct held_request *request = step->request;
    if (!(tcp->flags & TCP_ACK) || !tcp_intact(tcp))
        return tcp->flags & TCP_RST;
    uint32_t ack = acknowledged(step);
    if (!before(ack, request_end(request))) {
        release_request(step);
        return true;
    }
    if (!before(ack, request->arrived)) {
        request->arrived = ack;
        request->edge = ack + ((uint32_t)tcp->window << (step->connection->server.scale & 15));
        if (before(request->sent, request->arrived))
            request->sent = request->arrived;
        if (before(request->sent, request->edge) && request->sent != request_end(request) &&
            !(tcp->flags & TCP_RST))
            splice_send_held(step);
    }
    return tcp->length || tcp->flags & (TCP_FIN | TCP_RST);
}

void splice_from_server(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    const struct connection *connection = step->connection;
    const struct packet *packet = &tcp->visit->packet;
    if (unlikely(tcp->flags & TCP_SYN)) {
        if (step->request)
            send_held_again(step);
        return;
    }
    if ((unlikely(step->request) && !follow(step)) ||
        (connection->kept && !later_follow_reply(step)))
        return;
    uint16_t sum = covered_sum(packet, tcp->visit->header);
    set_end(packet, SOURCE, own_end(step));
    shift(packet->l4 + TCP_SEQ_AT, connection->seq_shift);
    if (unlikely(step->request)) {
        put32(packet->l4 + TCP_ACK_AT, step->request->told);
        if (tcp->blocks)
            tcp_remove_option(tcp->blocks);
    } else if (tcp->flags & TCP_ACK) {
        put32(packet->l4 + TCP_ACK_AT, acknowledged(step));
        if (tcp->blocks)
            shift_blocks(tcp->blocks, -connection->leap);
    }
    if (connection->client.scales)
        put16(packet->l4 + TCP_WINDOW_AT, scaled(tcp->window, connection->server.scale, OWN_SCALE));
    if (tcp->stamps)
        shift(tcp->stamps + 2, connection->stamp_shift);
    reseal(packet, tcp->visit->header, sum);
    deliver(step, &connection->client, connection->client.stamps && !connection->server.stamps, 0);
}

/* Segments that the balancer makes or enlarges must heed a narrow path too. */
static void heed_mtu(const struct packet *error, struct terms *receiver)
{
    bool too_big = error->ipv6 ? error->l4[0] == 2 : get16(error->l4) == (3 << 8 | 4);
    uint32_t mtu = RTE_MAX(get16(error->l4 + ICMP_MTU_AT), (uint16_t)LEAST_PATH_MTU);
    uint32_t mss = mtu - TCP_SIZE - (error->ipv6 ? IPV6_SIZE : IPV4_SIZE);
    if (too_big && mss < receiver->mss)
        receiver->mss = (uint16_t)mss;
}

void splice_error(const struct step *step, const struct packet *quote)
{
    struct connection *connection = step->connection;
    struct visit *visit = step->tcp.visit;
    const struct packet *error = &visit->packet;
    uint16_t sum = covered_sum(error, error->l4_length);
    if (step->turn->direction == FORWARD) {
        if (connection->client.stamps && !connection->server.stamps)
            heed_mtu(error, &connection->client);
        set_address(error, DESTINATION, connection->end.address);
        set_end(quote, SOURCE, &connection->end);
        shift(quote->l4 + TCP_SEQ_AT, -connection->seq_shift);
        if (connection->has_mac)
            memcpy(visit->frame, connection->mac, MAC_SIZE);
    } else {
        if (step->request)
            heed_mtu(error, &connection->server);
        set_address(error, SOURCE, own_end(step)->address);
        set_end(quote, DESTINATION, own_end(step));
        shift(quote->l4 + TCP_SEQ_AT, -connection->leap);
    }
    reseal(error, error->l4_length, sum);
    visit->verdict = VERDICT_PASS;
}
