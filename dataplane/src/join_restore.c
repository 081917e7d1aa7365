#include "join_state.h"

/* Errors that only pass through the branch quote no stamp, and stay as they are. */
void join_restore(struct join *join, const struct rte_mbuf *buffer, unsigned branch)
{
    struct packet error, quote;
    uint16_t stamp = 0;
    if (!packet_parse_buffer(&error, buffer) || !packet_parse_quote(&quote, &error))
        return;
    const struct slot *slot = owed_slot(join, &quote, branch, &stamp);
    if (!slot || slot->connection != hash_connection(&quote, join->seed))
        return;
    if (quote.ipv6) {
        uint32_t word = (get32(quote.l3) & ~(uint32_t)LABEL_MASK) | slot->label;
        put16_checksummed(quote.l3, word >> 16, error.l4 + 2);
        put16_checksummed(quote.l3 + 2, word, error.l4 + 2);
    } else {
        /* The quoted header's checksum makes up for the change, so ICMP's own stays right. */
        label_and_ttl_put(quote.l3, false, slot->label, *packet_ttl(&quote));
    }
    join->count.restored++;
}
