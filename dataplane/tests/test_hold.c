/* The hold against its twin, a queue with a count of bytes, under random traffic and shortages. */
#include "harness.h"
#include "hold.h"

enum { STEPS = 600, ENTRY_SIZE = 4 + TAG_SIZE, SECOND = 1000 * MS };

static struct twin {
    struct queue waiting; /* numbered by direction */
    uint32_t room, sent, released, refused;
    bool open;
} twin;

static uint32_t collect(void)
{
    struct frame frame;
    uint32_t count = 0;
    for (uint32_t output = 0; take(&output, &frame); count++) {
        struct item first = pop(&twin.waiting);
        CHECK(twin.open && first.number == output && frames_equal(first.frame, frame));
        twin.room += ENTRY_SIZE + frame.length;
        free(first.frame.bytes);
        free(frame.bytes);
    }
    twin.released += count;
    return count;
}

static void send_packet(uint32_t payload)
{
    struct frame frame = build(&(struct shape){.port = (uint16_t)twin.sent++, .payload = payload});
    uint32_t direction = draw(2);
    bool alone = !queued(&twin.waiting);
    feed(direction, frame);
    if (!alone)
        CHECK(collect() == (twin.open && buffers_left));
    if (ENTRY_SIZE + frame.length <= twin.room || (alone && twin.open)) {
        twin.room -= ENTRY_SIZE + frame.length;
        push(&twin.waiting, frame, direction);
    } else {
        twin.refused++;
        free(frame.bytes);
    }
    CHECK(collect() == (alone && twin.open));
}

static void poll(void)
{
    tick();
    CHECK(collect() <= HOLD_BURST);
    struct hold_counters count = COUNTERS(struct hold_counters);
    CHECK(count.held == queued(&twin.waiting) && count.released == twin.released);
    CHECK(count.table_full == twin.refused && count.open == twin.open);
}

static void start(uint32_t kib)
{
    twin = (struct twin){.room = kib * 1024};
    start_app(&hold_app, &(struct hold_parameters){kib}, sizeof(struct hold_parameters));
}

static void open_hold(void)
{
    send_message(REQUEST_OPEN);
    twin.open = true;
    poll();
}

/* How long the backlog takes to leave. */
static uint64_t finish(void)
{
    uint64_t since = now;
    buffers_left = UINT64_MAX;
    for (open_hold(); queued(&twin.waiting); poll()) {
        now += MS / 50;
        CHECK(now - since < SECOND);
    }
    since = now - since;
    queue_free(&twin.waiting);
    stop_apps();
    return since;
}

static void random_schedule(void)
{
    start(1 + draw(chance(50) ? 8 : 200));
    for (unsigned step = 0, opening = draw(STEPS); step < STEPS; step++) {
        buffers_left = chance(10) ? 0 : UINT64_MAX;
        now += !twin.open && chance(1) ? 1000ULL * SECOND : draw(MS / 50);
        if (step == opening || (twin.open && chance(1)))
            open_hold();
        for (unsigned count = draw(3); count; count--)
            send_packet(chance(95) ? draw(200) : draw(9000));
        poll();
    }
    finish();
}

static void steady_traffic(void)
{
    uint64_t rate = 1000 + draw(chance(50) ? 9000 : 100000), packets = rate / 20;
    start(1024);
    for (uint64_t left = packets; left; left--, now += SECOND / rate)
        send_packet(0);
    uint64_t expected = packets * SECOND / RTE_MAX(2 * rate, (uint64_t)HOLD_LEAST_RATE);
    uint64_t taken = finish();
    CHECK(taken > expected * 9 / 10 && taken < expected * 11 / 10);
}

static bool passes(uint32_t input, const struct shape *shape, uint32_t offset)
{
    struct frame frame = build_fragment(shape, offset, offset + 8), out;
    uint32_t output;
    feed(input, frame);
    bool passed = take(&output, &out);
    if (passed) {
        CHECK(output == input % HOLD_DIRECTIONS && frames_equal(frame, out));
        free(out.bytes);
    }
    free(frame.bytes);
    return passed;
}

static void no_datagram_is_cut(void)
{
    uint32_t late = draw(HOLD_DIRECTIONS), early = late + HOLD_EARLY_FORWARD;
    struct shape begun = {.ipv6 = chance(50), .label = 1, .payload = 64}, next = begun;
    next.label = 2;
    start(64);
    CHECK(passes(early, &begun, 0) && !passes(late, &next, 0));
    CHECK(passes(late, &begun, 8) && !passes(early, &next, 8) && passes(early, &begun, 16));
    now += HOLD_GRACE_NS;
    CHECK(!passes(late, &begun, 24) && COUNTERS(struct hold_counters).held == 2);
    stop_apps();
}

static void scenario(void)
{
    if (seed % 10 == 1)
        no_datagram_is_cut();
    else if (seed % 5)
        random_schedule();
    else
        steady_traffic();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 100);
}
