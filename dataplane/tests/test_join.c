/*
 * The join against its twin, the serial chain. Each packet carries a number that the join cannot
 * see, and each branch has a verdict for each number, so packets that look alike get different
 * verdicts. Whatever the join releases must be what the serial chain makes of that very packet.
 */
#include "harness.h"
#include "join.h"

enum { LAP = 32768, MAX_PACKETS = 4 * LAP, CLIENTS = 4, MTU = 1500, PUBLIC = 200, ROUTER = 0x10 };

static struct fate {
    struct shape shape;
    uint8_t denied_by, passed_by;
    bool released;
} fates[MAX_PACKETS];

static struct chain {
    struct join_parameters parameters;
    /* A branch keeps the order of one client's packets only. */
    struct queue queues[MAX_BRANCHES][CLIENTS];
    uint32_t sent, released, newest[CLIENTS];
} chain;

/* The twin: the packet after the first `count` branches, in series. */
static struct shape in_series(struct shape shape, unsigned count)
{
    for (unsigned at = 0; at < count; at++) {
        if (chain.parameters.branches[at].flags & BRANCH_ROUTED) {
            shape.ttl--;
            shape.macs = (uint8_t)(ROUTER + at);
            shape.tags = 0;
        }
        if (chain.parameters.branches[at].writes) {
            shape.source = PUBLIC;
            shape.port = PUBLIC;
        }
    }
    return shape;
}

static void see_release(uint32_t number, struct frame frame)
{
    struct fate *fate = &fates[number];
    struct shape shape = in_series(fate->shape, chain.parameters.branch_count);
    struct frame expected = build(&shape);
    CHECK(!fate->denied_by && fate->passed_by == (1U << chain.parameters.branch_count) - 1);
    CHECK(!fate->released && frames_equal(frame, expected));
    CHECK(number >= chain.newest[shape.fill]);
    chain.newest[shape.fill] = number;
    fate->released = true;
    chain.released++;
    free(expected.bytes);
    free(frame.bytes);
}

/* Feeds one frame. All that comes out belongs to the same packet. */
static void exchange(uint32_t input, struct frame frame, uint32_t number)
{
    feed(input, frame);
    free(frame.bytes);
    tick();
    for (uint32_t output = 0; take(&output, &frame);) {
        if (output == JOIN_RELEASE)
            see_release(number, frame);
        else
            push(&chain.queues[output / 2][fates[number].shape.fill], frame, number);
    }
}

static void send_packet(struct shape shape, uint32_t client, uint32_t denied_by)
{
    CHECK(chain.sent < MAX_PACKETS);
    shape.source = shape.fill = (uint8_t)client;
    fates[chain.sent] = (struct fate){.shape = shape, .denied_by = (uint8_t)denied_by};
    exchange(JOIN_FORK, build(&shape), chain.sent++);
}

static struct frame forward(unsigned branch, const struct fate *fate, struct frame frame)
{
    const struct branch_parameters *role = &chain.parameters.branches[branch];
    struct shape shape = in_series(fate->shape, branch);
    struct packet packet;
    CHECK(parse(&packet, frame));
    CHECK(*packet_ttl(&packet) == shape.ttl && frame.bytes[0] == shape.macs);
    CHECK(packet_l4_checksum_right(&packet) && (shape.ipv6 || ipv4_checksum_right(packet.l3)));
    CHECK(shape.ipv6 || packet.l3_length > MTU || get16(packet.l3 + IPV4_FRAGMENT) == IPV4_DF);
    if (role->writes) {
        packet_addresses(&packet)[packet_address_size(&packet) - 1] = PUBLIC;
        put16(packet.l4, PUBLIC);
    }
    uint8_t *start = frame.bytes;
    if (role->flags & BRANCH_ROUTED) {
        --*packet_ttl(&packet);
        start = memcpy(packet.l3 - ETHERNET_SIZE, role->macs, MACS_SIZE);
    }
    struct frame out = frame_copy(start, frame.length - (uint32_t)(start - frame.bytes));
    shape.tags = (uint8_t)((packet.l3 - start - ETHERNET_SIZE) / TAG_SIZE);
    seal(&shape, out);
    return out;
}

static bool run_branch(unsigned branch, unsigned client)
{
    if (!queued(&chain.queues[branch][client]))
        return false;
    struct item item = pop(&chain.queues[branch][client]);
    struct fate *fate = &fates[item.number];
    if (!(fate->denied_by >> branch & 1)) {
        fate->passed_by |= (uint8_t)(1U << branch);
        exchange(join_branch_gate(branch), forward(branch, fate, item.frame), item.number);
    }
    free(item.frame.bytes);
    return true;
}

/* `stalled` has bit CLIENTS * branch + client for each queue that does not run. */
static void settle(uint32_t stalled)
{
    for (bool busy = true; busy;) {
        busy = false;
        for (unsigned at = 0; at < chain.parameters.branch_count * CLIENTS; at++)
            busy |= !(stalled >> at & 1) && run_branch(at / CLIENTS, at % CLIENTS);
    }
}

static void start(uint32_t count, uint32_t routed, uint32_t writer)
{
    chain = (struct chain){.parameters = {16384, MTU, 1000000, count, {{0}}}};
    for (unsigned at = 0; at < count; at++) {
        struct branch_parameters *branch = &chain.parameters.branches[at];
        branch->flags = routed >> at & 1 ? BRANCH_ROUTED | BRANCH_KNOWN_MACS : 0;
        branch->writes = at == writer ? WRITES_SOURCE | WRITES_SOURCE_PORT : 0;
        memset(branch->macs, ROUTER + (int)at, MACS_SIZE);
    }
    start_app(&join_app, &chain.parameters,
              offsetof(struct join_parameters, branches) +
                  count * sizeof *chain.parameters.branches);
    send_packet((struct shape){.ttl = 64}, 0, 0);
    settle(0);
}

static struct join_counters finish(void)
{
    settle(0);
    for (unsigned step = 0; step < LAP; step++, now += MS)
        tick();
    struct join_counters count = COUNTERS(struct join_counters);
    CHECK(!count.held && count.released == chain.released && !count.malformed);
    for (unsigned at = 0; at < MAX_BRANCHES * CLIENTS; at++)
        queue_free(&chain.queues[at / CLIENTS][at % CLIENTS]);
    stop_apps();
    return count;
}

static void random_schedule(void)
{
    uint32_t count = 2 + draw(MAX_BRANCHES - 1), accepted = 1, walkers = draw(2) * 2;
    struct shape like = {.ipv6 = chance(50), .tcp = chance(50), .macs = 1};
    start(count, draw(256), draw(count + 1));
    for (unsigned step = 0; step < 500; step++, now += draw(MS)) {
        struct shape shape = like;
        uint32_t denied_by = chance(20) ? 1U << draw(count) : 0;
        shape.df = chance(50);
        shape.tags = (uint8_t)draw(3);
        shape.label = draw(2) * draw(like.ipv6 ? 1 << 20 : 1 << 16);
        shape.ttl = (uint8_t)(count + 1 + draw(2));
        shape.payload = chance(walkers) ? MTU + draw(7000) : draw(2) * draw(1400);
        send_packet(shape, draw(CLIENTS), denied_by);
        accepted += !denied_by;
        for (uint32_t left = draw(4 * count); left; left--)
            run_branch(draw(count), draw(CLIENTS));
    }
    struct join_counters counted = finish();
    CHECK(counted.released == accepted && !counted.unmatched && !counted.table_full);
    CHECK(walkers || counted.walked == 1);
}

/* A firewall denies client 1 and passes client 0, whom the NAT makes the same. The NAT holds client
 * 1's copies for more than two laps: alone, or along with all others. */
static void stall(bool one_queue)
{
    struct shape shape = {.ttl = 64, .ipv6 = chance(50)};
    uint32_t nat = draw(2), stalled = (one_queue ? 2U : 15U) << CLIENTS * nat;
    start(2, draw(4), nat);
    for (unsigned step = 0; step < 2 * LAP + 600; step++, now += 1000) {
        bool denied = step < 300;
        send_packet(shape, denied, denied ? 1U << !nat : 0);
        /* In the third lap, each late copy comes just as its stamp is due again. */
        if (step >= 2 * LAP) {
            settle(15U << CLIENTS * nat);
            run_branch(nat, 1);
        }
        settle(stalled);
    }
    settle(0);
    uint32_t before = chain.released;
    send_packet(shape, 2, 0);
    settle(0);
    CHECK(chain.released == before + 1);
    CHECK(COUNTERS(struct join_counters).walked > 1);

    /* After a minute of releases, no stamp is in doubt. */
    for (unsigned step = 0; step < LAP; step++, now += 100ULL * MS) {
        if (step == 1000)
            before = (uint32_t)COUNTERS(struct join_counters).walked;
        send_packet(shape, 0, 0);
        settle(0);
    }
    CHECK(finish().walked == before);
}

/* To the join, a branch that drops everything looks stalled. Other traffic must get through. */
static void flood(void)
{
    uint32_t dropper = draw(3);
    start(3, draw(8), draw(4));
    for (unsigned step = 0; step < 2 * LAP + 600; step++, now += 1000) {
        send_packet((struct shape){.ttl = 64, .payload = step % 101}, 1, 1U << dropper);
        settle(0);
    }
    uint64_t forked = COUNTERS(struct join_counters).forked;
    for (uint16_t port = 0; port < 100; port++) {
        send_packet((struct shape){.ttl = 64, .port = port}, 2, 0);
        settle(0);
    }
    struct join_counters count = finish();
    CHECK(count.released == 101 && forked == LAP && count.forked > forked + 50);
    CHECK(count.branches[dropper].dropped == 2 * LAP + 600);
}

/* What the join sends on for one frame, which must be the same to the byte if it is released. */
static bool lets_go(struct frame frame)
{
    uint32_t output = 0;
    struct frame out;
    feed(join_branch_gate(1), frame);
    tick();
    if (!take(&output, &out))
        return false;
    CHECK(output == JOIN_RELEASE && frames_equal(out, frame));
    free(out.bytes);
    return true;
}

/* The router's answer to a new packet. The reader returns its copy if it is `alive`. */
static struct frame routed_copy(struct shape shape, uint8_t spends, bool alive)
{
    struct frame frame = build(&shape), copy = {};
    feed(JOIN_FORK, frame);
    free(frame.bytes);
    tick();
    for (uint32_t output = 0; take(&output, &frame); tick()) {
        if (output == join_branch_gate(1)) {
            copy = frame;
            continue;
        }
        CHECK(output == join_branch_gate(0));
        if (alive)
            feed(output, frame);
        free(frame.bytes);
    }
    struct packet packet;
    CHECK(copy.bytes && parse(&packet, copy));
    *packet_ttl(&packet) -= spends;
    seal(&shape, copy);
    return copy;
}

static void pass_through(struct shape shape, uint8_t spends)
{
    struct frame copy = routed_copy(shape, spends, true), out;
    uint32_t output = 0;
    feed(join_branch_gate(1), copy);
    tick();
    CHECK(take(&output, &out) && output == JOIN_RELEASE);
    CHECK(!lets_go(copy));
    free(copy.bytes);
    free(out.bytes);
}

/* A router's own packets go on, whatever their IP ID. No copy does, however late or like them. */
static void speaker(uint8_t spends)
{
    struct join_parameters parameters = {16384, MTU, 1000000, 2, {{0}}};
    parameters.branches[1].flags = BRANCH_ROUTED | BRANCH_SPEAKS;
    parameters.branches[1].writes = WRITES_SOURCE | WRITES_SOURCE_PORT;
    start_app(&join_app, &parameters,
              offsetof(struct join_parameters, branches) + 2 * sizeof *parameters.branches);
    struct shape shape = {.ipv6 = chance(50), .ttl = (uint8_t)(64 + spends), .payload = 9};
    struct frame late[4] = {routed_copy(shape, spends, true)};
    pass_through((struct shape){.ttl = 64}, spends);
    shape.port = 1;
    late[1] = routed_copy(shape, spends, false);
    late[2] = routed_copy((struct shape){.ttl = 50, .port = 2}, spends, false);
    late[3] = routed_copy(shape, spends, false);
    late[3].bytes[late[3].length - 1]++;
    CHECK(!lets_go(late[3]));
    for (unsigned step = 0; step < LAP + 9; step++) {
        pass_through((struct shape){.ttl = 64}, spends);
        pass_through((struct shape){.ttl = 64, .df = true, .payload = MTU}, spends);
    }
    for (unsigned at = 0; at < 4; at++) {
        CHECK(at == 3 || !lets_go(late[at]));
        free(late[at].bytes);
    }
    unsigned lost = 0;
    for (uint32_t id = 0; id < 2 * LAP; id++) {
        struct shape own = {.ttl = id % 2 ? 64 : 255, .df = true, .label = id, .payload = 5};
        struct frame frame = build(&own);
        lost += !lets_go(frame);
        free(frame.bytes);
    }
    CHECK(!lost);
    stop_apps();
}

static void scenario(void)
{
    if (seed % 80 == 3 || seed % 80 == 4)
        speaker(seed % 2);
    else if (seed % 40 < 2)
        stall(seed % 40);
    else if (seed % 40 == 2)
        flood();
    else
        random_schedule();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 119);
}
