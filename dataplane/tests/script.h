/* A fuzzer's input, read as choices and frames. Past its end it is all zeros. */
#pragma once

#include "harness.h"

extern size_t script_left;

void start_script(const uint8_t *data, size_t size);
uint8_t next_byte(void);
struct shape next_shape(void);
struct frame next_fragment(void);
struct frame next_raw(void);
/* Changes `bits % 4` bytes. With `bits & 4`, it then mends the IPv4 header's checksum. */
void damage(struct frame frame, uint8_t bits);
