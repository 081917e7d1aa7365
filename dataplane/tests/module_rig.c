#include "module_rig.h"

#include "control.h"
#include "pass_state.h"
#include "script.h"

enum { MAX_FUZZ_STEPS = 200, FRAGMENTS_KIB = 96 };

static struct queue sent;

static struct pass *the_pass(void)
{
    return host.owners[BASE]->state;
}

size_t write_step(uint8_t *script, struct step_header header, const void *setup, const void *rule)
{
    size_t rule_at = sizeof header + RTE_ALIGN_CEIL(header.setup_size, SCRIPT_ALIGN);
    memcpy(script, &header, sizeof header);
    if (header.setup_size)
        memcpy(script + sizeof header, setup, header.setup_size);
    if (header.rule_size)
        memcpy(script + rule_at, rule, header.rule_size);
    return rule_at + RTE_ALIGN_CEIL(header.rule_size, SCRIPT_ALIGN);
}

bool start_pass(struct pass_parameters parameters, const uint8_t *script)
{
    uint16_t failed = 0;
    parameters.memory_kib = FRAGMENTS_KIB;
    queue_free(&sent);
    start_app(&pass_app, &parameters, sizeof parameters);
    memcpy(the_pass()->script, script, parameters.script_size);
    if (pass_load(the_pass(), &failed) != STATUS_OK) {
        stop_apps();
        return false;
    }
    pass_start(the_pass());
    host_wake(&host, host.owners[BASE]);
    return true;
}

bool start_module(const void *setup, size_t setup_size, const void *rule, size_t rule_size,
                  enum verdict policy)
{
    struct step_header header = {.setup_size = (uint32_t)setup_size,
                                 .rule_size = (uint32_t)rule_size,
                                 .directions = 1 << FORWARD | 1 << REVERSE,
                                 .policy = (uint8_t)policy,
                                 .exit = 1,
                                 .primary = true,
                                 .memory_mib = UINT16_MAX};
    uint8_t *script = calloc(1, sizeof header + setup_size + rule_size + (size_t)2 * SCRIPT_ALIGN);
    CHECK(script);
    uint32_t size = (uint32_t)write_step(script, header, setup, rule);
    bool started = start_pass(
        (struct pass_parameters){size, .redirects = 1, .settles = true, .guards = true}, script);
    free(script);
    return started;
}

/* Keeps what goes on, and returns whether any output said that its verdict was final. */
static bool collect(void)
{
    bool final = false;
    struct frame frame;
    for (uint32_t output = 0; take(&output, &frame);) {
        bool alert = output + BASE == GATE_CONTROL;
        final |= !alert && output & 2;
        if (!alert && output < 4)
            push(&sent, frame, output & 1);
        else
            free(frame.bytes);
    }
    return final;
}

struct judgement judge(enum direction direction, struct frame frame)
{
    const struct function_counters *count = &the_pass()->steps->tally->count;
    struct function_counters before = *count;
    uint64_t refused = the_pass()->count.malformed + the_pass()->count.fragments_refused;
    feed(direction, frame);
    tick();
    struct judgement judgement = {.final = collect()};
    if (count->redirected > before.redirected)
        judgement.verdict = VERDICT_REDIRECT;
    else if (count->discarded > before.discarded ||
             the_pass()->count.malformed + the_pass()->count.fragments_refused > refused)
        judgement.verdict = VERDICT_DISCARD;
    else if (count->detected > before.detected)
        judgement.verdict = VERDICT_ALERT;
    return judgement;
}

bool take_sent(enum direction *direction, struct frame *frame)
{
    collect();
    if (!queued(&sent))
        return false;
    struct item item = pop(&sent);
    *direction = item.number;
    *frame = item.frame;
    return true;
}

const uint64_t *module_counters(void)
{
    pass_refresh(the_pass(), &(struct turn){&host.outbox, now, BASE}, the_pass()->steps);
    return the_pass()->steps->tally->module_counters;
}

void *module_state(void)
{
    return the_pass()->steps->state;
}

static const struct alert *last_alert(void)
{
    const struct tally *tally = the_pass()->steps->tally;
    CHECK(tally->count.alerts);
    return &tally->alerts[(tally->count.alerts - 1) % KEPT_ALERTS];
}

const char *last_reason(void)
{
    return last_alert()->reason;
}

uint64_t last_value(void)
{
    return last_alert()->value;
}

/* Its sequence numbers lie close together, and its payload is the fuzzer's. */
static struct frame next_packet(enum direction direction)
{
    struct shape shape = next_shape();
    uint8_t ends = next_byte();
    shape.source = ends % 4;
    shape.port = ends / 4 % 4;
    struct frame frame = build(&shape);
    uint8_t *l4 = frame.bytes + shape_l4(&shape);
    if (shape.tcp) {
        put32(l4 + 4, next_byte());
        put32(l4 + 8, next_byte());
        l4[TCP_FLAGS] = next_byte();
        l4[14] = ends & 0xf0;
    }
    for (uint32_t left = RTE_MIN(shape.payload, ends / 8U), at = frame.length - shape.payload; left;
         left--)
        frame.bytes[at++] = next_byte();
    for (int at = 0, size = shape.ipv6 ? 16 : 4; direction == REVERSE && at < size; at++) {
        RTE_SWAP(l4[at - 2 * size], l4[at - size]);
        if (at < 2)
            RTE_SWAP(l4[at], l4[at + 2]);
    }
    seal(&shape, frame);
    return frame;
}

static void move_state(uint8_t how)
{
    struct turn turn = {&host.outbox, now, BASE};
    struct reply reply = {}, unused = {};
    struct question question = {.at = how & 8 ? next_byte() : 0};
    pass_ask(the_pass(), &turn, OPERATION_INSPECT, question, nullptr, 0, &unused);
    if (pass_ask(the_pass(), &turn, OPERATION_PULL, question, nullptr, 0, &reply) != STATUS_OK)
        return;
    uint32_t size = (uint32_t)(reply.size - sizeof question.at);
    struct frame piece = frame_copy(reply.bytes + sizeof question.at, how & 16 ? size / 2 : size);
    damage(piece, how % 4);
    pass_ask(the_pass(), &turn, OPERATION_PUSH, question, piece.bytes, piece.length, &unused);
    free(piece.bytes);
}

void fuzz_module(const uint8_t *data, size_t size)
{
    start_script(data, size);
    for (unsigned step = 0; step < MAX_FUZZ_STEPS && script_left; step++) {
        uint8_t how = next_byte(), kind = next_byte();
        enum direction direction = kind & 1;
        now += (uint64_t)(kind / 16) * (how & 8 ? 400 * MS : MS / 10);
        if (kind / 2 % 8 == 7) {
            move_state(how);
            continue;
        }
        struct frame frame = kind / 2 % 8 == 6   ? next_raw()
                             : kind / 2 % 8 == 5 ? next_fragment()
                                                 : next_packet(direction);
        damage(frame, how & 128 ? how : 0);
        buffers_left = how >> 3 == 31 ? 0 : UINT64_MAX;
        judge(direction, frame);
        free(frame.bytes);
    }
    queue_free(&sent);
    stop_apps();
}
