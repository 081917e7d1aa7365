/* The stream and its readers, on segments of a few connections whose numbers lie close together. */
#include "dpi_rig.h"
#include "script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Around the ends of pages, and of the sequence space. */
static uint32_t next_number(void)
{
    static const uint32_t bases[] = {0, 2000, 4000, UINT32_MAX - 100, 1U << 31, 1U << 30, 0, 0};
    uint32_t base = bases[next_byte() % RTE_DIM(bases)];
    return base + next_byte();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    start_streams(size & 1 ? 3 : 12);
    for (start_script(data, size); script_left;) {
        static uint8_t payload[5000];
        uint8_t how = next_byte();
        struct wire wire = {how & 2, .client = how & 4 ? next_byte() : 0, .payload = payload};
        wire.flags = next_byte();
        wire.sequence = next_number();
        wire.ack = next_number();
        wire.length = next_byte() * (how & 8 ? 19U : 1U);
        memset(payload, 'a', wire.length);
        for (uint32_t at = 0; how & 16 && at < RTE_MIN(wire.length, 8U); at++)
            payload[at] = next_byte();
        struct frame frame = how >> 5 == 7 ? next_raw() : wire_frame(wire, how & 1);
        if (how >> 5 == 6)
            damage(frame, next_byte());
        if (frame.length >= ETHERNET_SIZE + TAG_SIZE)
            passes(frame, how & 1, how >> 5 == 5);
        else
            free(frame.bytes);
    }
    return 0;
}
