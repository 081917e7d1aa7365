#include "app.h"

#include <stdlib.h>

enum { SMALLEST_PAGE = 4096 };

void *app_memory(size_t count, size_t size)
{
    uint8_t *memory = calloc(count, size);
    for (size_t at = 0; memory && at < count * size; at += SMALLEST_PAGE)
        ((volatile uint8_t *)memory)[at] = 0;
    return memory;
}
