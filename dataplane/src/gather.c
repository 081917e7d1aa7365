#include "gather.h"

#include "app.h"

enum { NO_ENTRY = 0, SWEEP_PER_TICK = 4 };

/* The link that leads to the key's entry, or else the one that ends its bucket. */
static uint32_t *find(struct gatherer *gatherer, const struct datagram_key *key, uint8_t side)
{
    uint32_t *link = &gatherer->buckets[datagram_hash(key, gatherer->seed) % gatherer->capacity];
    while (*link != NO_ENTRY && (gatherer->entries[*link].side != side ||
                                 memcmp(&gatherer->entries[*link].key, key, sizeof *key) != 0))
        link = &gatherer->entries[*link].next;
    return link;
}

void gather_discard(struct gatherer *gatherer, struct gathered *entry)
{
    if (entry->stage == STAGE_GATHERING)
        *find(gatherer, &entry->key, entry->side) = entry->next;
    datagram_clear(&entry->datagram, &gatherer->shelf);
    entry->stage = STAGE_FREE;
    entry->next = gatherer->first_free;
    gatherer->first_free = (uint32_t)(entry - gatherer->entries);
    gatherer->held--;
}

static void expire(struct gatherer *gatherer, struct gathered *entry, uint64_t now)
{
    if (entry->stage == STAGE_FREE || now < entry->deadline)
        return;
    ++*(entry->stage == STAGE_JUDGING ? &gatherer->unclaimed : &gatherer->timed_out);
    gather_discard(gatherer, entry);
}

static struct gathered *entry_for(struct gatherer *gatherer, const struct datagram_key *key,
                                  uint8_t side, uint64_t now)
{
    expire(gatherer, &gatherer->entries[*find(gatherer, key, side)], now);
    uint32_t *link = find(gatherer, key, side);
    if (*link != NO_ENTRY)
        return &gatherer->entries[*link];
    if (gatherer->first_free == NO_ENTRY && gatherer->ever_used == gatherer->capacity)
        return nullptr;
    if (gatherer->first_free == NO_ENTRY)
        gatherer->first_free = ++gatherer->ever_used;
    struct gathered *entry = &gatherer->entries[gatherer->first_free];
    uint64_t timeout = gatherer->timeouts_us[key->ipv6];
    *link = gatherer->first_free;
    gatherer->first_free = entry->next;
    *entry = (struct gathered){
        .key = *key, .side = side, .stage = STAGE_GATHERING, .deadline = now + timeout * NS_PER_US};
    gatherer->held++;
    return entry;
}

enum outcome gather_add(struct gatherer *gatherer, const struct rte_mbuf *buffer,
                        const struct packet *packet, uint8_t side, uint64_t now,
                        struct gathered **entry)
{
    struct datagram_key key = datagram_key_of(buffer, packet);
    *entry = entry_for(gatherer, &key, side, now);
    return *entry ? datagram_add(&(*entry)->datagram, &gatherer->shelf, buffer, packet)
                  : OUTCOME_NO_ROOM;
}

void gather_close(struct gatherer *gatherer, struct gathered *entry, uint64_t deadline)
{
    *find(gatherer, &entry->key, entry->side) = entry->next;
    entry->stage = STAGE_JUDGING;
    entry->deadline = deadline;
}

void gather_forget(struct gatherer *gatherer)
{
    for (uint32_t at = 1; at <= gatherer->ever_used; at++)
        if (gatherer->entries[at].stage == STAGE_GATHERING)
            expire(gatherer, &gatherer->entries[at], UINT64_MAX);
}

bool gather_sweep(struct gatherer *gatherer, uint64_t now)
{
    for (unsigned left = SWEEP_PER_TICK; left && gatherer->held; left--) {
        gatherer->swept = gatherer->swept % gatherer->ever_used + 1;
        expire(gatherer, &gatherer->entries[gatherer->swept], now);
    }
    return gatherer->held;
}

bool gather_init(struct gatherer *gatherer, uint32_t memory_kib)
{
    struct shelf *shelf = &gatherer->shelf;
    gatherer->entries = app_memory(gatherer->capacity + 1, sizeof *gatherer->entries);
    gatherer->buckets = app_memory(gatherer->capacity, sizeof *gatherer->buckets);
    if (store_init(&shelf->store, memory_kib))
        shelf->pieces = app_memory(shelf->store.cell_count + 1, sizeof *shelf->pieces);
    return gatherer->entries && gatherer->buckets && shelf->pieces;
}

void gather_destroy(struct gatherer *gatherer)
{
    store_destroy(&gatherer->shelf.store);
    app_free(gatherer->shelf.pieces);
    app_free(gatherer->entries);
    app_free(gatherer->buckets);
}
