#include "tcp.h"

#include <rte_ip.h>

enum { OPTION_END, OPTION_NOP, OPTION_MSS, OPTION_SCALE, OPTION_SACK, OPTION_BLOCKS };
enum { OPTION_STAMPS = 8, OPTIONS_SIZE = 40, BLOCK_SIZE = 8, OWN_TTL = 64 };
enum { TCP_CHECKSUM_AT = 16, ICMP_CHECKSUM_AT = 2, ECN_BITS = 3 };

struct end end_of(const struct packet *packet, enum side side)
{
    struct end end = {.port = get16(packet->l4 + (size_t)side * 2)};
    if (packet->ipv6)
        memcpy(end.address, address_at(packet, side), 16);
    else
        memcpy(end.address, address_at(packet, side), 4);
    return end;
}

void set_address(const struct packet *packet, enum side side, const uint8_t *address)
{
    uint8_t *at = address_at(packet, side);
    if (packet->ipv6) {
        memcpy(at, address, 16);
    } else {
        put16_checksummed(at, get16(address), packet->l3 + IPV4_CHECKSUM);
        put16_checksummed(at + 2, get16(address + 2), packet->l3 + IPV4_CHECKSUM);
    }
}

void set_end(const struct packet *packet, enum side side, const struct end *end)
{
    set_address(packet, side, end->address);
    put16(packet->l4 + (size_t)side * 2, end->port);
}

uint16_t covered_sum(const struct packet *packet, uint32_t length)
{
    uint32_t addresses = packet->protocol == IPPROTO_ICMP ? 0 : 2 * packet_address_size(packet);
    uint32_t sum = rte_raw_cksum(packet_addresses(packet), addresses);
    return rte_be_to_cpu_16(sum_fold(sum + rte_raw_cksum(packet->l4, length)));
}

void reseal(const struct packet *packet, uint32_t length, uint16_t earlier)
{
    bool tcp = packet->protocol == IPPROTO_TCP;
    uint8_t *field = packet->l4 + (tcp ? TCP_CHECKSUM_AT : ICMP_CHECKSUM_AT);
    uint32_t sum = (uint32_t)(uint16_t)~get16(field) + (uint16_t)~earlier;
    put16(field, (uint16_t)~sum_fold(sum + covered_sum(packet, length)));
}

static void read_option(struct tcp *tcp, uint8_t *option)
{
    uint8_t kind = option[0], size = option[1];
    if (kind == OPTION_STAMPS && size == 10) {
        tcp->stamps = option;
        tcp->stamp = get32(option + 2);
        tcp->echo = get32(option + 6);
        tcp->terms.stamps = 1;
    } else if (kind == OPTION_BLOCKS && size % BLOCK_SIZE == 2) {
        tcp->blocks = option;
    } else if (kind == OPTION_MSS && size == 4) {
        tcp->terms.mss = get16(option + 2);
    } else if (kind == OPTION_SCALE && size == 3) {
        tcp->terms.scales = 1;
        tcp->terms.scale = RTE_MIN(option[2], (uint8_t)LARGEST_SCALE);
    } else if (kind == OPTION_SACK && size == 2) {
        tcp->terms.sack = 1;
    }
}

bool tcp_parse(struct tcp *tcp, struct visit *visit)
{
    uint8_t *l4 = visit->packet.l4, *end = l4 + visit->header;
    *tcp = (struct tcp){
        .visit = visit,
        .seq = get32(l4 + TCP_SEQ_AT),
        .ack = get32(l4 + TCP_ACK_AT),
        .window = get16(l4 + TCP_WINDOW_AT),
        .flags = l4[TCP_FLAGS],
        .terms.mss = visit->packet.ipv6 ? 1220 : 536,
        .data = end,
        .length = visit_payload_length(visit),
    };
    for (uint8_t *at = l4 + TCP_SIZE; at < end && *at != OPTION_END;) {
        if (*at == OPTION_NOP) {
            at++;
            continue;
        }
        if (end - at < 2 || at[1] < 2 || at[1] > end - at)
            return false;
        read_option(tcp, at);
        at += at[1];
    }
    return true;
}

bool tcp_intact(const struct tcp *tcp)
{
    const struct packet *packet = &tcp->visit->packet;
    return (packet->ipv6 || ipv4_checksum_right(packet->l3)) && packet_l4_checksum_right(packet);
}

void tcp_remove_option(uint8_t *option)
{
    memset(option, OPTION_NOP, option[1]);
}

/* Begins an option, padded in front to whole words. Gives the place of its value. */
static uint8_t *add_option(uint8_t *options, uint32_t *used, uint8_t kind, uint32_t size)
{
    uint32_t padding = -size % 4;
    uint8_t *at = (uint8_t *)memset(options + *used, OPTION_NOP, padding) + padding;
    at[0] = kind;
    at[1] = (uint8_t)size;
    *used += padding + size;
    return at + 2;
}

static uint32_t write_options(uint8_t options[OPTIONS_SIZE], const struct draft *draft)
{
    uint32_t used = 0;
    if (draft->offer.mss)
        put16(add_option(options, &used, OPTION_MSS, 4), draft->offer.mss);
    if (draft->offer.scales)
        *add_option(options, &used, OPTION_SCALE, 3) = draft->offer.scale;
    if (draft->offer.sack)
        add_option(options, &used, OPTION_SACK, 2);
    if (draft->stamped) {
        uint8_t *value = add_option(options, &used, OPTION_STAMPS, 10);
        put32(value, draft->stamp);
        put32(value + 4, draft->echo);
    }
    if (draft->blocks) {
        uint32_t size = RTE_MIN(draft->blocks[1] - 2U, 3U * BLOCK_SIZE);
        memcpy(add_option(options, &used, OPTION_BLOCKS, 2 + size), draft->blocks + 2, size);
    }
    return used;
}

/* All that comes before TCP's sequence number. */
static void write_ends(const struct packet *made, uint8_t *frame, const struct visit *model,
                       bool back)
{
    const struct packet *packet = &model->packet;
    uint32_t tos = packet_tos(packet) & ~(uint32_t)ECN_BITS;
    memcpy(frame, model->frame, (size_t)(made->l3 - frame));
    if (back) {
        memcpy(frame, model->frame + MAC_SIZE, MAC_SIZE);
        memcpy(frame + MAC_SIZE, model->frame, MAC_SIZE);
    }
    memset(made->l3, 0, (size_t)(made->l4 - made->l3) + TCP_SIZE);
    if (made->ipv6) {
        put32(made->l3, 6U << 28 | tos << 20);
        put16(made->l3 + IPV6_LENGTH, made->l4_length);
        made->l3[IPV6_NEXT] = IPPROTO_TCP;
    } else {
        put32(made->l3, 0x45U << 24 | tos << 16 | (IPV4_SIZE + made->l4_length));
        put16(made->l3 + IPV4_FRAGMENT, IPV4_DF);
        made->l3[IPV4_PROTOCOL] = IPPROTO_TCP;
    }
    *packet_ttl(made) = back ? OWN_TTL : *packet_ttl(packet);
    for (enum side side = SOURCE; side <= DESTINATION; side++) {
        struct end end = end_of(packet, back ? !side : side);
        set_end(made, side, &end);
    }
}

void tcp_send(struct module_turn *turn, const struct tcp *model, enum direction direction,
              struct draft draft, uint32_t mss)
{
    const struct visit *visit = model->visit;
    uint8_t options[OPTIONS_SIZE];
    uint32_t size = write_options(options, &draft), header = TCP_SIZE + size, done = 0;
    uint32_t l3 = (uint32_t)(visit->packet.l3 - visit->frame);
    uint32_t l4 = l3 + (visit->packet.ipv6 ? IPV6_SIZE : IPV4_SIZE);
    do {
        uint32_t part = RTE_MIN(draft.length - done, RTE_MAX(mss, (uint32_t)LEAST_MSS) - size);
        uint8_t *frame = turn->send(turn, direction, l4 + header + part);
        if (!frame)
            return;
        struct packet made = {
            .l3 = frame + l3,
            .l4 = frame + l4,
            .l4_length = header + part,
            .protocol = IPPROTO_TCP,
            .ipv6 = visit->packet.ipv6,
        };
        write_ends(&made, frame, visit, direction != turn->direction);
        put32(made.l4 + TCP_SEQ_AT, draft.seq + done);
        put32(made.l4 + TCP_ACK_AT, draft.ack);
        made.l4[12] = (uint8_t)(header / 4 << 4);
        bool last = done + part == draft.length;
        made.l4[TCP_FLAGS] = last ? draft.flags : draft.flags & ~(TCP_FIN | TCP_PSH);
        put16(made.l4 + TCP_WINDOW_AT, draft.window);
        memcpy(made.l4 + TCP_SIZE, options, size);
        if (part)
            memcpy(made.l4 + header, draft.data + done, part);
        packet_set_l4_checksum(&made);
        if (!made.ipv6)
            ipv4_set_checksum(made.l3);
        done += part;
    } while (done < draft.length);
}

void tcp_reset(struct module_turn *turn, const struct tcp *tcp)
{
    if ((tcp->flags & (TCP_ACK | TCP_RST)) == TCP_ACK)
        tcp_send(turn, tcp, !turn->direction, (struct draft){.seq = tcp->ack, .flags = TCP_RST}, 0);
}
