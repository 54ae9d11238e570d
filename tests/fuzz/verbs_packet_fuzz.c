/* What the verbs provider parses: the packets of its control connection, and packed keys. */
#include "fuzz.h"

#include "providers/verbs/wire.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint8_t example[VERBS_PACKET_BYTES];
    verbs_port port = {.mtu = 5, .reads = 16, .max_message = 1 << 30, .speed = 400};
    verbs_packet packet = {
        .kind = seed / 64 % (VERBS_CLOSE + 1),
        .ports = {3, {port, port}},
        .end = {.frame_bytes = VERBS_MAX_FRAME_BYTES, .credit = 2, .port = port}};
    return mutate_or_restart(data, size, capacity, seed, example,
                             packet.kind ? rt_verbs_encode(&packet, example)
                                         : rt_verbs_encode_key(&(verbs_key){.nics = 5}, example));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t encoded[VERBS_PACKET_BYTES];
    verbs_key key;
    if (rt_verbs_decode_key(data, size, &key)) {
        REQUIRE(key.nics != 0 && key.nics >> VERBS_MAX_NICS == 0 && !key.is_stale);
        REQUIRE(rt_verbs_encode_key(&key, encoded) == size && memcmp(encoded, data, size) == 0);
    }
    verbs_packet packet;
    size_t used = 0;
    rt_status status = rt_verbs_decode(data, size, &packet, &used);
    REQUIRE(status != RT_PENDING || size < VERBS_PACKET_BYTES);
    if (status != RT_OK)
        return 0;
    REQUIRE(used > 0 && used <= size);
    REQUIRE(packet.index < VERBS_MAX_QUEUE_PAIRS &&
            (packet.sender_nic | packet.receiver_nic) < VERBS_MAX_NICS);
    REQUIRE(packet.end.frame_bytes <= VERBS_MAX_FRAME_BYTES);
    REQUIRE(strnlen(packet.reason, sizeof packet.reason) < sizeof packet.reason);
    REQUIRE(rt_verbs_encode(&packet, encoded) == used);
    return 0;
}
