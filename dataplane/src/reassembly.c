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
#include "gather.h"

#include <rte_hash_crc.h>

enum { MAX_DATAGRAMS = 1 << 20, SMALLEST_MTU = 68, LARGEST_PROXY = 512 };
enum { MAX_EXITS = 32 };

struct ticket {
    uint32_t entry, serial;
};

struct reassembly {
    struct reassembly_parameters parameters;
    struct reassembly_counters count;
    struct gatherer gatherer;
    uint32_t serial;
    uint8_t frame[LARGEST_DATAGRAM];
};

static void discard(struct reassembly *app, struct gathered *entry, uint64_t *counter)
{
    gather_discard(&app->gatherer, entry);
    ++*counter;
}

static void pass_unchanged(struct reassembly *app, const struct turn *turn, struct gathered *entry)
{
    bool sent = outbox_room(turn->outbox) >= entry->datagram.piece_count;
    for (uint32_t at = entry->datagram.first; sent && at; at = app->gatherer.shelf.pieces[at].next)
        sent = emit(turn, store_load(&app->gatherer.shelf.store, at), REASSEMBLY_TO_FUNCTION);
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
    const struct piece *first = &app->gatherer.shelf.pieces[datagram->first];
    uint32_t in_first = first->data - datagram->l3 - IPV6_FRAGMENT_SIZE + first->end;
    return whole->ipv6 && headers > in_first ? 0 : headers;
}

static struct rte_mbuf *make_proxy(const uint8_t *frame, const struct packet *whole,
                                   uint32_t headers, struct ticket ticket)
{
    uint32_t l2_size = (uint32_t)(whole->l3 - frame), total = headers + sizeof ticket;
    struct rte_mbuf *buffer = buffer_new(l2_size + total);
    if (!buffer)
        return nullptr;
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

static void complete(struct reassembly *app, const struct turn *turn, struct gathered *entry)
{
    uint32_t length = datagram_assemble(&entry->datagram, &app->gatherer.shelf, app->frame);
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
    gather_close(&app->gatherer, entry,
                 turn->now + (uint64_t)app->parameters.ticket_timeout_us * NS_PER_US);
    entry->serial = ++app->serial;
    struct ticket ticket = {(uint32_t)(entry - app->gatherer.entries), entry->serial};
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
    struct gathered *entry = nullptr;
    switch (gather_add(&app->gatherer, buffer, &packet, 0, turn->now, &entry)) {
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

static struct gathered *redeem(struct reassembly *app, const struct packet *proxy)
{
    struct ticket ticket;
    uint32_t header = proxy->fragment ? 0 : packet_l4_header(proxy);
    if (!header || proxy->l4_length != header + sizeof ticket)
        return nullptr;
    memcpy(&ticket, proxy->l4 + header, sizeof ticket);
    if (ticket.entry > app->parameters.max_datagrams)
        return nullptr;
    struct gathered *entry = &app->gatherer.entries[ticket.entry];
    bool valid = entry->stage == STAGE_JUDGING && entry->serial == ticket.serial &&
                 entry->datagram.ipv6 == proxy->ipv6;
    return valid ? entry : nullptr;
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
    struct gathered *entry = packet_parse_buffer(&proxy, buffer) ? redeem(app, &proxy) : nullptr;
    if (!entry ||
        !packet_parse(&whole, app->frame,
                      datagram_assemble(&entry->datagram, &app->gatherer.shelf, app->frame))) {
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
        .ipv6_id = onward ? rte_hash_crc_4byte(entry->serial, app->gatherer.seed) : entry->key.id,
        .keeps_df = !onward,
    };
    struct rte_mbuf *fragments[MAX_PIECES];
    unsigned count = datagram_cut(&entry->datagram, &app->gatherer.shelf, &cut, fragments);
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
    return gather_sweep(&app->gatherer, turn->now);
}

static unsigned message(void *state, enum request request, uint64_t counters[MAX_COUNTERS])
{
    struct reassembly *app = state;
    if (request == REQUEST_OPEN)
        gather_forget(&app->gatherer);
    app->count.held = app->gatherer.held;
    app->count.timed_out = app->gatherer.timed_out;
    app->count.denied = app->gatherer.unclaimed;
    memcpy(counters, &app->count, sizeof app->count);
    return sizeof app->count / sizeof *counters;
}

static void destroy(void *state)
{
    struct reassembly *app = state;
    gather_destroy(&app->gatherer);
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
    app->serial = (uint32_t)(setup->seed >> 32);
    app->gatherer =
        (struct gatherer){.capacity = given.max_datagrams,
                          .seed = (uint32_t)setup->seed,
                          .timeouts_us = {given.ipv4_timeout_us, given.ipv6_timeout_us}};
    if (!gather_init(&app->gatherer, given.memory_kib)) {
        destroy(app);
        return STATUS_MEMORY;
    }
    setup->state = app;
    setup->gate_count = (uint16_t)(REASSEMBLY_GATES + given.exits);
    return STATUS_OK;
}

const struct app reassembly_app = {init, process, tick, message, destroy};
