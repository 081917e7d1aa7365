/*
 * The join.
 *
 * Invariant: a packet is released only if every branch has returned that very packet. A copy is
 * known by a 16-bit stamp and a fingerprint, so the invariant holds as long as no such pair is
 * given out while a branch may still return an older copy that bears it. A branch that drops a copy
 * says nothing, and looks like one that has stalled. So a stamp that a branch still owes is reused
 * only
 *
 *   - once that branch has returned a later packet, which in a FIFO settles the matter, and
 *   - for a packet with another fingerprint, until the branch has then been running for DOUBT_NS,
 *     which covers a branch with several queues.
 *
 * A packet that may not fork *walks*: the packet itself visits branch 0, then 1, and so on, under a
 * stamp from a second range. Those stamps are reused freely, since whatever a branch returns under
 * one has passed all the branches before it. Walking therefore never stops, and a walker that
 * returns shows that the branch has passed the copies sent before it, which lets forking resume. A
 * new instance starts by walking, as the branches may hold an earlier instance's copies.
 *
 * Branches keep a connection's order, so forks complete in order, and a walker stays behind the
 * forks before it. A fork could overtake a walker, so a connection walks while it has one under
 * way. A TCP reset passes from branch to branch with no stamp, since a branch may originate one.
 *
 * A router that *speaks* comes last, behind readers, so in series its own packets meet no other
 * branch. One is let go if it cannot be a copy. A copy leaves a router with one less than the TTL
 * that it came with, and that is seldom a TTL with which a host sends. The few copies that could
 * look so are remembered when their stamps are reused, for DOUBT_NS as above. So are all those of a
 * router that is seen to treat the TTL otherwise.
 */
#include "app.h"
#include "join_state.h"

static const uint64_t DOUBT_NS = 30000000000;

enum {
    /* Packets whose copies may wait in the outbox. The rest of it is for finishing packets. */
    BACKLOG = OUTBOX_SIZE * 3 / 4 / MAX_BRANCHES,
    EXPIRIES_PER_TICK = 256,
    PREFETCH_SLOTS = 16,
};

/* Keeps what is rare out of the code that every packet runs. */
#define RARE [[gnu::cold, gnu::noinline]]

RARE static void refuse(struct rte_mbuf *buffer, uint64_t *counter)
{
    buffer_free(buffer);
    ++*counter;
}

/* For RARE code. Handing it the parsed packet would keep that out of registers for all the rest. */
static struct packet parse_again(const struct rte_mbuf *buffer)
{
    struct packet packet;
    if (!packet_parse_buffer(&packet, buffer))
        unreachable();
    return packet;
}

static void stop_walking(struct join *join, struct slot *slot)
{
    join->walkers[slot->bucket] -= slot->walking;
    slot->walking = false;
}

/* `owed` stays: the stamp is not free until those branches are past it. */
static void close_slot(struct join *join, struct slot *slot)
{
    if (slot->frame != NO_FRAME)
        store_drop(&join->store, slot->frame);
    if (slot->walking)
        stop_walking(join, slot);
    slot->frame = NO_FRAME;
    slot->open = false;
    join->count.held--;
}

RARE static void give_up(struct join *join, struct slot *slot)
{
    bool silent = false;
    for (unsigned owed = slot->owed; owed; owed &= owed - 1) {
        join->count.branches[rte_bsf32(owed)].dropped++;
        silent |= join->branches[rte_bsf32(owed)].heard <= slot->since;
    }
    join->count.timed_out += silent;
    close_slot(join, slot);
}

static struct slot *open_slot(struct join *join, struct range *range, const struct packet *packet,
                              uint32_t connection, uint64_t now)
{
    struct slot *slot = &range->slots[range->next++ % STAMPS];
    rte_prefetch0(&range->slots[(range->next + PREFETCH_SLOTS) % STAMPS]);
    slot->since = now;
    slot->connection = connection;
    slot->label = label_get(packet);
    slot->ttl = *packet_ttl(packet);
    slot->open = true;
    join->count.held++;
    return slot;
}

RARE static void age_doubts(struct join *join, uint64_t now)
{
    join->doubts_since = now;
    for (unsigned stamp = 0; stamp < STAMPS; stamp++)
        join->doubts[stamp] >>= DOUBT_BITS;
    for (unsigned stamp = 0; join->speaker && stamp < 2 * STAMPS; stamp++)
        join->strays[stamp] >>= DOUBT_BITS;
}

static uint64_t doubt_bit(uint32_t print)
{
    return 1ULL << print % DOUBT_BITS;
}

static bool doubted(uint64_t doubts, uint64_t bits)
{
    return (doubts | doubts >> DOUBT_BITS) & bits;
}

/* The defaults of operating systems, and that of protocols between neighbours. */
static bool is_first_ttl(int ttl)
{
    return ttl == 1 || ttl == 64 || ttl == 128 || ttl == UINT8_MAX;
}

static bool could_pass_for_own(const struct join *join, const struct slot *slot)
{
    return slot->owed & join->speaker && (join->irregular || is_first_ttl(slot->ttl - 1));
}

/* Before a stamp is used again. */
static void note_stray(struct join *join, uint16_t stamp)
{
    const struct slot *old = slot_of(join, stamp);
    if (unlikely(could_pass_for_own(join, old)))
        join->strays[stamp] |= doubt_bit(old->kept) << DOUBT_BITS;
}

/* A release shows that every branch is running. */
static void release(struct join *join, const struct turn *turn, struct rte_mbuf *buffer)
{
    if (emit(turn, buffer, JOIN_RELEASE))
        join->count.released++;
    else
        join->count.table_full++;
    if (turn->now - join->doubts_since >= DOUBT_NS)
        age_doubts(join, turn->now);
}

RARE static void pass_on(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                         unsigned branch)
{
    if (branch == join->branch_count)
        release(join, turn, buffer);
    else
        join->count.table_full += !emit(turn, buffer, join_branch_gate(branch));
}

/* A branch may fragment such a packet, and fragments would carry a stamp away. It needs none to be
 * told from a copy, since every IPv4 copy has DF set. */
static bool goes_unstamped(const struct join *join, const struct packet *packet)
{
    return !packet->ipv6 && packet->l3_length > join->mtu && !(label_get(packet) & LABEL_DF);
}

RARE static void walk(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                      uint32_t connection, uint32_t kept)
{
    struct packet packet = parse_again(buffer);
    uint32_t stamp = join->walks.next % STAMPS;
    if (join->walks.slots[stamp].open) {
        join->count.table_full++;
        give_up(join, &join->walks.slots[stamp]);
    }
    note_stray(join, (uint16_t)(STAMPS + stamp));
    struct slot *slot = open_slot(join, &join->walks, &packet, connection, turn->now);
    slot->kept = kept;
    slot->forks_before = join->forks.next;
    slot->bucket = connection % BUCKETS;
    slot->walking = true;
    join->walkers[slot->bucket]++;
    slot->owed = !goes_unstamped(join, &packet);
    if (slot->owed) {
        label_and_ttl_put(packet.l3, packet.ipv6, label_of_stamp(packet.ipv6, STAMPS + stamp),
                          slot->ttl);
    }
    join->count.walked++;
    pass_on(join, turn, buffer, 0);
}

/* Whether the next stamp may go to a packet with these fingerprints. */
static bool claim_stamp(struct join *join, uint32_t whole, uint32_t kept)
{
    uint32_t stamp = join->forks.next % STAMPS;
    struct slot *old = &join->forks.slots[stamp];
    uint64_t *doubts = &join->doubts[stamp];
    for (unsigned owed = old->owed; owed; owed &= owed - 1)
        if (join->branches[rte_bsf32(owed)].passed + STAMPS <= join->forks.next)
            return false;
    if (old->open)
        give_up(join, old);
    if (old->owed & join->writer)
        *doubts |= doubt_bit(old->kept) << DOUBT_BITS;
    if (old->owed & ~join->writer)
        *doubts |= doubt_bit(old->whole) << DOUBT_BITS;
    note_stray(join, (uint16_t)stamp);
    old->owed = 0;
    if (!doubted(*doubts, doubt_bit(whole) | doubt_bit(kept)))
        return true;
    join->forks.next++;
    return false;
}

/* Whether every branch would forward a copy as it is, but for the fields that it declares. */
static bool can_fork(const struct join *join, const struct packet *packet)
{
    return join->places_known && *packet_ttl(packet) > join->routed_count &&
           packet->l3_length <= join->mtu && packet_l4_header(packet) &&
           packet->l4 - packet->l3 == (packet->ipv6 ? IPV6_SIZE : IPV4_SIZE);
}

static void send_copies(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                        const struct packet *packet, uint32_t label)
{
    const uint8_t *frame = buffer_bytes(buffer);
    uint32_t length = buffer->data_len, count = join->branch_count;
    uint8_t ttl = *packet_ttl(packet);
    for (unsigned at = 0; at < count; at++) {
        const struct branch *branch = &join->branches[at];
        struct rte_mbuf *copy = at + 1 < count ? buffer_new(length) : buffer;
        if (likely(copy)) {
            uint8_t *bytes = buffer_bytes(copy);
            if (copy != buffer)
                memcpy(bytes, frame, length);
            label_and_ttl_put(bytes + (packet->l3 - frame), packet->ipv6, label,
                              ttl - branch->routed_before);
            if (branch->has_macs)
                memcpy(bytes, branch->macs, MACS_SIZE);
        }
        join->count.table_full += !emit(turn, copy, join_branch_gate(at));
    }
}

static void start(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                  const struct packet *packet)
{
    uint32_t payload = hash_payload(packet, join->seed);
    uint32_t connection = hash_connection(packet, join->seed);
    uint32_t whole = fingerprint(packet, payload, cover_all_but(0));
    uint32_t kept = join->writer ? fingerprint(packet, payload, join->kept) : whole;
    if (join->unproven || join->walkers[connection % BUCKETS] || store_half_full(&join->store) ||
        !can_fork(join, packet) || !claim_stamp(join, whole, kept)) {
        walk(join, turn, buffer, connection, kept);
        return;
    }
    uint32_t label = label_of_stamp(packet->ipv6, join->forks.next % STAMPS);
    struct slot *slot = open_slot(join, &join->forks, packet, connection, turn->now);
    slot->ttl_spent = 0;
    slot->held_l2_size = slot->l2_size = 0;
    slot->whole = whole;
    slot->kept = kept;
    slot->owed = (uint8_t)((1U << join->branch_count) - 1);
    join->count.forked++;
    send_copies(join, turn, buffer, packet, label);
}

static bool set_l2(struct rte_mbuf *buffer, uint32_t old_size, const struct slot *slot)
{
    uint8_t *frame = buffer_bytes(buffer);
    if (unlikely(old_size != L2_SIZE || slot->l2_size != L2_SIZE)) {
        rte_pktmbuf_adj(buffer, (uint16_t)old_size);
        frame = (uint8_t *)rte_pktmbuf_prepend(buffer, slot->l2_size);
        if (!frame)
            return false;
        memcpy(frame + TYPE_OFFSET, slot->types, slot->l2_size - TYPE_OFFSET);
    }
    memcpy(frame, slot->macs, MACS_SIZE);
    return true;
}

/* `buffer` is the last copy to return. The writer's is the one released. */
static void complete(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                     const struct packet *packet, struct slot *slot)
{
    uint32_t l2_size = (uint32_t)(packet->l3 - buffer_bytes(buffer));
    int ttl = slot->ttl - slot->ttl_spent;
    if (slot->frame != NO_FRAME)
        buffer = store_load_over(&join->store, slot->frame, buffer);
    close_slot(join, slot);
    if (!buffer) {
        join->count.table_full++;
        return;
    }
    if (slot->held_l2_size)
        l2_size = slot->held_l2_size;
    label_and_ttl_put(buffer_bytes(buffer) + l2_size, packet->ipv6, slot->label, (uint8_t)ttl);
    if (ttl < 1 || ttl > UINT8_MAX || (slot->l2_size && !set_l2(buffer, l2_size, slot)))
        refuse(buffer, &join->count.malformed);
    else
        release(join, turn, buffer);
}

static void merge(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                  const struct packet *packet, struct slot *slot, unsigned branch)
{
    uint8_t l2_size = (uint8_t)(packet->l3 - buffer_bytes(buffer));
    int ttl_sent = slot->ttl - join->branches[branch].routed_before;
    slot->ttl_spent = (int16_t)(slot->ttl_spent + ttl_sent - *packet_ttl(packet));
    if (join->last_routed >> branch & 1) {
        slot->l2_size = l2_size;
        memcpy(slot->macs, buffer_bytes(buffer), sizeof slot->macs);
        memcpy(slot->types, buffer_bytes(buffer) + TYPE_OFFSET, sizeof slot->types);
    }
    if (!slot->owed) {
        complete(join, turn, buffer, packet, slot);
        return;
    }
    if (join->writer >> branch & 1) {
        slot->held_l2_size = l2_size;
        slot->frame = store_put(&join->store, buffer);
        if (slot->frame == NO_FRAME) {
            join->count.table_full++;
            close_slot(join, slot);
        }
    }
    buffer_free(buffer);
}

/* A branch answers a copy by its MACs, and a router before it takes only frames for its own. */
static void learn_macs(struct branch *branch, const struct rte_mbuf *walker)
{
    if (branch->learns_macs) {
        memcpy(branch->macs, buffer_bytes(walker), MACS_SIZE);
        branch->has_macs = true;
    }
}

RARE static void step(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                      struct slot *slot, unsigned branch)
{
    struct packet packet = parse_again(buffer);
    unsigned next = branch + 1;
    if (next == join->branch_count) {
        join->irregular |= *packet_ttl(&packet) != slot->ttl - 1;
        label_and_ttl_put(packet.l3, packet.ipv6, slot->label, *packet_ttl(&packet));
        close_slot(join, slot);
    } else {
        slot->owed = (uint8_t)(1U << next);
        slot->hop_since = turn->now;
        learn_macs(&join->branches[next], buffer);
        slot->connection = hash_connection(&packet, join->seed);
        if (next + 1 == join->branch_count)
            stop_walking(join, slot);
    }
    pass_on(join, turn, buffer, next);
}

static bool is_own(struct join *join, const struct packet *packet)
{
    uint16_t stamp = 0;
    bool stamped = stamp_get(packet, &stamp);
    const struct slot *slot = slot_of(join, stamp);
    uint32_t print = fingerprint(packet, hash_payload(packet, join->seed), join->kept);
    if (print == slot->kept)
        return false;
    /* An open slot's copy may have been changed in a field that the speaker does not declare. */
    return !stamped ||
           (is_first_ttl(*packet_ttl(packet)) && !(slot->open && could_pass_for_own(join, slot)) &&
            !doubted(join->strays[stamp], doubt_bit(print)));
}

RARE static void take_unmatched(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                                unsigned branch)
{
    struct packet packet = parse_again(buffer);
    if (join->speaker >> branch & 1 && is_own(join, &packet))
        join->count.table_full += !emit(turn, buffer, JOIN_RELEASE);
    else
        refuse(buffer, &join->count.unmatched);
}

static void take_return(struct join *join, const struct turn *turn, struct rte_mbuf *buffer,
                        const struct packet *packet, unsigned branch)
{
    bool writer = join->writer >> branch & 1;
    /* A writer of payloads could turn a copy into such a packet. */
    if (goes_unstamped(join, packet) && !(writer && !join->kept.payload)) {
        pass_on(join, turn, buffer, branch + 1);
        return;
    }
    uint16_t stamp = 0;
    struct slot *slot = owed_slot(join, packet, branch, &stamp);
    bool walker = stamp >= STAMPS;
    uint32_t payload = hash_payload(packet, join->seed);
    if (!slot ||
        (walker || writer ? fingerprint(packet, payload, join->kept) != slot->kept
                          : fingerprint(packet, payload, cover_all_but(0)) != slot->whole)) {
        take_unmatched(join, turn, buffer, branch);
        return;
    }
    struct branch *from = &join->branches[branch];
    uint64_t next = join->forks.next;
    uint64_t passed = walker ? slot->forks_before : next - (next - 1 - stamp) % STAMPS;
    from->passed = RTE_MAX(from->passed, passed);
    from->heard = turn->now;
    join->unproven &= ~(1U << branch);
    slot->owed &= (uint8_t)~(1U << branch);
    if (!slot->open) {
        refuse(buffer, &join->count.unmatched);
        return;
    }
    join->count.branches[branch].returned++;
    join->count.branches[branch].wait_ns +=
        turn->now - (walker && branch ? slot->hop_since : slot->since);
    if (walker)
        step(join, turn, buffer, slot, branch);
    else
        merge(join, turn, buffer, packet, slot, branch);
}

static bool is_reset(const struct packet *packet)
{
    return packet->protocol == IPPROTO_TCP && packet->l4_length >= TCP_SIZE &&
           packet->l4[TCP_FLAGS] & TCP_RST;
}

/* No copy is a reset, and one that a branch originates says nothing about the other branches. */
RARE static void pass_reset(struct join *join, const struct turn *turn,
                            const struct arrival *arrival)
{
    unsigned next = (arrival->input + 1U) / 2;
    uint32_t output = next < join->branch_count ? join_branch_gate(next) : JOIN_RELEASE;
    join->count.table_full += !emit(turn, arrival->buffer, output);
}

static void handle(struct join *join, const struct turn *turn, const struct arrival *arrival,
                   const struct packet *packet)
{
    if (packet->fragment || (packet->protocol != IPPROTO_TCP && packet->protocol != IPPROTO_UDP))
        refuse(arrival->buffer, &join->count.malformed);
    else if (arrival->input == JOIN_FORK &&
             outbox_length(turn->outbox) >= BACKLOG * join->branch_count)
        refuse(arrival->buffer, &join->count.table_full);
    else if (unlikely(is_reset(packet)))
        pass_reset(join, turn, arrival);
    else if (arrival->input == JOIN_FORK)
        start(join, turn, arrival->buffer, packet);
    else
        take_return(join, turn, arrival->buffer, packet, arrival->input / 2U);
}

/* Flattened, each call of `handle` is compiled for what is known there: the first for plain IPv4.
 */
[[gnu::flatten]] static void process(void *restrict state, const struct turn *restrict turn,
                                     const struct arrival *burst, unsigned count)
{
    struct join *join = state;
    for (const struct arrival *each = burst; each < burst + count; each++) {
        if (each + 2 < burst + count)
            rte_prefetch0(each[2].frame);
        uint8_t *frame = each->frame;
        uint32_t length = each->length;
        struct packet plain, other;
        if (each->input != JOIN_FORK && each->input % 2 == 0) {
            join_restore(join, each->buffer, each->input / 2U - 1);
            join->count.table_full += !emit(turn, each->buffer, each->input);
        } else if (get16(frame + TYPE_OFFSET) == ETH_TYPE_IPV4 &&
                   packet_parse_ipv4(&plain, frame + L2_SIZE, length - L2_SIZE, false)) {
            handle(join, turn, each, &plain);
        } else if (packet_parse(&other, frame, length)) {
            handle(join, turn, each, &other);
        } else {
            refuse(each->buffer, &join->count.malformed);
        }
    }
}

static void expire(struct join *join, struct range *range, uint64_t now)
{
    range->oldest = RTE_MAX(range->oldest, range->next - STAMPS);
    for (unsigned left = EXPIRIES_PER_TICK; left && range->oldest < range->next; left--) {
        struct slot *slot = &range->slots[range->oldest % STAMPS];
        if (slot->open && now - slot->since < join->timeout)
            return;
        if (slot->open)
            give_up(join, slot);
        range->oldest++;
    }
}

static bool tick(void *state, const struct turn *turn)
{
    struct join *join = state;
    expire(join, &join->forks, turn->now);
    expire(join, &join->walks, turn->now);
    return join->count.held;
}

const struct app join_app = {join_init, process, tick, join_message, join_destroy};
