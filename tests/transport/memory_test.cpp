#include "harness.hpp"

#include <rt/host.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <random>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

namespace {

char *allocate(size_t bytes) {
    void *buffer;
    EXPECT_OK(rt_alloc(bytes, &buffer));
    return static_cast<char *>(buffer);
}

// The rest of the line that starts with `field`, in the description of the mapping at `address`.
std::string mapping_field(const void *address, const std::string &field) {
    std::ifstream maps("/proc/self/smaps");
    bool inside = false;
    for (std::string line; std::getline(maps, line);) {
        char *end;
        uintptr_t start = strtoull(line.c_str(), &end, 16);
        if (*end == '-')
            inside = reinterpret_cast<uintptr_t>(address) - start <
                     strtoull(end + 1, nullptr, 16) - start;
        else if (inside && line.rfind(field, 0) == 0)
            return line.substr(field.size());
    }
    return "";
}

size_t resident_pages(void *data, size_t bytes) {
    std::vector<unsigned char> pages(bytes / sysconf(_SC_PAGESIZE));
    EXPECT_EQ(mincore(data, bytes, pages.data()), 0);
    return std::count_if(pages.begin(), pages.end(), [](unsigned char page) { return page & 1; });
}

TEST(Alloc, BuffersAreZeroedAlignedAndDisjoint) {
    std::mt19937 random(1);
    std::map<char *, size_t> live;
    auto release = [&](auto entry) {
        EXPECT_TRUE(holds(entry->first, entry->second, entry->second));
        EXPECT_OK(rt_free(entry->first));
        live.erase(entry);
    };
    for (int round = 0; round < 200; round++) {
        size_t bytes = 1 + random() % (size_t{1} << random() % 23);
        char *buffer = allocate(bytes);
        uint64_t offset;
        ASSERT_TRUE(rt_arena_find(buffer, bytes, &offset));
        size_t alignment = bytes >= 2 * MiB ? 2 * MiB : sysconf(_SC_PAGESIZE);
        EXPECT_EQ((reinterpret_cast<uintptr_t>(buffer) | offset) % alignment, 0U);
        EXPECT_TRUE(std::string(buffer, bytes) == std::string(bytes, 0));
        fill(buffer, bytes, bytes);
        live[buffer] = bytes;
        if (random() % 3)
            release(std::next(live.begin(), random() % live.size()));
    }
    while (!live.empty())
        release(live.begin());
}

TEST(Alloc, FreedNeighboursMerge) {
    char *first = allocate(MiB), *second = allocate(MiB), *third = allocate(MiB);
    for (char *buffer : {first, third, second})
        EXPECT_OK(rt_free(buffer));
    char *whole = allocate(4 * MiB);
    EXPECT_EQ(whole, first);
    EXPECT_OK(rt_free(whole));
}

TEST(Alloc, PagesExistAndAreDumpedOnlyWhileAllocated) {
    char *buffer = allocate(3 * MiB);
    EXPECT_EQ(resident_pages(buffer, 3 * MiB), 3 * MiB / sysconf(_SC_PAGESIZE));
    EXPECT_EQ(mapping_field(buffer, "VmFlags:").find(" dd"), std::string::npos);
    EXPECT_OK(rt_free(buffer));
    EXPECT_EQ(resident_pages(buffer, 3 * MiB), 0U);
    EXPECT_NE(mapping_field(buffer, "VmFlags:").find(" dd"), std::string::npos);
}

TEST(Alloc, PeersReachEveryExtent) {
    auto reader = [](Side &side) {
        for (uint64_t seed : {1, 2}) {
            void *pointer;
            ASSERT_OK(rt_arena_reach(side.peer, side.hear<uint64_t>(), 100, &pointer));
            EXPECT_TRUE(holds(pointer, 100, seed));
            side.meet();
        }
    };
    run_processes(RT_PROVIDER_SHM, reader, [](Side &side) {
        for (uint64_t seed : {1, 2}) {
            size_t bytes = seed == 1 ? 64 * MiB + 100 : 100; // the first skips an extent
            char *last_bytes = allocate(bytes) + bytes - 100;
            fill(last_bytes, 100, seed);
            uint64_t offset;
            ASSERT_TRUE(rt_arena_find(last_bytes, 100, &offset));
            side.tell(offset);
            side.meet();
        }
    });
}

TEST(Alloc, PeersShareTheOwnersHugePages) {
    auto reader = [](Side &side) {
        auto remote = side.hear<rt_remote>();
        auto owner_kib = side.hear<size_t>();
        void *pointer;
        ASSERT_OK(rt_map(side.peer, remote, nullptr, &pointer));
        EXPECT_TRUE(holds(pointer, remote.bytes, 1));
        size_t own_kib = std::stoul(mapping_field(pointer, "ShmemPmdMapped:"));
        side.meet();
        if (owner_kib == 0)
            GTEST_SKIP() << "this kernel gave no huge pages";
        EXPECT_EQ(own_kib, owner_kib);
    };
    run_processes(RT_PROVIDER_SHM, reader, [](Side &side) {
        Buffer buffer(Memory::Library, 4 * MiB, 1);
        side.tell(buffer.remote());
        side.tell<size_t>(std::stoul(mapping_field(buffer.data, "ShmemPmdMapped:")));
        side.meet();
    });
}

TEST(Alloc, BadRequestsAreRefused) {
    void *buffer = &buffer;
    EXPECT_OK(rt_alloc(0, &buffer));
    EXPECT_EQ(buffer, nullptr);
    EXPECT_FAILS(rt_alloc(1, nullptr), RT_INVALID_ARGUMENT, "NULL");
    for (size_t bytes : {size_t{1} << 46, SIZE_MAX})
        EXPECT_FAILS(rt_alloc(bytes, &buffer), RT_OUT_OF_MEMORY, "the machine has");
    EXPECT_OK(rt_free(nullptr));
    EXPECT_FAILS(rt_free(&buffer), RT_INVALID_ARGUMENT, "did not allocate");
    char *real = allocate(MiB);
    EXPECT_EQ(rt_free(real + 4096), RT_INVALID_ARGUMENT);
    EXPECT_OK(rt_free(real));
    EXPECT_FAILS(rt_free(real), RT_INVALID_ARGUMENT, "already");
}

TEST(Alloc, ARegisteredBufferIsNotFreed) {
    char *first = allocate(64 * KiB), *second = allocate(64 * KiB), *third = allocate(64 * KiB);
    ASSERT_EQ(second, first + 64 * KiB);
    fill(second, 64 * KiB, 1);
    rt_memory *across, *within;
    ASSERT_OK(rt_register(second - 1, 2, nullptr, &across));
    ASSERT_OK(rt_register(second + 5000, 1, nullptr, &within));
    EXPECT_OK(rt_free(third));
    EXPECT_FAILS(rt_free(first), RT_INVALID_ARGUMENT, "deregister");
    EXPECT_OK(rt_deregister(across));
    EXPECT_FAILS(rt_free(second), RT_INVALID_ARGUMENT, "deregister");
    EXPECT_TRUE(holds(second, 64 * KiB, 1));
    EXPECT_OK(rt_deregister(within));
    EXPECT_OK(rt_free(second));
    EXPECT_FAILS(rt_register(second, 1, nullptr, &within), RT_INVALID_ARGUMENT, "freed");
    EXPECT_FAILS(rt_register(second - 1, 2, nullptr, &across), RT_INVALID_ARGUMENT, "shorter");
    EXPECT_OK(rt_free(first));
}

TEST(Alloc, APendingCallKeepsItsBufferAndItsRegistration) {
    constexpr size_t bytes = 2 * MiB; // more than may run ahead of its receive
    Transport transport;
    rt_endpoint *self = transport.connect(rt_address(transport));
    Buffer to(Memory::Private, bytes, 1);
    char *from = allocate(bytes);
    fill(from, bytes, 2);
    rt_request *request;
    const rt_call call = into(&request);
    ASSERT_OK(rt_send(self, {from, bytes, nullptr}, &call));
    EXPECT_FAILS(rt_free(from), RT_INVALID_ARGUMENT, "pending call");
    EXPECT_OK(rt_recv(transport, self, to.view(), nullptr, nullptr));
    EXPECT_OK(finish(request));
    EXPECT_TRUE(holds(to.data, bytes, 2));

    ASSERT_OK(rt_recv(transport, self, to.view(), &call, nullptr));
    EXPECT_FAILS(rt_deregister(to.memory), RT_INVALID_ARGUMENT, "pending call");
    EXPECT_OK(rt_send(self, {from, 1, nullptr}, nullptr));
    EXPECT_OK(finish(request));
    EXPECT_OK(rt_free(from));
}

TEST(Alloc, AFileSizeLimitIsAnErrorAndNotASignal) {
    in_child([] {
        rlimit limit{MiB, MiB};
        ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
        void *buffer;
        rt_segment *segment;
        EXPECT_FAILS(rt_alloc(1, &buffer), RT_OUT_OF_MEMORY, "ulimit -f");
        EXPECT_FAILS(rt_segment_create(2 * MiB, &segment), RT_OUT_OF_MEMORY, "ulimit -f");
    });
}

TEST(Register, BadRequestsAreRefused) {
    char bytes[8];
    rt_memory *memory;
    EXPECT_FAILS(rt_register(nullptr, 8, nullptr, &memory), RT_INVALID_ARGUMENT, "NULL");
    EXPECT_FAILS(rt_register(bytes, 8, nullptr, nullptr), RT_INVALID_ARGUMENT, "NULL");
    EXPECT_FAILS(rt_register(bytes, SIZE_MAX, nullptr, &memory), RT_INVALID_ARGUMENT, "wrap");
    EXPECT_FAILS(rt_register(reinterpret_cast<void *>(64), 8, nullptr, &memory),
                 RT_INVALID_ARGUMENT, "mapped");
    auto with = [&](int kind, int access, int fd, uint32_t reserved) {
        rt_memory_options options{sizeof options, {}, {}, 0, fd, reserved};
        memcpy(&options.kind, &kind, sizeof kind);
        memcpy(&options.access, &access, sizeof access);
        return rt_register(bytes, 8, &options, &memory);
    };
    EXPECT_FAILS(with(3, 0, 0, 0), RT_INVALID_ARGUMENT, "kind");
    EXPECT_FAILS(with(0, -1, 0, 0), RT_INVALID_ARGUMENT, "access");
    EXPECT_FAILS(with(0, 0, 0, 1), RT_INVALID_ARGUMENT, "reserved");
    EXPECT_FAILS(with(RT_MEMORY_DMABUF, 0, -1, 0), RT_INVALID_ARGUMENT, "dmabuf_fd");
    if (rt_provider_check(RT_PROVIDER_VERBS) != RT_OK) {
        EXPECT_FAILS(with(RT_MEMORY_DEVICE, 0, 0, 0), RT_NOT_SUPPORTED, "device memory");
    }
    EXPECT_EQ(memory, nullptr);
}

TEST(Register, ViewsStayInsideTheirRegistration) {
    Buffer buffer(Memory::Private, 100, 1);
    rt_view view;
    rt_remote remote;
    ASSERT_OK(rt_memory_view(buffer.memory, 40, 60, &view));
    EXPECT_EQ(view.data, buffer.data + 40);
    EXPECT_OK(rt_memory_remote(buffer.memory, 100, 0, &remote));
    EXPECT_FAILS(rt_memory_view(buffer.memory, 40, 61, &view), RT_OUT_OF_RANGE, "100 bytes");
    EXPECT_EQ(rt_memory_remote(buffer.memory, SIZE_MAX, 2, &remote), RT_OUT_OF_RANGE);
    EXPECT_EQ(rt_memory_view(nullptr, 0, 0, &view), RT_INVALID_ARGUMENT);
    EXPECT_EQ(rt_memory_remote(buffer.memory, 0, 0, nullptr), RT_INVALID_ARGUMENT);
}

TEST(Register, ThousandsOfRegistrationsKeepTheirOwnKeys) {
    Transport transport;
    rt_endpoint *self = transport.connect(rt_address(transport));
    std::vector<uint32_t> words(2000);
    std::vector<rt_memory *> memories(words.size());
    for (size_t i = 0; i < words.size(); i++)
        ASSERT_OK(rt_register(&words[i], 4, nullptr, &memories[i]));
    for (uint32_t i = 0; i < words.size(); i++) {
        rt_remote remote;
        ASSERT_OK(rt_memory_remote(memories[i], 0, 4, &remote));
        EXPECT_OK(rt_write(self, {&i, 4, nullptr}, remote, nullptr));
        EXPECT_EQ(words[i], i);
        EXPECT_OK(rt_deregister(memories[i]));
    }
}

TEST(Remote, PacksAsLittleEndianWords) {
    unsigned char packed[RT_REMOTE_BYTES];
    ASSERT_OK(rt_remote_pack({0x0102, 3, {4, uint64_t{5} << 56}}, packed, sizeof packed));
    EXPECT_EQ(std::vector<int>({packed[0], packed[1], packed[8], packed[16], packed[31]}),
              std::vector<int>({2, 1, 3, 4, 5}));
    rt_remote remote;
    ASSERT_OK(rt_remote_unpack(packed, sizeof packed, &remote));
    EXPECT_EQ(std::vector<uint64_t>({remote.address, remote.bytes, remote.key[0], remote.key[1]}),
              std::vector<uint64_t>({0x0102, 3, 4, uint64_t{5} << 56}));
    EXPECT_FAILS(rt_remote_pack(remote, packed, 31), RT_INVALID_ARGUMENT, "31");
    EXPECT_FAILS(rt_remote_unpack(packed, 31, &remote), RT_INVALID_ARGUMENT, "31");
}

} // namespace
