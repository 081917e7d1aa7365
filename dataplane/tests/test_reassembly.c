/*
 * Reassembly against its twin, which knows each datagram's true cuts and ticks them off. The lab's
 * tests compare the finer rules with a real kernel.
 */
#include "harness.h"
#include "reassembly.h"

enum { AT_ONCE = 6, MAX_CUTS = 80, TIMEOUT_MS = 30000, TICKET_MS = 200 };

static struct twin {
    struct shape shape;
    uint32_t count, edges[MAX_CUTS + 1];
    bool arrived[MAX_CUTS];
} twins[AT_ONCE];

static struct reassembly_counters expected;

static void renew(struct twin *twin)
{
    struct shape shape = {.ipv6 = chance(50),
                          .tcp = chance(50),
                          .tags = (uint8_t)draw(3),
                          .ttl = 64,
                          .source = (uint8_t)(twin - twins),
                          .fill = (uint8_t)draw(256),
                          .label = twin->shape.label + 1,
                          .payload = chance(3) ? 65000 : 100 + draw(5000)};
    uint32_t length = shape.payload + (shape.tcp ? 20 : 8);
    uint32_t least = length > 9000 ? 120 : 10, most = length < 2000 ? 2 : 50;
    *twin = (struct twin){.shape = shape};
    while (twin->edges[twin->count] < length) {
        uint32_t end = twin->edges[twin->count] + 8 * (least + draw(most));
        twin->edges[++twin->count] = RTE_MIN(end, length);
    }
}

static void send_span(const struct twin *twin, uint32_t offset, uint32_t end)
{
    struct frame frame = build_fragment(&twin->shape, offset, end);
    feed(REASSEMBLY_FRAGMENT, frame);
    free(frame.bytes);
}

static void expect_nothing(void)
{
    uint32_t output = 0;
    struct frame frame;
    CHECK(!take(&output, &frame));
}

static void expect_fragments(const struct twin *twin, const struct shape *shape, uint32_t gate)
{
    uint32_t id = 0, id_at = shape_l4(shape) + 4;
    for (uint32_t at = 0; at < twin->count; at++) {
        uint32_t output = 0;
        struct frame got, wanted = build_fragment(shape, twin->edges[at], twin->edges[at + 1]);
        CHECK(take(&output, &got) && output == gate);
        if (shape->ipv6 && gate == REASSEMBLY_ONWARD) {
            id = at ? id : get32(got.bytes + id_at);
            put32(wanted.bytes + id_at, id);
        }
        CHECK(frames_equal(got, wanted));
        free(got.bytes);
        free(wanted.bytes);
    }
}

/* Plays the flows: a routed NAT that takes the tags off. */
static void judge(const struct twin *twin)
{
    uint32_t output = 0, gate = REASSEMBLY_ONWARD + draw(2);
    struct frame proxy;
    struct packet packet;
    CHECK(take(&output, &proxy) && output == REASSEMBLY_PROXY);
    CHECK(parse(&packet, proxy) && !packet.fragment);
    CHECK(packet_l4_checksum_right(&packet) && (packet.ipv6 || ipv4_checksum_right(packet.l3)));
    expected.proxied++;

    struct shape shape = twin->shape;
    shape.tags = 0;
    shape.macs = shape.tos = shape.source = shape.ttl = (uint8_t)(4 + 4 * draw(50));
    shape.port = (uint16_t)draw(65536);
    struct shape small = shape;
    small.payload = 8;
    struct frame changed = build(&small);
    memcpy(changed.bytes + changed.length - 8, proxy.bytes + proxy.length - 8, 8);
    if (chance(20)) {
        changed.bytes[changed.length - 1 - draw(4)] ^= 1;
        expected.denied++;
        expected.unmatched++;
        feed(gate, changed);
    } else {
        feed(gate, changed);
        expect_fragments(twin, &shape, gate);
        feed(gate, changed);
        expected.resumed++;
        expected.unmatched++;
    }
    free(changed.bytes);
    free(proxy.bytes);
}

static uint32_t arrived(const struct twin *twin)
{
    uint32_t count = 0;
    for (uint32_t at = 0; at < twin->count; at++)
        count += twin->arrived[at];
    return count;
}

static void step(struct twin *twin)
{
    uint32_t at = draw(twin->count);
    if (at + 2 < twin->count && twin->arrived[at] && !twin->arrived[at + 1] && chance(5)) {
        send_span(twin, twin->edges[at] + 8, twin->edges[at + 1] + 8);
        expected.invalid++;
        renew(twin);
        return;
    }
    while (twin->arrived[at] && chance(95))
        at = (at + 1) % twin->count;
    expected.duplicates += twin->arrived[at];
    twin->arrived[at] = true;
    send_span(twin, twin->edges[at], twin->edges[at + 1]);
    if (arrived(twin) == twin->count) {
        judge(twin);
        renew(twin);
    }
}

static void let_all_time_out(void)
{
    now += (uint64_t)TIMEOUT_MS * MS;
    for (unsigned left = 100; left; left--)
        tick();
    for (struct twin *twin = twins; twin < twins + AT_ONCE; twin++) {
        expected.timed_out += arrived(twin) > 0;
        memset(twin->arrived, 0, sizeof twin->arrived);
    }
    CHECK(!memcmp(&COUNTERS(struct reassembly_counters), &expected, sizeof expected));
}

static void scenario(void)
{
    struct reassembly_parameters parameters = {
        2048, 64, 1500, TIMEOUT_MS * 1000, TIMEOUT_MS * 1000, TICKET_MS * 1000, 0};
    expected = (struct reassembly_counters){};
    memset(twins, 0, sizeof twins);
    start_app(&reassembly_app, &parameters, sizeof parameters);
    for (struct twin *twin = twins; twin < twins + AT_ONCE; twin++)
        renew(twin);
    for (unsigned count = 1; count <= 1500; count++, now += MS) {
        step(&twins[draw(AT_ONCE)]);
        tick();
        expect_nothing();
        if (count % 750 == 0)
            let_all_time_out();
    }
    CHECK(expected.resumed);
    stop_apps();
}

int main(int argc, char **argv)
{
    return run_seeds(argc, argv, scenario, 30);
}
