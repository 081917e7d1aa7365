/* The dpi module's setup, as sfc_nfp/kinds/dpi.py lays it out. The patterns follow it. */
#pragma once

#include <stdint.h>

struct dpi_setup {
    uint32_t capacity; /* the stream module's */
    uint32_t count;
};

/* The expression follows, with a zero byte at its end. */
struct dpi_pattern {
    uint32_t id, flags;
};
