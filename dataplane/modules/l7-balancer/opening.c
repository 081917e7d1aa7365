/* Reads the request, picks a server and opens the connection to it. */
#include "connection.h"

enum { MAX_TRIES = 3, SYN_GAP_NS = 50 * NS_PER_MS, PATIENCE_NS = 1000 * NS_PER_MS };

static struct draft to_client(const struct connection *connection, uint32_t ack, uint32_t room)
{
    return (struct draft){
        .seq = connection->base,
        .ack = ack,
        .flags = TCP_ACK,
        .window = scaled(room, 0, connection->client.scales ? OWN_SCALE : 0),
        .stamped = connection->client.stamps,
        .stamp = connection->stamp_shift,
        .echo = connection->stamp,
    };
}

/* The answer carries the acknowledgement, so the client asks again if it is lost. */
static void send_refusal(const struct step *step, uint32_t ack)
{
    const struct connection *connection = step->connection;
    struct draft draft = to_client(connection, ack, REQUEST_SIZE);
    const char *answer = http_answer(connection->refusal);
    uint32_t length = (uint32_t)strlen(answer);
    if (connection->ack == draft.seq + length + 1) {
        draft.seq = connection->ack;
    } else {
        draft.data = (const uint8_t *)answer;
        draft.length = length;
        draft.flags |= TCP_PSH | TCP_FIN;
    }
    tcp_send(step->turn, &step->tcp, REVERSE, draft, connection->client.mss);
}

static void refuse(struct step *step, enum outcome refusal)
{
    count(step, refusal == UNAVAILABLE ? COUNT_UNAVAILABLE : COUNT_REFUSED);
    step->connection->phase = REFUSED;
    step->connection->refusal = refusal;
    if (step->turn->direction == REVERSE)
        set_end(&step->tcp.visit->packet, SOURCE, own_end(step));
    send_refusal(step, request_end(step->request));
    release_request(step);
}

static void send_syn(const struct step *step)
{
    const struct connection *connection = step->connection;
    struct held_request *request = step->request;
    struct draft syn = {
        .seq = request->start - 1 + connection->leap,
        .flags = TCP_SYN,
        .window = scaled(request->window, connection->client.scale, 0),
        .offer = connection->client,
        .stamped = connection->client.stamps,
        .stamp = connection->stamp,
    };
    splice_address_server(step, step->turn->direction == FORWARD ? DESTINATION : SOURCE);
    tcp_send(step->turn, &step->tcp, FORWARD, syn, 0);
    request->last_syn = step->turn->now;
    request->syns = request->syns ? 2 : 1;
}

static bool pick_server(struct step *step)
{
    struct connection *connection = step->connection;
    struct held_request *request = step->request;
    uint32_t picked = NO_SERVER;
    if (request->tries++ < MAX_TRIES)
        picked = service_pick(step->service, &step->balancer->rotation, request->pool,
                              step->tcp.visit->packet.ipv6, step->turn->now);
    if (picked == NO_SERVER) {
        refuse(step, UNAVAILABLE);
        return false;
    }
    const struct server *server = &step->service->servers[picked];
    connection->end = server->end;
    connection->has_mac = !!(step->service->flags & HAS_MACS);
    memcpy(connection->mac, server->mac, MAC_SIZE);
    request->first_syn = step->turn->now;
    request->syns = 0;
    return true;
}

static void try_another(struct step *step)
{
    count(step, COUNT_FAILED);
    service_shun(step->service, &step->balancer->rotation, &step->connection->end, step->turn->now);
    if (pick_server(step))
        send_syn(step);
}

/* The balancer beside the server checks the cookie again, and does the rest. */
static void hand_over(struct step *step)
{
    struct connection *connection = step->connection;
    struct held_request *request = step->request;
    count(step, COUNT_OPENED);
    connection->phase = HANDED_OVER;
    connection->end = *own_end(step);
    connection->server = connection->client;
    connection->seq_shift = connection->stamp_shift = connection->leap = 0;
    request->sent = request->arrived = request->start;
    request->edge = request_end(request);
    splice_send_held(step);
    if (request->told == request->start)
        release_request(step);
}

static void route(struct step *step)
{
    struct held_request *request = step->request;
    uint32_t pool = service_route(step->service, &request->head, request->bytes);
    if (pool == step->service->route_count) {
        refuse(step, NO_ROUTE);
        return;
    }
    request->pool = (uint8_t)pool;
    request_complete(&step->balancer->requests, request, step->turn->now);
    if (!pick_server(step))
        return;
    if (step->service->flags & DIRECT) {
        hand_over(step);
        return;
    }
    /* With a key it may be behind a direct balancer, which routes only a first request. */
    if (!(step->service->flags & (KEEPS_ALIVE | HAS_KEY)) &&
        http_is_lone_get(&request->head, request->length)) {
        step->connection->kept = true;
    } else if (!(step->service->flags & KEEPS_ALIVE)) {
        http_ask_to_close(&request->head, request->bytes, request->length);
        request->start -= CLOSE_SIZE;
        request->length += CLOSE_SIZE;
    }
    step->connection->asked = request_end(request);
    step->connection->phase = CONNECTING;
    send_syn(step);
}

/* Keeps what follows on from the held bytes. */
static void hold(const struct tcp *tcp, struct held_request *request)
{
    uint32_t known = request_end(request) - tcp->seq;
    uint32_t size = request->whole ? sizeof request->bytes : REQUEST_SIZE;
    if (known < tcp->length) {
        uint32_t fresh = RTE_MIN(tcp->length - known, size - request->length);
        memcpy(request->bytes + request->length, tcp->data + known, fresh);
        request->length += fresh;
    }
}

static void read_on(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct held_request *request = step->request;
    enum outcome outcome = http_read(&request->head, request->bytes, request->length);
    if (outcome == HEAD_WHOLE) {
        route(step);
    } else if (outcome == BAD_REQUEST ||
               (tcp->flags & TCP_FIN && tcp->seq + tcp->length == request_end(request))) {
        refuse(step, BAD_REQUEST);
    } else if (REQUEST_SIZE - request->length < 1U << OWN_SCALE) {
        refuse(step, TOO_LARGE);
    } else if (tcp->length) {
        request->told = request_end(request);
        struct draft ack =
            to_client(step->connection, request->told, REQUEST_SIZE - request->length);
        tcp_send(step->turn, tcp, REVERSE, ack, 0);
    }
}

/* The client's segment is the start of a request, and acknowledges all that it has been sent. */
void opening_begin(struct step *step, struct held_request *request)
{
    const struct tcp *tcp = &step->tcp;
    struct connection *connection = step->connection;
    connection->phase = READING;
    connection->kept = false;
    connection->base = connection->replied = tcp->ack;
    connection->reply = (struct http_reply){};
    connection->stamp_shift = tcp->echo;
    connection->request = request_number(&step->balancer->requests, request);
    request->owner = connection;
    request->start = request->told = tcp->seq;
    request->ack = tcp->ack;
    request->window = tcp->window;
    step->request = request;
}

void opening_from_client(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct held_request *request = step->request;
    uint64_t now = step->turn->now;
    if (!request) {
        if ((tcp->length || tcp->flags & TCP_FIN) && !(tcp->flags & TCP_RST))
            send_refusal(step, tcp->seq + tcp->length + (tcp->flags & TCP_FIN));
        return;
    }
    if (tcp->flags & TCP_RST) {
        if (tcp->seq - request->start <= request->length + 1) {
            step->connection->phase = ABORTED;
            release_request(step);
        }
        return;
    }
    if (tcp->ack != step->connection->base)
        return;
    if (!step->connection->kept)
        hold(tcp, request);
    if (!request->whole)
        read_on(step);
    else if (request->syns > 1 && now - request->first_syn >= PATIENCE_NS)
        try_another(step);
    else if (now - request->last_syn >= SYN_GAP_NS)
        send_syn(step);
}

static void splice(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct connection *connection = step->connection;
    struct held_request *request = step->request;
    const struct terms *client = &connection->client;
    count(step, COUNT_OPENED);
    connection->phase = SPLICED;
    connection->server = (struct terms){
        .mss = tcp->terms.mss,
        .scales = client->scales && tcp->terms.scales,
        .scale = client->scales ? tcp->terms.scale : 0,
        .sack = client->sack && tcp->terms.sack,
        .stamps = client->stamps && tcp->terms.stamps,
    };
    connection->seq_shift = connection->base - 1 - tcp->seq;
    request->echo = connection->stamp_shift;
    connection->stamp_shift -=
        connection->server.stamps ? tcp->stamp : (uint32_t)(step->turn->now / NS_PER_MS);
    request->sent = request->arrived = request->start;
    request->edge = request->start + tcp->window;
    splice_send_held(step);
}

void opening_from_server(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct held_request *request = step->request;
    bool answers = tcp->flags & TCP_ACK && tcp->flags & (TCP_SYN | TCP_RST) &&
                   acknowledged(step) == request->start;
    if (!answers) {
        /* It still has an earlier connection from this port. The reset may hit the new one too,
         * unless that has leapt. */
        tcp_reset(step->turn, tcp);
        request->syns = request->syns && later_is_stale(step);
    } else if (tcp->flags & TCP_RST) {
        try_another(step);
    } else if (request->syns) {
        splice(step);
    }
}
