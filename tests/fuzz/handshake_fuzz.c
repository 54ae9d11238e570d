/* The handshake that opens every TCP connection: all that an unauthenticated client can reach. */
#include "fuzz.h"

#include "cm/cm.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint8_t example[RT_HANDSHAKE_BYTES];
    rt_handshake_encode(&(rt_handshake){.provider = RT_PROVIDER_TCP, .sender = 1}, example);
    return mutate_or_restart(data, size, capacity, seed, example, sizeof example);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rt_handshake handshake;
    rt_status status = rt_handshake_decode(data, size, &handshake);
    REQUIRE(status != RT_PENDING || size < RT_HANDSHAKE_BYTES);
    if (status != RT_OK)
        return 0;
    uint8_t packet[RT_HANDSHAKE_BYTES];
    rt_handshake_encode(&handshake, packet);
    REQUIRE(size >= sizeof packet && memcmp(packet, data, sizeof packet) == 0);
    for (size_t part = 0; part < sizeof packet; part++)
        REQUIRE(rt_handshake_decode(packet, part, &handshake) == RT_PENDING);
    return 0;
}
