/* An instance's own memory for the frames that it holds: chains of small cells, for any length. */
#pragma once

#include "buffer.h"

enum { CELL_SIZE = 256, NO_FRAME = 0 };

/* A frame's handle is the index of its first cell, from 1 to `cell_count`. */
struct store {
    struct cell *cells;
    uint32_t cell_count, free_count, first_free;
};

bool store_init(struct store *store, uint32_t kib);
void store_destroy(struct store *store);

/* Copies the frame in. NO_FRAME if there is no room. */
uint32_t store_put(struct store *store, const struct rte_mbuf *buffer);

void store_read(const struct store *store, uint32_t frame, uint32_t from, uint32_t length,
                uint8_t *to);

/* A new buffer with a copy of the frame, or nullptr. */
struct rte_mbuf *store_load(const struct store *store, uint32_t frame);

/* The same, but it takes `spare`, and uses it if it has the right length. */
struct rte_mbuf *store_load_over(const struct store *store, uint32_t frame, struct rte_mbuf *spare);

void store_drop(struct store *store, uint32_t frame);

static inline bool store_half_full(const struct store *store)
{
    return store->free_count < store->cell_count / 2;
}
