#include "harness.h"

#include "control.h"
#include "loader.h"

enum { HEADROOM = 16, LARGEST_ALLOCATION = 20 << 20, CONTROL_ROOM = 1400 };

struct host host;
uint64_t seed, now, buffers_left = UINT64_MAX;
static uint64_t state;
static size_t live_buffers;

void check_failed(const char *condition, const char *file, int line)
{
    (void)fprintf(stderr, "%s:%d: seed %llu: %s\n", file, line, (unsigned long long)seed,
                  condition);
    abort();
}

int run_seeds(int argc, char **argv, void (*scenario)(void), unsigned count)
{
    uint64_t first = argc > 1 ? strtoull(argv[1], nullptr, 10) : 1, last = argc > 1 ? first : count;
    for (seed = first; seed <= last; seed++) {
        state = seed * 0x9e3779b97f4a7c15;
        scenario();
    }
    return EXIT_SUCCESS;
}

uint32_t draw(uint32_t below)
{
    state = state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)((state >> 32) * below >> 32);
}

static void *allocate(size_t size)
{
    void *memory = nullptr;
    CHECK(!posix_memalign(&memory, RTE_CACHE_LINE_SIZE, RTE_MAX(size, (size_t)1)));
    return memset(memory, 0, size);
}

void *app_memory(size_t count, size_t size)
{
    return count * size <= LARGEST_ALLOCATION ? allocate(count * size) : nullptr;
}

void app_free(void *memory)
{
    free(memory);
}

/* Every name stands for the module that the test is linked with, if there is one. */
#pragma weak sfc_nfp_module

enum status loader_open(const char *, void **, const struct module **module)
{
    *module = &sfc_nfp_module;
    return *module ? STATUS_OK : STATUS_NO_MODULE;
}

void loader_close(void *)
{
}

bool buffer_start(struct rte_mbuf *model)
{
    return model != nullptr;
}

static struct rte_mbuf *make_buffer(uint32_t length, uint32_t tailroom)
{
    struct rte_mbuf *buffer = allocate(sizeof *buffer);
    buffer->buf_len = (uint16_t)(HEADROOM + length + tailroom);
    buffer->buf_addr = allocate(buffer->buf_len);
    buffer->data_off = HEADROOM;
    buffer->data_len = (uint16_t)length;
    buffer->pkt_len = length;
    buffer->nb_segs = 1;
    live_buffers++;
    return buffer;
}

struct rte_mbuf *buffer_new(uint32_t length)
{
    if (!buffers_left || length > LARGEST_FRAME)
        return nullptr;
    buffers_left--;
    return make_buffer(length, 0);
}

void buffer_free(struct rte_mbuf *buffer)
{
    free(buffer->buf_addr);
    free(buffer);
    live_buffers--;
}

void start_app(const struct app *app, const void *parameters, size_t size)
{
    struct setup setup = {.parameters = parameters, .size = size, .seed = state};
    CHECK(app->init(&setup) == STATUS_OK);
    struct instance *instance = allocate(sizeof *instance);
    *instance = (struct instance){
        .app = app, .state = setup.state, .base = BASE, .gate_count = setup.gate_count};
    CHECK(host_add(&host, instance));
}

void stop_apps(void)
{
    while (host.instance_count) {
        struct instance *instance = host.instances[0];
        host_remove(&host, instance);
        instance_destroy(instance);
    }
    for (struct rte_mbuf *left = nullptr; outbox_take(&host.outbox, &left, 1);)
        buffer_free(left);
    CHECK(!live_buffers);
    buffers_left = UINT64_MAX;
    now = 0;
}

const void *send_message(enum request request)
{
    static uint64_t counters[MAX_COUNTERS];
    struct instance *instance = host.owners[BASE];
    instance->app->message(instance->state, request, counters);
    if (request != REQUEST_READ)
        host_wake(&host, instance);
    return counters;
}

struct frame frame_copy(const uint8_t *bytes, uint32_t length)
{
    return (struct frame){memcpy(allocate(length), bytes, length), length};
}

bool frames_equal(struct frame left, struct frame right)
{
    return left.length == right.length && !memcmp(left.bytes, right.bytes, left.length);
}

static struct frame with_gate(struct frame frame, uint32_t gate)
{
    struct frame tagged = {allocate(frame.length + TAG_SIZE), frame.length + TAG_SIZE};
    memcpy(tagged.bytes, frame.bytes, MACS_SIZE);
    memcpy(tagged.bytes + TYPE_OFFSET, frame.bytes + MACS_SIZE, frame.length - MACS_SIZE);
    gate_put(tagged.bytes, gate);
    return tagged;
}

bool parse(struct packet *packet, struct frame frame)
{
    if (frame.length < ETHERNET_SIZE)
        return false;
    struct frame tagged = with_gate(frame, 0);
    bool parsed = packet_parse(packet, tagged.bytes, tagged.length);
    if (parsed) {
        packet->l3 = frame.bytes + (packet->l3 - tagged.bytes - TAG_SIZE);
        packet->l4 = frame.bytes + (packet->l4 - tagged.bytes - TAG_SIZE);
    }
    free(tagged.bytes);
    return parsed;
}

struct rte_mbuf *buffer_for(uint32_t input, struct frame frame)
{
    uint32_t gate = (BASE + input) % (2 * GATE_OUTPUT);
    struct frame tagged =
        frame.length < MACS_SIZE ? frame_copy(frame.bytes, frame.length) : with_gate(frame, gate);
    struct rte_mbuf *buffer = make_buffer(tagged.length, gate == GATE_CONTROL ? CONTROL_ROOM : 0);
    memcpy(buffer_bytes(buffer), tagged.bytes, tagged.length);
    free(tagged.bytes);
    return buffer;
}

void feed(uint32_t input, struct frame frame)
{
    struct rte_mbuf *buffer = buffer_for(input, frame);
    host_receive(&host, &buffer, 1, now);
}

void tick(void)
{
    host_tick(&host, now);
}

bool take(uint32_t *output, struct frame *frame)
{
    struct rte_mbuf *buffer = nullptr;
    if (!outbox_take(&host.outbox, &buffer, 1))
        return false;
    uint32_t gate = gate_get(buffer);
    CHECK(gate != GATE_NONE && gate & GATE_OUTPUT);
    *output = gate - GATE_OUTPUT - BASE;
    *frame = frame_copy(buffer_bytes(buffer) + TAG_SIZE, buffer->data_len - TAG_SIZE);
    memcpy(frame->bytes, buffer_bytes(buffer), MACS_SIZE);
    buffer_free(buffer);
    return true;
}

uint32_t shape_l3(const struct shape *shape)
{
    return 14 + 4U * shape->tags;
}

uint32_t shape_l4(const struct shape *shape)
{
    return shape_l3(shape) + (shape->ipv6 ? 40 : 20);
}

static uint32_t add_up(const uint8_t *bytes, uint32_t length, uint32_t sum)
{
    for (uint32_t at = 0; at < length; at++)
        sum += at % 2 ? bytes[at] : (uint32_t)bytes[at] << 8;
    return sum % 0xffff;
}

static void seal_header(uint8_t *l3)
{
    put16(l3 + 10, 0);
    put16(l3 + 10, (0xffff - add_up(l3, 20, 0)) % 0xffff);
}

void seal(const struct shape *shape, struct frame frame)
{
    uint8_t *l3 = frame.bytes + shape_l3(shape), *l4 = frame.bytes + shape_l4(shape);
    uint8_t *checksum = l4 + (shape->tcp ? 16 : 6);
    uint32_t length = frame.length - shape_l4(shape), addresses = shape->ipv6 ? 32 : 8;
    put16(checksum, 0);
    uint32_t pseudo = add_up(l4 - addresses, addresses, length + (shape->tcp ? 6 : 17));
    uint32_t sum = 0xffff - add_up(l4, length, pseudo);
    put16(checksum, shape->tcp ? sum % 0xffff : sum);
    if (!shape->ipv6)
        seal_header(l3);
}

struct frame build(const struct shape *shape)
{
    uint32_t header = shape->tcp ? 20 : 8, length = header + shape->payload;
    struct frame frame = {allocate(shape_l4(shape) + length), shape_l4(shape) + length};
    uint8_t *l3 = frame.bytes + shape_l3(shape), *l4 = frame.bytes + shape_l4(shape);
    uint8_t protocol = shape->tcp ? 6 : 17;
    memset(frame.bytes, shape->macs, 12);
    for (size_t tag = 0; tag < shape->tags; tag++)
        put32(frame.bytes + 12 + 4 * tag, 0x81000000 | (BASE & 0xfff));
    put16(l3 - 2, shape->ipv6 ? 0x86dd : 0x0800);
    if (shape->ipv6) {
        put32(l3, 6U << 28 | (uint32_t)shape->tos << 20 | shape->label);
        put32(l3 + 4, length << 16 | (uint32_t)protocol << 8 | shape->ttl);
        l3[23] = shape->source;
    } else {
        put32(l3, 0x45U << 24 | (uint32_t)shape->tos << 16 | (20 + length));
        put32(l3 + 4, shape->label << 16 | (shape->df ? 0x4000 : 0));
        put16(l3 + 8, (uint32_t)shape->ttl << 8 | protocol);
        l3[15] = shape->source;
    }
    l4[-1] = 99;
    put32(l4, (uint32_t)shape->port << 16 | 80);
    if (shape->tcp)
        l4[12] = 5 << 4;
    else
        put16(l4 + 4, length);
    for (uint32_t at = 0; at < shape->payload; at++)
        l4[header + at] = (uint8_t)(shape->fill + at + at / 251);
    seal(shape, frame);
    return frame;
}

struct frame build_fragment(const struct shape *shape, uint32_t offset, uint32_t end)
{
    struct frame whole = build(shape);
    uint32_t l4 = shape_l4(shape), data = l4 + (shape->ipv6 ? 8 : 0), size = end - offset;
    uint32_t more = l4 + end < whole.length;
    struct frame frame = {allocate(data + size), data + size};
    uint8_t *l3 = frame.bytes + shape_l3(shape);
    memcpy(frame.bytes, whole.bytes, l4);
    memcpy(frame.bytes + data, whole.bytes + l4 + offset, size);
    if (shape->ipv6) {
        put32(l3 + 40, (uint32_t)l3[6] << 24 | offset | more);
        put32(l3 + 44, shape->label);
        put16(l3 + 4, 8 + size);
        l3[6] = 44;
    } else {
        put16(l3 + 2, 20 + size);
        put16(l3 + 6, more << 13 | offset / 8);
        seal_header(l3);
    }
    free(whole.bytes);
    return frame;
}

void push(struct queue *queue, struct frame frame, uint32_t number)
{
    if (queue->tail == queue->size) {
        queue->size = 2 * queue->size + 64;
        struct item *items = realloc(queue->items, queue->size * sizeof *items);
        CHECK(items);
        queue->items = items;
    }
    queue->items[queue->tail++] = (struct item){frame, number};
}

void queue_free(struct queue *queue)
{
    while (queued(queue))
        free(pop(queue).frame.bytes);
    free(queue->items);
    *queue = (struct queue){};
}
