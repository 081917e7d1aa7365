#include "scanners.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    scanned = size & 1;
    fuzz_start(size, nullptr, 0, (uint64_t[]){SECOND, 1}, 2);
    fuzz_module(data, size);
    return 0;
}
