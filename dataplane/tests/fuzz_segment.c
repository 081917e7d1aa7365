/* The input gives flags and an MTU, then either a raw frame or a shape and the damage done to it.
 */
#include "offload_rig.h"

enum { PREAMBLE = 6, FLAGS_SHIFT = 50 /* TSO, the L4 checksum's kind and IP's follow from here */ };

static struct frame frame_of(const uint8_t *data, size_t size)
{
    uint8_t bits = data[3];
    if (bits & 128)
        return frame_copy(data + PREAMBLE, (uint32_t)size - PREAMBLE);
    struct frame frame = build(&(struct shape){.ipv6 = bits & 1,
                                               .tcp = bits & 2,
                                               .tags = bits >> 2 & 3,
                                               .payload = get16(data + 4) % 65000 >> (bits >> 4)});
    for (size_t at = PREAMBLE; at + 1 < size; at += 2)
        frame.bytes[data[at] % frame.length] = data[at + 1];
    return frame;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < PREAMBLE)
        return 0;
    start_echo();
    uint32_t mtu = 68 + get16(data + 1) % 1433;
    struct frame frame = frame_of(data, size);
    struct rte_mbuf *buffer = buffer_for(0, frame);
    free(frame.bytes);
    uint64_t flags = buffer->ol_flags = (uint64_t)(data[0] & 31) << FLAGS_SHIFT;
    buffers_left = data[0] & 128 ? data[0] >> 5 & 3 : UINT64_MAX;
    segment_receive(&host, &buffer, 1, mtu, now);
    for (uint32_t output = 0; take(&output, &frame); free(frame.bytes)) {
        struct packet packet = {};
        if (flags & (RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_L4_MASK))
            CHECK(parse(&packet, frame) && packet_l4_checksum_right(&packet));
        if (flags & RTE_MBUF_F_TX_TCP_SEG)
            CHECK(packet.l3_length <= mtu && (packet.ipv6 || ipv4_checksum_right(packet.l3)));
    }
    stop_apps();
    return 0;
}
