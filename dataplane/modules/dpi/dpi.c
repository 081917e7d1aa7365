/*
 * Finds patterns in TCP streams and in all other payloads, with Hyperscan.
 *
 * Hyperscan allocates when it opens a stream. So one is opened at the start, and each TCP stream's
 * progress is kept compressed, in the stream's slot, and expanded into that one for its next bytes.
 */
#include "dpi.h"

#include "stream.h"
#include "subject.h"

#include <hs.h>
#include <stdlib.h>

enum { TABLE_FULL, AMBIGUOUS, BYTES };
/* A compressed stream can be a few bytes larger than the stream. */
enum { LARGEST_STREAM = 2048, COMPRESSION_SLACK = 16, MAX_PATTERNS = 1 << 16 };
/* In one packet. Every pattern may match at every byte, and each match is a call. */
enum { MOST_MATCHES = 256 };

struct reader {
    uint64_t id, position;
    uint32_t epoch;
    uint32_t pattern; /* the one that stopped the stream, or 0 */
    uint32_t size;    /* of `matcher`; 0 at the start of the stream */
    uint8_t fault;    /* or else the one that stopped it */
    char matcher[];
};

struct dpi {
    hs_database_t *database;
    hs_scratch_t *scratch;
    hs_stream_t *matcher;
    uint8_t *readers;
    size_t reader_size;
    uint32_t slots;
    uint32_t found; /* the first pattern that the current packet has matched */
    uint32_t matches;
    bool failed;
};

static void destroy(void *state)
{
    struct dpi *dpi = state;
    if (dpi->matcher)
        hs_close_stream(dpi->matcher, nullptr, nullptr, nullptr);
    hs_free_scratch(dpi->scratch);
    hs_free_database(dpi->database);
}

static hs_database_t *compile(const char *at, const char *end, uint32_t count)
{
    const char **expressions = calloc(count, sizeof *expressions);
    unsigned *ids = calloc(count, sizeof *ids), *flags = calloc(count, sizeof *flags), read = 0;
    struct dpi_pattern pattern;
    for (; expressions && ids && flags && read < count && end - at > (ptrdiff_t)sizeof pattern;
         read++) {
        memcpy(&pattern, at, sizeof pattern);
        expressions[read] = at + sizeof pattern;
        at = memchr(expressions[read], 0, (size_t)(end - expressions[read]));
        /* A leading verb could ask for UTF-8, in which other bytes have undefined results. */
        if (!at++ || !pattern.id || pattern.flags & ~(unsigned)HS_FLAG_CASELESS ||
            !strncmp(expressions[read], "(*", 2))
            break;
        ids[read] = pattern.id;
        flags[read] = pattern.flags;
    }
    hs_database_t *database = nullptr;
    hs_compile_error_t *error = nullptr;
    if (read == count && at == end &&
        hs_compile_multi(expressions, flags, ids, count, HS_MODE_STREAM, nullptr, &database,
                         &error))
        hs_free_compile_error(error);
    free((void *)expressions);
    free(ids);
    free(flags);
    return database;
}

static void *init(struct module_setup *setup)
{
    const struct dpi_setup *given = setup->bytes;
    if (setup->size < sizeof *given || !given->count || given->count > MAX_PATTERNS ||
        !given->capacity || given->capacity > TABLE_MAX_CAPACITY || hs_valid_platform())
        return nullptr;
    struct dpi *dpi = setup->memory(setup, 1, sizeof *dpi);
    if (!dpi)
        return nullptr;
    dpi->database =
        compile((const char *)(given + 1), (const char *)given + setup->size, given->count);
    size_t size = 0;
    if (dpi->database && !hs_stream_size(dpi->database, &size) && size <= LARGEST_STREAM &&
        !hs_alloc_scratch(dpi->database, &dpi->scratch) &&
        !hs_open_stream(dpi->database, 0, &dpi->matcher)) {
        dpi->slots = 2 * given->capacity;
        dpi->reader_size = RTE_ALIGN_CEIL(sizeof(struct reader) + size + COMPRESSION_SLACK, 8);
        if ((dpi->readers = setup->memory(setup, dpi->slots, dpi->reader_size)))
            return dpi;
    }
    destroy(dpi);
    return nullptr;
}

/* The scan goes on if it can, since a stream that Hyperscan has ended has to start afresh. */
static int on_match(unsigned id, unsigned long long from __rte_unused,
                    unsigned long long to __rte_unused, unsigned flags __rte_unused, void *context)
{
    struct dpi *dpi = context;
    dpi->found = dpi->found ? dpi->found : id;
    return ++dpi->matches >= MOST_MATCHES;
}

static void scan(struct dpi *dpi, struct module_turn *turn, const uint8_t *bytes, uint32_t length)
{
    if (dpi->matches >= MOST_MATCHES)
        return;
    turn->counters[BYTES] += length;
    hs_error_t error =
        hs_scan_stream(dpi->matcher, (const char *)bytes, length, 0, dpi->scratch, on_match, dpi);
    dpi->failed |= error != HS_SUCCESS && error != HS_SCAN_TERMINATED;
}

static void scan_span(struct dpi *dpi, struct module_turn *turn, const struct stream_view *view,
                      struct span span)
{
    uint32_t length = 0;
    for (const uint8_t *bytes = nullptr; (bytes = stream_read(view, &span, &length));)
        scan(dpi, turn, bytes, length);
    dpi->failed |= span.from < span.to;
}

/* With `ended`, patterns that need the end of the data match now. */
static void reset(struct dpi *dpi, bool ended)
{
    dpi->failed |= hs_reset_stream(dpi->matcher, 0, dpi->scratch, ended ? on_match : nullptr,
                                   dpi) != HS_SUCCESS;
}

static void scan_alone(struct dpi *dpi, struct module_turn *turn, const uint8_t *bytes,
                       uint32_t length)
{
    if (length) {
        reset(dpi, false);
        scan(dpi, turn, bytes, length);
        reset(dpi, true);
    }
}

static void scan_payload(struct dpi *dpi, struct module_turn *turn, const struct visit *visit)
{
    const struct packet *packet = &visit->packet;
    scan_alone(dpi, turn, visit_payload(visit), visit_payload_length(visit));
    /* The receiver's data ends where UDP says, which may be before IP does. */
    uint32_t stated =
        packet->protocol == IPPROTO_UDP && visit->header ? get16(packet->l4 + UDP_LENGTH) : 0;
    if (stated > UDP_SIZE && stated < packet->l4_length)
        scan_alone(dpi, turn, visit_payload(visit), stated - UDP_SIZE);
}

static void read_on(struct dpi *dpi, struct module_turn *turn, const struct stream_view *view,
                    struct reader *reader)
{
    if (reader->epoch != view->epoch || reader->position < view->ordered.from) {
        reader->epoch = view->epoch;
        reader->position = view->ordered.from;
        reader->size = 0;
    }
    if (reader->position >= view->ordered.to && !view->ends)
        return;
    if (!reader->size)
        reset(dpi, false);
    else if (hs_reset_and_expand_stream(dpi->matcher, reader->matcher, reader->size, dpi->scratch,
                                        nullptr, nullptr))
        dpi->failed = true;
    scan_span(dpi, turn, view, (struct span){reader->position, view->ordered.to});
    size_t size = 0;
    dpi->failed |= hs_compress_stream(dpi->matcher, reader->matcher,
                                      dpi->reader_size - sizeof *reader, &size) != HS_SUCCESS;
    reader->size = dpi->failed || dpi->matches >= MOST_MATCHES ? 0 : (uint32_t)size;
    reader->position = RTE_MAX(reader->position, view->ordered.to);
    if (view->ends)
        reset(dpi, true);
}

static void report(struct module_turn *turn, struct visit *visit, uint32_t pattern,
                   enum stream_fault fault)
{
    static const char *const reasons[] = {[STREAM_CONFLICT] = "conflict",
                                          [STREAM_CHECKSUM] = "checksum",
                                          [STREAM_URGENT] = "urgent",
                                          [STREAM_STOPPED] = "stopped"};
    if (pattern) {
        turn->detect(turn, visit, "pattern", pattern);
    } else if (fault == STREAM_TABLE_FULL) {
        detect_table_full(turn, visit);
    } else if (fault) {
        turn->counters[AMBIGUOUS]++;
        turn->detect(turn, visit, reasons[fault], 0);
    }
}

static void inspect_stream(struct dpi *dpi, struct module_turn *turn, struct visit *visit)
{
    const struct stream_view *view = visit->stream;
    struct reader *reader = (struct reader *)(dpi->readers + view->slot * dpi->reader_size);
    if (reader->id != view->id)
        *reader = (struct reader){.id = view->id, .fault = view->stopped ? STREAM_STOPPED : 0};
    if (reader->pattern || reader->fault) {
        report(turn, visit, reader->pattern, reader->fault);
        return;
    }
    read_on(dpi, turn, view, reader);
    if (view->stray.to) {
        reset(dpi, false);
        scan_span(dpi, turn, view, view->stray);
    }
    if (view->fault)
        scan_payload(dpi, turn, visit);
    report(turn, visit, dpi->found, dpi->failed ? STREAM_TABLE_FULL : view->fault);
    /* These bytes will not be read again, so what comes in their place must not pass. */
    if (visit->verdict > VERDICT_ALERT && (dpi->found || dpi->failed)) {
        reader->pattern = dpi->found;
        reader->fault = dpi->failed ? STREAM_TABLE_FULL : 0;
        stream_stop(view);
    }
}

static void process(void *state, struct module_turn *turn, struct visit *const *burst,
                    unsigned count)
{
    struct dpi *dpi = state;
    for (unsigned at = 0; at < count; at++) {
        struct visit *visit = burst[at];
        const struct stream_view *view = visit->stream;
        dpi->found = dpi->matches = 0;
        dpi->failed = view && view->slot >= dpi->slots;
        if (view && view->id && !dpi->failed) {
            inspect_stream(dpi, turn, visit);
        } else {
            scan_payload(dpi, turn, visit);
            report(turn, visit, dpi->found,
                   dpi->failed ? STREAM_TABLE_FULL
                   : view      ? view->fault
                               : STREAM_SOUND);
        }
    }
}

const struct module sfc_nfp_module = {
    .version = MODULE_VERSION,
    .counters = "table_full ambiguous bytes",
    .reassembled = true,
    .init = init,
    .process = process,
    .destroy = destroy,
};
