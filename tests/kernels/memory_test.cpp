// The bytes that the kernels touch: lengths, alignments and aliasing.
#include "problem.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>

namespace {

using reference::size_of;

constexpr size_t line = 64;
constexpr size_t longest = 1400; // past where kernels start to align, by more than their stride

// A buffer between guard bytes, in pages between two that fault.
class Fenced {
public:
    Fenced() {
        void *mapping = mmap(nullptr, 3 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapping == MAP_FAILED)
            throw std::system_error(errno, std::generic_category(), "mmap");
        first_ = static_cast<char *>(mapping) + page_;
        if (mprotect(first_, page_, PROT_READ | PROT_WRITE) != 0)
            throw std::system_error(errno, std::generic_category(), "mprotect");
    }
    ~Fenced() { munmap(first_ - page_, 3 * page_); }
    Fenced(const Fenced &) = delete;
    Fenced &operator=(const Fenced &) = delete;

    static constexpr size_t at_the_end = SIZE_MAX;

    // Places the buffer `offset` bytes into the page, or against its end.
    char *place(size_t offset, size_t bytes) {
        start_ = offset == at_the_end ? page_ - bytes : offset;
        end_ = start_ + bytes;
        std::memset(first_, guards_[0], page_);
        return first_ + start_;
    }

    bool guards_are_intact() const {
        return std::memcmp(first_, guards_.data(), start_) == 0 &&
               std::memcmp(first_ + end_, guards_.data(), page_ - end_) == 0;
    }

private:
    size_t page_ = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    std::vector<char> guards_ = std::vector<char>(page_, 0x5a);
    char *first_ = nullptr;
    size_t start_ = 0;
    size_t end_ = 0;
};

// Buffers 0 to 2 hold inputs; a destination is one of those, or one of its own.
enum Buffer {
    no_buffer = -1,
    own_out = 3,
    own_copy = 4,
    buffer_count = 5
};

struct Layout {
    size_t count = 0;
    std::array<size_t, buffer_count> offsets{};
    int out = own_out;
    int copy = own_copy;
    bool streaming = false;
};

class Memory : public KernelTest {
protected:
    testing::AssertionResult solves(const Problem &problem, const Layout &layout) {
        size_t bytes = layout.count * size_of(problem.type);
        std::array<char *, buffer_count> at{};
        for (size_t i = 0; i < at.size(); i++)
            at[i] = buffers_[i].place(layout.offsets[i], bytes);
        for (size_t i = 0; i < problem.inputs.size(); i++)
            std::memcpy(at[i], problem.inputs[i].data(), bytes);

        const void *in[] = {at[0], at[1], at[2]};
        mc_reduce_args args{};
        args.in = in;
        args.factors = problem.factors.data();
        args.inputs = static_cast<int>(problem.inputs.size());
        args.streaming = layout.streaming;
        args.count = layout.count;
        args.out = at[layout.out];
        args.copy = layout.copy == no_buffer ? nullptr : at[layout.copy];
        kernels().reduce[problem.type][problem.op](&args);

        for (int i = 0; i < buffer_count; i++) {
            if (!buffers_[i].guards_are_intact())
                return testing::AssertionFailure() << "wrote outside buffer " << i;
            if (i == layout.out || i == layout.copy) {
                if (auto result = problem.is_answer(at[i], layout.count); !result)
                    return result << ", in buffer " << i << " at offset " << layout.offsets[i];
            } else if (i < args.inputs &&
                       std::memcmp(at[i], problem.inputs[i].data(), bytes) != 0) {
                return testing::AssertionFailure() << "changed input " << i;
            }
        }
        return testing::AssertionSuccess();
    }

private:
    std::array<Fenced, buffer_count> buffers_;
};
ON_EVERY_INSTRUCTION_SET(Memory);

Problem long_problem(mc_type type, mc_op op, int inputs) {
    return Problem::random(type, op, inputs, longest / size_of(type));
}

TEST_P(Memory, NoLengthReadsOrWritesPastEitherEnd) {
    for (auto [type, op] : all_pairs()) {
        Problem problem = long_problem(type, op, 2);
        size_t last = op == MC_SUM ? problem.answer.size() : 5 * line / size_of(type);
        for (size_t offset : {size_t{0}, Fenced::at_the_end}) {
            Layout layout;
            layout.offsets.fill(offset);
            for (layout.count = 0; layout.count <= last; layout.count++)
                ASSERT_TRUE(solves(problem, layout));
        }
    }
}

TEST_P(Memory, EveryAlignmentGivesTheSameBitsStreamingOrNot) {
    for (auto [type, op] : all_pairs()) {
        for (int inputs : {2, 3}) {
            Problem problem = long_problem(type, op, inputs);
            for (size_t offset = 0; offset < line; offset++) {
                Layout layout;
                layout.count = problem.answer.size() - offset % 5;
                layout.offsets = {offset * 3 % line, 0, offset, offset, offset * 7 % line};
                layout.streaming = (offset / 8 + inputs) % 2 == 0;
                layout.copy = offset % 3 == 0 ? no_buffer : own_copy;
                ASSERT_TRUE(solves(problem, layout));
            }
        }
    }
}

TEST_P(Memory, EitherDestinationMayBeAnyInput) {
    const std::pair<int, int> destinations[] = {{0, no_buffer}, {1, no_buffer}, {0, own_copy},
                                                {own_out, 0},   {0, 1},         {1, 0}};
    for (auto [type, op] : all_pairs()) {
        for (int inputs : {2, 3}) {
            Problem problem = long_problem(type, op, inputs);
            for (auto [out, copy] : destinations) {
                Layout layout{problem.answer.size(), {16, 40, 0, 16, 0}, out, copy, false};
                ASSERT_TRUE(solves(problem, layout));
                layout.streaming = true;
                ASSERT_TRUE(solves(problem, layout));
            }
        }
    }
}

TEST_P(Memory, StreamingCopyMovesExactlyItsBytes) {
    std::vector<char> pattern = long_problem(MC_UINT8, MC_SUM, 1).inputs[0];
    Fenced source;
    Fenced target;
    for (size_t bytes = 0; bytes <= longest; bytes++) {
        for (size_t offset : {size_t{0}, size_t{16}, bytes * 7 % line, Fenced::at_the_end}) {
            char *from = source.place(bytes % 2 == 0 ? 0 : Fenced::at_the_end, bytes);
            char *to = target.place(offset, bytes);
            std::memcpy(from, pattern.data(), bytes);
            kernels().copy_streaming(to, from, bytes);
            ASSERT_EQ(std::memcmp(to, pattern.data(), bytes), 0) << bytes << " bytes at " << offset;
            ASSERT_TRUE(target.guards_are_intact()) << bytes << " bytes at " << offset;
        }
    }
}

TEST_P(Memory, RefillEmptiesAChunkAndFillsItAgain) {
    const std::vector<char> pattern = long_problem(MC_UINT8, MC_SUM, 1).inputs[0];
    Fenced chunk, received, kept;
    for (size_t bytes = 256; bytes + 2 <= longest; bytes += 256) {
        for (int way = 0; way < 4; way++) {
            const size_t offset = way == 1 ? 20 : 0;
            mc_refill_args args{};
            args.chunk = chunk.place(0, bytes);
            args.received = received.place(offset, bytes);
            args.kept_to = way == 2 ? nullptr : kept.place(offset, bytes);
            args.sent = pattern.data() + 1;
            args.kept = pattern.data() + 2;
            args.bytes = bytes;
            args.streaming = way == 3;
            std::memcpy(args.chunk, pattern.data(), bytes);
            kernels().refill(&args);
            ASSERT_EQ(std::memcmp(args.received, pattern.data(), bytes), 0) << bytes;
            ASSERT_EQ(std::memcmp(args.chunk, args.sent, bytes), 0) << bytes;
            ASSERT_TRUE(!args.kept_to || std::memcmp(args.kept_to, args.kept, bytes) == 0) << bytes;
            ASSERT_TRUE(chunk.guards_are_intact() && received.guards_are_intact()) << bytes;
            ASSERT_TRUE(kept.guards_are_intact()) << bytes;
        }
    }
}

} // namespace
