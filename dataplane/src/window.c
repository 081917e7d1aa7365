/*
 * The mirror's window.
 *
 * Invariant: at most `max_lag` packets have been released whose copies the reader has not accounted
 * for. Only the reader gives credit, and in two ways. It returns a copy, which accounts for that
 * copy alone. Or it returns a marker, which shows that it is running and has passed every copy sent
 * before the marker: those still missing are written off. No timer gives credit, so a stopped
 * reader stops the traffic, and the markers, which are sent again and again, restart it.
 *
 * A reader with several threads lets a marker overtake copies. So the write-off waits until none of
 * the copies in question has come back for one more interval.
 *
 * Copies that go missing while no marker does were dropped or changed by a running reader, or wait
 * for one of its threads. Such a write-off is a strike, until all of its copies have come back. At
 * `strikes` of them the window releases nothing more. Unless one is withdrawn soon, it then becomes
 * a pair of patch cables through the reader, which is the serial chain.
 */
#include "window.h"

#include "app.h"
#include "packet.h"
#include "store.h"

#include <rte_hash_crc.h>

enum {
    MAX_LAG = 65536,
    MAX_HELD = 1 << 20,
    /* Missing copies pin the oldest record; this many windows can pass before that stalls traffic.
     */
    RECORDS_PER_LAG = 4,
    COPIES_PER_TICK = 32,
    COPIES_PER_BUSY_TICK = 4,
    /* Longer than a nearby server takes to answer, and about what an IDS needs for that many. */
    LULL_NS = 100000,
    COPIES_PER_LULL = 4,
    /* A stopped reader's ring must not fill with markers. */
    MAX_BACKOFF = 4,
    MAX_STRIKES = 8,
    /* Marker intervals for which traffic waits, after the last strike, for one to be withdrawn. */
    GRACE = 32,
    /* Leaves room in the outbox for other instances to finish what they have begun. */
    OUTBOX_RESERVE = OUTBOX_SIZE / 8,
    SHORTEST_FRAME = 60 + TAG_SIZE,
};

struct record {
    uint64_t outbox_place; /* of the packet, which its copy must not overtake */
    uint32_t frame;        /* until the copy is sent */
    uint32_t fingerprint;  /* from then on */
    bool open;
};

struct waiting {
    uint32_t frame;
    uint16_t direction;
};

struct marker {
    uint64_t nonce, serial, covers;
};

/* The fingerprints of a write-off's copies that are still missing. There is room for `max_lag`. */
struct strike {
    uint32_t *missing, count;
};

struct window {
    struct window_parameters parameters;
    struct window_counters count;
    struct store store;
    uint64_t nonce;

    struct waiting *queue;
    uint32_t queue_head;

    /* Sequence numbers: oldest <= sent <= due <= next. Copies from `due` on are still gathering. */
    struct record *records;
    uint64_t record_mask, oldest, sent, due, next;
    uint64_t expected; /* where the search for a returned copy starts */
    uint64_t gathering_since, quiet_since;
    bool busy; /* the last batch filled before its delay was over */

    uint64_t stuck_since; /* when `oldest` last moved, or the last marker left */
    unsigned backoff;
    uint64_t last_serial; /* of the last marker that came back */
    uint64_t covered;     /* a marker has passed the copies before this one */
    uint64_t covered_since;
    bool interrupted;   /* a marker was lost, so the reader was not running throughout */
    uint64_t strangers; /* frames that matched no copy while some were missing */
    struct strike strikes[MAX_STRIKES];
    uint32_t strike_count;
    uint64_t struck_since;
};

static struct record *record_at(const struct window *window, uint64_t sequence)
{
    return &window->records[sequence & window->record_mask];
}

static bool struck_out(const struct window *window)
{
    return window->parameters.strikes && window->strike_count == window->parameters.strikes;
}

/* Leaves out what a trip through a port may change: tags, and the padding of a short frame. */
static uint32_t fingerprint(const struct window *window, const struct rte_mbuf *buffer)
{
    const uint8_t *frame = buffer_bytes(buffer);
    uint32_t end = buffer->data_len, type = frame_type_offset(frame, end);
    while (end > type && end - type <= SHORTEST_FRAME && !frame[end - 1])
        end--;
    uint32_t macs = rte_hash_crc(frame, MACS_SIZE, (uint32_t)window->nonce);
    return rte_hash_crc(frame + type, end - type, macs);
}

static bool may_release(const struct window *window, const struct turn *turn)
{
    if (outbox_room(turn->outbox) <= OUTBOX_RESERVE)
        return false;
    return window->count.in_line ||
           (window->count.lag < window->parameters.max_lag &&
            window->next - window->oldest <= window->record_mask && !struck_out(window));
}

/* `frame` is the stored copy of `buffer`. */
static void release(struct window *window, const struct turn *turn, struct rte_mbuf *buffer,
                    uint32_t frame, uint16_t direction)
{
    bool in_line = window->count.in_line;
    bool gone = emit(turn, buffer, (in_line ? WINDOW_READER_FORWARD : 0U) + direction);
    window->count.table_full += !gone;
    if (in_line || !gone) {
        store_drop(&window->store, frame);
        return;
    }
    if (window->due == window->next)
        window->gathering_since = turn->now;
    window->quiet_since = turn->now;
    *record_at(window, window->next++) =
        (struct record){.outbox_place = turn->outbox->put, .frame = frame, .open = true};
    window->count.lag++;
    window->count.released++;
}

static void admit(struct window *window, const struct turn *turn, struct rte_mbuf *buffer,
                  uint16_t direction)
{
    uint32_t limit = window->parameters.max_held;
    uint32_t frame = window->count.held < limit ? store_put(&window->store, buffer) : NO_FRAME;
    if (frame != NO_FRAME && !window->count.held && may_release(window, turn)) {
        release(window, turn, buffer, frame, direction);
        return;
    }
    if (frame == NO_FRAME)
        window->count.table_full++;
    else
        window->queue[(window->queue_head + window->count.held++) % limit] =
            (struct waiting){frame, direction};
    buffer_free(buffer);
}

static void release_held(struct window *window, const struct turn *turn)
{
    while (window->count.held && may_release(window, turn)) {
        struct waiting first = window->queue[window->queue_head];
        struct rte_mbuf *buffer = store_load(&window->store, first.frame);
        if (!buffer)
            return;
        window->queue_head =
            --window->count.held ? (window->queue_head + 1) % window->parameters.max_held : 0;
        release(window, turn, buffer, first.frame, first.direction);
    }
}

/* Copies go in batches, so that the reader wakes rarely and after the packets have arrived. A
 * batch delays whatever shares the reader's core, so an idle reader gets a few in each lull. */
static void send_copies(struct window *window, const struct turn *turn)
{
    uint64_t gathered = window->next - window->due;
    uint64_t delay = (uint64_t)window->parameters.copy_delay_us * NS_PER_US;
    if (gathered &&
        (gathered * 4 >= window->parameters.max_lag || window->count.held ||
         turn->now - window->gathering_since >= delay || store_half_full(&window->store))) {
        window->due = window->next;
        window->busy = gathered * 4 >= window->parameters.max_lag;
    } else if (gathered >= COPIES_PER_LULL && window->oldest == window->due &&
               turn->now - window->quiet_since >= LULL_NS) {
        window->due += COPIES_PER_LULL;
        window->quiet_since = turn->now;
    }

    /* Packets wait behind a poll's copies, so dense traffic gets few at a time if it can. */
    bool behind = window->count.held || store_half_full(&window->store) ||
                  (window->next - window->sent) * 2 >= window->parameters.max_lag;
    unsigned most = window->busy && !behind ? COPIES_PER_BUSY_TICK : COPIES_PER_TICK;
    for (unsigned count = 0; count < most && window->sent < window->due; count++) {
        struct record *record = record_at(window, window->sent);
        /* The switch reorders one burst by flow, so the packet must have left in an earlier one. */
        if (record->outbox_place > turn->outbox->taken)
            return;
        struct rte_mbuf *copy = store_load(&window->store, record->frame);
        if (copy)
            record->fingerprint = fingerprint(window, copy);
        if (!emit(turn, copy, WINDOW_READER_FORWARD))
            return;
        store_drop(&window->store, record->frame);
        if (window->oldest == window->sent++)
            window->stuck_since = turn->now;
    }
}

static void close_record(struct window *window, struct record *record, uint64_t now)
{
    record->open = false;
    window->count.lag--;
    while (window->oldest < window->sent && !record_at(window, window->oldest)->open) {
        window->oldest++;
        window->stuck_since = now;
        window->backoff = 0;
    }
}

static bool take_late_copy(struct window *window, uint32_t wanted)
{
    for (uint32_t number = 0; number < window->strike_count; number++) {
        struct strike *strike = &window->strikes[number];
        for (uint32_t at = strike->count; at--;) {
            if (strike->missing[at] != wanted)
                continue;
            strike->missing[at] = strike->missing[--strike->count];
            if (!strike->count) {
                struct strike withdrawn = *strike;
                *strike = window->strikes[--window->strike_count];
                window->strikes[window->strike_count] = withdrawn;
            }
            --*(window->count.dropped ? &window->count.dropped : &window->count.changed);
            window->count.swallowed--;
            window->count.returned++;
            return true;
        }
    }
    return false;
}

static bool take_copy(struct window *window, const struct rte_mbuf *buffer, uint64_t now)
{
    uint32_t wanted = fingerprint(window, buffer);
    uint64_t at = RTE_MAX(window->expected, window->oldest);
    for (uint64_t left = window->sent - window->oldest; left; left--, at++) {
        if (at >= window->sent)
            at = window->oldest;
        struct record *record = record_at(window, at);
        if (!record->open || record->fingerprint != wanted)
            continue;
        window->expected = at + 1;
        if (at < window->covered)
            window->covered_since = now;
        close_record(window, record, now);
        window->count.returned++;
        return true;
    }
    return take_late_copy(window, wanted);
}

static void send_marker(struct window *window, const struct turn *turn)
{
    /* Unicast to nobody, which a bridge floods, and of a type that no rule or inspector knows. */
    static const uint8_t macs[MACS_SIZE] = {2, 'n', 'f', 'p', 0, 1, 2, 'n', 'f', 'p', 0, 2};
    struct rte_mbuf *buffer = buffer_new(SHORTEST_FRAME);
    if (!buffer)
        return;
    uint8_t *frame = buffer_bytes(buffer);
    struct marker marker = {window->nonce, window->count.markers + 1, window->sent};
    memset(frame, 0, SHORTEST_FRAME);
    memcpy(frame, macs, MACS_SIZE);
    put16(frame + TYPE_OFFSET, ETH_TYPE_LOCAL);
    memcpy(frame + L2_SIZE, &marker, sizeof marker);
    if (!emit(turn, buffer, WINDOW_READER_FORWARD))
        return;
    window->count.markers++;
    window->stuck_since = turn->now;
    window->backoff += window->backoff < MAX_BACKOFF;
}

static bool take_marker(struct window *window, const struct rte_mbuf *buffer, uint64_t now)
{
    struct marker marker;
    const uint8_t *frame = buffer_bytes(buffer);
    if (buffer->data_len < L2_SIZE + sizeof marker || get16(frame + TYPE_OFFSET) != ETH_TYPE_LOCAL)
        return false;
    memcpy(&marker, frame + L2_SIZE, sizeof marker);
    if (marker.nonce != window->nonce)
        return false;
    if (marker.serial > window->last_serial && marker.covers <= window->sent) {
        window->interrupted |= marker.serial != window->last_serial + 1;
        window->last_serial = marker.serial;
        window->covered = marker.covers;
        window->covered_since = now;
    }
    return true;
}

/* Nothing is released after the last strike, so what was outstanding then still fits in it. */
static void add_strike(struct window *window, uint64_t now)
{
    if (!struck_out(window)) {
        window->strike_count++;
        window->struck_since = now;
    }
    struct strike *strike = &window->strikes[window->strike_count - 1];
    /* Newest first, since the search for a late copy starts at the end. */
    for (uint64_t at = window->covered; at-- > window->oldest;)
        if (record_at(window, at)->open)
            strike->missing[strike->count++] = record_at(window, at)->fingerprint;
}

static void write_off(struct window *window, uint64_t now)
{
    if (!window->interrupted && window->parameters.strikes)
        add_strike(window, now);
    uint64_t missing = 0;
    for (; window->oldest < window->covered; missing++)
        close_record(window, record_at(window, window->oldest), now);
    window->count.swallowed += missing;
    if (!window->interrupted) {
        uint64_t changed = RTE_MIN(missing, window->strangers);
        window->count.changed += changed;
        window->count.dropped += missing - changed;
    }
    window->strangers = 0;
}

static void account(struct window *window, const struct turn *turn)
{
    uint64_t interval = (uint64_t)window->parameters.marker_interval_us * NS_PER_US;
    if (window->oldest < window->covered) {
        if (turn->now - window->covered_since >= interval)
            write_off(window, turn->now);
        return;
    }
    window->interrupted = false;
    if (window->oldest == window->sent)
        window->strangers = 0;
    else if (turn->now - window->stuck_since >= interval << window->backoff)
        send_marker(window, turn);
}

static void from_reader(struct window *window, const struct turn *turn, struct rte_mbuf *buffer,
                        uint16_t direction)
{
    if (take_marker(window, buffer, turn->now)) {
        buffer_free(buffer);
    } else if (window->count.in_line) {
        bool gone = emit(turn, buffer, direction);
        window->count.released += gone;
        window->count.table_full += !gone;
    } else {
        if (direction != WINDOW_FORWARD || !take_copy(window, buffer, turn->now)) {
            window->count.unmatched++;
            window->strangers += direction == WINDOW_FORWARD;
        }
        buffer_free(buffer);
    }
}

static void process(void *state, const struct turn *turn, const struct arrival *burst,
                    unsigned count)
{
    for (const struct arrival *each = burst; each < burst + count; each++) {
        if (each->input < WINDOW_READER_FORWARD)
            admit(state, turn, each->buffer, each->input);
        else
            from_reader(state, turn, each->buffer, each->input - WINDOW_READER_FORWARD);
    }
}

static bool tick(void *state, const struct turn *turn)
{
    struct window *window = state;
    account(window, turn);
    uint64_t grace = (uint64_t)window->parameters.marker_interval_us * NS_PER_US * GRACE;
    if (struck_out(window) && !window->count.lag && turn->now - window->struck_since >= grace)
        window->count.in_line = true;
    release_held(window, turn);
    send_copies(window, turn);
    return window->count.lag || window->count.held ||
           (struck_out(window) && !window->count.in_line);
}

static unsigned message(void *state, enum request, uint64_t counters[MAX_COUNTERS])
{
    const struct window *window = state;
    memcpy(counters, &window->count, sizeof window->count);
    return sizeof window->count / sizeof *counters;
}

static void destroy(void *state)
{
    struct window *window = state;
    store_destroy(&window->store);
    app_free(window->queue);
    app_free(window->records);
    for (unsigned at = 0; at < MAX_STRIKES; at++)
        app_free(window->strikes[at].missing);
    app_free(window);
}

static enum status init(struct setup *setup)
{
    struct window_parameters given;
    if (setup->size != sizeof given)
        return STATUS_MALFORMED;
    memcpy(&given, setup->parameters, sizeof given);
    if (!within(given.memory_kib, 1, MAX_MEMORY_KIB) || !within(given.max_lag, 1, MAX_LAG) ||
        !within(given.max_held, 1, MAX_HELD) || !given.marker_interval_us ||
        given.strikes > MAX_STRIKES)
        return STATUS_RANGE;

    struct window *window = app_memory(1, sizeof *window);
    if (!window)
        return STATUS_MEMORY;
    window->parameters = given;
    window->nonce = setup->seed;
    window->record_mask = rte_align32pow2(given.max_lag * RECORDS_PER_LAG) - 1;
    window->records = app_memory(window->record_mask + 1, sizeof *window->records);
    window->queue = app_memory(given.max_held, sizeof *window->queue);
    bool made = window->records && window->queue && store_init(&window->store, given.memory_kib);
    for (uint32_t at = 0; made && at < given.strikes; at++) {
        window->strikes[at].missing = app_memory(given.max_lag, sizeof(uint32_t));
        made = window->strikes[at].missing != nullptr;
    }
    if (!made) {
        destroy(window);
        return STATUS_MEMORY;
    }
    setup->state = window;
    setup->gate_count = WINDOW_GATES;
    return STATUS_OK;
}

const struct app window_app = {init, process, tick, message, destroy};
