/* What the parts of the pass share. */
#pragma once

#include "gather.h"
#include "pass.h"

enum { KEPT_ALERTS = 16 };

/* It lasts for as long as any step refers to it. Only the worker counts those. */
struct shared {
    uint8_t key[KEY_SIZE];
    const struct module *module;
    unsigned users;
};

struct tally {
    struct shared shared;
    struct function_counters count;
    uint64_t module_counters[MODULE_COUNTERS];
    uint64_t alerts_paid_until;
    struct alert alerts[KEPT_ALERTS];
};

struct step {
    const struct module *module;
    void *state;
    struct tally *tally;
    void *rule;
    struct step_header header;
    struct keeper *keeper; /* of the state */
    void *library;
};

struct pass {
    struct pass_parameters parameters;
    struct pass_counters count;
    uint8_t *script; /* until it is loaded */
    struct step *steps;
    unsigned step_count;
    /* In each direction, the first step that wants whole datagrams, if any does. */
    const struct step *gathering[2];
    struct gatherer gatherer;
    bool ticks;
    uint64_t next_tick;
};

void pass_unload(struct pass *pass);

/* Lets the step's module bring its counters up to date. */
void pass_refresh(struct pass *pass, const struct turn *turn, const struct step *step);

/* Records an alert and sends it to the controllers, unless there have been too many. */
void alert_raise(const struct step *step, const struct turn *turn, enum direction direction,
                 const struct packet *packet, const char *reason, uint64_t value, uint8_t verdict);
