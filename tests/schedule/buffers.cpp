#include "buffers.hpp"

#include <algorithm>

namespace schedule {

namespace {

constexpr size_t far_apart = size_t{1} << 48;

} // namespace

Buffers::Buffers(const Call &call, const mc_task &task, size_t scratch_bytes)
    : task_(task), bases_{far_apart, 2 * far_apart, 3 * far_apart},
      extents_{call.is_source(task.rank) ? task.in.extent : 0,
               call.is_reader(task.rank) ? task.out.extent : 0, scratch_bytes} {
    require(scratch_bytes * std::max<size_t>(task.growth, 1) <= MC_MAX_SCRATCH, Fault::OutOfBounds,
            "asks for too much scratch");
    if (task.in_place)
        bases_[MC_OUT] = bases_[MC_IN] + mc_block(&task.in, task.rank).offset -
                         mc_block(&task.out, task.rank).offset;
    for (int block = 0; task.out.spans && block < call.ranks(); block++) {
        mc_span span = task.out.spans[block];
        out_blocks_.write(span.offset, {{0, span.offset, span.bytes}});
    }
}

void Buffers::fail(Fault fault, const char *what) const {
    throw Verdict{fault, "rank " + std::to_string(task_.rank) + ", round " +
                             std::to_string(rounds_begun) + ": " + what};
}

void Buffers::fill_input(mc_span span, Term term, uint64_t position) {
    callers_.write(address_of({MC_IN, span.offset}), {{term, position, span.bytes}});
}

void Buffers::check_bounds(mc_place place, size_t bytes) const {
    size_t extent = extents_[place.buffer];
    require(bytes == 0 || (place.offset <= extent && bytes <= extent - place.offset),
            Fault::OutOfBounds, "reaches past the end of a buffer");
}

void Buffers::read(mc_place place, size_t bytes, Value &value) const {
    check_bounds(place, bytes);
    const Memory &memory = place.buffer == MC_SCRATCH ? scratch_ : callers_;
    require(memory.read(address_of(place), bytes, value), Fault::Unwritten,
            "reads bytes that were never written");
}

void Buffers::write(mc_place place, size_t bytes, const Value &value) {
    require(place.buffer != MC_IN || bytes == 0, Fault::Malformed, "writes to its input");
    check_bounds(place, bytes);
    if (Value covered; place.buffer == MC_OUT && task_.out.spans)
        require(out_blocks_.read(place.offset, bytes, covered), Fault::OutOfBounds,
                "writes to a gap");
    (place.buffer == MC_SCRATCH ? scratch_ : callers_).write(address_of(place), value);
}

void Buffers::release() {
    callers_ = Memory();
    scratch_ = Memory();
    out_blocks_ = Memory();
}

bool Buffers::overlap(mc_place a, mc_place b, size_t bytes) const {
    return address_of(a) < address_of(b) + bytes && address_of(b) < address_of(a) + bytes;
}

struct Buffers::Access {
    size_t start, end;
    bool writes;
    size_t step;
    int block; // a step may write exactly what it reads, if these are equal
};

void Buffers::list_accesses(const Round &round, size_t index, std::vector<Access> &accesses) const {
    const mc_step &step = round.steps[index];
    auto add = [&](mc_place place, mc_span span, bool writes, int block) {
        if (span.bytes == 0)
            return;
        require(!task_.growth || place.buffer == MC_SCRATCH, Fault::Malformed,
                "uses the caller's buffers without converting");
        size_t start = address_of(past(place, span.offset));
        accesses.push_back({start, start + span.bytes, writes, index, block});
    };
    if (step.kind == MC_STEP_SEND || step.kind == MC_STEP_REDUCE)
        add(step.from, {0, step.bytes}, false, 0);
    if (step.kind == MC_STEP_RECEIVE || step.kind == MC_STEP_REDUCE)
        add(step.to, {0, step.bytes}, true, 0);
    if (step.kind != MC_STEP_HOST)
        return;
    const mc_host_step &host = step.host;
    int local = task_.topology->local_of[task_.rank];
    int members = mc_topology_count(task_.topology, task_.topology->host_of[task_.rank]);
    for (int i = 0; i < (host.per_peer ? members : 1); i++) {
        mc_span span = round.spans.at(host.in + i);
        require(span.bytes == 0 || (mc_among(host.sources, local) &&
                                    (!host.per_peer || mc_among(host.readers, i))),
                Fault::Malformed, "offers a span that is not used");
        add(step.from, span, false, host.per_peer ? i : local);
    }
    for (int i = 0; i < (host.reduces ? 1 : members); i++) {
        mc_span span = round.spans.at(host.out + i);
        require(span.bytes == 0 ||
                    (mc_among(host.readers, local) && (host.reduces || mc_among(host.sources, i))),
                Fault::Malformed, "expects a span that is not used");
        mc_span own = round.spans[host.in + (host.per_peer ? local : 0)];
        bool stays =
            !host.reduces && i == local &&
            address_of(past(step.from, own.offset)) == address_of(past(step.to, span.offset));
        add(step.to, span, !stays, host.reduces ? local : i);
    }
}

void Buffers::check_hazards(const Round &round) const {
    std::vector<Access> accesses;
    accesses.reserve(2 * round.steps.size() + round.spans.size());
    for (size_t index = 0; index < round.steps.size(); index++)
        list_accesses(round, index, accesses);
    std::sort(accesses.begin(), accesses.end(),
              [](const Access &a, const Access &b) { return a.start < b.start; });
    for (auto a = accesses.begin(); a != accesses.end(); ++a) {
        for (auto b = a + 1; b != accesses.end() && b->start < a->end; ++b) {
            bool in_place = a->step == b->step && a->block == b->block && a->start == b->start &&
                            a->end == b->end;
            require(in_place || (!a->writes && !b->writes), Fault::Hazard,
                    "writes bytes that are in use in the same round");
        }
    }
}

} // namespace schedule
