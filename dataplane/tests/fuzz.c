/*
 * One libFuzzer target for each app and for the control gate; FUZZ names it. The input is a script.
 * Each step takes raw bytes, a well-formed packet or something that the app sent, damages it, and
 * feeds it to a gate. So the fuzzer gets past checksums, stamps and tickets.
 */
#include "control.h"
#include "harness.h"
#include "hold.h"
#include "join.h"
#include "reassembly.h"
#include "script.h"
#include "window.h"

enum { KEPT = 4, MAX_STEPS = 200, TARGET_CONTROL = 0 };

static struct frame sent[KEPT];
static uint32_t sent_from[KEPT], sent_count;
static struct control control;

/* An ICMP error that quotes the start of `cause`. */
static struct frame error_about(struct frame cause)
{
    struct packet packet;
    if (!parse(&packet, cause))
        return frame_copy(cause.bytes, cause.length);
    uint32_t most = next_byte();
    struct shape shape = {.ipv6 = packet.ipv6, .payload = RTE_MIN(packet.l3_length, most)};
    struct frame error = build(&shape);
    uint8_t *l4 = error.bytes + shape_l4(&shape);
    error.bytes[ETHERNET_SIZE + (shape.ipv6 ? IPV6_NEXT : IPV4_PROTOCOL)] = shape.ipv6 ? 58 : 1;
    l4[0] = 3;
    memcpy(l4 + 8, packet.l3, shape.payload);
    return error;
}

static struct frame next_request(void)
{
    uint8_t bytes[ETHERNET_SIZE + sizeof(struct control_header) + MAX_PARAMETERS] = {};
    struct control_header header = {CONTROL_VERSION, .base = GATE_FIRST};
    header.operation = next_byte() % (OPERATION_PUSH + 1);
    header.code = next_byte() % (APP_PASS + 1);
    header.base += next_byte() % 8;
    header.parameter_size = 4 * (next_byte() % 32);
    put16(bytes + MACS_SIZE, ETH_TYPE_LOCAL);
    memcpy(bytes + ETHERNET_SIZE, &header, sizeof header);
    for (unsigned at = 0; at < header.parameter_size; at += 4)
        bytes[ETHERNET_SIZE + sizeof header + at] = next_byte();
    return frame_copy(bytes, ETHERNET_SIZE + sizeof header + header.parameter_size);
}

static uint32_t recent(uint8_t kind)
{
    return (sent_count - 1 - kind / 8U) % KEPT;
}

static struct frame next_frame(uint8_t kind)
{
    struct frame old = sent[recent(kind)];
    if (kind % 8 == 0)
        return next_raw();
    if (FUZZ == TARGET_CONTROL)
        return next_request();
    if (kind % 8 <= 2 && old.bytes)
        return frame_copy(old.bytes, old.length);
    if (kind % 8 == 3 && old.bytes)
        return error_about(old);
    if (kind % 8 <= 5)
        return next_fragment();
    struct shape shape = next_shape();
    return build(&shape);
}

static void start(void)
{
    static const struct window_parameters window = {8, 4, 4, 1000, 1000, 2};
    static const struct reassembly_parameters reassembly = {16, 3, 200, 90000, 90000, 20000, 1};
    struct join_parameters join = {4, 200, 50000, 2, {{0}}};
    switch (FUZZ) {
    case APP_WINDOW:
        start_app(&window_app, &window, sizeof window);
        break;
    case APP_JOIN:
        join.branches[0].flags = next_byte() % 4;
        join.branches[1].flags = next_byte() % 4;
        uint8_t writer = next_byte() % 2;
        join.branches[writer].writes = next_byte() & WRITES_ALL;
        start_app(&join_app, &join, offsetof(struct join_parameters, branches[2]));
        break;
    case APP_REASSEMBLY:
        start_app(&reassembly_app, &reassembly, sizeof reassembly);
        break;
    case APP_HOLD:
        start_app(&hold_app, &(struct hold_parameters){4}, sizeof(struct hold_parameters));
        break;
    default:
        host.control = &control;
        sem_init(&control.wake, 0, 0);
    }
}

static void collect(void)
{
    struct frame frame;
    if (host.control)
        control_work(&control);
    tick();
    for (uint32_t output = 0; take(&output, &frame); sent_count++) {
        free(sent[sent_count % KEPT].bytes);
        sent[sent_count % KEPT] = frame;
        sent_from[sent_count % KEPT] = output;
    }
}

/* Left to chance, a frame would rarely go back to the gate that expects it. */
static uint32_t input_for(uint8_t kind, uint8_t gate)
{
    if (FUZZ == TARGET_CONTROL)
        return 2 * GATE_OUTPUT + GATE_CONTROL - BASE;
    if (kind % 8 == 1 || kind % 8 == 3)
        return sent_from[recent(kind)] + (kind % 8 == 3 || FUZZ == APP_REASSEMBLY);
    return kind % 8 >= 4 && gate % 2 ? 0 : gate / 2 % 8;
}

/* A new join forks only once a packet has walked through it. */
static void walk_once(void)
{
    struct frame frame = build(&(struct shape){.ttl = 64});
    feed(JOIN_FORK, frame);
    free(frame.bytes);
    for (unsigned branch = 0; branch < 2; branch++) {
        collect();
        feed(join_branch_gate(branch), sent[recent(0)]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sent_count = 0;
    start_script(data, size);
    start();
    if (FUZZ == APP_JOIN)
        walk_once();
    for (unsigned step = 0; step < MAX_STEPS && script_left; step++) {
        uint8_t how = next_byte(), gate = next_byte(), kind = next_byte();
        struct frame frame = next_frame(kind);
        damage(frame, how);
        buffers_left = how >> 3 == 31 ? gate / 128 : UINT64_MAX;
        now += (uint64_t)(gate / 8) * (how & 8 ? MS : 0);
        feed(input_for(kind, gate), frame);
        free(frame.bytes);
        if (FUZZ == APP_HOLD && how >> 5 == 7)
            send_message(REQUEST_OPEN);
        if (~how & 16)
            collect();
    }
    do
        collect();
    while (control.answered < control.posted);
    for (struct frame *each = sent; each < sent + KEPT; each++) {
        free(each->bytes);
        *each = (struct frame){};
        sent_from[each - sent] = 0;
    }
    stop_apps();
    return 0;
}
