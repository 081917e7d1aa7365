#include "app.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Each block follows a header that holds the length of its mapping, or 0 if it is from the heap. */
enum { HEADER = RTE_CACHE_LINE_SIZE, SMALLEST_MAPPING = 8192 };

/* Under the switch's `--mlockall`, a mapping that began writable would be filled at once. */
static uint8_t *reserve(size_t length)
{
    uint8_t *block = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return nullptr;
    (void)mlock2(block, length, MLOCK_ONFAULT);
    if (mprotect(block, length, PROT_READ | PROT_WRITE)) {
        munmap(block, length);
        return nullptr;
    }
    return memcpy(block, &length, sizeof length);
}

void *app_memory(size_t count, size_t size)
{
    size_t length = HEADER + RTE_ALIGN_CEIL(count * size, (size_t)HEADER);
    uint8_t *block = length < SMALLEST_MAPPING ? aligned_alloc(HEADER, length) : reserve(length);
    if (block && length < SMALLEST_MAPPING)
        memset(block, 0, length);
    return block ? block + HEADER : nullptr;
}

void app_free(void *memory)
{
    if (!memory)
        return;
    size_t *block = RTE_PTR_SUB(memory, HEADER);
    if (*block)
        munmap(block, *block);
    else
        free(block);
}
