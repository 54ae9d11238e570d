/* A packed rt_remote, and the range check that it then meets at the target. */
#include "fuzz.h"

#include "core/registry.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rt_remote remote;
    rt_status status = rt_remote_unpack(data, size, &remote);
    REQUIRE(status == (size == RT_REMOTE_BYTES ? RT_OK : RT_INVALID_ARGUMENT));
    if (status != RT_OK)
        return 0;
    uint8_t packed[RT_REMOTE_BYTES];
    REQUIRE(rt_remote_pack(remote, packed, sizeof packed) == RT_OK);
    REQUIRE(memcmp(packed, data, size) == 0);

    rt_region region = {.address = 4096, .bytes = 1000};
    bool inside = remote.address >= 4096 && remote.address <= 5096 && remote.bytes <= 1000 &&
                  remote.address + remote.bytes <= 5096;
    REQUIRE(rt_region_holds(&region, remote.address, remote.bytes) == inside);
    return 0;
}
