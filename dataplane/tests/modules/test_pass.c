/* Passes of random steps against a twin that takes one packet through one function at a time. */
#include "control.h"
#include "module_rig.h"
#include "pass_state.h"

enum { FUNCTIONS = 5, STATES = 3, PACKETS = 60, ANSWER = 0xff };

/* A packet's `source` picks what each step does to it. */
enum deed { NOTHING, FINAL, DETECT, DETECT_FINAL, DROP, CONSUME, ANSWER_IT, DEEDS };
struct rule {
    uint8_t deeds[8];
};

static unsigned live_states;

static void *init(struct module_setup *setup)
{
    uint64_t *seen = setup->memory(setup, 1, sizeof *seen);
    live_states += !setup->size;
    return setup->size ? nullptr : seen;
}

static void destroy(void *)
{
    live_states--;
}

static enum deed deed_for(const struct rule *rule, uint8_t source)
{
    return source == ANSWER ? rule->deeds[0] % (DROP + 1) : rule->deeds[source];
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    *(uint64_t *)state += count;
    for (struct visit *const *each = burst; each < burst + count; each++) {
        struct visit *visit = *each;
        CHECK(!visit->verdict && !visit->final);
        enum deed deed = deed_for(turn->rule, visit->packet.l3[15]);
        visit->final = deed == FINAL || deed == DETECT_FINAL;
        if (deed == DETECT || deed == DETECT_FINAL)
            turn->detect(turn, visit, "found", 7);
        else if (deed == DROP || deed == CONSUME)
            visit->verdict = deed == DROP ? VERDICT_DROP : VERDICT_CONSUMED;
        if (deed == ANSWER_IT) {
            uint8_t *frame = turn->send(turn, !turn->direction, visit->length);
            memcpy(frame, visit->frame, visit->length);
            frame[L2_SIZE + 15] = ANSWER;
        }
    }
}

const struct module sfc_nfp_module = {MODULE_VERSION, .reassembled = true, .init = init,
                                      .process = process, .destroy = destroy};

static struct step_header headers[FUNCTIONS];
static struct rule rules[FUNCTIONS];
static struct pass_parameters parameters;

static struct twin {
    uint64_t seen[STATES], detected[FUNCTIONS];
    /* By output, and by whether it is an answer. */
    unsigned left[4 * (FUNCTIONS + 2)][2];
} twin;

/* `answers` gets a bit for each function that answers the packet. */
static void walk(uint8_t source, enum direction direction, int from, unsigned *answers)
{
    unsigned exit = 0, drops = FUNCTIONS + 1;
    bool final = source != ANSWER, ended = false;
    for (int at = from; at >= 0 && at < FUNCTIONS && !ended; at += direction ? -1 : 1) {
        const struct step_header *step = &headers[at];
        if (!(step->directions >> direction & 1) || (exit && step->policy != VERDICT_REDIRECT))
            continue;
        enum deed deed = deed_for(&rules[at], source);
        bool detects = step->policy && (deed == DETECT || deed == DETECT_FINAL);
        twin.seen[step->state_key[0]]++;
        twin.detected[at] += detects;
        *answers |= (unsigned)(deed == ANSWER_IT) << at;
        final &= deed == FINAL || deed == DETECT_FINAL;
        ended = step->policy && (deed == DROP || deed == CONSUME);
        if (ended || (detects && step->policy == VERDICT_DISCARD))
            exit = drops;
        if (detects && step->policy == VERDICT_REDIRECT)
            exit = step->exit, ended = true;
    }
    if (exit != drops || final)
        twin.left[4 * exit + 2 * final + direction][source == ANSWER]++;
}

static void predict(uint8_t source, enum direction direction)
{
    unsigned answers = 0, none = 0;
    walk(source, direction, direction ? FUNCTIONS - 1 : 0, &answers);
    for (int at = 0; at < FUNCTIONS; at++)
        if (answers >> at & 1)
            walk(ANSWER, !direction, direction ? at + 1 : at - 1, &none);
}

static void start(void)
{
    static uint8_t script[FUNCTIONS * (sizeof(struct step_header) + SCRIPT_ALIGN)];
    parameters = (struct pass_parameters){.redirects = FUNCTIONS, .settles = true, .guards = true};
    for (unsigned at = 0; at < FUNCTIONS; at++) {
        headers[at] = (struct step_header){.state_key = {draw(STATES)},
                                           .tally_key = {at},
                                           .rule_size = sizeof *rules,
                                           .function = at,
                                           .directions = 1 + draw(3),
                                           .policy = draw(VERDICT_REDIRECT + 1),
                                           .exit = at + 1,
                                           .primary = true,
                                           .memory_mib = 1};
        for (unsigned source = 0; source < sizeof *rules; source++)
            rules[at].deeds[source] = chance(50) ? FINAL : draw(DEEDS);
        parameters.script_size +=
            write_step(script + parameters.script_size, headers[at], nullptr, &rules[at]);
    }
    CHECK(start_pass(parameters, script));
}

static void check_outputs(void)
{
    struct frame frame;
    uint32_t latest[RTE_DIM(twin.left)] = {};
    for (uint32_t output = 0; take(&output, &frame); free(frame.bytes)) {
        if (output + BASE == GATE_CONTROL)
            continue;
        bool answer = frame.bytes[ETHERNET_SIZE + 15] == ANSWER;
        CHECK(twin.left[output][answer]--);
        uint32_t number = get16(frame.bytes + ETHERNET_SIZE + IPV4_ID);
        CHECK(answer || number > latest[output]);
        latest[output] = answer ? latest[output] : number;
    }
    for (unsigned output = 0; output < RTE_DIM(twin.left); output++)
        CHECK(!twin.left[output][0] && !twin.left[output][1]);
}

static void random_pass(void)
{
    twin = (struct twin){};
    start();
    struct rte_mbuf *burst[HOST_BURST];
    for (unsigned number = 1, count = 0; number <= PACKETS; number++) {
        struct shape shape = {.ttl = 64, .source = draw(sizeof *rules), .label = number};
        struct frame frame = build(&shape);
        enum direction direction = chance(20);
        predict(shape.source, direction);
        burst[count++] = buffer_for(direction, frame);
        free(frame.bytes);
        if (count == HOST_BURST || number == PACKETS || chance(5)) {
            host_receive(&host, burst, count, now);
            count = 0;
        }
    }
    check_outputs();
    const struct step *steps = ((struct pass *)host.owners[BASE]->state)->steps;
    for (unsigned at = 0; at < FUNCTIONS; at++) {
        CHECK(*(uint64_t *)steps[at].state == twin.seen[headers[at].state_key[0]]);
        CHECK(steps[at].tally->count.detected == twin.detected[at]);
        CHECK(steps[at].tally->count.alerts == RTE_MIN(twin.detected[at], UINT64_C(10)));
    }
    stop_apps();
    CHECK(!live_states);
}

static void refusals(void)
{
    struct rule rule = {{DETECT}};
    CHECK(!start_module("x", 1, &rule, sizeof rule, VERDICT_ALERT) && !live_states);
    CHECK(start_module(nullptr, 0, &rule, sizeof rule, VERDICT_ALERT));
    struct frame frame = build(&(struct shape){.ttl = 64, .payload = 9});
    CHECK(judge(FORWARD, frame).verdict == VERDICT_ALERT);
    CHECK(!strcmp(last_reason(), "found") && last_value() == 7);
    frame.length--;
    CHECK(judge(FORWARD, frame).verdict == VERDICT_DISCARD);
    uint8_t *type = frame.bytes + ETHERNET_SIZE - 2;
    memcpy(type, (uint8_t[]){0, 30, 0xaa, 0xaa, 3, 0, 0, 0, 8, 0}, 10);
    CHECK(judge(FORWARD, frame).verdict == VERDICT_DISCARD);
    put16(type + 8, 0x0806);
    CHECK(judge(FORWARD, frame).verdict == VERDICT_PASS);
    free(frame.bytes);
    stop_apps();
}

static void overlap(const struct shape *shape, struct frame first, bool guards)
{
    struct frame frame;
    unsigned left = 0;
    struct frame overlapping = build_fragment(shape, 400, 1200);
    feed(FORWARD, first);
    now += (uint64_t)1000 * MS;
    CHECK(judge(FORWARD, overlapping).verdict == VERDICT_DISCARD);
    CHECK(!strcmp(last_reason(), "bad fragments"));
    enum direction direction = FORWARD;
    for (; take_sent(&direction, &frame); left++)
        free(frame.bytes);
    CHECK(left == (guards ? 0 : 2));
    free(overlapping.bytes);
}

/* A datagram in three fragments, in any order, meets the module once and leaves as it came. */
static void fragments(void)
{
    bool guards = chance(50), detects = chance(50);
    struct rule rule = {{detects ? DETECT : NOTHING}};
    uint8_t script[sizeof(struct step_header) + SCRIPT_ALIGN] = {};
    struct step_header header = {.rule_size = sizeof rule,
                                 .directions = 1,
                                 .policy = guards ? VERDICT_DISCARD : VERDICT_ALERT,
                                 .memory_mib = 1};
    uint32_t size = write_step(script, header, nullptr, &rule), first = draw(3);
    CHECK(start_pass((struct pass_parameters){size, .guards = guards}, script));
    struct shape shape = {.ipv6 = chance(50), .ttl = 64, .payload = 2392, .label = 5};
    struct frame pieces[3], frame;
    for (unsigned at = 0; at < 3; at++)
        pieces[at] = build_fragment(&shape, 800 * at, 800 * (at + 1));
    for (unsigned at = 0; at < 3; at++)
        feed(FORWARD, pieces[(first + at) % 3]);
    CHECK(*(uint64_t *)module_state() == 1);
    unsigned left = 0;
    for (uint32_t output = 0; take(&output, &frame); free(frame.bytes))
        if (output == FORWARD)
            CHECK(frames_equal(frame, pieces[((guards ? 0 : first) + left++) % 3]));
    CHECK(left == (guards && detects ? 0 : 3));

    overlap(&shape, pieces[0], guards);
    for (unsigned at = 0; at < 3; at++)
        free(pieces[at].bytes);
    stop_apps();
}

/* Steps work only on what can leave, and the outbox keeps room for others. */
static void overload(void)
{
    CHECK(start_module(nullptr, 0, &(struct rule){}, sizeof(struct rule), VERDICT_ALERT));
    struct frame frame = build(&(struct shape){});
    for (unsigned at = 0; at < 2 * OUTBOX_SIZE; at++)
        feed(FORWARD, frame);
    free(frame.bytes);
    uint64_t left = 0;
    CHECK(outbox_room(&host.outbox) >= OUTBOX_SIZE / 2);
    for (uint32_t output = 0; take(&output, &frame); free(frame.bytes))
        left++;
    CHECK(left && *(uint64_t *)module_state() == left);
    CHECK(COUNTERS(struct pass_counters).no_room + left == 2 * (uint64_t)OUTBOX_SIZE);
    stop_apps();
}

int main(int argc, char **argv)
{
    refusals();
    overload();
    run_seeds(argc, argv, fragments, 40);
    return run_seeds(argc, argv, random_pass, 300);
}
