#include "script.h"

static const uint8_t *script;
size_t script_left;

void start_script(const uint8_t *data, size_t size)
{
    script = data;
    script_left = size;
}

uint8_t next_byte(void)
{
    return script_left ? (script_left--, *script++) : 0;
}

struct shape next_shape(void)
{
    uint8_t bits = next_byte();
    return (struct shape){.ipv6 = bits & 1,
                          .tcp = bits & 2,
                          .df = bits & 4,
                          .tags = (bits >> 3 & 3) % 3,
                          .label = bits >> 5 & 1,
                          .ttl = bits & 64 ? 1 : 64,
                          .payload = next_byte() * (bits & 128 ? 30U : 1U)};
}

struct frame next_fragment(void)
{
    struct shape shape = next_shape();
    uint32_t length = shape.payload + (shape.tcp ? 20 : 8);
    uint32_t offset = next_byte() * 8U, size = next_byte() * 8U;
    offset = RTE_MIN(offset, length - length % 8);
    return build_fragment(&shape, offset, RTE_MIN(offset + size, length));
}

void damage(struct frame frame, uint8_t bits)
{
    for (unsigned left = bits % 4; left && frame.length; left--) {
        uint32_t at = next_byte() % frame.length;
        frame.bytes[at] = next_byte();
    }
    struct packet packet;
    if (bits & 4 && parse(&packet, frame) && !packet.ipv6)
        ipv4_set_checksum(packet.l3);
}

struct frame next_raw(void)
{
    size_t length = next_byte();
    length = RTE_MIN(length, script_left);
    script += length;
    script_left -= length;
    return frame_copy(script - length, (uint32_t)length);
}
