/* The HTTP balancer: sorts packets, answers SYNs, and finds or makes each segment's connection. */
#include "connection.h"

#include <rte_cycles.h>
#include <sys/random.h>
#include <time.h>

enum {
    /* An ended connection outlasts its cookie, so a late copy of its request opens no other. */
    LINGER_SECONDS = COOKIE_SECONDS + 1,
    BOTH_DIRECTIONS = 1 << FORWARD | 1 << REVERSE,
    QUOTED_SIZE = 8,
    LARGEST_ADVANCE = 1 << 19, /* of the client's acknowledgements, but for rare leaps */
};

static struct client_key client_of(const struct packet *packet, enum side side)
{
    return (struct client_key){.end = end_of(packet, side), .ipv6 = packet->ipv6};
}

static const uint8_t *key_of(const struct step *step)
{
    return step->service->flags & HAS_KEY ? step->service->key : step->balancer->key;
}

static uint64_t seconds_of(const struct step *step)
{
    struct timespec wall = {.tv_sec = (time_t)(step->turn->now / NS_PER_S)};
    if (step->service->flags & HAS_KEY)
        clock_gettime(CLOCK_REALTIME_COARSE, &wall);
    return (uint64_t)wall.tv_sec;
}

static uint64_t in_seconds(const struct step *step, uint32_t seconds)
{
    return step->turn->now + (uint64_t)seconds * NS_PER_S;
}

static void find(struct step *step, const struct client_key *key)
{
    struct balancer *balancer = step->balancer;
    struct connection *connection = table_find(&balancer->connections, key, step->turn->now);
    step->connection = connection;
    step->request = nullptr;
    if (!connection || likely(!connection->request && connection->phase > CONNECTING))
        return;
    if (connection->phase < REFUSED)
        step->request = request_find(&balancer->requests, connection->request, connection);
    if (step->request)
        return;
    connection->request = 0;
    if (connection->phase != HANDED_OVER) {
        connection->phase = ABORTED;
        count(step, COUNT_ABORTED);
    }
}

static bool has_ended(const struct connection *connection)
{
    uint32_t seen = connection->phase == HANDED_OVER ? 1 << FORWARD : BOTH_DIRECTIONS;
    return connection->phase > HANDED_OVER || connection->reset || connection->finished == seen;
}

/* A forged FIN or reset only shortens the idle time, and a reset only until its side speaks. */
static void keep_alive(const struct step *step)
{
    struct connection *connection = step->connection;
    uint8_t way = 1 << step->turn->direction, flags = step->tcp.flags;
    connection->finished |= flags & TCP_FIN ? way : 0;
    connection->reset = flags & TCP_RST ? connection->reset | way : connection->reset & ~way;
    bool open = connection->phase > CONNECTING && !has_ended(connection);
    table_expire(&step->balancer->connections, connection,
                 in_seconds(step, open ? step->service->idle_seconds : LINGER_SECONDS));
}

static void greet(const struct step *step)
{
    const struct tcp *syn = &step->tcp;
    const uint8_t *source = packet_addresses(&syn->visit->packet);
    bool group = syn->visit->packet.ipv6 ? *source == 0xff : *source >= 224;
    if (syn->flags & (TCP_ACK | TCP_RST | TCP_FIN) || group ||
        (syn->visit->frame[0] | syn->visit->frame[MAC_SIZE]) & 1 || !tcp_intact(syn)) {
        syn->visit->verdict = VERDICT_DROP;
        return;
    }
    uint32_t cookie = cookie_make(key_of(step), syn, seconds_of(step));
    struct draft answer = {
        .seq = cookie,
        .ack = syn->seq + 1,
        .flags = TCP_SYN | TCP_ACK,
        .window = REQUEST_SIZE,
        .offer = {own_mss(step), OWN_SCALE, syn->terms.scales, syn->terms.sack, 0},
        .stamped = syn->terms.stamps,
        .stamp = cookie | 1,
        .echo = syn->stamp,
    };
    tcp_send(step->turn, syn, REVERSE, answer, 0);
    count(step, COUNT_GREETED);
}

/* Whether the client has opened another connection from the same port. */
static bool is_reborn(const struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    const struct connection *old = step->connection;
    bool leaps = tcp->ack - old->ack + LARGEST_ADVANCE > 2U * LARGEST_ADVANCE;
    return (leaps || (tcp->seq != old->seq && has_ended(old))) &&
           (tcp->ack != old->cookie + 1 || tcp->seq != old->first + 1) &&
           (tcp->flags & (TCP_ACK | TCP_RST)) == TCP_ACK &&
           cookie_check(key_of(step), tcp, seconds_of(step)) == PROOF_WHOLE;
}

/* State begins with the first byte of data, so an idle client costs nothing either. */
static bool admit(struct step *step, const struct client_key *key)
{
    const struct tcp *tcp = &step->tcp;
    struct balancer *balancer = step->balancer;
    if ((tcp->flags & (TCP_ACK | TCP_RST)) != TCP_ACK || !tcp_intact(tcp))
        return false;
    enum proof proof = cookie_check(key_of(step), tcp, seconds_of(step));
    if (proof == PROOF_NONE || (proof == PROOF_WHOLE && !tcp->length && tcp->flags & TCP_FIN)) {
        tcp_reset(step->turn, tcp);
        count(step, COUNT_STRAY);
    }
    if (proof != PROOF_WHOLE || !tcp->length)
        return false;
    struct held_request *request = request_new(&balancer->requests, nullptr, step->turn->now);
    if (!request) {
        count(step, COUNT_FULL);
        return false;
    }
    struct connection *connection = table_add(&balancer->connections, key, step->turn->now,
                                              in_seconds(step, LINGER_SECONDS), true);
    *connection = (struct connection){
        .first = tcp->seq - 1,
        .cookie = tcp->ack - 1,
        .ack = tcp->ack,
        .stamp = tcp->stamp,
        .client = cookie_terms(tcp),
    };
    connection->client.mss = RTE_MIN(connection->client.mss, own_mss(step));
    step->connection = connection;
    opening_begin(step, request);
    return true;
}

static void note_client(const struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    struct connection *connection = step->connection;
    if (!(tcp->flags & TCP_ACK))
        return;
    connection->seq = tcp->seq;
    connection->ack = tcp->ack;
    if (tcp->stamps && !before(tcp->stamp, connection->stamp))
        connection->stamp = tcp->stamp;
    if (step->request) {
        step->request->ack = tcp->ack;
        step->request->echo = tcp->echo;
        step->request->window = tcp->window;
    }
}

static void from_client(struct step *step)
{
    const struct tcp *tcp = &step->tcp;
    if (tcp->flags & TCP_SYN) {
        greet(step);
        return;
    }
    struct client_key key = client_of(&tcp->visit->packet, SOURCE);
    find(step, &key);
    if (step->connection && unlikely(is_reborn(step))) {
        release_request(step);
        table_expire(&step->balancer->connections, step->connection, 0);
        step->connection = nullptr;
    }
    if (!step->connection ? !admit(step, &key) : step->request && !tcp_intact(tcp))
        return;
    uint8_t phase = step->connection->phase;
    /* It was meant for an earlier server, and would make this one refuse the handshake. */
    if (step->request && (tcp->flags & (TCP_ACK | TCP_RST)) == TCP_ACK &&
        before(tcp->ack, step->connection->base))
        return;
    note_client(step);
    if (phase == SPLICED && step->connection->kept)
        later_from_client(step);
    else if (likely(phase == SPLICED || phase == HANDED_OVER))
        splice_from_client(step, 0);
    else if (phase < ABORTED)
        opening_from_client(step);
    else
        tcp_reset(step->turn, tcp);
    keep_alive(step);
}

static void from_server(struct step *step)
{
    uint8_t phase = step->connection->phase;
    if (phase == SPLICED && unlikely(later_is_stale(step)))
        return;
    if (likely(phase == SPLICED))
        splice_from_server(step);
    else if (phase != CONNECTING)
        tcp_reset(step->turn, &step->tcp);
    else if (tcp_intact(&step->tcp))
        opening_from_server(step);
    if (phase == SPLICED)
        keep_alive(step);
}

/* Whether it is the balancer's, as the packet or quote gives the two ends. */
static bool claims(struct step *step, const struct packet *packet, enum side far)
{
    struct end end = end_of(packet, far);
    if (step->turn->direction == FORWARD)
        return end.port && same_end(&end, own_end(step));
    struct client_key key = client_of(packet, !far);
    find(step, &key);
    const struct connection *connection = step->connection;
    return connection && connection->phase != HANDED_OVER && end.port &&
           same_end(&end, &connection->end);
}

static bool is_for_own_address(const struct step *step)
{
    const struct packet *packet = &step->tcp.visit->packet;
    return step->turn->direction == FORWARD && own_end(step)->port &&
           !memcmp(address_at(packet, DESTINATION), own_end(step)->address,
                   packet_address_size(packet));
}

static void take_segment(struct step *step, struct visit *visit)
{
    bool forward = step->turn->direction == FORWARD;
    enum side far = forward ? DESTINATION : SOURCE;
    if (!visit->header || !claims(step, &visit->packet, far)) {
        if (service_hides(step->service, visit, far) ||
            (!visit->header && is_for_own_address(step)))
            visit->verdict = VERDICT_DROP;
    } else if (!tcp_parse(&step->tcp, visit)) {
        visit->verdict = VERDICT_DROP;
    } else {
        visit->verdict = VERDICT_CONSUMED;
        (forward ? from_client : from_server)(step);
    }
}

static void take_error(struct step *step, struct visit *visit)
{
    bool forward = step->turn->direction == FORWARD;
    struct packet quote;
    if (!packet_parse_quote(&quote, &visit->packet) || quote.protocol != IPPROTO_TCP ||
        quote.fragment || quote.l4_length < QUOTED_SIZE ||
        !claims(step, &quote, forward ? SOURCE : DESTINATION))
        return;
    if (forward) {
        struct client_key key = client_of(&quote, DESTINATION);
        find(step, &key);
    }
    uint8_t phase = step->connection ? step->connection->phase : ABORTED;
    if (phase == SPLICED || phase == HANDED_OVER)
        splice_error(step, &quote);
    else
        visit->verdict = VERDICT_DROP;
}

/* An IPv6 fragment names only the header that follows its own. */
static bool may_be_tcp(const struct packet *packet)
{
    return packet->protocol == IPPROTO_TCP ||
           (packet->ipv6 &&
            (ipv6_is_extension(packet->protocol) || packet->protocol == IPPROTO_FRAGMENT));
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned size)
{
    struct bare_ack acks[MODULE_BURST];
    struct step step = {.balancer = state, .turn = turn, .service = turn->rule, .acks = acks};
    for (unsigned at = 0; at < size; at++) {
        step.tcp.visit = burst[at];
        (may_be_tcp(&burst[at]->packet) ? take_segment : take_error)(&step, burst[at]);
    }
}

static void tick(void *state, struct module_turn *turn)
{
    requests_expire(&((struct balancer *)state)->requests, turn->now);
}

static void *init(struct module_setup *setup)
{
    uint32_t capacity = 0;
    if (setup->size != sizeof capacity)
        return nullptr;
    memcpy(&capacity, setup->bytes, sizeof capacity);
    struct balancer *balancer = setup->memory(setup, 1, sizeof *balancer);
    bool made = balancer &&
                table_init(&balancer->connections, setup, capacity, sizeof(struct client_key),
                           sizeof(struct connection)) &&
                requests_init(&balancer->requests, setup, capacity) &&
                getrandom(balancer->key, SECRET_SIZE, 0) == SECRET_SIZE;
    return made ? balancer : nullptr;
}

static bool accepts(const void *, const void *rule, size_t size)
{
    return service_sound(rule, size);
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .counters = "greeted opened refused unavailable server_failed aborted stray cut table_full "
                "reused unreadable",
    .init = init,
    .accepts = accepts,
    .process = process,
    .tick = tick,
    .pull = saved_pull,
    .push = saved_push,
};
