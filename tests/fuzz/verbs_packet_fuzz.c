/* The packets of the verbs provider's control connection. */
#include "fuzz.h"

#include "providers/verbs/wire.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint8_t example[VERBS_PACKET_BYTES];
    verbs_packet packet = {.kind = VERBS_ASK_PORTS + seed / 64 % VERBS_CREDIT};
    return mutate_or_restart(data, size, capacity, seed, example,
                             rt_verbs_encode(&packet, example));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    verbs_packet packet;
    size_t used = 0;
    rt_status status = rt_verbs_decode(data, size, &packet, &used);
    REQUIRE(status != RT_PENDING || size < VERBS_PACKET_BYTES);
    if (status != RT_OK)
        return 0;
    REQUIRE(used > 0 && used <= size);
    REQUIRE(packet.end.channel < VERBS_MAX_CHANNELS && packet.end.nic < VERBS_MAX_NICS);
    REQUIRE(strnlen(packet.reason, sizeof packet.reason) < sizeof packet.reason);
    uint8_t encoded[VERBS_PACKET_BYTES];
    REQUIRE(rt_verbs_encode(&packet, encoded) == used);
    return 0;
}
