/*
 * Turns a script into steps. All of this runs on the worker.
 *
 * States and tallies belong to no pass. An update makes the new pass before it destroys the old, so
 * whatever the two have in common lives on, and a cluster is a state that several chains name.
 */
#include "loader.h"
#include "pass_state.h"

#include <search.h>
#include <stdckdint.h>
#include <sys/random.h>

enum { MAX_BLOCKS = 64, KIB_PER_DATAGRAM = 4 };
enum { IPV4_TIMEOUT_US = 30000000, IPV6_TIMEOUT_US = 60000000 };

struct keeper {
    struct shared shared;
    struct module_setup setup;
    void *state;
    size_t room;
    bool starved;
    unsigned block_count;
    void *blocks[MAX_BLOCKS];
};

static void *keepers, *tallies;

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, offsetof(struct shared, users));
}

/* The one with that key, or a new and zeroed one with no other user. */
static void *share(void **tree, const struct step *step, const uint8_t *key, size_t size)
{
    struct shared wanted = {.module = step->module};
    memcpy(wanted.key, key, KEY_SIZE);
    struct shared **found = tfind(&wanted, tree, compare);
    struct shared *shared = found ? *found : app_memory(1, size);
    if (shared && !found) {
        *shared = wanted;
        if (!tsearch(shared, tree, compare)) {
            app_free(shared);
            return nullptr;
        }
    }
    if (shared)
        shared->users++;
    return shared;
}

/* True if the caller was its last user, and is to free it. */
static bool leave(void **tree, struct shared *shared)
{
    if (--shared->users)
        return false;
    tdelete(shared, tree, compare);
    return true;
}

static void *give_memory(struct module_setup *setup, size_t count, size_t size)
{
    struct keeper *keeper = container_of(setup, struct keeper, setup);
    size_t bytes = 0;
    bool fits =
        !ckd_mul(&bytes, count, size) && bytes <= keeper->room && keeper->block_count < MAX_BLOCKS;
    void *block = fits ? app_memory(count, size) : nullptr;
    keeper->starved |= !block;
    if (block) {
        keeper->room -= bytes;
        keeper->blocks[keeper->block_count++] = block;
    }
    return block;
}

static enum status make_state(struct keeper *keeper, const struct step_header *header)
{
    struct module_setup *setup = &keeper->setup;
    *setup = (struct module_setup){
        .bytes = header + 1, .size = header->setup_size, .memory = give_memory};
    keeper->room = (size_t)header->memory_mib << 20;
    if (getrandom(&setup->seed, sizeof setup->seed, 0) != sizeof setup->seed)
        return STATUS_MEMORY;
    if (!keeper->shared.module->init)
        return STATUS_OK;
    keeper->state = keeper->shared.module->init(setup);
    return keeper->state ? STATUS_OK : keeper->starved ? STATUS_MEMORY : STATUS_REFUSED;
}

static void release_state(struct keeper *keeper)
{
    if (!leave(&keepers, &keeper->shared))
        return;
    if (keeper->state && keeper->shared.module->destroy)
        keeper->shared.module->destroy(keeper->state);
    while (keeper->block_count)
        app_free(keeper->blocks[--keeper->block_count]);
    app_free(keeper);
}

static size_t padded(size_t size)
{
    return RTE_ALIGN_CEIL(size, (size_t)SCRIPT_ALIGN);
}

static size_t step_size(const struct step_header *header)
{
    return sizeof *header + padded(header->setup_size) + padded(header->rule_size);
}

/* 0 if the script is malformed. */
static unsigned count_steps(const struct pass *pass)
{
    unsigned count = 0;
    for (size_t at = 0, end = pass->parameters.script_size; at < end; count++) {
        const struct step_header *header = (const void *)(pass->script + at);
        if (end - at < sizeof *header || end - at < step_size(header) || count == MOST_STEPS ||
            header->module[NAME_SIZE - 1] || header->policy > VERDICT_REDIRECT ||
            header->exit > pass->parameters.redirects ||
            (header->policy == VERDICT_REDIRECT && !header->exit))
            return 0;
        at += step_size(header);
    }
    return count;
}

static enum status load_step(struct step *step, const struct step_header *header)
{
    const uint8_t *setup = (const uint8_t *)(header + 1);
    step->header = *header;
    enum status status = loader_open(header->module, &step->library, &step->module);
    if (status != STATUS_OK)
        return status;
    step->rule = app_memory(header->rule_size, 1);
    step->tally = share(&tallies, step, header->tally_key, sizeof *step->tally);
    step->keeper = share(&keepers, step, header->state_key, sizeof *step->keeper);
    if (!step->rule || !step->tally || !step->keeper)
        return STATUS_MEMORY;
    memcpy(step->rule, setup + padded(header->setup_size), header->rule_size);
    if (step->keeper->shared.users == 1)
        status = make_state(step->keeper, header);
    step->state = step->keeper->state;
    if (status == STATUS_OK && step->module->accepts &&
        !step->module->accepts(step->state, step->rule, header->rule_size))
        return STATUS_REFUSED;
    return status;
}

static enum status prepare_gathering(struct pass *pass)
{
    for (const struct step *step = pass->steps; step < pass->steps + pass->step_count; step++)
        for (enum direction way = FORWARD; way <= REVERSE; way++)
            if (step->module->reassembled && !step->header.serves &&
                step->header.directions >> way & 1 && (way == REVERSE || !pass->gathering[way]))
                pass->gathering[way] = step;
    if (!pass->gathering[FORWARD] && !pass->gathering[REVERSE])
        return STATUS_OK;
    uint32_t kib = pass->parameters.memory_kib;
    if (!within(kib, KIB_PER_DATAGRAM, MAX_MEMORY_KIB))
        return STATUS_RANGE;
    struct gatherer *gatherer = &pass->gatherer;
    *gatherer = (struct gatherer){kib / KIB_PER_DATAGRAM,
                                  .timeouts_us = {IPV4_TIMEOUT_US, IPV6_TIMEOUT_US}};
    if (getrandom(&gatherer->seed, sizeof gatherer->seed, 0) != sizeof gatherer->seed)
        return STATUS_MEMORY;
    return gather_init(gatherer, kib) ? STATUS_OK : STATUS_MEMORY;
}

enum status pass_load(void *state, uint16_t *step)
{
    struct pass *pass = state;
    unsigned count = count_steps(pass);
    if (!count)
        return STATUS_MALFORMED;
    pass->steps = app_memory(count, sizeof *pass->steps);
    if (!pass->steps)
        return STATUS_MEMORY;
    enum status status = STATUS_OK;
    for (size_t at = 0; status == STATUS_OK && pass->step_count < count;) {
        const struct step_header *header = (const void *)(pass->script + at);
        *step = (uint16_t)pass->step_count++;
        status = load_step(&pass->steps[*step], header);
        at += step_size(header);
    }
    if (status == STATUS_OK)
        status = prepare_gathering(pass);
    if (status != STATUS_OK) {
        pass_unload(pass);
        return status;
    }
    app_free(pass->script);
    pass->script = nullptr;
    return STATUS_OK;
}

void pass_unload(struct pass *pass)
{
    while (pass->step_count) {
        struct step *step = &pass->steps[--pass->step_count];
        if (step->keeper)
            release_state(step->keeper);
        if (step->tally && leave(&tallies, &step->tally->shared))
            app_free(step->tally);
        app_free(step->rule);
        loader_close(step->library);
    }
    app_free(pass->steps);
    pass->steps = nullptr;
    pass->gathering[FORWARD] = pass->gathering[REVERSE] = nullptr;
    gather_destroy(&pass->gatherer);
    pass->gatherer = (struct gatherer){};
}
