/* The function's rule: where it listens, its routes and its servers. sfc_nfp/kinds/l7_balancer.py
 * packs it. */
#pragma once

#include "cookie.h"
#include "http.h"

enum { MAX_SERVERS = 256, NO_SERVER = MAX_SERVERS };
enum { KEEPS_ALIVE = 1, DIRECT = 2, HAS_KEY = 4, HAS_MACS = 8 };

struct server {
    struct end end;
    uint8_t mac[MAC_SIZE];
    uint8_t ipv6, pool;
    uint16_t weight;
};

/* The servers are followed by the routes, each of three lengths and then those texts: a host, the
 * start of a path and its end. Route n has the servers of pool n. */
struct service {
    struct end ends[2]; /* for IPv4 and IPv6; with a port of 0 if there is none */
    uint8_t key[SECRET_SIZE];
    uint32_t idle_seconds;
    uint16_t mss, flags, server_count, route_count;
    struct server servers[];
};

/* Smooth weighted round robin. It is by position, so a new rule finds it a little off at first. */
struct rotation {
    int64_t credit[MAX_SERVERS];
    uint64_t shunned_until[MAX_SERVERS];
};

bool service_sound(const struct service *service, size_t size);

/* The first route that fits, or `route_count`. */
uint32_t service_route(const struct service *service, const struct head *head,
                       const uint8_t *bytes);

/* A server that has failed lately is taken only if all have. */
uint32_t service_pick(const struct service *service, struct rotation *rotation, uint32_t pool,
                      bool ipv6, uint64_t now);
/* Whether the pool has that server, with a weight. */
bool service_offers(const struct service *service, uint32_t pool, const struct end *end, bool ipv6);
void service_shun(const struct service *service, struct rotation *rotation, const struct end *end,
                  uint64_t now);

/* Whether that end of the packet is a server's. A fragment goes by its address alone. */
bool service_hides(const struct service *service, const struct visit *visit, enum side side);
