/*
 * SYN cookies: a sequence number that proves the handshake and recalls what the client offered.
 *
 * From the top: 12 bits of a keyed hash of the two ends, the time, the terms and the client's first
 * sequence number; 12 bits of the same without that number; and the terms. The second hash tells a
 * segment that has overtaken the first, which deserves silence, from a stray, which gets a reset.
 * Only someone who receives the client's packets can learn one hash without the other.
 */
#pragma once

#include "tcp.h"

enum { SECRET_SIZE = 16, COOKIE_SECONDS = 120 /* the longest that one lasts */ };

enum proof { PROOF_NONE, PROOF_LATER_SEGMENT, PROOF_WHOLE };

/* SipHash-2-4. */
uint64_t keyed_hash(const uint8_t key[SECRET_SIZE], const uint64_t *words, size_t count);

/* `seconds` is by the wall clock, so that another switch with the key can check it. */
uint32_t cookie_make(const uint8_t key[SECRET_SIZE], const struct tcp *syn, uint64_t seconds);
enum proof cookie_check(const uint8_t key[SECRET_SIZE], const struct tcp *tcp, uint64_t seconds);

/* Of a segment with a whole proof. The MSS is rounded down. */
struct terms cookie_terms(const struct tcp *tcp);
