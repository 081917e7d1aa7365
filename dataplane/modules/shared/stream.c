/*
 * Invariant: unless a segment has a fault, whatever it lets the receiver read is in a view, in the
 * order and with the values that the receiver gets.
 *
 * A sender can make the switch see segments that the receiver never takes. So:
 * - Bytes are kept until the receiver acknowledges them, and other bytes for their place are a
 *   conflict.
 * - Only the receiver's ACK confirms where a stream starts. Until then, and once the receiver is
 *   ahead of it, bytes out of order are read as strays.
 * - A reset or a SYN ends no connection. Only an answered SYN does, or the need for room.
 * - A connection that has to make room leaves a bit behind. One that comes back to such a bit with
 * no handshake has a fault, since what it sent before is forgotten.
 *
 * Two ends that act together can move a stream's start again and again, and each move has all its
 * kept bytes read anew. So what is put in order is paid for with bytes that were sent.
 */
#include "stream.h"

#include "pages.h"
#include "sequence.h"
#include "subject.h"

#include <rte_jhash.h>

/* Positions are sequence numbers that do not wrap. */
static const uint64_t ORIGIN = UINT64_C(1) << 62;
enum { FORGOTTEN_BITS_EACH = 64, LONGEST_REWIND = 1 << 16, LARGEST_WINDOW = 1 << 30 };
enum { READS_PER_BYTE = 4, LARGEST_DEBT = 2 * LONGEST_REWIND };

struct half {
    uint64_t id; /* 0 until it has sent something */
    uint64_t start, next;
    uint64_t taken; /* the receiver has all before this */
    uint64_t kept;  /* from `taken` to here, bytes had to be forgotten */
    uint64_t high;  /* no byte from here on was ever kept, which spares most lookups */
    uint64_t fin;
    int64_t credit; /* how many more bytes may be put in order */
    uint32_t epoch;
    uint32_t ack; /* the receiver's latest */
    bool acked, confirmed, stopped;
    bool early; /* it has bytes before `start` */
    bool blind; /* bytes that no reader has seen had to be forgotten */
};

enum worth { FINISHED, EMPTY, RESET, CARRYING, WORTHS };

/* What became of an end's latest SYN. A repeated one is overtaken by that end's next ACK, or the
 * other end could answer it at any time and so cut its own stream in two. */
enum syn { ANSWERED, UNANSWERED, REPEATED, OVERTAKEN };

struct connection {
    TAILQ_ENTRY(connection) link;
    struct connection **entry;
    struct half halves[2];
    uint32_t openings[2]; /* the number after each end's latest SYN */
    uint8_t syns[2], worth;
    bool doubted;
};

struct streams {
    struct stream_setup setup;
    struct stream_counters count;
    struct table table;
    struct connection *pool;
    TAILQ_HEAD(, connection) by_worth[WORTHS];
    struct pages pages;
    uint8_t *forgotten;
    uint64_t serial;
    uint32_t seed, empty;
    bool two_way; /* some connection has shown both directions */
};

struct streams *streams_new(struct module_setup *setup)
{
    struct streams *streams = state_from(setup, sizeof streams->setup, sizeof *streams);
    if (!streams)
        return nullptr;
    for (unsigned worth = 0; worth < WORTHS; worth++)
        TAILQ_INIT(&streams->by_worth[worth]);
    /* A reader may outlive one state, and must not take another's streams for those that it knows.
     */
    streams->seed = rte_jhash_2words((uint32_t)setup->seed, (uint32_t)(setup->seed >> 32), 0);
    streams->serial = (uint64_t)streams->seed << 31;
    uint32_t capacity = streams->setup.capacity;
    bool ready = table_init(&streams->table, setup, capacity, sizeof(struct connection_key),
                            sizeof(void *)) &&
                 pages_init(&streams->pages, setup, streams->setup.memory_kib) &&
                 (streams->pool = setup->memory(setup, capacity, sizeof(struct connection))) &&
                 (streams->forgotten = setup->memory(setup, capacity, FORGOTTEN_BITS_EACH / 8));
    return ready ? streams : nullptr;
}

const struct stream_counters *streams_counters(const struct streams *streams)
{
    return &streams->count;
}

static uint32_t forgotten_bit(const struct streams *streams, const struct connection_key *key)
{
    return rte_jhash(key, sizeof *key, streams->seed) %
           (streams->setup.capacity * FORGOTTEN_BITS_EACH);
}

static void rank(struct streams *streams, struct connection *connection, enum worth worth)
{
    TAILQ_REMOVE(&streams->by_worth[connection->worth], connection, link);
    TAILQ_INSERT_TAIL(&streams->by_worth[worth], connection, link);
    streams->empty += (worth == EMPTY) - (connection->worth == EMPTY);
    connection->worth = worth;
}

static int64_t room_for_bytes(const struct streams *streams)
{
    return (int64_t)streams->pages.capacity * PAGE_BYTES;
}

/* One ACK may cover any amount. The few pages that are left from further back go as others come. */
static void release(struct streams *streams, struct half *half, uint64_t taken)
{
    uint64_t from = RTE_MAX(half->taken, taken - room_for_bytes(streams));
    for (uint64_t at = from; at < taken; at = (at | (PAGE_BYTES - 1)) + 1) {
        struct page *page = pages_find(&streams->pages, half->id, at);
        uint32_t rest = (uint32_t)RTE_MIN(taken - (at - at % PAGE_BYTES), (uint64_t)PAGE_BYTES);
        if (page && page_seek(page, rest, PAGE_BYTES, true) == PAGE_BYTES)
            pages_remove(&streams->pages, page);
    }
    half->taken = RTE_MAX(half->taken, taken);
}

/* Handshakes keep a share of the table, or in a full one each would evict the one before. */
static struct connection *evict(struct streams *streams)
{
    struct connection *victim = nullptr;
    for (unsigned worth = 0; worth < WORTHS && !victim; worth++)
        if (worth != EMPTY || streams->empty > streams->setup.capacity / 4)
            victim = TAILQ_FIRST(&streams->by_worth[worth]);
    if (victim->worth >= RESET) {
        uint32_t bit = forgotten_bit(streams, table_key(&streams->table, victim->entry));
        streams->forgotten[bit / 8] |= 1U << bit % 8;
    }
    streams->count.evicted += victim->worth == CARRYING;
    if (victim->entry)
        table_expire(&streams->table, victim->entry, 0);
    return victim;
}

static void clear(struct connection *connection)
{
    connection->halves[FORWARD] = connection->halves[REVERSE] = (struct half){};
    connection->syns[FORWARD] = connection->syns[REVERSE] = ANSWERED;
    connection->doubted = false;
}

static struct connection *add(struct streams *streams, const struct connection_key *key)
{
    struct connection *connection = nullptr;
    if (streams->count.connections < streams->setup.capacity) {
        connection = &streams->pool[streams->count.connections++];
        TAILQ_INSERT_TAIL(&streams->by_worth[FINISHED], connection, link);
    } else {
        connection = evict(streams);
    }
    clear(connection);
    connection->entry = table_add(&streams->table, key, 0, FOR_EVER, false);
    rank(streams, connection, connection->entry ? EMPTY : FINISHED);
    return connection->entry ? *connection->entry = connection : nullptr;
}

static void begin(struct streams *streams, struct half *half, uint32_t number)
{
    uint64_t start = ORIGIN + number;
    *half = (struct half){.id = ++streams->serial, .start = start, .next = start, .taken = start};
}

static uint64_t position(const struct half *half, uint32_t number)
{
    return half->next + (uint64_t)(int64_t)ahead(number, (uint32_t)half->next);
}

static void evict_page(struct streams *streams, struct page *page)
{
    struct page_key key = page_key(&streams->pages, page);
    struct half *half = &streams->pool[page->slot / 2].halves[page->slot % 2];
    uint64_t first = key.number * PAGE_BYTES, end = first + PAGE_BYTES;
    if (half->id == key.stream) {
        uint32_t unread = (uint32_t)(RTE_MIN(RTE_MAX(half->next, first), end) - first);
        half->blind |= page_seek(page, unread, PAGE_BYTES, true) < PAGE_BYTES ||
                       (half->early && !half->confirmed);
        half->kept = RTE_MAX(half->kept, RTE_MIN(end, half->next));
        streams->count.pages_evicted += end > half->taken;
    }
    pages_remove(&streams->pages, page);
}

static enum stream_fault keep(struct streams *streams, struct half *half,
                              const struct stream_view *view, uint64_t from)
{
    for (uint64_t at = from, end = 0; at < view->segment.to; at = end) {
        end = RTE_MIN((at | (PAGE_BYTES - 1)) + 1, view->segment.to);
        bool fresh = at - at % PAGE_BYTES >= half->high;
        struct page *page = fresh ? nullptr : pages_find(&streams->pages, view->id, at);
        half->high = RTE_MAX(half->high, end);
        if (!page && pages_victim(&streams->pages))
            evict_page(streams, pages_victim(&streams->pages));
        if (!page && !(page = pages_add(&streams->pages, view->id, at)))
            return STREAM_TABLE_FULL;
        page->slot = view->slot;
        uint32_t offset = at % PAGE_BYTES;
        if (!page_write(page, offset, offset + (uint32_t)(end - at),
                        view->payload + (at - view->segment.from)))
            return STREAM_CONFLICT;
    }
    return STREAM_SOUND;
}

/* How far the kept bytes go on from `at`, up to `limit`. */
static uint64_t run_end(const struct streams *streams, uint64_t id, uint64_t at, uint64_t limit)
{
    for (const struct page *page = nullptr;
         at < limit && (page = pages_find(&streams->pages, id, at));) {
        uint32_t end = page_seek(page, at % PAGE_BYTES, PAGE_BYTES, false);
        at += end - at % PAGE_BYTES;
        if (end < PAGE_BYTES)
            break;
    }
    return RTE_MIN(at, limit);
}

static uint64_t run_start(const struct streams *streams, uint64_t id, uint64_t at, uint64_t limit)
{
    for (const struct page *page = nullptr;
         at > limit && (page = pages_find(&streams->pages, id, at - 1));) {
        uint32_t end = (at - 1) % PAGE_BYTES + 1, start = page_run_start(page, end);
        at -= end - start;
        if (start)
            break;
    }
    return RTE_MAX(at, limit);
}

static void put_in_order(struct half *half, uint64_t from, uint64_t to)
{
    half->credit -= (int64_t)(to - from);
    half->blind |= half->credit < -LARGEST_DEBT;
    /* No window is so large. Further on, the receiver's place would seem to lie ahead. */
    half->blind |= half->confirmed && to - half->taken > LARGEST_WINDOW;
    half->next = to;
}

/* Where both ends agree that the stream is somewhere else, it goes on from there. */
static void catch_up(const struct streams *streams, struct half *half, struct span segment)
{
    uint64_t ack = position(half, half->ack);
    bool elsewhere =
        (ack > half->next && segment.from > half->next) || (ack < half->start && !half->confirmed);
    if (half->acked && elsewhere && ack <= segment.to && ack + LARGEST_WINDOW > segment.from &&
        half->credit >= -LARGEST_DEBT) {
        uint64_t at = RTE_MIN(ack, segment.from);
        half->start = half->taken = run_start(streams, half->id, at, at - LONGEST_REWIND);
        put_in_order(half, half->start, run_end(streams, half->id, at, UINT64_MAX));
        half->confirmed = false;
        half->epoch++;
    }
}

static enum stream_fault take_payload(struct streams *streams, struct half *half,
                                      struct stream_view *view)
{
    struct span segment = view->segment;
    half->credit = RTE_MIN(half->credit + READS_PER_BYTE * (int64_t)(segment.to - segment.from),
                           READS_PER_BYTE * room_for_bytes(streams));
    catch_up(streams, half, segment);
    uint64_t from = half->confirmed ? RTE_MAX(segment.from, half->taken) : segment.from;
    if (from >= segment.to)
        return STREAM_SOUND;
    half->early |= from < half->start;
    enum stream_fault fault =
        from < half->kept ? STREAM_TABLE_FULL : keep(streams, half, view, from);
    if (fault)
        return fault;
    bool in_order = half->start <= from && from <= half->next;
    if (from <= half->next && half->next < segment.to)
        put_in_order(half, half->next, run_end(streams, half->id, segment.to, half->high));
    bool unsure = half->confirmed ? !in_order && position(half, half->ack) > half->next
                                  : !in_order || half->early;
    if (unsure)
        view->stray =
            (struct span){run_start(streams, half->id, from, from - STREAM_REACH),
                          run_end(streams, half->id, segment.to, segment.to + STREAM_REACH)};
    return half->blind ? STREAM_TABLE_FULL : STREAM_SOUND;
}

static void take_ack(struct streams *streams, struct half *half, uint32_t number)
{
    uint64_t ack = position(half, number);
    half->ack = number;
    half->acked = true;
    /* Early bytes are read with those that follow them only as strays. */
    uint64_t least = half->start + (half->early ? STREAM_REACH : 0);
    if (least <= ack && ack <= half->next + (half->fin == half->next)) {
        half->confirmed = true;
        release(streams, half, RTE_MIN(ack, half->next));
    }
}

/* The answer says where the opener's stream goes on. Its own start is only its sender's word. */
static void take_answer(struct streams *streams, struct connection *connection,
                        struct segment segment, enum direction direction)
{
    struct half *own = &connection->halves[direction], *peer = &connection->halves[!direction];
    uint64_t ack = position(peer, segment.ack);
    bool repeated = own->id && segment.sequence + 1 == (uint32_t)own->start;
    bool same =
        repeated || ack == peer->start || connection->openings[!direction] == (uint32_t)peer->start;
    if (ack < peer->taken || ack > peer->next || (!same && peer->confirmed))
        begin(streams, peer, segment.ack);
    else
        peer->blind |= !same; /* It fits an earlier SYN with data as well as the latest. */
    if (!repeated || own->taken > own->start)
        begin(streams, own, segment.sequence + 1);
    own->confirmed = connection->doubted = false;
    connection->syns[FORWARD] = connection->syns[REVERSE] = ANSWERED;
}

/* False if the SYN's payload has no place in the stream. */
static bool take_syn(struct streams *streams, struct connection *connection, struct segment segment,
                     enum direction direction, struct stream_view *view)
{
    const struct half *own = &connection->halves[direction];
    uint32_t first = segment.sequence + 1;
    bool other = own->id && (first != (uint32_t)own->start || own->taken > own->start);
    enum syn asked = connection->syns[!direction];
    if (opens(segment.flags)) {
        bool ended = connection->worth == RESET || own->fin;
        if (connection->worth == FINISHED || (other && ended && !streams->two_way)) {
            clear(connection);
            rank(streams, connection, EMPTY);
            other = false;
        }
        connection->syns[direction] =
            connection->openings[direction] == first ? REPEATED : UNANSWERED;
        connection->openings[direction] = first;
    } else if (asked == UNANSWERED || asked == REPEATED) {
        take_answer(streams, connection, segment, direction);
        other = false;
    } else if (asked == OVERTAKEN && first != (uint32_t)own->start) {
        view->fault = STREAM_CONFLICT;
    }
    return !other;
}

static bool finished(const struct half *half)
{
    return half->confirmed && half->fin == half->next && position(half, half->ack) == half->fin + 1;
}

static enum worth worth_of(const struct connection *connection, const struct visit *visit)
{
    if (finished(&connection->halves[FORWARD]) && finished(&connection->halves[REVERSE]))
        return FINISHED;
    if (visit->packet.l4[TCP_FLAGS] & RST)
        return connection->worth == EMPTY ? EMPTY : RESET;
    return visit_payload_length(visit) ? CARRYING : connection->worth;
}

/* nullptr if it has none. The view then has a fault if it should have. */
static struct connection *connection_for(struct streams *streams, const struct visit *visit,
                                         enum direction direction, struct stream_view *view)
{
    struct connection_key key = connection_of(visit, direction);
    struct connection **entry = table_find(&streams->table, &key, 0);
    uint8_t flags = visit->packet.l4[TCP_FLAGS];
    if (entry || flags & RST || !(flags & SYN || visit_payload_length(visit)))
        return entry ? *entry : nullptr;
    uint32_t bit = forgotten_bit(streams, &key);
    bool forgotten = streams->forgotten[bit / 8] >> bit % 8 & 1;
    struct connection *connection = forgotten && !(flags & SYN) ? nullptr : add(streams, &key);
    if (connection)
        connection->doubted = forgotten && streams->two_way;
    else
        view->fault = STREAM_TABLE_FULL;
    return connection;
}

void streams_follow(struct streams *streams, const struct visit *visit, enum direction direction,
                    struct stream_view *view)
{
    struct segment segment = segment_of(visit);
    uint32_t length = visit_payload_length(visit),
             first = segment.sequence + !!(segment.flags & SYN);
    *view = (struct stream_view){.streams = streams, .payload = visit_payload(visit)};
    /* With or without a payload, since the pointer may lie in a later segment. */
    if ((segment.flags & (URG | RST)) == URG)
        view->fault = STREAM_URGENT;
    struct connection *connection = connection_for(streams, visit, direction, view);
    if (!connection)
        return;
    struct half *own = &connection->halves[direction], *peer = &connection->halves[!direction];
    if (segment.flags & RST) {
        rank(streams, connection, worth_of(connection, visit));
        return;
    }
    bool placed = !(segment.flags & SYN) || take_syn(streams, connection, segment, direction, view);
    if ((segment.flags & (SYN | ACK)) == ACK && connection->syns[direction] == REPEATED)
        connection->syns[direction] = OVERTAKEN;
    if (!own->id)
        begin(streams, own, first);
    if (segment.flags & ACK && peer->id) {
        take_ack(streams, peer, segment.ack);
        streams->two_way = true;
    }
    /* A SYN that may open another connection must not share the fate of this one. */
    view->id = placed || length || !opens(segment.flags) ? own->id : 0;
    view->slot = (uint32_t)(connection - streams->pool) * 2 + direction;
    struct span span = {position(own, first), position(own, first) + length};
    if (length && !placed)
        view->fault = STREAM_CONFLICT;
    else if (length && !packet_l4_checksum_right(&visit->packet))
        view->fault = STREAM_CHECKSUM;
    if (length && !view->fault) {
        view->segment = span;
        view->fault = take_payload(streams, own, view);
    }
    if (length && connection->doubted && !(segment.flags & SYN))
        view->fault = STREAM_TABLE_FULL;
    if (view->fault)
        view->segment = (struct span){};
    else if (segment.flags & FIN)
        own->fin = span.to;
    view->epoch = own->epoch;
    view->stopped = own->stopped;
    view->ordered = (struct span){own->taken, own->next};
    view->ends = own->fin == own->next && (length || segment.flags & FIN);
    rank(streams, connection, worth_of(connection, visit));
}

void stream_stop(const struct stream_view *view)
{
    struct half *half = &view->streams->pool[view->slot / 2].halves[view->slot % 2];
    half->stopped |= half->id == view->id;
}

const uint8_t *stream_read(const struct stream_view *view, struct span *span, uint32_t *length)
{
    uint64_t at = span->from;
    const uint8_t *bytes = nullptr;
    if (at >= span->to)
        return nullptr;
    if (view->segment.from <= at && at < view->segment.to) {
        bytes = view->payload + (at - view->segment.from);
        span->from = RTE_MIN(span->to, view->segment.to);
    } else {
        const struct page *page = pages_find(&view->streams->pages, view->id, at);
        uint32_t offset = at % PAGE_BYTES;
        uint32_t end = page ? page_seek(page, offset, PAGE_BYTES, false) : offset;
        bytes = end > offset ? page->bytes + offset : nullptr;
        span->from = RTE_MIN(span->to, at + (end - offset));
    }
    *length = (uint32_t)(span->from - at);
    return bytes;
}
