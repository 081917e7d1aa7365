/* The bytes of many streams by their position, in any order, within a fixed amount of memory. */
#pragma once

#include "table.h"

#include <sys/queue.h>

enum { PAGE_BYTES = 2048 };

struct page {
    TAILQ_ENTRY(page) link;
    struct page **entry; /* in the table, whose key says whose bytes these are */
    uint32_t slot;
    uint64_t present[PAGE_BYTES / 64];
    uint8_t bytes[PAGE_BYTES];
};

struct page_key {
    uint64_t stream, number;
};

struct pages {
    struct table table;
    struct page *pool;
    uint32_t capacity, ever_used;
    TAILQ_HEAD(, page) by_age, free;
};

bool pages_init(struct pages *pages, struct module_setup *setup, uint32_t kib);
struct page *pages_find(const struct pages *pages, uint64_t stream, uint64_t position);
/* The page that must go before another can be added, or nullptr if there is room. */
struct page *pages_victim(const struct pages *pages);
/* nullptr in the rare case that the table has no place for it. */
struct page *pages_add(struct pages *pages, uint64_t stream, uint64_t position);
void pages_remove(struct pages *pages, struct page *page);

/* The first offset from `from` on whose byte is `present`, or is not; else `to`. */
uint32_t page_seek(const struct page *page, uint32_t from, uint32_t to, bool present);
/* Where the present bytes begin that end at `to`. */
uint32_t page_run_start(const struct page *page, uint32_t to);
/* False if a byte is there already and differs. That one stays. */
bool page_write(struct page *page, uint32_t from, uint32_t to, const uint8_t *bytes);

static inline struct page_key page_key(const struct pages *pages, const struct page *page)
{
    return *(const struct page_key *)table_key(&pages->table, page->entry);
}
