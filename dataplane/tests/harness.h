/* Runs one instance with no DPDK behind it. Buffers come from malloc, so that ASan sees every byte.
 */
#pragma once

#include "host.h"
#include "packet.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
#define COUNTERS(type) (*(const type *)send_message(REQUEST_READ))

enum { BASE = 0x1ffe, MS = 1000000, ETHERNET_SIZE = 14 };

extern struct host host;
extern uint64_t seed, now;
/* Buffers that `buffer_new` will still give. */
extern uint64_t buffers_left;

[[noreturn]] void check_failed(const char *condition, const char *file, int line);

/* Runs `scenario` with each seed from 1 to `count`, or with the one in argv[1]. */
int run_seeds(int argc, char **argv, void (*scenario)(void), unsigned count);
uint32_t draw(uint32_t below);

static inline bool chance(uint32_t percent)
{
    return draw(100) < percent;
}

void start_app(const struct app *app, const void *parameters, size_t size);
/* Destroys every instance, and checks that no buffer is left. */
void stop_apps(void);
/* Gives the counters. */
const void *send_message(enum request request);

/* A frame as on a wire, without a gate's tag. The caller owns it. */
struct frame {
    uint8_t *bytes;
    uint32_t length;
};

struct frame frame_copy(const uint8_t *bytes, uint32_t length);
bool frames_equal(struct frame left, struct frame right);
bool parse(struct packet *packet, struct frame frame);

/* The frame as the switch would send it to that input. */
struct rte_mbuf *buffer_for(uint32_t input, struct frame frame);
void feed(uint32_t input, struct frame frame);
/* Ends a poll. */
void tick(void);
/* False when the outbox is empty. */
bool take(uint32_t *output, struct frame *frame);

/* A TCP or UDP packet. Building it shares no code with the apps. */
struct shape {
    bool ipv6, tcp, df;
    uint8_t tags, ttl, tos, macs, source, fill;
    uint16_t port;
    uint32_t label, payload;
};

uint32_t shape_l3(const struct shape *shape);
uint32_t shape_l4(const struct shape *shape);
struct frame build(const struct shape *shape);
/* Bytes `offset` to `end` of what follows the IP header, with the label as its ID. */
struct frame build_fragment(const struct shape *shape, uint32_t offset, uint32_t end);
/* Recomputes the checksums of a frame that `build` made. */
void seal(const struct shape *shape, struct frame frame);

/* A first-in, first-out queue of frames, each with a number. */
struct queue {
    struct item {
        struct frame frame;
        uint32_t number;
    } *items;
    size_t head, tail, size;
};

void push(struct queue *queue, struct frame frame, uint32_t number);
void queue_free(struct queue *queue);

static inline size_t queued(const struct queue *queue)
{
    return queue->tail - queue->head;
}

static inline struct item pop(struct queue *queue)
{
    CHECK(queued(queue));
    return queue->items[queue->head++];
}
