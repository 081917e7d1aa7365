/*
 * TCP connections as streams of bytes, put together once for all the readers in a pass.
 *
 * A reader's kind lists the module `stream` in its Code's `needs`. Each TCP segment then comes with
 * `visit->stream`. The reader keeps a position for each `slot`, and calls `stream_read` until it
 * gives nothing. No packet is held back: a segment that fills a gap brings all that follows the
 * gap, so a reader that stops it keeps those bytes from the receiving program too.
 */
#pragma once

#include "table.h"

/* Around a segment whose place is not known, as many bytes on each side are read with it. */
enum { STREAM_REACH = 2048 };

enum stream_fault {
    STREAM_SOUND,
    STREAM_TABLE_FULL, /* bytes that go with these had to be forgotten */
    STREAM_CONFLICT,   /* it gives other bytes than an earlier segment did for the same place */
    STREAM_CHECKSUM,   /* the receiver may or may not take it */
    STREAM_URGENT,     /* the receiver may or may not take one byte out */
    STREAM_STOPPED,    /* for readers to report; see `stopped` */
};

struct span {
    uint64_t from, to;
};

/* One direction of a connection, as of one segment. */
struct stream_view {
    struct streams *streams;
    uint64_t id;   /* never given again; 0 if the segment belongs to no stream */
    uint32_t slot; /* below twice the capacity; no two streams have it at once */
    enum stream_fault fault;
    uint32_t epoch;      /* a new one means that the stream has skipped to another start */
    struct span ordered; /* the bytes in order that the receiver has yet to acknowledge */
    bool ends;           /* a FIN follows them */
    /* Bytes out of order that the receiver may take all the same. Read them on their own. */
    struct span stray;
    struct span segment; /* where `payload` lies, unless there is a fault */
    const uint8_t *payload;
    /* Some reader has called `stream_stop`. A reader that comes later, as after an update, has not
     * seen the bytes that were let through, and must not let the rest follow. */
    bool stopped;
};

void stream_stop(const struct stream_view *view);

/* The bytes from `span->from` on, which it moves past them. nullptr if there are none: then they
 * are lost, unless the span is empty. */
const uint8_t *stream_read(const struct stream_view *view, struct span *span, uint32_t *length);

/* The rest is for the module `stream`. */
struct stream_setup {
    uint32_t capacity, memory_kib;
};

struct stream_counters {
    uint64_t connections, evicted, pages_evicted;
};

struct streams *streams_new(struct module_setup *setup);
void streams_follow(struct streams *streams, const struct visit *visit, enum direction direction,
                    struct stream_view *view);
const struct stream_counters *streams_counters(const struct streams *streams);
