/* The requests that a pass answers at once. Each may be repeated. */
#include "control.h"
#include "pass_state.h"

static void add(struct reply *reply, const void *bytes, size_t size)
{
    size = RTE_MIN(size, sizeof reply->bytes - reply->size);
    memcpy(reply->bytes + reply->size, bytes, size);
    reply->size += size;
}

static enum status write_script(struct pass *pass, uint64_t at, const uint8_t *bytes, size_t size)
{
    if (pass->count.steps)
        return STATUS_OK;
    if (at > pass->parameters.script_size || size > pass->parameters.script_size - at)
        return STATUS_RANGE;
    memcpy(pass->script + at, bytes, size);
    return STATUS_OK;
}

static void inspect(const struct step *step, struct reply *reply)
{
    const char *names = step->module->counters ? step->module->counters : "";
    add(reply, &step->header, sizeof step->header);
    add(reply, &step->tally->count, sizeof step->tally->count);
    add(reply, step->tally->module_counters, sizeof step->tally->module_counters);
    add(reply, names, strlen(names));
}

/* As many as fit, from the oldest that is still kept after that number. */
static void list_alerts(const struct tally *tally, uint64_t after, struct reply *reply)
{
    uint64_t count = tally->count.alerts;
    after = RTE_MAX(after, count - RTE_MIN(count, (uint64_t)KEPT_ALERTS));
    for (; after < count && reply->size + sizeof(struct alert) <= sizeof reply->bytes; after++)
        add(reply, &tally->alerts[after % KEPT_ALERTS], sizeof(struct alert));
}

static enum status pull(const struct step *step, uint64_t now, uint64_t cursor, struct reply *reply)
{
    uint8_t piece[MODULE_CHUNK] = {};
    if (!step->module->pull)
        return STATUS_UNSUPPORTED;
    size_t size = step->module->pull(step->state, now, &cursor, piece);
    add(reply, &cursor, sizeof cursor);
    add(reply, piece, RTE_MIN(size, sizeof piece));
    return STATUS_OK;
}

static enum status push(const struct step *step, uint64_t now, const uint8_t *piece, size_t size)
{
    if (!step->module->push)
        return STATUS_UNSUPPORTED;
    return size && size <= MODULE_CHUNK && step->module->push(step->state, now, piece, size)
               ? STATUS_OK
               : STATUS_REFUSED;
}

enum status pass_ask(void *state, const struct turn *turn, unsigned operation,
                     struct question question, const uint8_t *bytes, size_t size,
                     struct reply *reply)
{
    struct pass *pass = state;
    if (operation == OPERATION_WRITE)
        return write_script(pass, question.at, bytes, size);
    if (question.step >= pass->count.steps)
        return STATUS_NONE;
    const struct step *step = &pass->steps[question.step];
    switch (operation) {
    case OPERATION_INSPECT:
        pass_refresh(pass, turn, step);
        inspect(step, reply);
        return STATUS_OK;
    case OPERATION_ALERTS:
        list_alerts(step->tally, question.at, reply);
        return STATUS_OK;
    case OPERATION_PULL:
        return pull(step, turn->now, question.at, reply);
    default:
        return push(step, turn->now, bytes, size);
    }
}
