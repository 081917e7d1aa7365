/*
 * Counts each subject's TCP connections from their SYN until a reset or both FINs, and detects a
 * SYN beyond the limit.
 *
 * A client's reset or FIN counts only if the server would take it, as in netfilter. A rule that
 * `trusts` them leaves established connections to the switch's fast path. Either way one may be
 * lost, so a closed connection is remembered for a while, and counts again if its client sends on.
 */
#include "sequence.h"
#include "subject.h"
#include "tcp.h"

#include <sys/queue.h>

enum { TABLE_FULL, CONNECTIONS };
enum stage { OPENING, ANSWERED, OPEN, CLOSING, CLOSED, STAGES };
/* Netfilter's. */
static const uint32_t SECONDS[STAGES] = {
    [OPENING] = 120, [ANSWERED] = 60, [CLOSING] = 120, [CLOSED] = 120};

struct connection {
    TAILQ_ENTRY(connection) link;
    uint64_t *count; /* its subject's; nullptr once it is closed */
    uint64_t since;
    struct standing {
        uint8_t stage;
        uint8_t client; /* the direction of its SYN */
        uint8_t fins;   /* a bit for each direction */
        uint8_t padding;
        uint32_t answer; /* what the client must acknowledge */
    } is;
    /* The client's stream, and the server's window on it. */
    struct stream {
        uint32_t end, acked, window;
        uint8_t scale;
        bool known;
    } stream;
};

struct connlimit {
    struct connlimit_setup {
        struct grouping grouping;
        uint64_t timeout; /* of an open connection */
    } setup;
    struct table connections, counts;
    TAILQ_HEAD(, connection) stages[STAGES];
    uint64_t held, counted;
};

struct connlimit_rule {
    uint32_t most;
    uint16_t resets, trusts;
};

static void *init(struct module_setup *setup)
{
    struct connlimit *limit = state_from(setup, sizeof limit->setup, sizeof *limit);
    if (!limit || !grouping_valid(&limit->setup.grouping))
        return nullptr;
    for (unsigned stage = 0; stage < STAGES; stage++)
        TAILQ_INIT(&limit->stages[stage]);
    uint32_t capacity = limit->setup.grouping.capacity, key = sizeof(struct connection_key);
    bool ready = table_init(&limit->connections, setup, capacity, key, sizeof(struct connection)) &&
                 table_init(&limit->counts, setup, capacity, key, sizeof(uint64_t));
    return ready ? limit : nullptr;
}

static bool accepts(const void *state __rte_unused, const void *rule __rte_unused, size_t size)
{
    return size == sizeof(struct connlimit_rule);
}

static void uncount(struct connlimit *limit, struct connection *connection)
{
    if (!connection->count)
        return;
    if (!--*connection->count)
        table_expire(&limit->counts, connection->count, 0);
    connection->count = nullptr;
    limit->counted--;
}

static void forget(struct connlimit *limit, struct connection *connection)
{
    uncount(limit, connection);
    TAILQ_REMOVE(&limit->stages[connection->is.stage], connection, link);
    table_expire(&limit->connections, connection, 0);
    limit->held--;
}

static void move(struct connlimit *limit, struct connection *connection, enum stage stage,
                 uint64_t now)
{
    TAILQ_REMOVE(&limit->stages[connection->is.stage], connection, link);
    TAILQ_INSERT_TAIL(&limit->stages[stage], connection, link);
    connection->is.stage = stage;
    connection->since = now;
    if (stage == CLOSED)
        uncount(limit, connection);
}

/* It starts out closed. nullptr if the table is full. */
static struct connection *add(struct connlimit *limit, const struct connection_key *key,
                              uint64_t now)
{
    if (limit->held == limit->setup.grouping.capacity) {
        if (TAILQ_EMPTY(&limit->stages[CLOSED]))
            return nullptr;
        forget(limit, TAILQ_FIRST(&limit->stages[CLOSED]));
    }
    struct connection *connection = table_add(&limit->connections, key, now, FOR_EVER, false);
    if (connection) {
        *connection = (struct connection){.since = now, .is.stage = CLOSED};
        TAILQ_INSERT_TAIL(&limit->stages[CLOSED], connection, link);
        limit->held++;
    }
    return connection;
}

/* `opening` has the client first. False if the table is full. */
static bool count_in(struct connlimit *limit, struct connection *connection,
                     const struct connection_key *opening, uint64_t now)
{
    struct connection_key key = subject_of(&limit->setup.grouping, opening);
    if (!(connection->count = subject_entry(&limit->counts, &key, now, FOR_EVER)))
        return false;
    ++*connection->count;
    limit->counted++;
    return true;
}

static void send_reset(struct module_turn *turn, struct visit *visit)
{
    struct draft reset = {.ack = segment_of(visit).end, .flags = RST | ACK};
    tcp_send(turn, &(struct tcp){.visit = visit}, !turn->direction, reset, 0);
}

/* Counts a closed connection, unless the policy stops its packet. */
static bool admit(struct connlimit *limit, struct module_turn *turn, struct visit *visit,
                  struct connection *connection)
{
    const struct connlimit_rule *rule = turn->rule;
    struct connection_key opening = sent(visit);
    if (!connection || !count_in(limit, connection, &opening, turn->now)) {
        detect_table_full(turn, visit);
        return false;
    }
    if (*connection->count > rule->most)
        turn->detect(turn, visit, "connections", *connection->count);
    if (visit->verdict <= VERDICT_ALERT)
        return true;
    uncount(limit, connection);
    if (rule->resets && visit->verdict == VERDICT_DISCARD && opens(visit->packet.l4[TCP_FLAGS]))
        send_reset(turn, visit);
    return false;
}

static enum stage next_stage(struct standing *is, struct segment segment, enum direction direction)
{
    bool from_client = direction == is->client;
    if (is->stage <= ANSWERED && !from_client && accepts_opening(segment.flags)) {
        is->answer = segment.end;
        return ANSWERED;
    }
    bool completes = from_client && (segment.flags & (SYN | ACK)) == ACK && is->stage == ANSWERED &&
                     ahead(segment.ack, is->answer) >= 0;
    if (segment.flags & FIN)
        is->fins |= 1 << direction;
    if (segment.flags & RST || is->fins == 3)
        return CLOSED;
    return is->fins ? CLOSING : completes ? OPEN : is->stage;
}

static void hear_server(struct stream *stream, struct visit *visit)
{
    struct tcp tcp;
    if (!tcp_parse(&tcp, visit) || (tcp.flags & (ACK | RST)) != ACK)
        return;
    if (!stream->known || tcp.flags & SYN)
        *stream = (struct stream){tcp.ack, tcp.ack, 0, LARGEST_SCALE, true};
    if (tcp.flags & SYN)
        stream->scale = tcp.terms.scale;
    uint32_t window = (uint32_t)tcp.window << (tcp.flags & SYN ? 0 : stream->scale);
    stream->window = RTE_MAX(stream->window, window);
    if (ahead(tcp.ack, stream->acked) > 0)
        stream->acked = tcp.ack;
}

/* Whether the server would take this segment of the client's. */
static bool credible(struct stream *stream, struct visit *visit, struct segment segment)
{
    if (segment.flags & (RST | FIN) && !tcp_intact(&(struct tcp){.visit = visit}))
        return false;
    if (!stream->known)
        return true;
    if (segment.flags & RST)
        return segment.sequence == stream->acked || segment.sequence == stream->end;
    if (ahead(segment.end, stream->acked) < 0 ||
        ahead(segment.sequence, stream->acked + stream->window) > 0)
        return false;
    if (ahead(segment.end, stream->end) > 0)
        stream->end = segment.end;
    return true;
}

static void advance(struct connlimit *limit, struct module_turn *turn, struct visit *visit,
                    struct connection *connection)
{
    const struct connlimit_rule *rule = turn->rule;
    struct segment segment = segment_of(visit);
    if (rule->trusts)
        connection->stream.known = false;
    else if (turn->direction != connection->is.client)
        hear_server(&connection->stream, visit);
    else if (!credible(&connection->stream, visit, segment))
        return;
    move(limit, connection, next_stage(&connection->is, segment, turn->direction), turn->now);
    visit->final = rule->trusts && connection->is.stage == OPEN;
}

static void follow(struct connlimit *limit, struct module_turn *turn, struct visit *visit)
{
    struct segment segment = segment_of(visit);
    struct connection_key key = connection_of(visit, turn->direction);
    struct connection *connection = table_find(&limit->connections, &key, turn->now);
    if (opens(segment.flags) && !(connection && connection->count)) {
        bool known = connection;
        connection = known ? connection : add(limit, &key, turn->now);
        if (admit(limit, turn, visit, connection)) {
            move(limit, connection, OPENING, turn->now);
            connection->is = (struct standing){.stage = OPENING, .client = turn->direction};
            connection->stream = (struct stream){segment.end, segment.sequence + 1, .known = true};
        } else if (connection && !known) {
            forget(limit, connection);
        }
    } else if (connection && connection->count) {
        advance(limit, turn, visit, connection);
    } else if (connection && turn->direction == connection->is.client &&
               visit_payload_length(visit) && !(segment.flags & (FIN | RST)) &&
               admit(limit, turn, visit, connection)) {
        /* Not as open: this may be a late segment of one that has really closed. */
        connection->is.fins = 0;
        connection->stream.known = false;
        move(limit, connection, CLOSING, turn->now);
    }
}

static void tick(void *state, struct module_turn *turn)
{
    struct connlimit *limit = state;
    for (unsigned stage = 0; stage < STAGES; stage++) {
        uint64_t timeout = stage == OPEN ? limit->setup.timeout : SECONDS[stage] * SECOND;
        struct connection *oldest = nullptr;
        while ((oldest = TAILQ_FIRST(&limit->stages[stage])) &&
               turn->now - oldest->since >= timeout)
            forget(limit, oldest);
    }
    turn->counters[CONNECTIONS] = limit->counted;
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    for (unsigned at = 0; at < count; at++) {
        if (is_tcp(burst[at]))
            follow(state, turn, burst[at]);
        else
            burst[at]->final = true;
    }
}

struct saved {
    struct connection_key key;
    struct standing is;
};

static size_t pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    const struct table *table = &((struct connlimit *)state)->connections;
    size_t size = 0;
    const struct connection *each = nullptr;
    while (size + sizeof(struct saved) <= MODULE_CHUNK && (each = table_next(table, now, cursor))) {
        struct saved saved = {*(const struct connection_key *)table_key(table, each), each->is};
        memcpy(piece + size, &saved, sizeof saved);
        size += each->count ? sizeof saved : 0;
    }
    return size;
}

/* Each connection's timeout starts again. */
static bool push(void *state, uint64_t now, const uint8_t *piece, size_t size)
{
    struct connlimit *limit = state;
    struct saved saved;
    for (; size >= sizeof saved; size -= sizeof saved, piece += sizeof saved) {
        memcpy(&saved, piece, sizeof saved);
        unsigned client = saved.is.client;
        if (saved.is.stage >= CLOSED || client > REVERSE)
            return false;
        struct connection *connection = table_find(&limit->connections, &saved.key, now);
        if (connection)
            forget(limit, connection);
        struct connection_key opening = seen_from(&saved.key, client);
        connection = add(limit, &saved.key, now);
        if (!connection || !count_in(limit, connection, &opening, now))
            return false;
        move(limit, connection, saved.is.stage, now);
        connection->is = saved.is;
    }
    return !size;
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .counters = "table_full connections",
    .reassembled = true,
    .init = init,
    .accepts = accepts,
    .process = process,
    .tick = tick,
    .message = tick,
    .pull = pull,
    .push = push,
};
