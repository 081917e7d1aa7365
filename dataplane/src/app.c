#include "app.h"

#include <stdlib.h>

void *app_memory(size_t count, size_t size)
{
    size_t total = RTE_ALIGN_CEIL(count * size, (size_t)RTE_CACHE_LINE_SIZE);
    void *memory = aligned_alloc(RTE_CACHE_LINE_SIZE, total);
    return memory ? memset(memory, 0, total) : NULL;
}
