/* Fuzzes the pass itself: first a script that may be damaged, then packets through what loads. */
#include "module_rig.h"
#include "script.h"
#include "table.h"

enum { STEPS = 3 };

static void *init(struct module_setup *setup)
{
    struct table *table = setup->memory(setup, 1, sizeof *table);
    bool made = table && table_init(table, setup, 4, sizeof(struct connection_key), 8);
    return made ? table : nullptr;
}

static void process(void *table, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    for (unsigned at = 0; at < count; at++) {
        struct visit *visit = burst[at];
        struct connection_key key = connection_of(visit, turn->direction);
        uint8_t word = visit_payload_length(visit) ? *visit_payload(visit) : 0;
        if (!table_find(table, &key, turn->now))
            table_add(table, &key, turn->now, turn->now + (uint64_t)word * MS, word & 1);
        visit->final = word & 2;
        visit->verdict = word >> 5;
        if (word & 4)
            turn->detect(turn, visit, "a reason that is longer than an alert's field", word);
        uint8_t *frame = word & 8 ? turn->send(turn, word >> 4 & 1, visit->length) : nullptr;
        if (frame)
            memcpy(frame, visit->frame, visit->length);
    }
}

static size_t pull(void *table, uint64_t time, uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    return table_pull(table, time, cursor, piece, MODULE_CHUNK);
}

static bool push_piece(void *table, uint64_t time, const uint8_t *piece, size_t size)
{
    return table_push(table, time, piece, size);
}

const struct module sfc_nfp_module = {MODULE_VERSION,     .reassembled = true, .init = init,
                                      .process = process, .pull = pull,        .push = push_piece};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct step_header script[STEPS];
    start_script(data, size);
    for (unsigned at = 0; at < STEPS; at++) {
        uint8_t bits = next_byte();
        script[at] = (struct step_header){.state_key = {bits & 1},
                                          .function = at / (1 + (bits >> 1 & 1)),
                                          .directions = ~bits >> 2 & 3,
                                          .policy = bits >> 4 & 3,
                                          .exit = 1,
                                          .memory_mib = 1};
    }
    uint8_t bits = next_byte();
    uint8_t *bytes = (uint8_t *)script + (size_t)(bits / 64 % STEPS) * sizeof *script;
    damage((struct frame){bytes, sizeof *script}, bits % 4);
    struct pass_parameters parameters = {sizeof script - (bits / 4 % 4 == 3), 1,
                                         .settles = bits & 16, .guards = bits & 32};
    if (start_pass(parameters, (const uint8_t *)script))
        fuzz_module(data + size - script_left, script_left);
    return 0;
}
