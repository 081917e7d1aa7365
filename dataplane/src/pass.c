/*
 * The way of a packet through a pass.
 *
 * Invariant: a packet goes on only if every step of its direction has let it. A redirect or a drop
 * ends its way. So does a discard, except that steps which may redirect it still see it, and so do
 * the other clusters of the function that discarded it.
 *
 * Where a step wants whole datagrams, a pass that guards holds fragments back. Every step then sees
 * the datagram, which is cut again as it leaves. Any other pass must lose nothing, so its fragments
 * go on at once, and a copy of the datagram goes to the steps that want it.
 */
#include "pass_state.h"

enum {
    MAX_MADE = 256,
    LEAST_ETH_TYPE = 0x600,
    /* Several ports bring more in a poll than the ring port gives back. What cannot leave is best
     * dropped before it has cost any work, and before it crowds out other instances' packets. */
    BACKLOG = OUTBOX_SIZE / 4,
};

/* The modules that an item is for, as a bit for each value of `reassembled`. */
enum audience { FOR_NONE, FOR_FRAGMENTS, FOR_DATAGRAMS, FOR_ALL };

struct item {
    struct visit visit;
    struct rte_mbuf *buffer;      /* nullptr for a datagram */
    const struct gathered *entry; /* a datagram's */
    const struct step *judge;     /* the step that gave it its fate */
    uint8_t fate;                 /* a verdict, but never VERDICT_ALERT */
    uint8_t audience;
    bool final;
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
    alert_raise(call->step, call->turn, given->direction, &visit->packet, reason, value,
                call->step->header.policy);
}

static uint8_t *send_frame(struct module_turn *given, enum direction direction, uint32_t length)
{
    const struct call *call = container_of(given, struct call, given);
    struct pass *pass = call->pass;
    struct rte_mbuf *buffer =
        made_count < MAX_MADE && length >= L2_SIZE ? buffer_new(length) : nullptr;
    if (!buffer) {
        pass->count.no_room++;
        return nullptr;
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
    bool counts = step->header.primary || step->header.serves;
    uint64_t *counters = counts ? step->tally->module_counters : unread;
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
        return item->audience >> step->module->reassembled & 1;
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

static void release_fragments(struct pass *pass, const struct turn *turn, const struct item *item,
                              uint32_t output)
{
    const struct visit *visit = &item->visit;
    struct cut cut = {visit->frame,        (uint32_t)(visit->packet.l3 - visit->frame),
                      &visit->packet,      LARGEST_FRAME,
                      item->entry->key.id, .keeps_df = true};
    struct rte_mbuf *fragments[MAX_PIECES];
    unsigned count = datagram_cut(&item->entry->datagram, &pass->gatherer.shelf, &cut, fragments);
    pass->count.no_room += !count;
    for (unsigned at = 0; at < count; at++)
        pass->count.no_room += !emit(turn, fragments[at], output);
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
    uint32_t output = pass_output(&pass->parameters, exit, final, direction);
    if (unlikely(!item->buffer)) {
        if (exit != drops && pass->parameters.guards)
            release_fragments(pass, turn, item, output);
    } else if (exit == drops && !final) {
        buffer_free(item->buffer);
    } else if (!emit(turn, item->buffer, output)) {
        pass->count.no_room++;
    }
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

/* It may be behind more tags than the parser follows, or behind SNAP, as the switch's flows and
 * some hosts accept it. */
static bool may_be_ip(const uint8_t *frame, uint32_t length)
{
    static const uint8_t snap[] = {0xaa, 0xaa, 3, 0, 0, 0};
    uint32_t at = frame_type_offset(frame, length) + 2;
    uint16_t type = get16(frame + at - 2);
    if (type < LEAST_ETH_TYPE && at + sizeof snap + 2 <= length &&
        !memcmp(frame + at, snap, sizeof snap))
        type = get16(frame + at + sizeof snap);
    return type == ETH_TYPE_IPV4 || type == ETH_TYPE_IPV6 || type == ETH_TYPE_TAG ||
           type == ETH_TYPE_SERVICE_TAG;
}

/* The visit's packet is parsed already, unless the item is for none. */
static void add_item(struct batch *batch, uint8_t *frame, uint32_t length, enum audience audience)
{
    struct item *item = &batch->items[batch->count++];
    struct visit *visit = &item->visit;
    visit->frame = frame;
    visit->length = length;
    visit->header = audience && !visit->packet.fragment ? packet_l4_header(&visit->packet) : 0;
    visit->stream = nullptr;
    visit->verdict = visit->final = 0;
    item->buffer = nullptr;
    item->fate = VERDICT_PASS;
    item->audience = audience;
    item->final = false;
}

/* False if the fragments make no packet. */
static bool run_datagram(struct pass *pass, const struct turn *turn, enum direction direction,
                         const struct gathered *entry)
{
    static uint8_t frame[LARGEST_DATAGRAM];
    struct batch batch = {.direction = direction};
    struct packet *whole = &batch.items->visit.packet;
    uint32_t length = datagram_assemble(&entry->datagram, &pass->gatherer.shelf, frame);
    if (!length || !packet_parse(whole, frame, length) || whole->fragment)
        return false;
    if (!whole->ipv6)
        ipv4_set_checksum(whole->l3);
    add_item(&batch, frame, length, pass->parameters.guards ? FOR_ALL : FOR_DATAGRAMS);
    batch.items->entry = entry;
    run(pass, turn, &batch);
    return true;
}

/* Fragments that no step could judge are a known way past a detector, so they raise an alert. */
static void gather(struct pass *pass, const struct turn *turn, struct batch *batch,
                   const struct rte_mbuf *buffer, struct packet fragment)
{
    struct gathered *entry = nullptr;
    enum direction direction = batch->direction;
    enum outcome outcome = OUTCOME_BAD_FRAGMENT;
    if (fragment.ipv6 || ipv4_checksum_right(fragment.l3))
        outcome = gather_add(&pass->gatherer, buffer, &fragment, direction, turn->now, &entry);
    bool judged = outcome == OUTCOME_KEPT || outcome == OUTCOME_DUPLICATE;
    if (outcome == OUTCOME_COMPLETE) {
        run(pass, turn, batch);
        judged = run_datagram(pass, turn, direction, entry);
    }
    if (outcome == OUTCOME_COMPLETE || outcome >= OUTCOME_BAD_DATAGRAM)
        gather_discard(&pass->gatherer, entry);
    if (!judged) {
        const char *reason = outcome == OUTCOME_NO_ROOM ? "too many fragments" : "bad fragments";
        pass->count.fragments_refused++;
        alert_raise(pass->gathering[direction], turn, direction, &fragment, reason, 0,
                    pass->parameters.guards ? VERDICT_DISCARD : VERDICT_ALERT);
    }
}

static void admit(struct pass *pass, const struct turn *turn, struct batch *batch,
                  const struct arrival *arrival, unsigned place)
{
    enum direction direction = arrival->input;
    if (batch->count == MODULE_BURST || batch->direction != direction || batch->place != place)
        run(pass, turn, batch);
    batch->direction = direction;
    batch->place = place;

    struct packet *packet = &batch->items[batch->count].visit.packet;
    enum audience audience = FOR_ALL;
    bool unjudged = false;
    if (unlikely(!packet_parse(packet, arrival->frame, arrival->length))) {
        audience = FOR_NONE;
        unjudged = may_be_ip(arrival->frame, arrival->length);
        pass->count.malformed += unjudged;
    } else if (unlikely(packet->fragment) && pass->gathering[direction] && !place) {
        struct packet fragment = *packet;
        gather(pass, turn, batch, arrival->buffer, fragment);
        batch->items[batch->count].visit.packet = fragment;
        audience = FOR_FRAGMENTS;
        unjudged = true;
    }
    if (unjudged && pass->parameters.guards) {
        buffer_free(arrival->buffer);
        return;
    }
    add_item(batch, arrival->frame, arrival->length, audience);
    struct item *item = &batch->items[batch->count - 1];
    item->buffer = arrival->buffer;
    item->final = pass->parameters.settles && item->visit.header && !place;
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
        bool room = outbox_length(turn->outbox) + batch.count < BACKLOG;
        pass->count.no_room += !room;
        if (likely(room && pass->count.steps && each->input <= REVERSE))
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
    bool gathering = pass->count.steps && gather_sweep(&pass->gatherer, turn->now);
    if (!pass->ticks || turn->now < pass->next_tick)
        return pass->ticks || gathering;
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
        pass->ticks |= pass->steps[at].module->tick != nullptr;
}

static unsigned message(void *state, enum request request, uint64_t counters[MAX_COUNTERS])
{
    struct pass *pass = state;
    if (pass->count.steps) {
        if (request == REQUEST_OPEN)
            gather_forget(&pass->gatherer);
        pass->count.datagrams_held = pass->gatherer.held;
        pass->count.datagrams_timed_out = pass->gatherer.timed_out;
    }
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
