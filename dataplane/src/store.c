#include "store.h"

#include "app.h"

enum { CELL_BYTES = CELL_SIZE - 8 };

struct cell {
    uint32_t skip;   /* from the cell after this one to the next, so that zeroed cells are a list */
    uint32_t length; /* of the whole frame, in its first cell */
    uint8_t bytes[CELL_BYTES];
};

bool store_init(struct store *store, uint32_t kib)
{
    uint32_t count = kib * (1024 / CELL_SIZE);
    *store = (struct store){app_memory(count + 1, sizeof(struct cell)), count, count, 1};
    return store->cells != nullptr;
}

void store_destroy(struct store *store)
{
    app_free(store->cells);
}

static uint32_t after(const struct store *store, uint32_t cell)
{
    return cell + 1 + store->cells[cell].skip;
}

static uint32_t cells_for(uint32_t length)
{
    return (length + CELL_BYTES - 1) / CELL_BYTES;
}

uint32_t store_put(struct store *store, const struct rte_mbuf *buffer)
{
    uint32_t length = buffer->data_len, frame = store->first_free;
    if (cells_for(length) > store->free_count)
        return NO_FRAME;
    store->free_count -= cells_for(length);
    store->cells[frame].length = length;
    for (uint32_t at = 0; at < length; at += CELL_BYTES) {
        struct cell *cell = &store->cells[store->first_free];
        memcpy(cell->bytes, buffer_bytes(buffer) + at, RTE_MIN(length - at, (uint32_t)CELL_BYTES));
        store->first_free = after(store, store->first_free);
    }
    return frame;
}

void store_read(const struct store *store, uint32_t frame, uint32_t from, uint32_t length,
                uint8_t *to)
{
    uint32_t cell = frame;
    for (; from >= CELL_BYTES; from -= CELL_BYTES)
        cell = after(store, cell);
    for (; length; cell = after(store, cell), from = 0) {
        uint32_t part = RTE_MIN(length, CELL_BYTES - from);
        memcpy(to, store->cells[cell].bytes + from, part);
        to += part;
        length -= part;
    }
}

struct rte_mbuf *store_load(const struct store *store, uint32_t frame)
{
    uint32_t length = store->cells[frame].length;
    struct rte_mbuf *buffer = buffer_new(length);
    if (buffer)
        store_read(store, frame, 0, length, buffer_bytes(buffer));
    return buffer;
}

struct rte_mbuf *store_load_over(const struct store *store, uint32_t frame, struct rte_mbuf *spare)
{
    if (spare->data_len != store->cells[frame].length) {
        buffer_free(spare);
        return store_load(store, frame);
    }
    store_read(store, frame, 0, spare->data_len, buffer_bytes(spare));
    return spare;
}

void store_drop(struct store *store, uint32_t frame)
{
    uint32_t count = cells_for(store->cells[frame].length), last = frame;
    for (uint32_t cell = 1; cell < count; cell++)
        last = after(store, last);
    store->cells[last].skip = store->first_free - last - 1;
    store->first_free = frame;
    store->free_count += count;
}
