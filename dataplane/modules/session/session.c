/*
 * Follows TCP connections, and counts the invalid ones against whoever made them so.
 *
 * A connection is *proven* by a complete handshake or, if it was open before the function came, by
 * any answer but a reset. One that is forged or left half open is invalid when it is reset or its
 * time is up. No connection counts twice, and one that is evicted proves itself again.
 */
#include "sequence.h"
#include "subject.h"
#include "tally.h"
#include "tcp.h"

enum { TABLE_FULL, BAD_FLAGS, UNPROVEN, OUT_OF_WINDOW };
enum { PROOF_SECONDS = 3, BRIEF_SECONDS = 120, IDLE_SECONDS = 3600 };
enum { SLACK = 1 << 16 };

struct party {
    uint32_t first;       /* sequence number */
    uint32_t ack, window; /* its highest, and its largest */
    uint8_t scale;
    bool seen, acks;
};

struct connection {
    uint64_t serial;
    struct party ends[2];
    uint8_t opener, fins;
    bool handshake, proven, closed;
    bool excused; /* it has counted, or was refused */
};

/* A new connection, which may since have left the table. */
struct trial {
    struct connection *connection;
    uint64_t since;
};

struct session {
    struct session_setup {
        struct grouping grouping;
        uint64_t window;
    } setup;
    struct table connections, subjects;
    struct trial *trials;     /* a ring, indexed by serial number */
    uint64_t begun, finished; /* the latest serial numbers */
    bool two_way;             /* some connection has shown both directions */
};

static void *init(struct module_setup *setup)
{
    struct session *session = state_from(setup, sizeof session->setup, sizeof *session);
    if (!session || !grouping_valid(&session->setup.grouping) ||
        !window_valid(session->setup.window))
        return nullptr;
    uint32_t capacity = session->setup.grouping.capacity, key = sizeof(struct connection_key);
    bool ready =
        table_init(&session->connections, setup, capacity, key, sizeof(struct connection)) &&
        table_init(&session->subjects, setup, capacity, key, sizeof(struct tally)) &&
        (session->trials = setup->memory(setup, capacity, sizeof(struct trial)));
    return ready ? session : nullptr;
}

/* The rule is the most invalid connections that one window may hold. */
static bool accepts(const void *state __rte_unused, const void *rule __rte_unused, size_t size)
{
    return size == sizeof(uint64_t);
}

static void blame(struct session *session, struct module_turn *turn,
                  const struct connection_key *culprit, unsigned fault)
{
    struct connection_key key = subject_of(&session->setup.grouping, culprit);
    uint64_t window = session->setup.window;
    struct tally *tally = subject_entry(&session->subjects, &key, turn->now, turn->now + window);
    if (tally)
        tally_add(tally, slice_at(turn->now, window), 1);
    turn->counters[fault]++;
}

static void convict(struct session *session, struct module_turn *turn,
                    struct connection *connection, unsigned direction, unsigned fault)
{
    struct connection_key key = seen_from(table_key(&session->connections, connection), direction);
    if (!connection->excused)
        blame(session, turn, &key, fault);
    connection->excused = true;
}

/* For a packet that no proven connection vouches for. */
static void judge_sender(struct session *session, struct module_turn *turn, struct visit *visit)
{
    struct connection_key whole = sent(visit), key = subject_of(&session->setup.grouping, &whole);
    struct tally *tally = table_find(&session->subjects, &key, turn->now);
    uint64_t slice = slice_at(turn->now, session->setup.window);
    if (tally && tally_add(tally, slice, 0) > *(const uint64_t *)turn->rule)
        turn->detect(turn, visit, "invalid", tally->sum);
    /* An entry that has expired already only shows whether its faults could be counted. */
    else if (!tally && !table_add(&session->subjects, &key, turn->now, 0, false))
        detect_table_full(turn, visit);
}

static struct trial *trial_of(const struct session *session, uint64_t serial)
{
    return &session->trials[serial % session->setup.grouping.capacity];
}

static void finish_trial(struct session *session, struct module_turn *turn)
{
    struct connection *connection = trial_of(session, ++session->finished)->connection;
    if (connection->serial == session->finished && !connection->proven)
        convict(session, turn, connection, connection->opener, UNPROVEN);
}

static void begin(struct session *session, struct module_turn *turn, struct connection *connection,
                  bool handshake)
{
    if (session->begun - session->finished == session->setup.grouping.capacity)
        finish_trial(session, turn);
    *connection = (struct connection){
        .serial = ++session->begun, .opener = turn->direction, .handshake = handshake};
    *trial_of(session, session->begun) = (struct trial){connection, turn->now};
}

static uint8_t scale_of(struct visit *visit)
{
    struct tcp tcp;
    tcp_parse(&tcp, visit);
    return tcp.terms.scale;
}

static void note(struct party *end, struct visit *visit, struct segment segment)
{
    if (!end->seen || segment.flags & SYN) {
        end->scale = segment.flags & SYN ? scale_of(visit) : LARGEST_SCALE;
        end->first = segment.sequence;
        end->seen = true;
    }
    if (segment.flags & ACK && (!end->acks || ahead(segment.ack, end->ack) > 0))
        end->ack = segment.ack;
    end->acks |= !!(segment.flags & ACK);
    end->window = RTE_MAX(end->window, (uint32_t)get16(visit->packet.l4 + 14) << end->scale);
}

static bool proves(const struct session *session, const struct connection *connection,
                   struct segment segment, enum direction direction)
{
    const struct party *peer = &connection->ends[!direction];
    if (!connection->handshake)
        return direction != connection->opener && !(segment.flags & RST);
    if (direction != connection->opener || (segment.flags & (SYN | ACK | RST)) != ACK)
        return false;
    return peer->seen ? segment.ack - (peer->first + 1) < SLACK : !session->two_way;
}

static bool fits_window(const struct party *receiver, struct segment segment)
{
    int64_t reach = (int64_t)receiver->window + SLACK;
    return !receiver->acks || (ahead(segment.end, receiver->ack) <= reach &&
                               ahead(segment.sequence, receiver->ack) >= -reach);
}

static bool flags_valid(uint8_t flags)
{
    return flags & (SYN | ACK | RST) && __builtin_popcount(flags & (SYN | FIN | RST)) <= 1;
}

/* Whether the connection vouches for the segment. */
static bool follow(struct session *session, struct module_turn *turn, struct connection *connection,
                   struct visit *visit, struct segment segment)
{
    enum direction direction = turn->direction;
    bool answers = direction != connection->opener;
    session->two_way |= answers;
    if (connection->proven && !connection->closed &&
        !fits_window(&connection->ends[!direction], segment)) {
        convict(session, turn, connection, direction, OUT_OF_WINDOW);
        return false;
    }
    connection->proven = connection->proven || proves(session, connection, segment, direction);
    if (segment.flags & RST && !connection->proven) {
        connection->excused |= answers && connection->handshake;
        convict(session, turn, connection, connection->opener, UNPROVEN);
    }
    note(&connection->ends[direction], visit, segment);
    connection->fins |= (segment.flags & FIN) << direction;
    connection->closed |= segment.flags & RST || connection->fins == 3;
    return connection->proven || answers;
}

static void inspect(struct session *session, struct module_turn *turn, struct visit *visit)
{
    if (!visit->header || !flags_valid(visit->packet.l4[TCP_FLAGS])) {
        struct connection_key sender = sent(visit);
        blame(session, turn, &sender, BAD_FLAGS);
        judge_sender(session, turn, visit);
        return;
    }
    struct segment segment = segment_of(visit);
    struct connection_key key = connection_of(visit, turn->direction);
    struct connection *connection = table_find(&session->connections, &key, turn->now);
    bool fresh = !connection;
    if (fresh) {
        connection = table_add(&session->connections, &key, turn->now, 0, true);
    } else if (opens(segment.flags) &&
               segment.sequence != connection->ends[turn->direction].first) {
        if (!connection->proven)
            convict(session, turn, connection, connection->opener, UNPROVEN);
        fresh = true;
    }
    if (fresh)
        begin(session, turn, connection, opens(segment.flags));
    if (!follow(session, turn, connection, visit, segment))
        judge_sender(session, turn, visit);
    uint64_t seconds = connection->proven && !connection->closed ? IDLE_SECONDS : BRIEF_SECONDS;
    table_expire(&session->connections, connection, turn->now + seconds * SECOND);
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    for (unsigned at = 0; at < count; at++)
        if (burst[at]->packet.protocol == IPPROTO_TCP)
            inspect(state, turn, burst[at]);
}

static void tick(void *state, struct module_turn *turn)
{
    struct session *session = state;
    while (session->finished < session->begun &&
           turn->now - trial_of(session, session->finished + 1)->since >= PROOF_SECONDS * SECOND)
        finish_trial(session, turn);
}

static size_t pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    struct session *session = state;
    return tallies_pull(&session->subjects, session->setup.window, now, cursor, piece);
}

static bool push(void *state, uint64_t now, const uint8_t *piece, size_t size)
{
    struct session *session = state;
    return tallies_push(&session->subjects, session->setup.window, now, piece, size);
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .counters = "table_full bad_flags unproven out_of_window",
    .reassembled = true,
    .init = init,
    .accepts = accepts,
    .process = process,
    .pull = pull,
    .push = push,
    .tick = tick,
};
