#include "wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_start(size, (uint64_t[]){10 * SECOND}, 1, (uint64_t[]){2 | UINT64_C(1) << 32}, 1);
    fuzz_module(data, size);
    return 0;
}
