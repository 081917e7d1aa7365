#include "request.h"

#include <rte_cycles.h>

bool requests_init(struct requests *requests, struct module_setup *setup, uint32_t count)
{
    TAILQ_INIT(&requests->spare);
    TAILQ_INIT(&requests->partial);
    TAILQ_INIT(&requests->whole);
    requests->count = RTE_MIN(count, (uint32_t)MAX_REQUESTS);
    requests->all = setup->memory(setup, requests->count, sizeof *requests->all);
    return requests->all;
}

struct held_request *request_new(struct requests *requests, const void *owner, uint64_t now)
{
    if (TAILQ_EMPTY(&requests->spare) && requests->used == requests->count) {
        if (TAILQ_EMPTY(&requests->partial))
            return nullptr;
        request_free(requests, TAILQ_FIRST(&requests->partial));
    }
    struct held_request *request = TAILQ_FIRST(&requests->spare);
    if (request)
        TAILQ_REMOVE(&requests->spare, request, link);
    else
        request = &requests->all[requests->used++];
    memset(request, 0, offsetof(struct held_request, bytes));
    request->owner = owner;
    request->expires = now + (uint64_t)REQUEST_SECONDS * NS_PER_S;
    TAILQ_INSERT_TAIL(&requests->partial, request, link);
    return request;
}

static struct queue_of_requests *queue_of(struct requests *requests,
                                          const struct held_request *request)
{
    return request->whole ? &requests->whole : &requests->partial;
}

void request_complete(struct requests *requests, struct held_request *request, uint64_t now)
{
    TAILQ_REMOVE(queue_of(requests, request), request, link);
    request->whole = true;
    request->expires = now + (uint64_t)REQUEST_SECONDS * NS_PER_S;
    TAILQ_INSERT_TAIL(&requests->whole, request, link);
}

void request_free(struct requests *requests, struct held_request *request)
{
    TAILQ_REMOVE(queue_of(requests, request), request, link);
    request->owner = nullptr;
    TAILQ_INSERT_HEAD(&requests->spare, request, link);
}

static void expire(struct requests *requests, const struct queue_of_requests *queue, uint64_t now)
{
    while (!TAILQ_EMPTY(queue) && TAILQ_FIRST(queue)->expires <= now)
        request_free(requests, TAILQ_FIRST(queue));
}

void requests_expire(struct requests *requests, uint64_t now)
{
    expire(requests, &requests->partial, now);
    expire(requests, &requests->whole, now);
}

struct held_request *request_find(const struct requests *requests, uint32_t number,
                                  const void *owner)
{
    bool owned = number && number <= requests->used && requests->all[number - 1].owner == owner;
    return owned ? &requests->all[number - 1] : nullptr;
}
