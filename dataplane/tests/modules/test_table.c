/* The modules' table against an array, and under a flood of keys. */
#include "module_rig.h"
#include "table.h"

enum { CAPACITY = 512, FLOOD = 1000000, GRAIN = 1 << TABLE_TAG_BITS };

static void *give(struct module_setup *, size_t count, size_t size)
{
    return app_memory(count, size);
}

static struct table make(void)
{
    struct table table;
    struct module_setup setup = {.seed = draw(UINT32_MAX), .memory = give};
    CHECK(table_init(&table, &setup, CAPACITY, sizeof(uint64_t), sizeof(uint64_t)));
    return table;
}

static void unmake(struct table *table)
{
    app_free(table->stamps);
    app_free(table->entries);
}

static void agrees(const struct table *table, const uint64_t *expiry, uint64_t time, uint64_t shift)
{
    for (uint64_t key = 0; key < CAPACITY; key++) {
        const uint64_t *value = table_find(table, &key, time + shift);
        CHECK(expiry[key] > time ? value && *value == ~key : !value);
    }
}

static void against_an_array(void)
{
    struct table table = make(), copy = make();
    uint64_t expiry[CAPACITY] = {}, time = GRAIN, shift = (uint64_t)draw(1000) * GRAIN;
    for (unsigned step = 0; step < 3000; step++, time += (uint64_t)draw(2) * GRAIN) {
        uint64_t key = draw(CAPACITY), *value = table_find(&table, &key, time);
        CHECK(!!value == (expiry[key] > time));
        expiry[key] = value && chance(20) ? 0 : time + (uint64_t)draw(2000) * GRAIN;
        if (value) {
            table_expire(&table, value, expiry[key]);
        } else {
            value = table_add(&table, &key, time, expiry[key], false);
            CHECK(value && !*value);
            *value = ~key;
        }
    }
    agrees(&table, expiry, time, 0);
    uint8_t piece[MODULE_CHUNK];
    uint64_t cursor = 0;
    for (size_t size = 0; (size = table_pull(&table, time, &cursor, piece, sizeof piece));)
        CHECK(table_push(&copy, time + shift, piece, size));
    agrees(&copy, expiry, time + (uint64_t)500 * GRAIN, shift);
    unmake(&table);
    unmake(&copy);
}

/* Without `evict` it keeps what it has. With it, the newest key always gets in. */
static void flood(void)
{
    struct table table = make();
    uint64_t first = 0, kept = 0;
    for (uint64_t key = 0; key < FLOOD / 2; key++)
        kept += table_add(&table, &key, 0, MS, false) != nullptr;
    CHECK(kept == table_slots(&table) && table_find(&table, &first, 0));
    for (uint64_t key = FLOOD / 2; key < FLOOD; key++)
        CHECK(table_add(&table, &key, 0, key * GRAIN, true));
    CHECK(!table_find(&table, &first, 0));
    unmake(&table);
}

int main(int argc, char **argv)
{
    flood();
    return run_seeds(argc, argv, against_an_array, 30);
}
