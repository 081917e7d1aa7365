#include "control.h"

#include "pass.h"

#include <sys/random.h>

#if RTE_BYTE_ORDER != RTE_LITTLE_ENDIAN
#error "control messages are read in place, as little-endian"
#endif

enum { BODY = L2_SIZE + sizeof(struct control_header) };

static const struct app *const apps[] = {
    [APP_WINDOW] = &window_app, [APP_JOIN] = &join_app, [APP_REASSEMBLY] = &reassembly_app,
    [APP_HOLD] = &hold_app,     [APP_PASS] = &pass_app,
};

static bool append(struct rte_mbuf *buffer, const void *bytes, size_t size)
{
    char *end = rte_pktmbuf_append(buffer, (uint16_t)size);
    if (end)
        memcpy(end, bytes, size);
    return end != nullptr;
}

/* The answer goes in the request's buffer, with its MACs. */
static void send_answer(struct host *host, struct rte_mbuf *request, struct control_header header)
{
    header.version = CONTROL_VERSION;
    memcpy(buffer_bytes(request) + L2_SIZE, &header, sizeof header);
    outbox_put(&host->outbox, request, GATE_CONTROL);
}

static void answer(struct host *host, struct rte_mbuf *request, struct control_header header,
                   struct instance *about)
{
    uint64_t counters[MAX_COUNTERS];
    header.parameter_size = header.counter_count = 0;
    rte_pktmbuf_trim(request, request->data_len - BODY);
    if (about) {
        header.code = about->code;
        header.base = about->base;
        header.gate_count = about->gate_count;
        header.parameter_size = about->parameter_size;
        enum request asked = header.operation == OPERATION_OPEN ? REQUEST_OPEN : REQUEST_READ;
        header.counter_count = (uint16_t)about->app->message(about->state, asked, counters);
        host_wake(host, about);
        if (!append(request, about->parameters, about->parameter_size) ||
            !append(request, counters, header.counter_count * sizeof *counters))
            header.status = STATUS_MEMORY;
    } else if (header.operation == OPERATION_HELLO &&
               append(request, &host->offload, sizeof host->offload)) {
        header.counter_count = sizeof host->offload / sizeof *counters;
    }
    send_answer(host, request, header);
}

static void post(struct control *control, struct job job)
{
    control->jobs[control->posted % MAX_JOBS] = job;
    control->posted++;
    sem_post(&control->wake);
}

/* A repeated request must not be carried out again after its first answer has been acted on. */
static bool has_room_for(const struct control *control, uint16_t base)
{
    for (uint64_t at = control->answered; at < control->posted; at++)
        if (control->jobs[at % MAX_JOBS].header.base == base)
            return false;
    return control->posted - control->answered < MAX_JOBS;
}

static struct instance *first_from(const struct host *host, uint16_t base)
{
    for (unsigned gate = base; gate < GATE_OUTPUT; gate++)
        if (host->owners[gate] && host->owners[gate]->base == gate)
            return host->owners[gate];
    return nullptr;
}

static enum status check(const struct host *host, const struct control_header *header,
                         uint32_t length)
{
    if (header->version != CONTROL_VERSION)
        return STATUS_VERSION;
    if (host->control->extra_queues)
        return STATUS_QUEUES;
    if (!within(header->operation, OPERATION_HELLO, OPERATION_PUSH) ||
        header->parameter_size > length - BODY ||
        (header->operation >= OPERATION_WRITE && header->parameter_size < sizeof(struct question)))
        return STATUS_MALFORMED;
    if (header->operation == OPERATION_HELLO ||
        within(header->operation, OPERATION_READ, OPERATION_OPEN))
        return STATUS_OK;
    if (header->operation == OPERATION_CREATE &&
        (!within(header->code, 1, RTE_DIM(apps) - 1) || header->parameter_size > MAX_PARAMETERS))
        return STATUS_MALFORMED;
    if (!within(header->base, GATE_FIRST, GATE_OUTPUT - 1))
        return STATUS_RANGE;
    return has_room_for(host->control, header->base) ? STATUS_OK : STATUS_BUSY;
}

static bool same(const struct instance *instance, const struct control_header *header,
                 const uint8_t *parameters)
{
    return instance->base == header->base && instance->code == header->code &&
           instance->parameter_size == header->parameter_size &&
           !memcmp(instance->parameters, parameters, header->parameter_size);
}

static void ask_pass(struct host *host, struct rte_mbuf *request, struct control_header header,
                     uint64_t now)
{
    struct instance *owner = host->owners[header.base];
    struct reply reply = {};
    if (!owner || owner->base != header.base || owner->app != &pass_app) {
        header.status = STATUS_NONE;
    } else if (header.operation != OPERATION_LOAD) {
        struct question question;
        const uint8_t *body = buffer_bytes(request) + BODY;
        memcpy(&question, body, sizeof question);
        struct turn turn = {&host->outbox, now, owner->base};
        header.status = (uint8_t)pass_ask(owner->state, &turn, header.operation, question,
                                          body + sizeof question,
                                          header.parameter_size - sizeof question, &reply);
    } else if (!pass_ready(owner->state)) {
        post(host->control, (struct job){request, header, nullptr, owner});
        return;
    }
    rte_pktmbuf_trim(request, request->data_len - BODY);
    header.parameter_size = (uint16_t)reply.size;
    header.counter_count = 0;
    if (!append(request, reply.bytes, reply.size))
        header.status = STATUS_MEMORY;
    send_answer(host, request, header);
}

void control_request(struct host *host, struct rte_mbuf *request, uint64_t now)
{
    struct control_header header;
    const uint8_t *frame = buffer_bytes(request);
    if (request->data_len < BODY || get16(frame + TYPE_OFFSET) != ETH_TYPE_LOCAL) {
        buffer_free(request);
        return;
    }
    memcpy(&header, frame + L2_SIZE, sizeof header);
    header.status = (uint8_t)check(host, &header, request->data_len);
    if (header.status == STATUS_OK && header.operation >= OPERATION_LOAD) {
        ask_pass(host, request, header, now);
        return;
    }
    struct instance *about = nullptr;
    if (header.status == STATUS_OK && header.operation >= OPERATION_READ) {
        about = first_from(host, header.base);
        if (about && header.operation == OPERATION_OPEN && about->base != header.base)
            about = nullptr;
        header.status = about ? STATUS_OK : STATUS_NONE;
    } else if (header.status == STATUS_OK && header.operation != OPERATION_HELLO) {
        struct instance *owner = host->owners[header.base];
        if (header.operation == OPERATION_CREATE && !owner) {
            post(host->control, (struct job){request, header, nullptr, nullptr});
            return;
        }
        if (header.operation == OPERATION_DESTROY && owner && owner->base == header.base) {
            host_remove(host, owner);
            post(host->control, (struct job){request, header, owner, nullptr});
            return;
        }
        if (header.operation == OPERATION_CREATE && !same(owner, &header, frame + BODY))
            header.status = STATUS_TAKEN;
        else if (header.operation == OPERATION_CREATE)
            about = owner;
    }
    answer(host, request, header, about);
}

void control_finish(struct host *host)
{
    struct control *control = host->control;
    while (control->answered < control->done) {
        struct job job = control->jobs[control->answered++ % MAX_JOBS];
        if (job.instance && !host_add(host, job.instance)) {
            bool fits = job.instance->base + job.instance->gate_count <= GATE_OUTPUT;
            job.header.status = fits ? STATUS_TAKEN : STATUS_RANGE;
            post(control, job);
            continue;
        }
        if (job.loading && job.header.status == STATUS_OK) {
            pass_start(job.loading->state);
            host_wake(host, job.loading);
        }
        answer(host, job.request, job.header, nullptr);
    }
}

void instance_destroy(struct instance *instance)
{
    instance->app->destroy(instance->state);
    app_free(instance);
}

static enum status make_instance(struct job *job)
{
    const struct control_header *header = &job->header;
    struct setup setup = {.parameters = buffer_bytes(job->request) + BODY,
                          .size = header->parameter_size};
    if (!buffer_start(job->request) ||
        getrandom(&setup.seed, sizeof setup.seed, 0) != sizeof setup.seed)
        return STATUS_MEMORY;
    struct instance *instance = app_memory(1, sizeof *instance);
    enum status status = instance ? apps[header->code]->init(&setup) : STATUS_MEMORY;
    if (status != STATUS_OK) {
        app_free(instance);
        return status;
    }
    *instance = (struct instance){
        .app = apps[header->code],
        .state = setup.state,
        .base = header->base,
        .gate_count = setup.gate_count,
        .code = header->code,
        .parameter_size = header->parameter_size,
    };
    memcpy(instance->parameters, setup.parameters, setup.size);
    job->instance = instance;
    return STATUS_OK;
}

void control_work(struct control *control)
{
    for (; control->done < control->posted; control->done++) {
        struct job *job = &control->jobs[control->done % MAX_JOBS];
        if (job->instance) {
            instance_destroy(job->instance);
            job->instance = nullptr;
        } else if (job->loading) {
            job->header.status = (uint8_t)pass_load(job->loading->state, &job->header.gate_count);
        } else {
            job->header.status = (uint8_t)make_instance(job);
        }
    }
}
