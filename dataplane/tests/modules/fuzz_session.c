#include "wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_start(size, (uint64_t[]){SECOND}, 1, (uint64_t[]){2}, 1);
    fuzz_module(data, size);
    return 0;
}
