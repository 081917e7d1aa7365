/*
 * Random bytes never pass a cookie. So each step answers the last segment that one end got, with
 * the fuzzer's data, options and errors in its numbers, and the frame is then damaged.
 */
#include "l7_wire.h"
#include "script.h"

enum { MAX_STEPS = 60, LONGEST_DATA = 8000 };

static const char *const PHRASES[] = {
    "GET / HTTP/1.1\r\n\r\n",
    "GET /api.json HTTP/1.1\r\n",
    "GET http://",
    " HTTP/1.1\r\n",
    "Host: ",
    "Host: a.static.example:80\r\n",
    "[::1]",
    "\r\n",
    "\n\n",
    "Connection: keep-alive\r\n",
    "HTTP/1.1 204 \r\n\r\n",
    "HTTP/1.1 200 \r\nContent-Length: 1",
    "HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n1",
};
static const uint8_t FLAGS[] = {TCP_ACK,           TCP_ACK, TCP_ACK,           TCP_ACK | TCP_FIN,
                                TCP_SYN | TCP_ACK, TCP_RST, TCP_RST | TCP_ACK, TCP_SYN};
static const uint8_t zeros[LONGEST_DATA];
static struct wire last[2];

static uint32_t next_data(uint8_t *data)
{
    uint32_t length = 0;
    for (unsigned parts = next_byte() % 8; parts; parts--) {
        uint8_t pick = next_byte();
        const char *phrase = PHRASES[pick % RTE_DIM(PHRASES)];
        uint32_t size = pick < 192 ? (uint32_t)strlen(phrase) : pick < 248 ? 1 : LONGEST_DATA / 7;
        uint8_t filler = pick < 192 ? 0 : next_byte();
        for (uint32_t at = 0; at < size; at++)
            data[length++] = pick < 192 ? (uint8_t)phrase[at] : filler;
    }
    return length;
}

static struct frame next_frame(enum direction direction, uint8_t how)
{
    static uint8_t data[LONGEST_DATA];
    uint8_t bits = next_byte();
    if (how % 8 == 7)
        return too_big(&last[!direction], (uint16_t)(bits * 8));
    struct wire wire = answer_to(&last[!direction], FLAGS[bits % 8]);
    wire.data = data;
    wire.length = next_data(data);
    wire.stamped ^= bits >> 3 & 1;
    if (wire.flags & TCP_SYN) {
        wire.mss = (uint16_t)(next_byte() * 40);
        wire.scale = next_byte() % 18;
        wire.sack = bits & 16;
        wire.from_port += direction == FORWARD ? bits >> 5 : 0;
    } else if (bits & 16) {
        wire.block[0] = next_byte();
    }
    if (how % 8 > 4) {
        wire.seq += (uint32_t)(int8_t)next_byte();
        wire.ack += (uint32_t)(int8_t)next_byte();
        wire.window = next_byte();
    }
    struct frame frame = frame_of(&wire);
    damage(frame, how % 8 == 4 ? next_byte() : 0);
    return frame;
}

/* Only what is sound can be answered. */
static void note_sent(void)
{
    enum direction direction = FORWARD;
    struct packet packet;
    for (struct frame frame; take_sent(&direction, &frame); free(frame.bytes)) {
        if (parse(&packet, frame) && packet.protocol == IPPROTO_TCP && packet_l4_header(&packet) &&
            packet_l4_checksum_right(&packet) && (packet.ipv6 || ipv4_checksum_right(packet.l3))) {
            last[direction] = wire_of(frame);
            last[direction].length = RTE_MIN(last[direction].length, (uint32_t)LONGEST_DATA);
            last[direction].data = zeros;
        }
    }
}

static void push_damaged_state(void)
{
    uint8_t piece[MODULE_CHUNK];
    size_t size = sfc_nfp_module.pull(module_state(), now, &(uint64_t){}, piece);
    for (unsigned changes = next_byte() % 4; size && changes; changes--)
        piece[next_byte() % size] = next_byte();
    sfc_nfp_module.push(module_state(), now, piece, size);
}

/* In a buffer of its own size, where ASan sees any overrun. Its pieces must not matter. */
static void read_head(const uint8_t *data, uint32_t size)
{
    static const char start[] = "GET / HTTP/1.1\r\nHost:";
    uint32_t kept = size % sizeof start, length = kept + size;
    uint8_t *bytes = malloc(length + CLOSE_SIZE);
    CHECK(bytes);
    memcpy((uint8_t *)memcpy(bytes, start, kept) + kept, data, size);
    struct frame exact = frame_copy(bytes, length);
    struct head whole = {}, bit_by_bit = {}, closing = {};
    enum outcome outcome = http_read(&whole, exact.bytes, length), again = HEAD_PARTIAL;
    for (uint32_t some = 1; some <= length && again == HEAD_PARTIAL; some++)
        again = http_read(&bit_by_bit, exact.bytes, some);
    CHECK(outcome == again && whole.scanned == bit_by_bit.scanned);
    if (outcome == HEAD_WHOLE) {
        http_ask_to_close(&whole, bytes, length);
        CHECK(http_read(&closing, bytes, length + CLOSE_SIZE) == HEAD_WHOLE);
        CHECK(closing.line == whole.line + CLOSE_SIZE && closing.host.at == whole.host.at);
    }
    free(exact.bytes);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_head(data, (uint32_t)size);
    start_script(data, size);
    uint8_t kind = next_byte();
    start_balancer(2, kind & (KEEPS_ALIVE | DIRECT | HAS_MACS));
    if (kind >= 240) {
        fuzz_module(data + 1, size - 1);
        return 0;
    }
    last[FORWARD] = syn_from(1, kind & 16);
    last[FORWARD].stamped = last[FORWARD].sack = kind & 32;
    last[FORWARD].scale = kind & 64 ? 9 : 0;
    send_wire(FORWARD, &last[FORWARD]);
    note_sent();
    for (unsigned step = 0; step < MAX_STEPS && script_left; step++) {
        uint8_t how = next_byte();
        now += how >> 5 == 7 ? 20 * SECOND : (how >> 5) * SECOND / 8;
        if (how % 32 == 31)
            push_damaged_state();
        struct frame frame = next_frame(how >> 3 & 1, how);
        buffers_left = how % 32 == 30 ? 1 : UINT64_MAX;
        judge(how >> 3 & 1, frame);
        free(frame.bytes);
        note_sent();
    }
    stop_apps();
    return 0;
}
