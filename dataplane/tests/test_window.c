/*
 * The window against its twin: two queues and a count of what the reader has accounted for. The
 * reader runs, stops, dies, swallows copies and sends frames of its own, on a random schedule.
 */
#include "harness.h"
#include "window.h"

enum { STEPS = 3000, IS_MARKER = 1U << 31 };

static struct twin {
    struct window_parameters parameters;
    struct queue held;     /* numbered by direction */
    struct queue uncopied; /* numbered by the poll that released them */
    struct queue reader;   /* a marker is numbered by the copies lost before it */
    uint32_t polls, released, returned, lost, written_off, refused;
    bool lossy, dead;
} twin;

static void see_release(uint32_t output, struct frame frame)
{
    struct item first = pop(&twin.held);
    CHECK(first.number == output && frames_equal(first.frame, frame));
    free(first.frame.bytes);
    push(&twin.uncopied, frame, twin.polls);
    twin.released++;
    CHECK(twin.released - twin.returned - twin.written_off <= twin.parameters.max_lag);
}

static void see_copy(struct frame frame)
{
    bool marker = get16(frame.bytes + MACS_SIZE) == ETH_TYPE_LOCAL;
    if (!marker) {
        struct item first = pop(&twin.uncopied);
        CHECK(first.number < twin.polls && frames_equal(first.frame, frame));
        free(first.frame.bytes);
    }
    if (twin.dead || (twin.lossy && !marker && chance(5))) {
        twin.lost += !marker;
        free(frame.bytes);
    } else {
        push(&twin.reader, frame, marker ? IS_MARKER | twin.lost : 0);
    }
}

static void poll(void)
{
    struct frame frame;
    tick();
    twin.polls++;
    for (uint32_t output = 0; take(&output, &frame);) {
        if (output == WINDOW_READER_FORWARD)
            see_copy(frame);
        else
            see_release(output, frame);
    }
    /* With nothing lost, the twin is exact: a packet waits only for a full window. */
    if (!twin.lossy && queued(&twin.held))
        CHECK(twin.released - twin.returned == twin.parameters.max_lag);
    CHECK(COUNTERS(struct window_counters).held == queued(&twin.held));
}

static void send_packet(void)
{
    struct frame frame = build(&(struct shape){.ipv6 = chance(30),
                                               .tags = (uint8_t)draw(3),
                                               .fill = (uint8_t)draw(2),
                                               .payload = chance(95) ? draw(3) : draw(9000)});
    uint32_t direction = draw(2);
    feed(direction, frame);
    if (queued(&twin.held) < twin.parameters.max_held) {
        push(&twin.held, frame, direction);
    } else {
        twin.refused++;
        free(frame.bytes);
    }
    poll();
}

static void read_frames(uint32_t count)
{
    for (; count && queued(&twin.reader); count--) {
        struct item item = pop(&twin.reader);
        if (item.number & IS_MARKER)
            twin.written_off = item.number & ~IS_MARKER;
        else
            twin.returned++;
        feed(WINDOW_READER_FORWARD, item.frame);
        free(item.frame.bytes);
    }
}

static void speak_out_of_turn(void)
{
    struct frame own = build(&(struct shape){.port = 7});
    feed(WINDOW_READER_FORWARD, own);
    put16(own.bytes + MACS_SIZE, ETH_TYPE_LOCAL);
    feed(WINDOW_READER_FORWARD, own);
    free(own.bytes);
    if (queued(&twin.reader) && !twin.reader.items[twin.reader.head].number)
        feed(WINDOW_READER_REVERSE, twin.reader.items[twin.reader.head].frame);
}

static void random_schedule(void)
{
    twin = (struct twin){
        .parameters = {2048, 1 + draw(64), 1 + draw(100), draw(3000), 1 + draw(10000), 0},
        .lossy = chance(50)};
    start_app(&window_app, &twin.parameters, sizeof twin.parameters);
    bool stopped = false;
    for (unsigned step = 0; step < STEPS; step++) {
        stopped ^= chance(1);
        /* Only an idle reader dies, so that the twin can tell what each marker covers. */
        twin.dead ^= twin.lossy && !queued(&twin.reader) && chance(1);
        now += chance(1) ? 1000 * MS : draw(MS);
        if (chance(60))
            send_packet();
        if (chance(5))
            speak_out_of_turn();
        if (!stopped && chance(30))
            read_frames(draw(8));
        poll();
    }
    twin.dead = false;
    for (unsigned step = 0; step < STEPS; step++, now += MS) {
        read_frames(UINT32_MAX);
        poll();
    }
    struct window_counters count = COUNTERS(struct window_counters);
    CHECK(!count.lag && !count.held && !queued(&twin.uncopied) && count.released == twin.released);
    CHECK(count.returned + count.swallowed == twin.released && count.swallowed >= twin.lost);
    CHECK(count.table_full == twin.refused && (twin.lossy || !count.swallowed));
    queue_free(&twin.held);
    queue_free(&twin.uncopied);
    queue_free(&twin.reader);
    stop_apps();
}

/* One of the reader's threads takes the copies and stalls. Another returns the markers. */
static void stall_one_thread(uint32_t packets, uint32_t milliseconds)
{
    struct frame frame;
    for (uint32_t step = 0; step < milliseconds; step++, now += MS) {
        if (step < packets) {
            frame = build(&(struct shape){.port = (uint16_t)twin.polls++});
            feed(WINDOW_FORWARD, frame);
            free(frame.bytes);
        }
        tick();
        for (uint32_t output = 0; take(&output, &frame); free(frame.bytes)) {
            if (output != WINDOW_READER_FORWARD)
                twin.released++;
            else if (get16(frame.bytes + MACS_SIZE) == ETH_TYPE_LOCAL)
                feed(WINDOW_READER_FORWARD, frame);
            else
                push(&twin.reader, frame_copy(frame.bytes, frame.length), 0);
        }
    }
}

/* Copies that come back after their write-off were not dropped. One that never does was. */
static void late_copies(void)
{
    twin = (struct twin){.parameters = {2048, 1 + draw(64), 4096, 0, 10000, 1 + draw(3)}};
    start_app(&window_app, &twin.parameters, sizeof twin.parameters);
    for (unsigned round = 0; round < 10; round++) {
        stall_one_thread(1 + draw(200), 25 + draw(250));
        CHECK(queued(&twin.reader) <= (size_t)twin.parameters.strikes * twin.parameters.max_lag);
        while (queued(&twin.reader) || COUNTERS(struct window_counters).held) {
            read_frames(UINT32_MAX);
            stall_one_thread(0, 2);
        }
    }
    struct window_counters count = COUNTERS(struct window_counters);
    CHECK(count.markers && count.returned == twin.polls && twin.released == twin.polls);
    CHECK(!count.in_line && !count.swallowed && !count.dropped && !count.unmatched);

    for (unsigned strike = 0; strike < twin.parameters.strikes; strike++) {
        CHECK(!COUNTERS(struct window_counters).in_line);
        stall_one_thread(RTE_MIN(twin.parameters.max_lag, 2U), 50);
        free(pop(&twin.reader).frame.bytes);
        read_frames(UINT32_MAX);
        stall_one_thread(0, 1000);
    }
    count = COUNTERS(struct window_counters);
    CHECK(count.in_line && count.dropped == twin.parameters.strikes);
    queue_free(&twin.reader);
    stop_apps();
}

/* How many copies leave in `microseconds`, in each tenth of which a packet comes if `dense`. */
static uint32_t copies_within(uint32_t microseconds, bool dense, bool returned)
{
    uint32_t copies = 0;
    for (uint32_t step = 0; step < 10; step++, now += microseconds * NS_PER_US / 10) {
        struct frame frame = build(&(struct shape){.port = (uint16_t)twin.polls++});
        if (dense)
            feed(WINDOW_FORWARD, frame);
        free(frame.bytes);
        tick();
        for (uint32_t output = 0; take(&output, &frame); free(frame.bytes)) {
            copies += output == WINDOW_READER_FORWARD;
            if (output == WINDOW_READER_FORWARD && returned)
                feed(WINDOW_READER_FORWARD, frame);
        }
    }
    return copies;
}

static void lulls(void)
{
    twin = (struct twin){.parameters = {2048, 1024, 4096, 20000, 100000, 3}};
    start_app(&window_app, &twin.parameters, sizeof twin.parameters);
    CHECK(copies_within(900, true, true) + copies_within(900, true, true) == 0);
    CHECK(copies_within(100, false, true) == 4);
    CHECK(copies_within(100, false, true) == 4);
    CHECK(copies_within(5000, false, false) == 4);
    CHECK(copies_within(20000, false, false) == 8);
    stop_apps();
}

static void scenario(void)
{
    if (seed == 1)
        lulls();
    if (seed % 5)
        random_schedule();
    else
        late_copies();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 250);
}
