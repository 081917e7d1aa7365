/* The buffers that hold a connection's first bytes until its server has them. */
#pragma once

#include "http.h"
#include "module.h"

#include <sys/queue.h>

/* The client is offered this window, so all that it sends before the splice fits. */
enum { REQUEST_SIZE = 16384, MAX_REQUESTS = 4096, REQUEST_SECONDS = 30 };

struct held_request {
    TAILQ_ENTRY(held_request) link;
    const void *owner; /* nullptr once it has been freed or taken back */
    uint64_t expires;
    uint64_t first_syn, last_syn; /* to the present server */
    uint32_t start, length; /* `start` is the sequence number that the server gives bytes[0] */
    uint32_t told;          /* what the client has been told has arrived */
    uint32_t sent, arrived, edge; /* towards the server, and the end of its window */
    uint32_t ack, echo;           /* of the client's latest segment */
    uint16_t window;
    uint8_t pool, tries, syns;
    bool whole;
    struct head head;
    uint8_t bytes[REQUEST_SIZE + CLOSE_SIZE];
};

struct requests {
    TAILQ_HEAD(queue_of_requests, held_request)
    spare, partial, whole; /* the last two oldest first */
    struct held_request *all;
    uint32_t count, used;
};

bool requests_init(struct requests *requests, struct module_setup *setup, uint32_t count);

/* If none is free it takes the oldest partial one back, so slow clients cannot keep others out. */
struct held_request *request_new(struct requests *requests, const void *owner, uint64_t now);
void request_complete(struct requests *requests, struct held_request *request, uint64_t now);
void request_free(struct requests *requests, struct held_request *request);
void requests_expire(struct requests *requests, uint64_t now);

/* From 1. */
static inline uint16_t request_number(const struct requests *requests,
                                      const struct held_request *request)
{
    return (uint16_t)(request - requests->all + 1);
}

/* nullptr unless it is still the owner's. */
struct held_request *request_find(const struct requests *requests, uint32_t number,
                                  const void *owner);

static inline uint32_t request_end(const struct held_request *request)
{
    return request->start + request->length;
}
