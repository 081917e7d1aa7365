#include "table.h"

static const uint64_t TAG_MASK = (1 << TABLE_TAG_BITS) - 1;
static const uint64_t LONGEST_LIFE = UINT64_C(1) << 60;

static uint64_t word_at(const void *bytes, size_t offset)
{
    uint64_t word = 0;
    memcpy(&word, (const uint8_t *)bytes + offset, sizeof word);
    return word;
}

static uint64_t mix(uint64_t left, uint64_t right)
{
    __extension__ unsigned __int128 product = (unsigned __int128)left * right;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t hash_of(const struct table *table, const void *key)
{
    uint64_t hash = table->secret[0];
    uint32_t at = 0;
    for (; at + 16 <= table->key_size; at += 16)
        hash = mix(word_at(key, at) ^ table->secret[1], word_at(key, at + 8) ^ hash);
    if (at < table->key_size)
        hash = mix(word_at(key, at) ^ table->secret[1], hash);
    return mix(hash ^ table->secret[1], 0x9e3779b97f4a7c15);
}

static size_t first_slot(const struct table *table, uint64_t hash, unsigned choice)
{
    return (hash >> (TABLE_TAG_BITS + 24 * choice) & table->bucket_mask) * TABLE_WAYS;
}

static size_t entry_size(const struct table *table)
{
    return table->key_size + table->value_size;
}

static uint8_t *value_at(const struct table *table, size_t slot)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): a table in use has entries */
    return table->entries + slot * entry_size(table);
}

static bool lives(uint64_t stamp, uint64_t now)
{
    return (stamp & ~TAG_MASK) > now;
}

static uint64_t stamp_of(uint64_t expires, uint64_t tag)
{
    return ((expires + TAG_MASK) & ~TAG_MASK) | (tag & TAG_MASK);
}

static bool has_key(const struct table *table, size_t slot, const void *key)
{
    const void *own = table_key(table, value_at(table, slot));
    uint64_t differs = 0;
    for (uint32_t at = 0; at < table->key_size; at += 8)
        differs |= word_at(own, at) ^ word_at(key, at);
    return !differs;
}

bool table_init(struct table *table, struct module_setup *setup, uint32_t capacity,
                uint32_t key_size, uint32_t value_size)
{
    if (!capacity || capacity > TABLE_MAX_CAPACITY || !key_size || (key_size | value_size) % 8)
        return false;
    uint32_t slots = rte_align32pow2(RTE_MAX(2 * capacity, (uint32_t)TABLE_WAYS));
    *table = (struct table){
        .stamps = setup->memory(setup, slots, sizeof *table->stamps),
        .entries = setup->memory(setup, slots, key_size + value_size),
        .secret = {setup->seed ^ 0x2d358dccaa6c78a5,
                   mix(setup->seed ^ 0x8bb84b93962eacc9, 0x4b33a62ed433d4a3)},
        .bucket_mask = slots / TABLE_WAYS - 1,
        .key_size = key_size,
        .value_size = value_size,
    };
    return table->stamps && table->entries;
}

void *table_find(const struct table *table, const void *key, uint64_t now)
{
    uint64_t hash = hash_of(table, key);
    for (unsigned choice = 0; choice < 2; choice++) {
        size_t first = first_slot(table, hash, choice);
        for (size_t slot = first; slot < first + TABLE_WAYS; slot++) {
            uint64_t stamp = table->stamps[slot];
            if (!((stamp ^ hash) & TAG_MASK) && lives(stamp, now) && has_key(table, slot, key))
                return value_at(table, slot);
        }
    }
    return nullptr;
}

void *table_add(struct table *table, const void *key, uint64_t now, uint64_t expires, bool evict)
{
    uint64_t hash = hash_of(table, key);
    const uint64_t *stamps = table->stamps;
    size_t oldest[2];
    unsigned live[2] = {};
    for (unsigned choice = 0; choice < 2; choice++) {
        size_t first = oldest[choice] = first_slot(table, hash, choice);
        for (size_t slot = first; slot < first + TABLE_WAYS; slot++) {
            live[choice] += lives(stamps[slot], now);
            if (stamps[slot] >> TABLE_TAG_BITS < stamps[oldest[choice]] >> TABLE_TAG_BITS)
                oldest[choice] = slot;
        }
    }
    bool full = live[0] + live[1] == 2 * TABLE_WAYS;
    if (full && !evict)
        return nullptr;
    size_t slot = oldest[full ? stamps[oldest[1]] < stamps[oldest[0]] : live[1] < live[0]];
    table->stamps[slot] = stamp_of(expires, hash);
    uint8_t *value = value_at(table, slot);
    memcpy(value + table->value_size, key, table->key_size);
    return memset(value, 0, table->value_size);
}

void table_expire(struct table *table, const void *value, uint64_t expires)
{
    size_t slot = (size_t)((const uint8_t *)value - table->entries) / entry_size(table);
    table->stamps[slot] = stamp_of(expires, table->stamps[slot]);
}

void *table_next(const struct table *table, uint64_t now, uint64_t *cursor)
{
    while (*cursor < table_slots(table))
        if (lives(table->stamps[(*cursor)++], now))
            return value_at(table, *cursor - 1);
    return nullptr;
}

size_t table_pull(const struct table *table, uint64_t now, uint64_t *cursor, uint8_t *piece,
                  size_t room)
{
    size_t size = 0, each = sizeof now + entry_size(table);
    for (const void *value = nullptr;
         size + each <= room && (value = table_next(table, now, cursor)); size += each) {
        uint64_t left = (table->stamps[*cursor - 1] & ~TAG_MASK) - now;
        memcpy(piece + size, &left, sizeof left);
        memcpy(piece + size + sizeof left, value, entry_size(table));
    }
    return size;
}

bool table_push(struct table *table, uint64_t now, const uint8_t *piece, size_t size)
{
    size_t each = sizeof now + entry_size(table);
    if (size % each)
        return false;
    for (size_t at = 0; at < size; at += each) {
        const uint8_t *given = piece + at + sizeof now, *key = table_key(table, given);
        uint64_t expires = now + RTE_MIN(word_at(piece, at), LONGEST_LIFE);
        void *value = table_find(table, key, now);
        if (!value && !(value = table_add(table, key, now, expires, false)))
            return false;
        table_expire(table, memcpy(value, given, table->value_size), expires);
    }
    return true;
}
