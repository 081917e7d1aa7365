/*
 * Virtual reassembly.
 *
 * The switch can neither carry a 64 KB packet nor track fragments. So a complete datagram stays
 * here while a proxy, its headers with a ticket for a payload, goes through the flows in its place.
 *
 * Invariant: fragments leave on REASSEMBLY_ONWARD only when their own proxy has come back on it,
 * once, and then with that proxy's changes.
 */
#include "reassembly.h"

#include "app.h"
#include "datagram.h"

#include <rte_hash_crc.h>

enum { MAX_DATAGRAMS = 1 << 20, SMALLEST_MTU = 68, LARGEST_PROXY = 512, SWEEP_PER_TICK = 4 };
enum { MAX_EXITS = 32, NO_ENTRY = 0 };

enum stage { STAGE_FREE, STAGE_GATHERING, STAGE_JUDGING };

struct entry {
    struct datagram_key key;
    struct datagram datagram;
    enum stage stage;
    uint32_t next; /* in its bucket while gathering, or in the free list */
    uint32_t serial;
    uint64_t deadline;
};

struct ticket {
    uint32_t entry, serial;
};

struct reassembly {
    struct reassembly_parameters parameters;
    struct reassembly_counters count;
    struct shelf shelf;
    struct entry *entries; /* from 1 */
    uint32_t *buckets;
    uint32_t first_free, ever_used, swept, seed, serial;
    uint8_t frame[LARGEST_DATAGRAM];
};

/* The link that leads to the key's entry, or else the one that ends its bucket. */
static uint32_t *find(struct reassembly *app, const struct datagram_key *key)
{
    uint32_t *link = &app->buckets[datagram_hash(key, app->seed) % app->parameters.max_datagrams];
    while (*link != NO_ENTRY && memcmp(&app->entries[*link].key, key, sizeof *key) != 0)
        link = &app->entries[*link].next;
    return link;
}

static void discard(struct reassembly *app, struct entry *entry, uint64_t *counter)
{
    if (entry->stage == STAGE_GATHERING)
        *find(app, &entry->key) = entry->next;
    datagram_clear(&entry->datagram, &app->shelf);
    entry->stage = STAGE_FREE;
    entry->next = app->first_free;
    app->first_free = (uint32_t)(entry - app->entries);
    app->count.held--;
    ++*counter;
}

static void expire(struct reassembly *app, struct entry *entry, uint64_t now)
{
    if (entry->stage != STAGE_FREE && now >= entry->deadline)
        discard(app, entry,
                entry->stage == STAGE_JUDGING ? &app->count.denied : &app->count.timed_out);
}

static struct entry *entry_for(struct reassembly *app, const struct datagram_key *key, uint64_t now)
{
    expire(app, &app->entries[*find(app, key)], now);
    uint32_t *link = find(app, key);
    if (*link != NO_ENTRY)
        return &app->entries[*link];
    if (app->first_free == NO_ENTRY && app->ever_used == app->parameters.max_datagrams)
        return NULL;
    if (app->first_free == NO_ENTRY)
        app->first_free = ++app->ever_used;
    struct entry *entry = &app->entries[app->first_free];
    uint64_t timeout =
        key->ipv6 ? app->parameters.ipv6_timeout_us : app->parameters.ipv4_timeout_us;
    *link = app->first_free;
    app->first_free = entry->next;
    *entry = (struct entry){
        .key = *key, .stage = STAGE_GATHERING, .deadline = now + timeout * NS_PER_US};
    app->count.held++;
    return entry;
}

static void pass_unchanged(struct reassembly *app, const struct turn *turn, struct entry *entry)
{
    bool sent = outbox_room(turn->outbox) >= entry->datagram.piece_count;
    for (uint32_t at = entry->datagram.first; sent && at; at = app->shelf.pieces[at].next)
        sent = emit(turn, store_load(&app->shelf.store, at), REASSEMBLY_TO_FUNCTION);
    discard(app, entry, sent ? &app->count.passed : &app->count.table_full);
}

/* The length of the proxy's headers from IP on, or 0 if only the function can judge the datagram.
 */
static uint32_t proxy_headers(const struct reassembly *app, const struct datagram *datagram,
                              const struct packet *whole)
{
    uint32_t l4_header = whole->fragment ? 0 : packet_l4_header(whole);
    uint32_t headers = (uint32_t)(whole->l4 - whole->l3) + l4_header;
    if (!l4_header || headers > LARGEST_PROXY || !packet_l4_checksum_right(whole))
        return 0;
    if (whole->protocol == IPPROTO_UDP && get16(whole->l4 + UDP_LENGTH) != whole->l4_length)
        return 0;
    if (datagram->largest > app->parameters.mtu && !datagram_may_be_cut_smaller(datagram))
        return 0;
    /* RFC 8200 wants every header in the first fragment. */
    const struct piece *first = &app->shelf.pieces[datagram->first];
    uint32_t in_first = first->data - datagram->l3 - IPV6_FRAGMENT_SIZE + first->end;
    return whole->ipv6 && headers > in_first ? 0 : headers;
}

static struct rte_mbuf *make_proxy(const uint8_t *frame, const struct packet *whole,
                                   uint32_t headers, struct ticket ticket)
{
    uint32_t l2_size = (uint32_t)(whole->l3 - frame), total = headers + sizeof ticket;
    struct rte_mbuf *buffer = buffer_new(l2_size + total);
    if (!buffer)
        return NULL;
    struct packet proxy = *whole;
    proxy.l3 = buffer_bytes(buffer) + l2_size;
    proxy.l4 = proxy.l3 + (whole->l4 - whole->l3);
    proxy.l4_length = total - (uint32_t)(proxy.l4 - proxy.l3);
    memcpy(buffer_bytes(buffer), frame, l2_size + headers);
    memcpy(proxy.l3 + headers, &ticket, sizeof ticket);
    if (proxy.ipv6) {
        put16(proxy.l3 + IPV6_LENGTH, total - IPV6_SIZE);
    } else {
        put16(proxy.l3 + IPV4_LENGTH, total);
        ipv4_set_checksum(proxy.l3);
    }
    if (proxy.protocol == IPPROTO_UDP)
        put16(proxy.l4 + UDP_LENGTH, proxy.l4_length);
    packet_set_l4_checksum(&proxy);
    return buffer;
}

static void complete(struct reassembly *app, const struct turn *turn, struct entry *entry)
{
    uint32_t length = datagram_assemble(&entry->datagram, &app->shelf, app->frame);
    if (!length) {
        discard(app, entry, &app->count.invalid);
        return;
    }
    struct packet whole;
    uint32_t headers =
        packet_parse(&whole, app->frame, length) ? proxy_headers(app, &entry->datagram, &whole) : 0;
    if (!headers) {
        pass_unchanged(app, turn, entry);
        return;
    }
    *find(app, &entry->key) = entry->next;
    entry->stage = STAGE_JUDGING;
    entry->serial = ++app->serial;
    entry->deadline = turn->now + (uint64_t)app->parameters.ticket_timeout_us * NS_PER_US;
    struct ticket ticket = {(uint32_t)(entry - app->entries), entry->serial};
    if (emit(turn, make_proxy(app->frame, &whole, headers, ticket), REASSEMBLY_PROXY))
        app->count.proxied++;
    else
        discard(app, entry, &app->count.table_full);
}

static void gather(struct reassembly *app, const struct turn *turn, struct rte_mbuf *buffer)
{
    struct packet packet;
    if (!packet_parse_buffer(&packet, buffer) || !packet.fragment ||
        (!packet.ipv6 && !ipv4_checksum_right(packet.l3))) {
        app->count.invalid++;
        buffer_free(buffer);
        return;
    }
    struct datagram_key key = datagram_key_of(buffer, &packet);
    struct entry *entry = entry_for(app, &key, turn->now);
    switch (entry ? datagram_add(&entry->datagram, &app->shelf, buffer, &packet)
                  : OUTCOME_NO_ROOM) {
    case OUTCOME_KEPT:
        break;
    case OUTCOME_COMPLETE:
        complete(app, turn, entry);
        break;
    case OUTCOME_DUPLICATE:
        app->count.duplicates++;
        break;
    case OUTCOME_BAD_FRAGMENT:
        app->count.invalid++;
        break;
    case OUTCOME_NO_ROOM:
        app->count.table_full++;
        break;
    case OUTCOME_BAD_DATAGRAM:
        discard(app, entry, &app->count.invalid);
        break;
    case OUTCOME_STRAY:
        discard(app, entry, &app->count.invalid);
        app->count.table_full += !emit(turn, buffer, REASSEMBLY_TO_FUNCTION);
        return;
    }
    buffer_free(buffer);
}

static struct entry *redeem(struct reassembly *app, const struct packet *proxy)
{
    struct ticket ticket;
    uint32_t header = proxy->fragment ? 0 : packet_l4_header(proxy);
    if (!header || proxy->l4_length != header + sizeof ticket)
        return NULL;
    memcpy(&ticket, proxy->l4 + header, sizeof ticket);
    if (ticket.entry > app->parameters.max_datagrams)
        return NULL;
    struct entry *entry = &app->entries[ticket.entry];
    bool valid = entry->stage == STAGE_JUDGING && entry->serial == ticket.serial &&
                 entry->datagram.ipv6 == proxy->ipv6;
    return valid ? entry : NULL;
}

static void copy_changes(const struct packet *whole, const struct packet *proxy)
{
    /* The TOS lies within the first two bytes in both families. */
    whole->l3[1] = proxy->l3[1];
    if (whole->ipv6)
        whole->l3[0] = proxy->l3[0];
    *packet_ttl(whole) = *packet_ttl(proxy);
    memcpy(packet_addresses(whole), packet_addresses(proxy),
           (size_t)2 * packet_address_size(whole));
    memcpy(whole->l4, proxy->l4, PORTS_SIZE);
    packet_set_l4_checksum(whole);
}

static void resume(struct reassembly *app, const struct turn *turn, const struct rte_mbuf *buffer,
                   uint16_t gate)
{
    struct packet proxy, whole;
    struct entry *entry = packet_parse_buffer(&proxy, buffer) ? redeem(app, &proxy) : NULL;
    if (!entry || !packet_parse(&whole, app->frame,
                                datagram_assemble(&entry->datagram, &app->shelf, app->frame))) {
        app->count.unmatched++;
        return;
    }
    copy_changes(&whole, &proxy);
    bool onward = gate == REASSEMBLY_ONWARD;
    struct cut cut = {
        .l2 = buffer_bytes(buffer),
        .l2_size = (uint32_t)(proxy.l3 - buffer_bytes(buffer)),
        .whole = &whole,
        .mtu = onward ? app->parameters.mtu : LARGEST_FRAME,
        /* Linux picks a new one too. Behind a NAT, two senders' own could collide. */
        .ipv6_id = onward ? rte_hash_crc_4byte(entry->serial, app->seed) : entry->key.id,
        .keeps_df = !onward,
    };
    struct rte_mbuf *fragments[MAX_PIECES];
    unsigned count = datagram_cut(&entry->datagram, &app->shelf, &cut, fragments);
    bool fits = count && count <= outbox_room(turn->outbox);
    for (unsigned at = 0; at < count; at++) {
        if (fits)
            emit(turn, fragments[at], gate);
        else
            buffer_free(fragments[at]);
    }
    discard(app, entry, fits ? &app->count.resumed : &app->count.table_full);
}

static void process(void *state, const struct turn *turn, const struct arrival *burst,
                    unsigned count)
{
    for (const struct arrival *each = burst; each < burst + count; each++) {
        if (each->input == REASSEMBLY_FRAGMENT) {
            gather(state, turn, each->buffer);
        } else {
            resume(state, turn, each->buffer, each->input);
            buffer_free(each->buffer);
        }
    }
}

static bool tick(void *state, const struct turn *turn)
{
    struct reassembly *app = state;
    for (unsigned left = SWEEP_PER_TICK; left && app->count.held; left--) {
        app->swept = app->swept % app->ever_used + 1;
        expire(app, &app->entries[app->swept], turn->now);
    }
    return app->count.held;
}

static unsigned message(void *state, enum request request, uint64_t counters[MAX_COUNTERS])
{
    (void)request;
    const struct reassembly *app = state;
    memcpy(counters, &app->count, sizeof app->count);
    return sizeof app->count / sizeof *counters;
}

static void destroy(void *state)
{
    struct reassembly *app = state;
    store_destroy(&app->shelf.store);
    app_free(app->shelf.pieces);
    app_free(app->entries);
    app_free(app->buckets);
    app_free(app);
}

static enum status init(struct setup *setup)
{
    struct reassembly_parameters given;
    if (setup->size != sizeof given)
        return STATUS_MALFORMED;
    memcpy(&given, setup->parameters, sizeof given);
    if (!within(given.memory_kib, 1, MAX_MEMORY_KIB) ||
        !within(given.max_datagrams, 1, MAX_DATAGRAMS) ||
        !within(given.mtu, SMALLEST_MTU, LARGEST_FRAME) || !given.ipv4_timeout_us ||
        !given.ipv6_timeout_us || !given.ticket_timeout_us || given.exits > MAX_EXITS)
        return STATUS_RANGE;

    struct reassembly *app = app_memory(1, sizeof *app);
    if (!app)
        return STATUS_MEMORY;
    app->parameters = given;
    app->seed = (uint32_t)setup->seed;
    app->serial = (uint32_t)(setup->seed >> 32);
    app->entries = app_memory(given.max_datagrams + 1, sizeof *app->entries);
    app->buckets = app_memory(given.max_datagrams, sizeof *app->buckets);
    if (store_init(&app->shelf.store, given.memory_kib))
        app->shelf.pieces = app_memory(app->shelf.store.cell_count + 1, sizeof(struct piece));
    if (!app->entries || !app->buckets || !app->shelf.pieces) {
        destroy(app);
        return STATUS_MEMORY;
    }
    setup->state = app;
    setup->gate_count = (uint16_t)(REASSEMBLY_GATES + given.exits);
    return STATUS_OK;
}

const struct app reassembly_app = {init, process, tick, message, destroy};
