/* The twin builds each segment from nothing, as a sender without offloads would. */
#include "offload_rig.h"

enum { FIN = 0x01, PSH = 0x08, ACK = 0x10, CWR = 0x80, PACKETS = 6 };

struct sending {
    struct shape shape;
    uint32_t sequence, options;
    uint8_t flags;
};

static uint8_t data[65000];
static struct queue wanted;
static struct offload_counters counted;

/* Bytes `offset` to `end` of the data. TCP options are the first bytes of the shape's payload. */
static struct frame part_of(const struct sending *sending, uint32_t offset, uint32_t end)
{
    struct shape shape = sending->shape;
    shape.payload = sending->options + end - offset;
    struct frame frame = build(&shape);
    memcpy(frame.bytes + frame.length - (end - offset), data + offset, end - offset);
    if (shape.tcp) {
        uint8_t *tcp = frame.bytes + shape_l4(&shape);
        put32(tcp + 4, sending->sequence + offset);
        tcp[12] = (uint8_t)((5 + sending->options / 4) << 4);
        tcp[13] = sending->flags & (ACK | (offset ? 0 : CWR));
        tcp[13] |= end == sending->shape.payload ? sending->flags & (FIN | PSH) : 0;
    }
    seal(&shape, frame);
    return frame;
}

static void expect_segments(struct sending sending, uint32_t most, uint64_t *buffers)
{
    counted.segmented++;
    for (uint32_t offset = 0; offset < sending.shape.payload; offset += most) {
        if (!*buffers) {
            counted.no_buffer++;
            continue;
        }
        --*buffers;
        counted.segments++;
        push(&wanted, part_of(&sending, offset, RTE_MIN(offset + most, sending.shape.payload)), 0);
        if (!sending.shape.ipv6)
            sending.shape.label = (sending.shape.label + 1) % 0x10000;
    }
}

static struct sending draw_sending(void)
{
    struct sending sending = {.shape = {.ttl = 64}};
    struct shape *shape = &sending.shape;
    shape->ipv6 = chance(50);
    shape->tcp = chance(80);
    shape->tags = (uint8_t)draw(3);
    shape->label = 0xffff - draw(60);
    sending.sequence = UINT32_MAX - draw(100000);
    sending.options = shape->tcp ? 4 * draw(11) : 0;
    sending.flags = (uint8_t)draw(256);
    return sending;
}

static struct rte_mbuf *next_packet(uint32_t mtu, uint64_t *buffers)
{
    struct sending sending = draw_sending();
    struct shape *shape = &sending.shape;
    bool large = shape->tcp && chance(70), flagged = large || chance(70);
    uint32_t most = mtu - (shape->ipv6 ? 40 : 20) - 20 - sending.options;
    shape->payload = draw(most + 1);
    if (large)
        shape->payload = chance(50) ? draw(sizeof data) : most * (1 + draw(3)) + draw(3) - 1;

    struct frame frame = part_of(&sending, 0, shape->payload);
    uint8_t *checksum = frame.bytes + shape_l4(shape) + (shape->tcp ? 16 : 6);
    uint64_t flags = shape->tcp ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM;
    uint32_t input = chance(5); /* no instance owns input 1 */
    bool header_only = false;
    if (input) {
        flags |= RTE_MBUF_F_TX_TCP_SEG;
    } else if (!flagged) {
        flags = 0;
        ++*checksum;
        push(&wanted, frame_copy(frame.bytes, frame.length), 0);
        header_only = !shape->ipv6 && chance(50);
    } else if (chance(5)) {
        frame.length--;
        counted.malformed++;
    } else if (!large && chance(5)) {
        flags ^= RTE_MBUF_F_TX_L4_MASK & ~(shape->tcp ? 0 : RTE_MBUF_F_TX_SCTP_CKSUM);
        counted.malformed++;
    } else if (shape->payload > most) {
        expect_segments(sending, most, buffers);
    } else {
        push(&wanted, frame_copy(frame.bytes, frame.length), 0);
        counted.checksummed++;
    }
    if (flags && frame.bytes + frame.length >= checksum + 2)
        put16(checksum, chance(50) ? 0 : draw(0x10000));
    if ((large || header_only) && !shape->ipv6)
        put16(frame.bytes + shape_l3(shape) + 10, 0);
    struct rte_mbuf *buffer = buffer_for(input, frame);
    buffer->ol_flags = flags | (large ? RTE_MBUF_F_TX_TCP_SEG : 0);
    buffer->ol_flags |= header_only ? RTE_MBUF_F_TX_IP_CKSUM : 0;
    free(frame.bytes);
    return buffer;
}

static void scenario(void)
{
    start_echo();
    counted = (struct offload_counters){};
    for (size_t at = 0; at < sizeof data; at++)
        data[at] = (uint8_t)draw(256);
    uint32_t mtu = chance(50) ? 1500 : 576 + draw(925);
    uint64_t buffers = buffers_left = chance(20) ? draw(100) : UINT64_MAX;
    struct rte_mbuf *burst[PACKETS];
    for (unsigned at = 0; at < PACKETS; at++)
        burst[at] = next_packet(mtu, &buffers);
    segment_receive(&host, burst, PACKETS, mtu, now);

    struct frame got;
    for (uint32_t output = 0; take(&output, &got);) {
        struct frame twin = pop(&wanted).frame;
        CHECK(frames_equal(got, twin));
        free(got.bytes);
        free(twin.bytes);
    }
    CHECK(!queued(&wanted));
    CHECK(!memcmp(&counted, &host.offload, sizeof counted));
    queue_free(&wanted);
    stop_apps();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 400);
}
