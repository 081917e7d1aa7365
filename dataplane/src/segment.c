/*
 * Only the flags are taken from the switch. Offsets and lengths come from the frame itself, and
 * checksums are computed afresh, since a flow may have changed the header that the sender summed.
 */
#include "segment.h"

#include "packet.h"

enum { TCP_SEQUENCE = 4, TCP_FIN = 0x01, TCP_PSH = 0x08, TCP_CWR = 0x80 };

struct batch {
    struct host *host;
    uint64_t now;
    unsigned count;
    struct rte_mbuf *buffers[HOST_BURST];
};

static void flush(struct batch *batch)
{
    host_receive(batch->host, batch->buffers, batch->count, batch->now);
    batch->count = 0;
}

static void pass(struct batch *batch, struct rte_mbuf *buffer)
{
    batch->buffers[batch->count++] = buffer;
    if (batch->count == HOST_BURST)
        flush(batch);
}

/* Until an instance exists, neither do the pools that segments come from. */
static bool has_owner(const struct host *host, const struct rte_mbuf *buffer)
{
    uint16_t gate = gate_get(buffer);
    return gate < GATE_OUTPUT && host->owners[gate];
}

static bool is_as_flagged(struct packet *packet, const struct rte_mbuf *buffer)
{
    if (buffer->pkt_len != buffer->data_len || !packet_parse_buffer(packet, buffer) ||
        packet->fragment || !packet_l4_header(packet))
        return false;
    /* An extension header may change what the checksum covers. */
    if (packet->ipv6 && packet->l4 != packet->l3 + IPV6_SIZE)
        return false;
    uint64_t asked = buffer->ol_flags & RTE_MBUF_F_TX_TCP_SEG
                         ? RTE_MBUF_F_TX_TCP_CKSUM
                         : buffer->ol_flags & RTE_MBUF_F_TX_L4_MASK;
    return asked ==
           (packet->protocol == IPPROTO_TCP ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM);
}

static bool needs_cutting(const struct packet *packet, uint64_t flags, uint32_t mtu)
{
    return flags & RTE_MBUF_F_TX_TCP_SEG && packet->l3_length > mtu;
}

static void complete(const struct packet *packet, bool ip_header_too)
{
    /* Zero would read as a UDP checksum that was left out. */
    put16(packet->l4 + packet_l4_checksum_offset(packet), 1);
    packet_set_l4_checksum(packet);
    if (ip_header_too && !packet->ipv6)
        ipv4_set_checksum(packet->l3);
}

/* From 3.2 the switch may leave the header's checksum alone to the device, as for ICMP. */
static void complete_header(struct rte_mbuf *buffer)
{
    struct packet packet;
    if (packet_parse_buffer(&packet, buffer) && !packet.ipv6)
        ipv4_set_checksum(packet.l3);
}

/* The `index`th run of `most` bytes of the payload, with the headers that Linux would give it. */
static struct rte_mbuf *make_segment(const uint8_t *frame, const struct packet *whole,
                                     uint32_t index, uint32_t most)
{
    uint32_t tcp = packet_l4_header(whole), headers = (uint32_t)(whole->l4 - frame) + tcp;
    uint32_t offset = index * most, left = whole->l4_length - tcp - offset;
    uint32_t size = RTE_MIN(left, most);
    struct rte_mbuf *buffer = buffer_new(headers + size);
    if (!buffer)
        return nullptr;
    uint8_t *bytes = buffer_bytes(buffer);
    memcpy(bytes, frame, headers);
    memcpy(bytes + headers, frame + headers + offset, size);

    struct packet part = {.l3 = bytes + (whole->l3 - frame),
                          .l4 = bytes + (whole->l4 - frame),
                          .l4_length = tcp + size,
                          .protocol = IPPROTO_TCP,
                          .ipv6 = whole->ipv6};
    if (part.ipv6) {
        put16(part.l3 + IPV6_LENGTH, part.l4_length);
    } else {
        put16(part.l3 + IPV4_LENGTH, ipv4_header(part.l3) + part.l4_length);
        put16(part.l3 + IPV4_ID, get16(part.l3 + IPV4_ID) + index);
    }
    put32(part.l4 + TCP_SEQUENCE, get32(part.l4 + TCP_SEQUENCE) + offset);
    if (index)
        part.l4[TCP_FLAGS] &= (uint8_t)~TCP_CWR;
    if (size < left)
        part.l4[TCP_FLAGS] &= (uint8_t)~(TCP_FIN | TCP_PSH);
    complete(&part, true);
    return buffer;
}

static void cut(struct batch *batch, const uint8_t *frame, const struct packet *whole, uint32_t mtu)
{
    struct offload_counters *counters = &batch->host->offload;
    uint32_t payload = whole->l4_length - packet_l4_header(whole);
    uint32_t headers = whole->l3_length - payload;
    if (headers >= mtu) {
        counters->malformed++;
        return;
    }
    uint32_t most = mtu - headers, count = (payload + most - 1) / most;
    counters->segmented++;
    for (uint32_t index = 0; index < count; index++) {
        struct rte_mbuf *segment = make_segment(frame, whole, index, most);
        if (!segment) {
            counters->no_buffer += count - index;
            return;
        }
        counters->segments++;
        pass(batch, segment);
    }
}

void segment_receive(struct host *host, struct rte_mbuf **buffers, unsigned count, uint32_t mtu,
                     uint64_t now)
{
    struct batch batch = {.host = host, .now = now};
    for (unsigned at = 0; at < count; at++) {
        struct rte_mbuf *buffer = buffers[at];
        uint64_t flags = buffer->ol_flags;
        struct packet packet;
        if (!has_owner(host, buffer)) {
            pass(&batch, buffer);
        } else if (!(flags & (RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_L4_MASK))) {
            if (flags & RTE_MBUF_F_TX_IP_CKSUM)
                complete_header(buffer);
            pass(&batch, buffer);
        } else if (!is_as_flagged(&packet, buffer) ||
                   (buffer->data_len > LARGEST_FRAME && !needs_cutting(&packet, flags, mtu))) {
            host->offload.malformed++;
            buffer_free(buffer);
        } else if (needs_cutting(&packet, flags, mtu)) {
            cut(&batch, buffer_bytes(buffer), &packet, mtu);
            buffer_free(buffer);
        } else {
            complete(&packet, flags & (RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_IP_CKSUM));
            host->offload.checksummed++;
            pass(&batch, buffer);
        }
    }
    flush(&batch);
}
