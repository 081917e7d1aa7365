/*
 * The connections as `pull` gives them and `push` takes them.
 *
 * A piece is a run of table entries, and then one byte that names their layout. The first two
 * layouts lack that byte, and show by the piece's length. A connection only grows at its end.
 */
#include "connection.h"

enum {
    TIME_SIZE = sizeof(uint64_t),
    KEY_SIZE = sizeof(struct client_key),
    ENTRY_SIZE = TIME_SIZE + sizeof(struct connection) + KEY_SIZE,
    LAYOUT = 3,
    /* Where the fields of the earlier layouts end. Padding follows, of any bytes. */
    BEFORE_KEPT = 75,
    BEFORE_LEAP = 104,
};

static_assert(offsetof(struct connection, kept) == BEFORE_KEPT &&
                  offsetof(struct connection, leap) == BEFORE_LEAP && ENTRY_SIZE == 144,
              "a new layout needs a number, and a migration from this one");

size_t saved_pull(void *state, uint64_t now, uint64_t *cursor, uint8_t piece[MODULE_CHUNK])
{
    const struct table *table = &((struct balancer *)state)->connections;
    size_t size = table_pull(table, now, cursor, piece, MODULE_CHUNK - 1);
    piece[size] = LAYOUT;
    return size ? size + 1 : 0;
}

static size_t entry_size(size_t fields)
{
    return TIME_SIZE + RTE_ALIGN_CEIL(fields, (size_t)8) + KEY_SIZE;
}

static bool migrate(struct table *table, uint64_t now, const uint8_t *given, size_t fields)
{
    struct connection connection = {};
    memcpy(&connection, given + TIME_SIZE, fields);
    if (fields == BEFORE_KEPT)
        connection.base = connection.cookie + 1;
    uint8_t entry[ENTRY_SIZE];
    memcpy(entry, given, TIME_SIZE);
    memcpy(entry + TIME_SIZE, &connection, sizeof connection);
    memcpy(entry + ENTRY_SIZE - KEY_SIZE, given + entry_size(fields) - KEY_SIZE, KEY_SIZE);
    return table_push(table, now, entry, sizeof entry);
}

bool saved_push(void *state, uint64_t now, const uint8_t *piece, size_t size)
{
    struct table *table = &((struct balancer *)state)->connections;
    if (size % 2)
        return piece[size - 1] == LAYOUT && table_push(table, now, piece, size - 1);
    size_t fields = size % entry_size(BEFORE_KEPT) ? BEFORE_LEAP : BEFORE_KEPT;
    size_t each = entry_size(fields);
    bool sound = size % each == 0;
    for (size_t at = 0; sound && at < size; at += each)
        sound = migrate(table, now, piece + at, fields);
    return sound;
}
