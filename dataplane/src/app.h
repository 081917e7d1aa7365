/*
 * What an app provides. `process`, `tick` and `message` run on one poll-mode thread at a time and
 * may neither block nor allocate. `init` and `destroy` run on another thread, while the instance is
 * out of service.
 */
#pragma once

#include "outbox.h"

enum { MAX_COUNTERS = 64, MAX_MEMORY_KIB = 1 << 20, NS_PER_US = 1000 };

/* The first byte after an answer's operation. sfc_nfp/plugin/control.py words them. */
enum status {
    STATUS_OK,
    STATUS_NONE,
    STATUS_BUSY,
    STATUS_MALFORMED,
    STATUS_RANGE,
    STATUS_TAKEN,
    STATUS_MEMORY,
    STATUS_VERSION,
    STATUS_QUEUES,
    STATUS_FORBIDDEN,
    STATUS_UNSAFE,
    STATUS_NO_MODULE,
    STATUS_BAD_MODULE,
    STATUS_REFUSED,
    STATUS_UNSUPPORTED,
};

/* A frame of at least L2_SIZE bytes. The app sends or frees it. */
struct arrival {
    struct rte_mbuf *buffer;
    uint8_t *frame; /* the buffer's bytes, which the host has had to find already */
    uint16_t length, input;
};

static inline struct arrival arrival_of(struct rte_mbuf *buffer, uint32_t input)
{
    return (struct arrival){buffer, buffer_bytes(buffer), buffer->data_len, (uint16_t)input};
}

struct turn {
    struct outbox *outbox;
    uint64_t now; /* nanoseconds */
    uint16_t base;
};

struct setup {
    const void *parameters; /* laid out as in sfc_nfp/plugin/apps.py */
    size_t size;
    uint64_t seed; /* random, so that no instance mistakes an earlier one's packets for its own */
    void *state;   /* set by `init` */
    uint16_t gate_count; /* set by `init` */
};

/* REQUEST_OPEN: its chain starts afresh under a new program, which nothing older may enter. */
enum request { REQUEST_READ, REQUEST_OPEN };

struct app {
    enum status (*init)(struct setup *setup);
    void (*process)(void *state, const struct turn *turn, const struct arrival *burst,
                    unsigned count);
    /* Follows each poll that brought the instance packets, and each message. It then comes often,
     * until it returns false. */
    bool (*tick)(void *state, const struct turn *turn);
    /* Acts on the request if it knows it. Then fills in the counters and returns their number. */
    unsigned (*message)(void *state, enum request request, uint64_t counters[MAX_COUNTERS]);
    void (*destroy)(void *state);
};

extern const struct app window_app, join_app, reassembly_app, hold_app, pass_app;

static inline bool emit(const struct turn *turn, struct rte_mbuf *buffer, uint32_t output)
{
    return outbox_put(turn->outbox, buffer, turn->base + output);
}

/* Cache-aligned and zeroed. A page takes no memory until it is written, so start from the front. */
void *app_memory(size_t count, size_t size);
void app_free(void *memory);

static inline bool within(uint32_t value, uint32_t least, uint32_t most)
{
    return least <= value && value <= most;
}
