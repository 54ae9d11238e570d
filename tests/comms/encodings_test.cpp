// The short forms in which hosts and groups travel.
extern "C" {
#include "leaves/topology/host_map.h"
#include "leaves/topology/strided.h"
}

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

namespace {

std::vector<int> list_of(int size, const std::function<int(int)> &at) {
    std::vector<int> list(size);
    for (int index = 0; index < size; index++)
        list[index] = at(index);
    return list;
}

// Returns the bytes that it took.
size_t round_trip(const std::vector<int> &hosts) {
    const int size = static_cast<int>(hosts.size());
    std::vector<uint16_t> words(size);
    words.resize(mc_host_map_encode(hosts.data(), size, words.data()));
    std::vector<uint64_t> decoded(size + 1);
    EXPECT_FALSE(mc_host_map_decode(words.data(), words.size() - 1, size, decoded.data()));
    EXPECT_FALSE(mc_host_map_decode(words.data(), words.size(), size - 1, decoded.data()));
    EXPECT_FALSE(mc_host_map_decode(words.data(), words.size(), size + 1, decoded.data()));
    EXPECT_TRUE(mc_host_map_decode(words.data(), words.size(), size, decoded.data()));
    EXPECT_TRUE(std::equal(hosts.begin(), hosts.end(), decoded.begin()));
    return words.size() * sizeof words[0];
}

TEST(HostMap, TakesEightBytesForBlocksAndTurns) {
    for (const int each : {1, 8, 256})
        for (const int hosts : {2, 64, 16384 / each})
            EXPECT_EQ(round_trip(list_of(16384, [&](int rank) { return rank / each % hosts; })),
                      8U);
    EXPECT_EQ(round_trip(list_of(16381, [](int rank) { return rank / 8; })), 16U);
}

TEST(HostMap, KeepsAnyPlacementInTwoBytesARank) {
    std::mt19937 random(1);
    for (int trial = 0; trial < 2000; trial++) {
        const int size = 1 + static_cast<int>(random() % 60);
        int host = 0;
        const auto next = [&](int) {
            const unsigned draw = random() % 8;
            return host = draw == 0 ? 0 : draw <= trial % 8U ? host + 1 : host;
        };
        EXPECT_LE(round_trip(list_of(size, next)), 2U * size);
    }
}

bool fits(const std::vector<int> &ranks) {
    mc_strided slice;
    const int size = static_cast<int>(ranks.size());
    if (!mc_strided_fit(ranks.data(), size, &slice))
        return false;
    EXPECT_EQ(list_of(size, [&](int index) { return mc_strided_rank(&slice, index); }), ranks);
    return true;
}

TEST(Strided, FitsEverySliceOfAMeshInEveryOrder) {
    const int counts[] = {2, 3, 4, 5}, strides[] = {1, 2, 6, 24};
    std::vector<int> axes = {0, 1, 2, 3};
    do {
        for (int used = 0, size = 1; used <= 4; size *= counts[axes[used++ % 4]]) {
            std::vector<int> ranks = list_of(size, [&](int index) {
                int rank = 7;
                for (int at = 0; at < used; index /= counts[axes[at++]])
                    rank += index % counts[axes[at]] * strides[axes[at]];
                return rank;
            });
            EXPECT_TRUE(fits(ranks));
            std::reverse(ranks.begin(), ranks.end());
            EXPECT_TRUE(fits(ranks));
        }
    } while (std::next_permutation(axes.begin(), axes.end()));
    EXPECT_TRUE(fits(list_of(16384, [](int index) { return 16383 - index; })));
}

TEST(Strided, RefusesAnyOtherList) {
    EXPECT_FALSE(fits({0, 1, 3, 7}));
    EXPECT_FALSE(fits({0, 1, 2, 4, 5, 7}));
}

} // namespace
