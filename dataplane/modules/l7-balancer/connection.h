/*
 * A connection, from its request's first byte on.
 *
 * The server's connection comes from the client's own address and port, and numbers the client's
 * bytes as the client does. A header that is added makes up for itself by an earlier SYN. So only
 * the server's sequence numbers and timestamps differ across the splice, each by a constant.
 * A later connection may have the same two ends as the one before it, so its numbers for the
 * client's bytes *leap* ahead. Then no late segment of the one, nor its reset, fits the other.
 *
 * Invariant: the client is not told that the end of its request has arrived until the server has
 * all that is held. Whatever is lost before then, the client sends again, and that makes the
 * balancer repeat its SYN or the held bytes. It needs no timer of its own.
 *
 * After a lone GET the connection is *kept*: later.c says how it then serves another request. After
 * any other, the server is asked to close.
 */
#pragma once

#include "reply.h"
#include "request.h"
#include "service.h"
#include "table.h"

enum { OWN_SCALE = 7, NS_PER_MS = 1000000, LEAP = 4 * REQUEST_SIZE + 1 };

enum phase { READING, CONNECTING, SPLICED, HANDED_OVER, REFUSED, ABORTED };

enum counter {
    COUNT_GREETED,
    COUNT_OPENED,
    COUNT_REFUSED,
    COUNT_UNAVAILABLE,
    COUNT_FAILED,
    COUNT_ABORTED,
    COUNT_STRAY,
    COUNT_CUT,
    COUNT_FULL,
    COUNT_REUSED,
    COUNT_UNREADABLE,
};

/* A push may put any bytes here. Saved state has this layout: saved.c says how it may change. */
struct connection {
    alignas(8) uint32_t first,
        cookie;                  /* the sequence numbers of the two SYNs on the client's side */
    uint32_t seq, ack, stamp;    /* of the client's latest segment */
    uint32_t seq_shift;          /* added to the server's */
    uint32_t stamp_shift;        /* likewise; before the splice, the balancer's one timestamp */
    struct terms client, server; /* `mss` is the most that each may be sent */
    struct end end;              /* the server's */
    uint8_t mac[MAC_SIZE];
    uint16_t request; /* its number, while bytes are held */
    uint8_t has_mac, phase, refusal;
    uint8_t finished, reset; /* a bit for each direction */
    uint8_t kept;
    /* In the client's numbers: the present server's first byte, the end of what it has sent, and
     * the end of the latest request. Unless it is kept, they stay as they were at the opening. */
    uint32_t base, replied, asked;
    struct http_reply reply;
    uint32_t leap; /* added to the client's */
};

struct client_key {
    struct end end;
    uint16_t ipv6;
    uint32_t padding;
};

struct balancer {
    struct table connections;
    struct requests requests;
    struct rotation rotation;
    uint8_t key[SECRET_SIZE];
};

/* One segment and all that it concerns. */
struct step {
    struct balancer *balancer;
    struct module_turn *turn;
    const struct service *service;
    struct tcp tcp;
    struct connection *connection;
    struct held_request *request;
    /* It has sent segments in this burst. They leave last, and must not be overtaken. */
    const struct connection *queued;
    /* For each connection, the last bare acknowledgement that this burst has let through. */
    unsigned ack_count;
    struct bare_ack {
        const struct connection *connection;
        struct visit *visit;
        uint32_t ack, merged;
    } *acks;
};

static inline void count(const struct step *step, enum counter counter)
{
    step->turn->counters[counter]++;
}

static inline const struct end *own_end(const struct step *step)
{
    return &step->service->ends[step->tcp.visit->packet.ipv6];
}

static inline uint16_t own_mss(const struct step *step)
{
    return step->service->mss - (step->tcp.visit->packet.ipv6 ? IPV6_SIZE - IPV4_SIZE : 0);
}

/* What the server's segment acknowledges, in the client's numbers. */
static inline uint32_t acknowledged(const struct step *step)
{
    return step->tcp.ack - step->connection->leap;
}

static inline void release_request(struct step *step)
{
    if (step->request)
        request_free(&step->balancer->requests, step->request);
    step->request = nullptr;
    step->connection->request = 0;
}

/* opening.c: until the server has answered. */
void opening_begin(struct step *step, struct held_request *request);
void opening_from_client(struct step *step);
void opening_from_server(struct step *step);

/* splice.c: from then on. The client must send the last `withheld` bytes again. */
void splice_from_client(struct step *step, uint32_t withheld);
void splice_from_server(struct step *step);
/* Sends the held bytes that are unsent and fit the server's window, or at least a few. */
void splice_send_held(struct step *step);
/* Makes the segment one to or from the connection's server, but for its checksum. */
void splice_address_server(const struct step *step, enum side side);
/* Translates an ICMP error whose quote belongs to the connection. */
void splice_error(const struct step *step, const struct packet *quote);

/* later.c: while it is spliced and kept. */
void later_from_client(struct step *step);
/* False if the server's segment must not go on. */
bool later_follow_reply(const struct step *step);
/* Kept or not: whether the server's segment is from an earlier connection between the same ends. */
bool later_is_stale(const struct step *step);

/* saved.c: the module's `pull` and `push`. */
size_t saved_pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK]);
bool saved_push(void *state, uint64_t now, const uint8_t *piece, size_t size);

static inline uint16_t scaled(uint32_t window, uint32_t from, uint32_t to)
{
    return (uint16_t)RTE_MIN(window << (from & 15) >> to, (uint32_t)LARGEST_WINDOW);
}
