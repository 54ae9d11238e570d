/* The handshake that opens every TCP connection: all that a stranger can reach. */
#include "fuzz.h"

#include "cm/cm.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint8_t example[RT_GREETING_BYTES];
    rt_greeting_encode(&(rt_greeting){.provider = RT_PROVIDER_TCP, .sender = 1}, example);
    return mutate_or_restart(data, size, capacity, seed, example, sizeof example);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rt_greeting greeting;
    rt_status status = rt_greeting_decode(data, size, &greeting);
    REQUIRE(status != RT_PENDING || size < RT_GREETING_BYTES);
    if (status != RT_OK)
        return 0;
    uint8_t packet[RT_GREETING_BYTES];
    rt_greeting_encode(&greeting, packet);
    REQUIRE(size >= sizeof packet && memcmp(packet, data, sizeof packet) == 0);
    for (size_t part = 0; part < sizeof packet; part++)
        REQUIRE(rt_greeting_decode(packet, part, &greeting) == RT_PENDING);
    return 0;
}
