#include "wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_start(size, (uint64_t[]){SECOND, 2 | (uint64_t)(size & 1) << 32}, 2, nullptr, 0);
    fuzz_module(data, size);
    return 0;
}
