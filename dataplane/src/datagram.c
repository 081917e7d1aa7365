/*
 * rte_ip_frag does not fit here. It takes at most RTE_LIBRTE_IP_FRAG_MAX_FRAG (8) fragments, keeps
 * the switch's own buffers, forgets where the fragments were cut, and drops a whole datagram for a
 * duplicate that Linux ignores.
 */
#include "datagram.h"

#include <rte_jhash.h>

enum { ECN_MASK = 3, ECN_NONE = 0, ECN_CONGESTED = 3, OFFSET_UNIT = 8, LARGEST_LENGTH = 65535 };
enum { VID_MASK = 0xfff };
enum { OPTION_END = 0, OPTION_NOP = 1, OPTION_COPIED = 0x80 };

struct fragment fragment_of(const struct packet *packet)
{
    if (packet->ipv6) {
        const uint8_t *header = packet->l4 - IPV6_FRAGMENT_SIZE;
        return (struct fragment){get32(header + 4), get16(header + 2) & ~7U, header[3] & 1};
    }
    uint16_t field = get16(packet->l3 + IPV4_FRAGMENT);
    return (struct fragment){get16(packet->l3 + IPV4_ID), (field & 0x1fffU) * OFFSET_UNIT,
                             field & IPV4_MF};
}

/* Learns the datagram's length from a fragment's. IPv4 and IPv6 punish different faults harder. */
static enum outcome measure(struct datagram *datagram, struct fragment fragment, uint32_t *end)
{
    enum outcome inconsistent = datagram->ipv6 ? OUTCOME_BAD_FRAGMENT : OUTCOME_BAD_DATAGRAM;
    if (datagram->ipv6 && *end > LARGEST_LENGTH)
        return OUTCOME_BAD_FRAGMENT;
    if (fragment.more) {
        if (datagram->ipv6 && *end % OFFSET_UNIT)
            return OUTCOME_STRAY;
        *end -= *end % OFFSET_UNIT;
    } else if (*end < datagram->length) {
        return inconsistent;
    }
    if (datagram->last_in && *end > datagram->length)
        return inconsistent;
    datagram->last_in |= !fragment.more;
    datagram->length = RTE_MAX(datagram->length, *end);
    return *end == fragment.offset ? inconsistent : OUTCOME_KEPT;
}

/* Linux calls a fragment a duplicate if it lies within one run of pieces that arrived in order. */
static enum outcome find_place(const struct datagram *datagram, const struct piece *pieces,
                               const struct piece *new, uint32_t *previous)
{
    *previous = datagram->last;
    if (datagram->last == NO_FRAME || new->offset >= pieces[datagram->last].end)
        return OUTCOME_KEPT;
    uint32_t at = datagram->first;
    for (*previous = NO_FRAME; pieces[at].end <= new->offset; at = pieces[at].next)
        *previous = at;
    if (new->end <= pieces[at].offset)
        return OUTCOME_KEPT;
    if (new->offset < pieces[at].offset)
        return OUTCOME_BAD_DATAGRAM;
    while (pieces[at].next != NO_FRAME && pieces[pieces[at].next].continues)
        at = pieces[at].next;
    return new->end <= pieces[at].end ? OUTCOME_DUPLICATE : OUTCOME_BAD_DATAGRAM;
}

static void link_piece(struct datagram *datagram, struct piece *pieces, uint32_t frame,
                       uint32_t previous)
{
    uint32_t *link = previous == NO_FRAME ? &datagram->first : &pieces[previous].next;
    pieces[frame].next = *link;
    *link = frame;
    if (previous == datagram->last) {
        pieces[frame].continues =
            previous != NO_FRAME && pieces[previous].end == pieces[frame].offset;
        datagram->last = frame;
    }
    datagram->piece_count++;
    datagram->received += pieces[frame].end - pieces[frame].offset;
}

enum outcome datagram_add(struct datagram *datagram, struct shelf *shelf,
                          const struct rte_mbuf *buffer, const struct packet *packet)
{
    const uint8_t *bytes = buffer_bytes(buffer);
    struct fragment fragment = fragment_of(packet);
    struct piece piece = {.offset = fragment.offset,
                          .end = fragment.offset + packet->l4_length,
                          .data = (uint16_t)(packet->l4 - bytes)};
    uint32_t previous = NO_FRAME;
    datagram->ipv6 = packet->ipv6;
    enum outcome outcome = measure(datagram, fragment, &piece.end);
    if (outcome == OUTCOME_KEPT)
        outcome = find_place(datagram, shelf->pieces, &piece, &previous);
    if (outcome != OUTCOME_KEPT)
        return outcome;
    uint32_t frame =
        datagram->piece_count < MAX_PIECES ? store_put(&shelf->store, buffer) : NO_FRAME;
    if (frame == NO_FRAME)
        return OUTCOME_NO_ROOM;
    shelf->pieces[frame] = piece;
    link_piece(datagram, shelf->pieces, frame, previous);

    uint32_t size = (uint32_t)(packet->l4 - packet->l3) + piece.end - piece.offset;
    datagram->largest = RTE_MAX(datagram->largest, size);
    if (!packet->ipv6 && get16(packet->l3 + IPV4_FRAGMENT) & IPV4_DF)
        datagram->largest_df = RTE_MAX(datagram->largest_df, size);
    datagram->ecn_seen |= (uint8_t)(1U << (packet_tos(packet) & ECN_MASK));
    if (!piece.offset) {
        datagram->l3 = (uint16_t)(packet->l3 - bytes);
        datagram->next = (uint16_t)(packet->next - bytes);
    }
    bool complete = datagram->last_in && datagram->received == datagram->length;
    return complete ? OUTCOME_COMPLETE : OUTCOME_KEPT;
}

void datagram_clear(struct datagram *datagram, struct shelf *shelf)
{
    for (uint32_t at = datagram->first; at != NO_FRAME; at = shelf->pieces[at].next)
        store_drop(&shelf->store, at);
    *datagram = (struct datagram){};
}

/* The IP headers that every fragment repeats. */
static uint32_t header_size(const struct datagram *datagram, const struct shelf *shelf)
{
    return shelf->pieces[datagram->first].data - datagram->l3 -
           (datagram->ipv6 ? IPV6_FRAGMENT_SIZE : 0U);
}

uint32_t datagram_assemble(const struct datagram *datagram, const struct shelf *shelf,
                           uint8_t frame[LARGEST_DATAGRAM])
{
    uint32_t header = header_size(datagram, shelf), total = header + datagram->length;
    uint32_t length_field = total - (datagram->ipv6 ? IPV6_SIZE : 0);
    bool mixed_ecn = datagram->ecn_seen & 1 << ECN_NONE && datagram->ecn_seen != 1 << ECN_NONE;
    if (length_field > LARGEST_LENGTH || mixed_ecn)
        return 0;

    uint8_t *l3 = frame + datagram->l3;
    uint8_t congested = datagram->ecn_seen & 1 << ECN_CONGESTED ? ECN_CONGESTED : 0;
    store_read(&shelf->store, datagram->first, 0, shelf->pieces[datagram->first].data, frame);
    if (datagram->ipv6) {
        frame[datagram->next] = l3[header];
        l3[1] |= (uint8_t)(congested << 4);
        put16(l3 + IPV6_LENGTH, length_field);
    } else {
        l3[1] |= congested;
        put16(l3 + IPV4_LENGTH, length_field);
        put16(l3 + IPV4_FRAGMENT, datagram_may_be_cut_smaller(datagram) ? 0 : IPV4_DF);
    }
    for (uint32_t at = datagram->first; at != NO_FRAME; at = shelf->pieces[at].next) {
        const struct piece *piece = &shelf->pieces[at];
        store_read(&shelf->store, at, piece->data, piece->end - piece->offset,
                   l3 + header + piece->offset);
    }
    return datagram->l3 + total;
}

/* Options without the copy flag belong in the first fragment only. */
static void blank_options(uint8_t *l3)
{
    uint32_t end = ipv4_header(l3);
    for (uint32_t at = IPV4_SIZE; at + 1 < end && l3[at] != OPTION_END;) {
        uint32_t size = l3[at] == OPTION_NOP ? 1 : l3[at + 1];
        if (l3[at] != OPTION_NOP && (size < 2 || at + size > end))
            return;
        if (!(l3[at] & OPTION_COPIED))
            memset(l3 + at, OPTION_NOP, size);
        at += size;
    }
}

static struct rte_mbuf *make_fragment(const struct datagram *datagram, const struct cut *cut,
                                      uint32_t header, uint32_t offset, uint32_t end)
{
    bool more = end < datagram->length;
    /* An atomic IPv6 fragment leaves as a whole packet. */
    uint32_t extra = datagram->ipv6 && (offset || more) ? IPV6_FRAGMENT_SIZE : 0;
    uint32_t total = header + extra + end - offset;
    struct rte_mbuf *buffer = buffer_new(cut->l2_size + total);
    if (!buffer)
        return nullptr;
    uint8_t *l3 = buffer_bytes(buffer) + cut->l2_size;
    memcpy(buffer_bytes(buffer), cut->l2, cut->l2_size);
    memcpy(l3, cut->whole->l3, header);
    memcpy(l3 + header + extra, cut->whole->l3 + header + offset, end - offset);
    if (!datagram->ipv6) {
        put16(l3 + IPV4_LENGTH, total);
        uint32_t df = cut->keeps_df ? get16(l3 + IPV4_FRAGMENT) : 0;
        put16(l3 + IPV4_FRAGMENT, df | (more ? IPV4_MF : 0) | offset / OFFSET_UNIT);
        if (offset)
            blank_options(l3);
        ipv4_set_checksum(l3);
    } else if (extra) {
        uint8_t *next = l3 + datagram->next - datagram->l3;
        put16(l3 + IPV6_LENGTH, total - IPV6_SIZE);
        put32(l3 + header, (uint32_t)*next << 24 | offset | more);
        put32(l3 + header + 4, cut->ipv6_id);
        *next = IPPROTO_FRAGMENT;
    }
    return buffer;
}

/* Linux keeps the old boundaries if every piece fits, and otherwise fills each fragment. */
static uint32_t new_piece_size(const struct datagram *datagram, const struct shelf *shelf,
                               uint32_t mtu)
{
    uint32_t headers = shelf->pieces[datagram->first].data - datagram->l3;
    uint32_t room = RTE_MIN(mtu, datagram->largest) - headers;
    for (uint32_t at = datagram->first; at != NO_FRAME; at = shelf->pieces[at].next)
        if (shelf->pieces[at].end - shelf->pieces[at].offset > room)
            return room;
    return 0;
}

unsigned datagram_cut(const struct datagram *datagram, const struct shelf *shelf,
                      const struct cut *cut, struct rte_mbuf *fragments[MAX_PIECES])
{
    uint32_t header = header_size(datagram, shelf), piece = datagram->first;
    uint32_t room = new_piece_size(datagram, shelf, cut->mtu);
    unsigned count = 0;
    for (uint32_t offset = 0, end = 0; offset < datagram->length; offset = end) {
        if (room) {
            end = datagram->length - offset <= room ? datagram->length
                                                    : offset + room - room % OFFSET_UNIT;
        } else {
            end = shelf->pieces[piece].end;
            piece = shelf->pieces[piece].next;
        }
        struct rte_mbuf *fragment =
            count < MAX_PIECES ? make_fragment(datagram, cut, header, offset, end) : nullptr;
        if (!fragment) {
            while (count)
                buffer_free(fragments[--count]);
            return 0;
        }
        fragments[count++] = fragment;
    }
    return count;
}

struct datagram_key datagram_key_of(const struct rte_mbuf *buffer, const struct packet *packet)
{
    const uint8_t *frame = buffer_bytes(buffer);
    struct datagram_key key = {.id = fragment_of(packet).id,
                               .ipv6 = packet->ipv6,
                               .protocol = packet->ipv6 ? 0 : packet->protocol};
    memcpy(key.addresses, packet_addresses(packet), (size_t)2 * packet_address_size(packet));
    for (size_t tag = 0; frame + L2_SIZE + tag * TAG_SIZE < packet->l3; tag++)
        key.vlans[tag] = get16(frame + L2_SIZE + tag * TAG_SIZE) & VID_MASK;
    return key;
}

uint32_t datagram_hash(const struct datagram_key *key, uint32_t seed)
{
    /* Senders choose the keys, and those that collide under CRC do so whatever its seed. */
    return rte_jhash_32b((const uint32_t *)key, sizeof *key / 4, seed);
}
