#include "cookie.h"

enum {
    EPOCH_SECONDS = 64,
    SKEW_SECONDS = 2 * EPOCH_SECONDS - COOKIE_SECONDS, /* by which the checker may be behind */
    MSS_MASK = 7,
    SACK_BIT = 8,
    SCALE_SHIFT = 4,
    UNSCALED = 15,
    TERMS_MASK = 0xff,
    ENDS_MASK = 0xfff << 8,
};

static const uint16_t SIZES[MSS_MASK + 1] = {LEAST_MSS, 536, 1220, 1360, 1400, 1440, 1460, 8940};

static uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static void rounds(uint64_t v[4], unsigned count)
{
    while (count--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

uint64_t keyed_hash(const uint8_t key[SECRET_SIZE], const uint64_t *words, size_t count)
{
    uint64_t low = __builtin_bswap64(get64(key)), high = __builtin_bswap64(get64(key + 8));
    uint64_t v[4] = {low ^ 0x736f6d6570736575, high ^ 0x646f72616e646f6d, low ^ 0x6c7967656e657261,
                     high ^ 0x7465646279746573};
    for (size_t at = 0; at <= count; at++) {
        uint64_t word = at < count ? words[at] : (uint64_t)count * 8 << 56;
        v[3] ^= word;
        rounds(v, 2);
        v[0] ^= word;
    }
    v[2] ^= 0xff;
    rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static uint32_t sign(const uint8_t key[SECRET_SIZE], const struct tcp *tcp, uint32_t first,
                     uint32_t terms, uint64_t epoch)
{
    const struct packet *packet = &tcp->visit->packet;
    struct end client = end_of(packet, SOURCE), own = end_of(packet, DESTINATION);
    uint64_t words[] = {
        get64(client.address),
        get64(client.address + 8),
        get64(own.address),
        get64(own.address + 8),
        (uint64_t)get32(packet->l4) << 32 | (uint32_t)packet->ipv6 << 8 | terms,
        epoch,
    };
    uint64_t ends = keyed_hash(key, words, RTE_DIM(words));
    uint64_t whole = keyed_hash(key, (uint64_t[]){ends, first}, 2);
    return (uint32_t)whole << 20 | ((uint32_t)ends & ENDS_MASK) | terms;
}

uint32_t cookie_make(const uint8_t key[SECRET_SIZE], const struct tcp *syn, uint64_t seconds)
{
    const struct terms *offer = &syn->terms;
    uint32_t size = MSS_MASK, scale = offer->scales ? offer->scale : UNSCALED;
    while (size && SIZES[size] > offer->mss)
        size--;
    uint32_t terms = scale << SCALE_SHIFT | (offer->sack ? SACK_BIT : 0) | size;
    return sign(key, syn, syn->seq, terms, seconds / EPOCH_SECONDS);
}

enum proof cookie_check(const uint8_t key[SECRET_SIZE], const struct tcp *tcp, uint64_t seconds)
{
    uint32_t cookie = tcp->ack - 1;
    uint64_t epoch = (seconds + SKEW_SECONDS) / EPOCH_SECONDS;
    enum proof proof = PROOF_NONE;
    for (unsigned age = 0; age < 2; age++) {
        uint32_t differs = cookie ^ sign(key, tcp, tcp->seq - 1, cookie & TERMS_MASK, epoch - age);
        if (!differs)
            return PROOF_WHOLE;
        if (!(differs & ENDS_MASK))
            proof = PROOF_LATER_SEGMENT;
    }
    return proof;
}

struct terms cookie_terms(const struct tcp *tcp)
{
    uint32_t terms = (tcp->ack - 1) & TERMS_MASK, scale = terms >> SCALE_SHIFT;
    return (struct terms){
        .mss = SIZES[terms & MSS_MASK],
        .scales = scale != UNSCALED,
        .scale = scale == UNSCALED ? 0 : (uint8_t)scale,
        .sack = !!(terms & SACK_BIT),
        .stamps = tcp->terms.stamps,
    };
}
