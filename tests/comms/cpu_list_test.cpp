#include "leaves/topology/cpu_list.h"

#include <gtest/gtest.h>

namespace {

bool holds(const char *list, std::initializer_list<size_t> members) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (const size_t cpu : members)
        CPU_SET(cpu, &cpus);
    return mc_cpu_list_holds(list, &cpus);
}

TEST(CpuList, HoldsJustTheProcessorsThatItNames) {
    EXPECT_TRUE(holds("0-7,64-71\n", {0, 7, 64, 71}));
    EXPECT_TRUE(holds("1,3,5-99999999999", {1, 3, 1023}));
    EXPECT_FALSE(holds("0-7,64-71\n", {7, 8}));
    EXPECT_FALSE(holds("1,3", {2}));
    for (const char *garbled : {"", "\n", "-1", "0-", "0,,1", "x1"})
        EXPECT_FALSE(holds(garbled, {1})) << garbled;
}

} // namespace
