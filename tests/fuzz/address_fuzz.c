/* A transport's address, down to the IP addresses in its sections. Nothing is connected to. */
#include "fuzz.h"

#include "core/address.h"
#include "net/net.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    char example[RT_MAX_ADDRESS];
    rt_address_begin(example, &(rt_identity){1, {2, 3}});
    rt_address_append(example, RT_PROVIDER_SHM, "0000000000000001");
    rt_address_append(example, RT_PROVIDER_TCP, "192.0.2.1:80,[2001:db8::1]:65535");
    rt_address_append(example, RT_PROVIDER_UCX, "192.0.2.1:80,[2001:db8::1]:65535");
    return mutate_or_restart(data, size, capacity, seed, example, strlen(example));
}

static void check_section(const char *section) {
    rt_net_addresses first, second;
    if (rt_net_parse_list(section, &first) != RT_OK)
        return;
    char text[RT_SECTION_BYTES];
    rt_net_format_list(&first, text);
    REQUIRE(rt_net_parse_list(text, &second) == RT_OK);
    REQUIRE(first.count == second.count);
    for (size_t i = 0; i < first.count; i++)
        REQUIRE(memcmp((char *)&first.at[i], (char *)&second.at[i], sizeof *first.at) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *address = strndup((const char *)data, size);
    rt_identity identity;
    rt_status status = rt_address_parse(address, &identity);
    REQUIRE(status == RT_OK || status == RT_INVALID_ARGUMENT || status == RT_MISMATCH);
    for (size_t i = 0; status == RT_OK && rt_provider_at(i); i++) {
        char section[RT_SECTION_BYTES];
        if (!rt_address_section(address, rt_provider_at(i), section))
            continue;
        REQUIRE(section[0] && !strpbrk(section, "; "));
        check_section(section);
    }
    free(address);
    return 0;
}
