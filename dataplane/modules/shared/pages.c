#include "pages.h"

#include "subject.h"

enum { LARGEST_KIB = 1 << 22 };

bool pages_init(struct pages *pages, struct module_setup *setup, uint32_t kib)
{
    pages->capacity = (uint32_t)((uint64_t)kib * 1024 / sizeof(struct page));
    TAILQ_INIT(&pages->by_age);
    TAILQ_INIT(&pages->free);
    return kib <= LARGEST_KIB &&
           table_init(&pages->table, setup, pages->capacity, sizeof(struct page_key),
                      sizeof(void *)) &&
           (pages->pool = setup->memory(setup, pages->capacity, sizeof(struct page)));
}

struct page *pages_find(const struct pages *pages, uint64_t stream, uint64_t position)
{
    struct page_key key = {stream, position / PAGE_BYTES};
    struct page **entry = table_find(&pages->table, &key, 0);
    return entry ? *entry : nullptr;
}

struct page *pages_victim(const struct pages *pages)
{
    bool full = TAILQ_EMPTY(&pages->free) && pages->ever_used == pages->capacity;
    return full ? TAILQ_FIRST(&pages->by_age) : nullptr;
}

struct page *pages_add(struct pages *pages, uint64_t stream, uint64_t position)
{
    struct page_key key = {stream, position / PAGE_BYTES};
    struct page **entry = table_add(&pages->table, &key, 0, FOR_EVER, false);
    if (!entry)
        return nullptr;
    struct page *page = TAILQ_FIRST(&pages->free);
    if (page)
        TAILQ_REMOVE(&pages->free, page, link);
    else
        page = &pages->pool[pages->ever_used++];
    TAILQ_INSERT_TAIL(&pages->by_age, page, link);
    memset(page->present, 0, sizeof page->present);
    page->entry = entry;
    return *entry = page;
}

void pages_remove(struct pages *pages, struct page *page)
{
    table_expire(&pages->table, page->entry, 0);
    TAILQ_REMOVE(&pages->by_age, page, link);
    TAILQ_INSERT_HEAD(&pages->free, page, link);
}

uint32_t page_seek(const struct page *page, uint32_t from, uint32_t to, bool present)
{
    for (; from < to; from = (from | 63) + 1) {
        uint64_t word = page->present[from / 64], wanted = (present ? word : ~word) >> from % 64;
        if (wanted)
            return RTE_MIN(from + (uint32_t)__builtin_ctzll(wanted), to);
    }
    return to;
}

uint32_t page_run_start(const struct page *page, uint32_t to)
{
    for (; to; to = (to - 1) & ~63U) {
        uint64_t absent = ~page->present[(to - 1) / 64] << (63 - (to - 1) % 64);
        if (absent)
            return to - (uint32_t)__builtin_clzll(absent);
    }
    return 0;
}

static void mark(struct page *page, uint32_t from, uint32_t to)
{
    for (; from < to; from = (from | 63) + 1) {
        uint64_t bits = to - from < 64 ? (UINT64_C(1) << (to - from)) - 1 : UINT64_MAX;
        page->present[from / 64] |= bits << from % 64;
    }
}

bool page_write(struct page *page, uint32_t from, uint32_t to, const uint8_t *bytes)
{
    for (uint32_t at = from; at < to;) {
        uint32_t known = page_seek(page, at, to, true);
        memcpy(page->bytes + at, bytes + (at - from), known - at);
        mark(page, at, known);
        at = page_seek(page, known, to, false);
        if (at > known && memcmp(page->bytes + known, bytes + (known - from), at - known) != 0)
            return false;
    }
    return true;
}
