#include "service.h"

enum { HOST, START, END, TEXTS };
static const uint64_t SHUN_NS = UINT64_C(10000000000);

static const uint8_t *first_route(const struct service *service)
{
    return (const uint8_t *)(service->servers + service->server_count);
}

static size_t route_size(const uint8_t *route)
{
    return (size_t)TEXTS + route[HOST] + route[START] + route[END];
}

bool service_sound(const struct service *service, size_t size)
{
    if (size < sizeof *service || service->server_count > MAX_SERVERS)
        return false;
    size_t at = sizeof *service + service->server_count * sizeof *service->servers;
    for (uint32_t route = 0; route < service->route_count; route++) {
        if (at + TEXTS > size)
            return false;
        at += route_size((const uint8_t *)service + at);
    }
    return at == size && service->mss >= 2 * LEAST_MSS && service->idle_seconds > COOKIE_SECONDS;
}

/* A wanted host that starts with a dot stands for all below it. */
static bool fits(const uint8_t *route, const struct head *head, const uint8_t *bytes)
{
    const uint8_t *host = route + TEXTS, *start = host + route[HOST], *end = start + route[START];
    uint32_t length = head->host.length;
    if (route[HOST] &&
        !((*host == '.' ? length > route[HOST] : length == route[HOST]) &&
          same_letters(bytes + head->host.at + length - route[HOST], host, route[HOST])))
        return false;
    const uint8_t *path = head->path.length ? bytes + head->path.at : (const uint8_t *)"/";
    length = head->path.length ? head->path.length : 1;
    return length >= route[START] && !memcmp(path, start, route[START]) && length >= route[END] &&
           !memcmp(path + length - route[END], end, route[END]);
}

uint32_t service_route(const struct service *service, const struct head *head, const uint8_t *bytes)
{
    const uint8_t *route = first_route(service);
    uint32_t number = 0;
    for (; number < service->route_count && !fits(route, head, bytes); number++)
        route += route_size(route);
    return number;
}

static uint32_t next_in_turn(const struct service *service, struct rotation *rotation,
                             uint32_t pool, bool ipv6, uint64_t now)
{
    uint32_t best = NO_SERVER;
    int64_t total = 0;
    for (uint32_t at = 0; at < service->server_count; at++) {
        const struct server *server = &service->servers[at];
        if (server->pool != pool || server->ipv6 != ipv6 || !server->weight ||
            rotation->shunned_until[at] > now)
            continue;
        total += server->weight;
        rotation->credit[at] += server->weight;
        if (best == NO_SERVER || rotation->credit[at] > rotation->credit[best])
            best = at;
    }
    if (best != NO_SERVER)
        rotation->credit[best] -= total;
    return best;
}

uint32_t service_pick(const struct service *service, struct rotation *rotation, uint32_t pool,
                      bool ipv6, uint64_t now)
{
    uint32_t server = next_in_turn(service, rotation, pool, ipv6, now);
    return server != NO_SERVER ? server : next_in_turn(service, rotation, pool, ipv6, UINT64_MAX);
}

bool service_offers(const struct service *service, uint32_t pool, const struct end *end, bool ipv6)
{
    for (uint32_t at = 0; at < service->server_count; at++) {
        const struct server *server = &service->servers[at];
        if (server->pool == pool && server->ipv6 == ipv6 && server->weight &&
            same_end(&server->end, end))
            return true;
    }
    return false;
}

void service_shun(const struct service *service, struct rotation *rotation, const struct end *end,
                  uint64_t now)
{
    for (uint32_t at = 0; at < service->server_count; at++)
        if (same_end(&service->servers[at].end, end))
            rotation->shunned_until[at] = now + SHUN_NS;
}

bool service_hides(const struct service *service, const struct visit *visit, enum side side)
{
    const struct packet *packet = &visit->packet;
    if (service->flags & DIRECT)
        return false;
    const uint8_t *address = address_at(packet, side);
    uint16_t port = visit->header ? get16(packet->l4 + (size_t)side * 2) : 0;
    for (uint32_t at = 0; at < service->server_count; at++) {
        const struct server *server = &service->servers[at];
        if ((server->end.port == port || !visit->header) && server->ipv6 == packet->ipv6 &&
            !memcmp(server->end.address, address, packet_address_size(packet)))
            return true;
    }
    return false;
}
