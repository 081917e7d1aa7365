#include "wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t setup[] = {SECOND, 3}, rule[] = {50, 1};
    CHECK(start_module(setup, sizeof setup, rule, sizeof rule, VERDICT_DISCARD));
    fuzz_module(data, size);
    return 0;
}
