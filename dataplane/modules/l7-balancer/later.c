/*
 * The later requests of a kept connection.
 *
 * Invariant: a server gets a byte past `asked` only once the reply before it has ended and the
 * client has acknowledged all of that. So one request is under way at a time, and between two the
 * client's stream can go on with another server's bytes.
 */
#include "connection.h"

bool later_follow_reply(const struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct connection *connection = step->connection;
    struct http_reply *reply = &connection->reply;
    uint32_t seq = tcp->seq + connection->seq_shift, end = seq + tcp->length;
    if (tcp->flags & TCP_FIN && tcp_intact(tcp))
        reply->stage = REPLY_UNTIL_CLOSE;
    if (!tcp->length || tcp->flags & TCP_RST || !before(connection->replied, end))
        return true;
    uint64_t blind = reply_blind(reply);
    uint32_t gap = before(connection->replied, seq) ? seq - connection->replied : 0;
    uint32_t fresh = end - connection->replied - gap;
    /* What a gap hides might never come by again, if the client got what lies behind it. */
    if (gap > blind || (gap + (uint64_t)fresh > blind && !tcp_intact(tcp)))
        return false;
    reply_skip(reply, gap);
    reply_read(reply, tcp->data + tcp->length - fresh, fresh);
    connection->replied = end;
    return true;
}

bool later_is_stale(const struct step *step)
{
    const struct connection *connection = step->connection;
    uint32_t least = connection->asked - LEAP / 2;
    /* A long upload leaves that number too far behind to compare with. */
    return connection->leap && connection->seq - least < 1U << 30 && step->tcp.flags & TCP_ACK &&
           before(acknowledged(step), least);
}

static bool suits_server(const struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct head head = {};
    return tcp->length <= REQUEST_SIZE && http_read(&head, tcp->data, tcp->length) == HEAD_WHOLE &&
           http_is_lone_get(&head, tcp->length) &&
           service_offers(step->service, service_route(step->service, &head, tcp->data),
                          &step->connection->end, tcp->visit->packet.ipv6);
}

static void leave_server(const struct step *step)
{
    const struct packet *packet = &step->tcp.visit->packet;
    uint8_t mac[MAC_SIZE];
    memcpy(mac, step->tcp.visit->frame, MAC_SIZE);
    splice_address_server(step, DESTINATION);
    struct draft reset = {.seq = step->connection->asked + step->connection->leap,
                          .flags = TCP_RST};
    tcp_send(step->turn, &step->tcp, FORWARD, reset, 0);
    set_end(packet, DESTINATION, own_end(step));
    memcpy(step->tcp.visit->frame, mac, MAC_SIZE);
}

static void route_anew(struct step *step)
{
    struct held_request *request = request_new(&step->balancer->requests, nullptr, step->turn->now);
    if (!request) {
        count(step, COUNT_FULL);
        return;
    }
    leave_server(step);
    step->connection->leap += LEAP;
    opening_begin(step, request);
    opening_from_client(step);
}

void later_from_client(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct connection *connection = step->connection;
    uint32_t end = tcp->seq + tcp->length;
    if (likely(!tcp->length || !before(connection->asked, end))) {
        splice_from_client(step, 0);
        return;
    }
    bool next = tcp->seq == connection->asked && !step->request &&
                (tcp->flags & (TCP_ACK | TCP_RST)) == TCP_ACK && tcp->ack == connection->replied &&
                tcp_intact(tcp);
    if (next && connection->reply.stage == REPLY_UNREADABLE) {
        leave_server(step);
        tcp_reset(step->turn, tcp);
        connection->phase = ABORTED;
        count(step, COUNT_UNREADABLE);
    } else if (!next || connection->reply.stage != REPLY_ENDED) {
        splice_from_client(step, RTE_MIN(end - connection->asked, tcp->length));
    } else if (suits_server(step)) {
        connection->asked = end;
        connection->reply = (struct http_reply){};
        count(step, COUNT_REUSED);
        splice_from_client(step, 0);
    } else {
        route_anew(step);
    }
}
