/*
 * A *hit* is a subject's latest probe of one port or host. Hits are listed by age, and each window
 * that a rule asks for has a cursor into that list.
 *
 * Invariant: a hit has a window's bit exactly if it is at or after that window's cursor, and a
 * subject's count for a window is the number of its hits with that bit. So counts are exact, also
 * for the differing windows of a cluster, and a probe costs the same whatever the threshold.
 */
#include "scan.h"

#include "sequence.h"

#include <sys/queue.h>

enum { TABLE_FULL, PROBES };
enum { WINDOWS = 8, UDP_FLOW_SECONDS = 120, ICMP_ECHO = 8, ICMPV6_ECHO = 128 };

struct subject {
    uint32_t counts[WINDOWS];
    uint64_t hits;
};

struct hit {
    TAILQ_ENTRY(hit) link;
    struct subject *subject;
    uint64_t time, windows;
};

struct window {
    uint64_t length; /* 0: unused */
    uint64_t most;   /* the highest threshold that has come with it */
    uint64_t asked;
    struct hit *cursor;
};

struct scan {
    struct grouping grouping;
    enum scanned scanned;
    struct table subjects, hits, udp_flows;
    TAILQ_HEAD(hit_list, hit) by_age;
    struct window windows[WINDOWS];
};

void *scan_init(struct module_setup *setup, enum scanned scanned)
{
    struct scan *scan = state_from(setup, sizeof scan->grouping, sizeof *scan);
    if (!scan || !grouping_valid(&scan->grouping))
        return nullptr;
    scan->scanned = scanned;
    TAILQ_INIT(&scan->by_age);
    uint32_t capacity = scan->grouping.capacity, key = sizeof(struct connection_key);
    bool ready = table_init(&scan->subjects, setup, capacity, key, sizeof(struct subject)) &&
                 table_init(&scan->hits, setup, capacity, key, sizeof(struct hit)) &&
                 table_init(&scan->udp_flows, setup, capacity, key, 0);
    return ready ? scan : nullptr;
}

bool scan_accepts(const void *state __rte_unused, const void *rule, size_t size)
{
    return size == sizeof(struct scan_rule) && ((const struct scan_rule *)rule)->window;
}

static void enter(struct scan *scan, struct hit *hit, unsigned window)
{
    hit->subject->counts[window] += !(hit->windows >> window & 1);
    hit->windows |= 1U << window;
    if (!scan->windows[window].cursor)
        scan->windows[window].cursor = hit;
}

static void age(struct scan *scan, uint64_t now)
{
    for (unsigned number = 0; number < WINDOWS; number++) {
        struct window *window = &scan->windows[number];
        /* Each rule comes with every tick, so this one's function is gone. */
        if (now - window->asked > RTE_MAX(window->length, SECOND))
            window->length = window->most = 0;
        struct hit *hit = window->cursor;
        for (; hit && now - hit->time >= window->length; hit = TAILQ_NEXT(hit, link)) {
            hit->windows &= ~(1U << number);
            hit->subject->counts[number]--;
        }
        window->cursor = hit;
    }
    for (struct hit *hit = nullptr; (hit = TAILQ_FIRST(&scan->by_age)) && !hit->windows;) {
        TAILQ_REMOVE(&scan->by_age, hit, link);
        if (!--hit->subject->hits)
            table_expire(&scan->subjects, hit->subject, 0);
        table_expire(&scan->hits, hit, 0);
    }
}

/* The rule's window, with everything brought up to date. WINDOWS if there is no room for it. */
static unsigned window_for(struct scan *scan, const struct module_turn *turn)
{
    const struct scan_rule *rule = turn->rule;
    unsigned number = 0;
    while (number < WINDOWS && scan->windows[number].length != rule->window)
        number++;
    if (number < WINDOWS)
        scan->windows[number].asked = turn->now;
    age(scan, turn->now);
    if (number == WINDOWS) {
        for (number = 0; scan->windows[number].length;)
            if (++number == WINDOWS)
                return WINDOWS;
        scan->windows[number] = (struct window){.length = rule->window, .asked = turn->now};
        for (struct hit *hit = TAILQ_FIRST(&scan->by_age); hit; hit = TAILQ_NEXT(hit, link))
            if (turn->now - hit->time < rule->window)
                enter(scan, hit, number);
    }
    scan->windows[number].most = RTE_MAX(scan->windows[number].most, rule->most);
    return number;
}

/* More hits would change no verdict now, and would let one scanner fill the table. */
static bool over_every_threshold(const struct scan *scan, const struct subject *subject)
{
    for (unsigned number = 0; number < WINDOWS; number++)
        if (scan->windows[number].length && subject->counts[number] <= scan->windows[number].most)
            return false;
    return true;
}

static void renew(struct scan *scan, struct hit *hit, uint64_t now)
{
    for (unsigned number = 0; number < WINDOWS; number++)
        if (scan->windows[number].cursor == hit)
            scan->windows[number].cursor = TAILQ_NEXT(hit, link);
    TAILQ_REMOVE(&scan->by_age, hit, link);
    TAILQ_INSERT_TAIL(&scan->by_age, hit, link);
    hit->time = now;
    for (unsigned number = 0; number < WINDOWS; number++)
        if (scan->windows[number].length)
            enter(scan, hit, number);
}

/* nullptr if a table is full. */
static const struct subject *record(struct scan *scan, struct connection_key whole, uint64_t now)
{
    struct connection_key subject_key = subject_of(&scan->grouping, &whole);
    struct connection_key key = subject_key;
    key.ports[1] = whole.ports[1];
    key.protocol = whole.protocol;
    if (scan->scanned == SCANNED_HOSTS) {
        key.ipv6 = whole.ipv6;
        subject_key = key;
        memcpy(key.addresses[1], whole.addresses[1], sizeof key.addresses[1]);
    }
    struct hit *hit = table_find(&scan->hits, &key, now);
    if (!hit) {
        struct subject *subject = subject_entry(&scan->subjects, &subject_key, now, FOR_EVER);
        if (!subject || (subject->hits && over_every_threshold(scan, subject)))
            return subject;
        if (!(hit = table_add(&scan->hits, &key, now, FOR_EVER, false))) {
            if (!subject->hits)
                table_expire(&scan->subjects, subject, 0);
            return nullptr;
        }
        hit->subject = subject;
        subject->hits++;
        TAILQ_INSERT_TAIL(&scan->by_age, hit, link);
    }
    renew(scan, hit, now);
    return hit->subject;
}

static bool is_udp(const struct visit *visit)
{
    return visit->packet.protocol == IPPROTO_UDP && visit->header;
}

/* Replies are none, or a busy server would seem to scan its clients' ports. */
static bool is_probe(struct scan *scan, const struct module_turn *turn, const struct visit *visit)
{
    const struct packet *packet = &visit->packet;
    if (is_tcp(visit))
        return !(packet->l4[TCP_FLAGS] & (ACK | RST));
    if (is_udp(visit)) {
        struct connection_key key = connection_of(visit, turn->direction);
        void *flow = table_find(&scan->udp_flows, &key, turn->now);
        if (flow)
            table_expire(&scan->udp_flows, flow, turn->now + UDP_FLOW_SECONDS * SECOND);
        return !flow;
    }
    return scan->scanned == SCANNED_HOSTS && packet->l4_length && !packet->fragment &&
           packet->protocol == (packet->ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP) &&
           packet->l4[0] == (packet->ipv6 ? ICMPV6_ECHO : ICMP_ECHO);
}

void scan_process(void *state, struct module_turn *turn, struct visit *const *burst, unsigned count)
{
    struct scan *scan = state;
    const struct scan_rule *rule = turn->rule;
    unsigned window = WINDOWS;
    for (unsigned at = 0; at < count; at++) {
        struct visit *visit = burst[at];
        if (!is_probe(scan, turn, visit))
            continue;
        turn->counters[PROBES]++;
        window = window < WINDOWS ? window : window_for(scan, turn);
        const struct subject *subject =
            window < WINDOWS ? record(scan, sent(visit), turn->now) : nullptr;
        if (!subject)
            detect_table_full(turn, visit);
        else if (subject->counts[window] > rule->most)
            turn->detect(turn, visit, scan->scanned == SCANNED_PORTS ? "ports" : "hosts",
                         subject->counts[window]);
        /* A probe that is stopped opens no flow, so its repeats are judged again. */
        if (is_udp(visit) && visit->verdict <= VERDICT_ALERT) {
            struct connection_key key = connection_of(visit, turn->direction);
            table_add(&scan->udp_flows, &key, turn->now, turn->now + UDP_FLOW_SECONDS * SECOND,
                      true);
        }
    }
}

void scan_tick(void *state, struct module_turn *turn)
{
    window_for(state, turn);
}

size_t scan_pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    const struct table *hits = &((struct scan *)state)->hits;
    size_t size = 0;
    for (const void *hit = nullptr;
         size + hits->key_size <= MODULE_CHUNK && (hit = table_next(hits, now, cursor));
         size += hits->key_size)
        memcpy(piece + size, table_key(hits, hit), hits->key_size);
    return size;
}

/* A hit's key stands for a probe that leads to it, which is taken as made now. */
bool scan_push(void *state, uint64_t now, const uint8_t *piece, size_t size)
{
    struct connection_key key;
    for (; size >= sizeof key; size -= sizeof key, piece += sizeof key) {
        memcpy(&key, piece, sizeof key);
        if (!record(state, key, now))
            return false;
    }
    return !size;
}
