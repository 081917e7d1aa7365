/*
 * The way of a packet through a pass.
 *
 * Invariant: a packet goes on only if every step of its direction has let it. A redirect or a drop
 * ends its way. So does a discard, except that steps which may redirect it still see it, and so do
 * the other clusters of the function that discarded it.
 */
#include "pass_state.h"

enum { MAX_MADE = 256 };

struct item {
    struct visit visit;
    struct rte_mbuf *buffer;
    const struct step *judge; /* the step that gave it its fate */
    uint8_t fate;             /* a verdict, but never VERDICT_ALERT */
    bool final;
    bool is_ip;
};

/* Packets of one direction that have yet to meet the steps from `place` on, in their order. */
struct batch {
    enum direction direction;
    unsigned place, count;
    struct item items[MODULE_BURST];
};

struct call {
    struct module_turn given;
    struct pass *pass;
    const struct turn *turn;
    const struct step *step;
};

/* The modules' own frames. Only one pass runs at a time, and it leaves this empty. */
static struct made {
    struct rte_mbuf *buffer;
    enum direction direction;
    unsigned place;
} made[MAX_MADE];
static unsigned made_count;

static const struct step *step_at(const struct pass *pass, enum direction direction, unsigned place)
{
    return &pass->steps[direction == FORWARD ? place : pass->step_count - 1 - place];
}

static void detect(struct module_turn *given, struct visit *visit, const char *reason,
                   uint64_t value)
{
    const struct call *call = container_of(given, struct call, given);
    if (call->step->header.policy == VERDICT_PASS)
        return;
    visit->verdict = RTE_MAX(visit->verdict, call->step->header.policy);
    alert_raise(call->step, call->turn, given->direction, &visit->packet, reason, value);
}

static uint8_t *send_frame(struct module_turn *given, enum direction direction, uint32_t length)
{
    const struct call *call = container_of(given, struct call, given);
    struct pass *pass = call->pass;
    struct rte_mbuf *buffer =
        made_count < MAX_MADE && length >= L2_SIZE ? buffer_new(length) : NULL;
    if (!buffer) {
        pass->count.no_room++;
        return NULL;
    }
    unsigned place = pass->step_count;
    while (step_at(pass, direction, place - 1)->header.function != call->step->header.function)
        place--;
    made[made_count++] = (struct made){buffer, direction, place};
    call->step->tally->count.sent++;
    /* The buffer last held another tenant's packet. */
    uint8_t *frame = memset(buffer_bytes(buffer), 0, length);
    gate_put(frame, 0);
    return frame;
}

static struct call call_to(struct pass *pass, const struct turn *turn, const struct step *step,
                           enum direction direction)
{
    static uint64_t unread[MODULE_COUNTERS];
    uint64_t *counters = step->header.primary ? step->tally->module_counters : unread;
    return (struct call){
        {turn->now, direction, step->rule, step->header.rule_size, counters, detect, send_frame},
        pass,
        turn,
        step,
    };
}

static bool meets(const struct item *item, const struct step *step)
{
    if (likely(item->fate == VERDICT_PASS))
        return item->is_ip;
    return item->fate == VERDICT_DISCARD && (step->header.policy == VERDICT_REDIRECT ||
                                             step->header.function == item->judge->header.function);
}

static void take_verdict(struct item *item, const struct step *step)
{
    uint8_t verdict = item->visit.verdict;
    item->final &= item->visit.final | step->header.serves;
    item->visit.verdict = item->visit.final = 0;
    if (likely(verdict <= VERDICT_ALERT) || step->header.policy == VERDICT_PASS)
        return;
    if (verdict == VERDICT_REDIRECT && !step->header.exit)
        verdict = VERDICT_DISCARD;
    if (verdict != item->fate) {
        item->fate = verdict;
        item->judge = step;
    }
}

static void meet(struct pass *pass, const struct turn *turn, struct batch *batch,
                 const struct step *step)
{
    struct visit *burst[MODULE_BURST];
    unsigned count = 0;
    for (struct item *item = batch->items; item < batch->items + batch->count; item++)
        if (meets(item, step))
            burst[count++] = &item->visit;
    if (!count)
        return;
    struct call call = call_to(pass, turn, step, batch->direction);
    step->module->process(step->state, &call.given, burst, count);
    if (step->header.primary)
        step->tally->count.packets += count;
    for (unsigned at = 0; at < count; at++)
        take_verdict(container_of(burst[at], struct item, visit), step);
}

static void finish(struct pass *pass, const struct turn *turn, enum direction direction,
                   const struct item *item)
{
    uint32_t exit = 0, drops = pass->parameters.redirects + 1;
    if (item->fate == VERDICT_REDIRECT) {
        item->judge->tally->count.redirected++;
        exit = item->judge->header.exit;
    } else if (item->fate != VERDICT_PASS) {
        item->judge->tally->count.discarded += item->fate != VERDICT_CONSUMED;
        exit = drops;
    }
    /* A dropped packet leaves only to tell the flows that its connection is blocked. */
    bool final = item->final && item->fate != VERDICT_CONSUMED;
    if (exit == drops && !final)
        buffer_free(item->buffer);
    else if (!emit(turn, item->buffer, pass_output(&pass->parameters, exit, final, direction)))
        pass->count.no_room++;
}

static void run(struct pass *pass, const struct turn *turn, struct batch *batch)
{
    for (unsigned place = batch->place; batch->count && place < pass->step_count; place++) {
        const struct step *step = step_at(pass, batch->direction, place);
        if (step->header.directions >> batch->direction & 1)
            meet(pass, turn, batch, step);
    }
    for (unsigned at = 0; at < batch->count; at++)
        finish(pass, turn, batch->direction, &batch->items[at]);
    batch->count = 0;
}

/* With more tags than the parser follows, it may be. */
static bool may_be_ip(const uint8_t *frame, uint32_t length)
{
    uint16_t type = get16(frame + frame_type_offset(frame, length));
    return type == ETH_TYPE_IPV4 || type == ETH_TYPE_IPV6 || type == ETH_TYPE_TAG ||
           type == ETH_TYPE_SERVICE_TAG;
}

static void admit(struct pass *pass, const struct turn *turn, struct batch *batch,
                  const struct arrival *arrival, unsigned place)
{
    enum direction direction = arrival->input;
    if (batch->count == MODULE_BURST || batch->direction != direction || batch->place != place)
        run(pass, turn, batch);
    batch->direction = direction;
    batch->place = place;

    struct item *item = &batch->items[batch->count];
    struct visit *visit = &item->visit;
    item->is_ip = packet_parse(&visit->packet, arrival->frame, arrival->length);
    if (unlikely(!item->is_ip) && may_be_ip(arrival->frame, arrival->length)) {
        pass->count.malformed++;
        if (pass->parameters.guards) {
            buffer_free(arrival->buffer);
            return;
        }
    }
    visit->frame = arrival->frame;
    visit->length = arrival->length;
    visit->header = item->is_ip && !visit->packet.fragment ? packet_l4_header(&visit->packet) : 0;
    visit->stream = NULL;
    visit->verdict = visit->final = 0;
    item->buffer = arrival->buffer;
    item->fate = VERDICT_PASS;
    item->final = pass->parameters.settles && visit->header && !place;
    batch->count++;
}

/* They may lead to more, up to MAX_MADE in all. */
static void send_made(struct pass *pass, const struct turn *turn)
{
    struct batch batch;
    batch.direction = batch.place = batch.count = 0;
    for (unsigned at = 0; at < made_count; at++) {
        struct arrival arrival = arrival_of(made[at].buffer, made[at].direction);
        admit(pass, turn, &batch, &arrival, made[at].place);
        if (at + 1 == made_count)
            run(pass, turn, &batch);
    }
    made_count = 0;
}

static void process(void *state, const struct turn *turn, const struct arrival *burst,
                    unsigned count)
{
    struct pass *pass = state;
    struct batch batch;
    batch.direction = batch.place = batch.count = 0;
    for (const struct arrival *each = burst; each < burst + count; each++) {
        if (likely(pass->count.steps && each->input <= REVERSE))
            admit(pass, turn, &batch, each, 0);
        else
            buffer_free(each->buffer);
    }
    run(pass, turn, &batch);
    send_made(pass, turn);
}

static bool tick(void *state, const struct turn *turn)
{
    struct pass *pass = state;
    if (!pass->ticks || turn->now < pass->next_tick)
        return pass->ticks;
    pass->next_tick = turn->now + MODULE_TICK_NS;
    for (const struct step *step = pass->steps; step < pass->steps + pass->step_count; step++) {
        struct call call = call_to(pass, turn, step, FORWARD);
        if (step->module->tick)
            step->module->tick(step->state, &call.given);
    }
    send_made(pass, turn);
    return true;
}

void pass_refresh(struct pass *pass, const struct turn *turn, const struct step *step)
{
    struct call call = call_to(pass, turn, step, FORWARD);
    if (step->module->message)
        step->module->message(step->state, &call.given);
    send_made(pass, turn);
}

bool pass_ready(const void *state)
{
    return ((const struct pass *)state)->count.steps;
}

void pass_start(void *state)
{
    struct pass *pass = state;
    pass->count.steps = pass->step_count;
    for (unsigned at = 0; at < pass->step_count; at++)
        pass->ticks |= pass->steps[at].module->tick != NULL;
}

static unsigned message(void *state, enum request request, uint64_t counters[MAX_COUNTERS])
{
    (void)request;
    const struct pass *pass = state;
    memcpy(counters, &pass->count, sizeof pass->count);
    return sizeof pass->count / sizeof *counters;
}

static void destroy(void *state)
{
    struct pass *pass = state;
    pass_unload(pass);
    app_free(pass->script);
    app_free(pass);
}

static enum status init(struct setup *setup)
{
    struct pass_parameters given;
    if (setup->size != sizeof given)
        return STATUS_MALFORMED;
    memcpy(&given, setup->parameters, sizeof given);
    if (given.script_size > MAX_SCRIPT || given.redirects > MAX_REDIRECTS)
        return STATUS_RANGE;
    struct pass *pass = app_memory(1, sizeof *pass);
    if (!pass)
        return STATUS_MEMORY;
    pass->parameters = given;
    pass->script = app_memory(given.script_size, 1);
    if (!pass->script) {
        destroy(pass);
        return STATUS_MEMORY;
    }
    setup->state = pass;
    setup->gate_count = pass_output(&given, given.redirects + 1 + !!given.settles, false, FORWARD);
    return STATUS_OK;
}

const struct app pass_app = {init, process, tick, message, destroy};
