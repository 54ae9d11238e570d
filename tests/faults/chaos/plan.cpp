#include "plan.h"

#include "comms/harness/random.h"

#include <algorithm>
#include <numeric>
#include <sstream>

namespace mctest::chaos {
namespace {

using C = Collective;

Fault draw_fault(Random &random, Provider provider) {
    constexpr int weights[] = {8, 5, 1, 4, 6, 3};
    for (;;) {
        int ticket = random.index(std::accumulate(std::begin(weights), std::end(weights), 0));
        int fault = 0;
        while ((ticket -= weights[fault]) >= 0)
            fault++;
        if (static_cast<Fault>(fault) != Fault::cut || provider != Provider::shm)
            return static_cast<Fault>(fault);
    }
}

void shuffle(std::vector<int> &values, Random &random) {
    for (size_t i = values.size(); i > 1; i--)
        std::swap(values[i - 1], values[random.below(i)]);
}

std::vector<int> draw_hosts(Random &random, Provider provider, int size) {
    const int count = provider == Provider::shm     ? 1
                      : provider == Provider::mixed ? 2 + random.index(size - 2)
                                                    : size;
    std::vector<int> hosts;
    for (int process = 0; process < size; process++)
        hosts.push_back(process < count ? process : random.index(count));
    if (provider == Provider::mixed)
        shuffle(hosts, random);
    return hosts;
}

std::vector<int> list_of(Processes processes) {
    std::vector<int> list;
    for (int process = 0; process < kMaxRanks; process++)
        if (processes & only(process))
            list.push_back(process);
    return list;
}

int draw_from(Random &random, Processes processes) {
    const std::vector<int> list = list_of(processes);
    return list[random.below(list.size())];
}

Case draw_case(Random &random, int size, size_t bytes) {
    Case spec(kCollectives[random.below(kCollectives.size())], 0,
              static_cast<mc_type>(random.index(kTypeCount)));
    do
        spec.op = static_cast<mc_op>(random.index(reduces(spec.collective) ? kOpCount : 1));
    while (!applies(spec.op, spec.type));
    spec.count = bytes / width_of(spec.type);
    spec.root = random.index(size);
    spec.displaced = random.one_in(2);
    spec.buffers = random.one_in(3) ? Buffers::any : Buffers::heap;
    spec.misaligned = random.one_in(2);
    spec.completion = static_cast<Completion>(random.one_in(2) ? 0 : random.index(3));
    spec.seed = random.next();
    return spec;
}

Step draw_step(Random &random, const Workload &workload, size_t bytes) {
    Step step;
    step.spec = draw_case(random, workload.size(), bytes);
    step.distance = workload.size() > 1 ? 1 + random.index(workload.size() - 1) : 0;
    step.variant = random.one_in(2);
    if (workload.has_window && random.one_in(3))
        step.kind = Step::Kind::window;
    else if (random.one_in(6))
        step.kind = Step::Kind::messages;
    if (step.kind != Step::Kind::collective)
        step.spec.count = step.kind == Step::Kind::window ? std::min(bytes, kWindowBytes) : bytes;
    return step;
}

} // namespace

int Workload::rank_of(int process) const {
    const auto found = std::find(members.begin(), members.end(), process);
    return found == members.end() ? -1 : static_cast<int>(found - members.begin());
}

Plan::Plan(uint64_t round_seed, const Setting &round_setting)
    : seed(round_seed), setting(round_setting) {
    Random random(derive(seed, static_cast<uint64_t>(setting.provider)));
    fault = setting.fault.value_or(draw_fault(random, setting.provider));
    constexpr int sizes[] = {2, 3, 3, 3, 3, 4, 4, kMaxRanks};
    size = sizes[random.index(connects_slowly() ? 6 : 8)];
    // A mismatch needs a majority, and mixed hosts a rank to spare.
    if (fault == Fault::mismatch || setting.provider == Provider::mixed)
        size = std::max(size, 3);
    hosts = draw_hosts(random, setting.provider, size);
    single_copy = random.one_in(2);

    victim = random.index(size);
    lost = 0;
    for (int process = 0; process < size; process++)
        if (process == victim || (fault == Fault::cut && hosts[process] == hosts[victim]))
            lost |= only(process);
    const bool hits_one_workload = fault == Fault::abort || fault == Fault::mismatch;
    const bool is_own_doing = hits_one_workload || fault == Fault::absent;
    observer = is_own_doing ? victim : draw_from(random, everyone() & ~lost);

    workloads.resize(1 + random.index(kMaxWorkloads));
    target = random.index(static_cast<int>(workloads.size()));
    for (int number = 0; number < static_cast<int>(workloads.size()); number++) {
        Workload &workload = workloads[number];
        const bool stands_by = number != 0 && number != target && random.one_in(3);
        workload.members = list_of(stands_by ? everyone() & ~lost : everyone());
        if (number != 0)
            shuffle(workload.members, random);
        workload.has_window = workload.size() > 1 && random.one_in(4);
        workload.is_hit = hits_one_workload ? number == target : !stands_by;
    }
    moment = random.index(3);
    aims = fault != Fault::mismatch && fault != Fault::absent && !random.one_in(12);
    delay = 1e-6 * random.index(600);
    if (aims && random.one_in(2))
        held = observer == victim ? draw_from(random, everyone() & ~lost) : victim;

    shrinks = !random.one_in(4);
    if (shrinks && list_of(everyone() & ~lost).size() > 1 && random.one_in(4))
        second_victim = draw_from(random, everyone() & ~lost);
}

// Long enough to be seen half done, and with an output at the observer.
Step Plan::aimed_step(int index) const {
    Random random(derive(derive(seed, 200), index));
    const Workload &workload = workloads[target];
    const size_t least = setting.provider == Provider::shm ? 192 : 96;
    const size_t bytes = (random.one_in(24) ? 2048 : least + random.below(least * 3 / 2)) * KiB;
    Step step = draw_step(random, workload, bytes);
    const int reader = workload.rank_of(observer);
    if (const int source = held >= 0 ? held : victim; source != observer)
        step.distance = (reader - workload.rank_of(source) + size) % size;
    if (step.kind != Step::Kind::collective)
        return step;
    Case &spec = step.spec;
    const C which = spec.collective;
    if (which != C::all_reduce && which != C::reduce && which != C::broadcast)
        spec.count /= 2;
    spec.counts.assign(static_cast<size_t>(size) * size, spec.count);
    const bool is_from_root = which == C::broadcast || which == C::scatter || which == C::scatter_v;
    spec.root = is_from_root ? (reader - step.distance + size) % size : reader;
    return step;
}

// The usual call, and the victim's.
std::pair<Case, Case> Plan::mismatched_cases(std::vector<std::string> *words) const {
    Random random(derive(seed, 300));
    Case usual = draw_case(random, size, 4 << random.index(17));
    usual.collective = kCollectives[random.index(static_cast<int>(C::all_gather_v))];
    usual.count = std::max<size_t>(usual.count * width_of(usual.type) / sizeof(float), 1);
    usual.type = MC_FLOAT32;
    usual.op = MC_SUM;
    Case odd = usual;
    std::vector<std::string> told;
    const int field = random.index(5);
    if (field == 0) {
        odd.type = MC_INT32;
        told = {"type", "float32", "int32"};
    } else if (field == 1 && reduces(usual.collective)) {
        odd.op = MC_MAX;
        told = {"operator", "sum", "max"};
    } else if (field == 2 && is_rooted(usual.collective)) {
        odd.root = (usual.root + 1) % size;
        told = {"root " + std::to_string(usual.root), "root " + std::to_string(odd.root)};
    } else if (field == 3) {
        odd.collective = usual.collective == C::broadcast ? C::all_reduce : C::broadcast;
        told = {"collective", name_of(usual.collective), name_of(odd.collective)};
    } else {
        odd.count = random.one_in(2) ? usual.count + 1 : usual.count / 64;
        told = {"count", std::to_string(usual.count), std::to_string(odd.count)};
    }
    if (words)
        *words = told;
    return {usual, odd};
}

std::vector<std::string> Plan::mismatch_words() const {
    std::vector<std::string> words;
    mismatched_cases(&words);
    return words;
}

Step Plan::step(int workload, int index, int process) const {
    if (workload == target && index >= moment && aims)
        return aimed_step(index);
    Random random(derive(derive(seed, 100 + workload), index));
    // Each power of two is as likely as the next.
    Step step = draw_step(random, workloads[workload], random.below(size_t{2} << random.index(17)));
    step.spec.in_place = random.one_in(2);
    step.overlaps = step.kind == Step::Kind::collective && random.one_in(5);
    if (!step.overlaps && random.one_in(12))
        step.kind = Step::Kind::split;
    const double pause = 1e-6 * random.index(1500);
    step.pause = random.index(4 * size) == process ? pause : 0;
    if (workload == target && index == moment && fault == Fault::mismatch) {
        const auto [usual, odd] = mismatched_cases();
        step.kind = Step::Kind::collective;
        step.spec = process == victim ? odd : usual;
    }
    return step;
}

bool Plan::needs_deadline() const {
    return fault == Fault::stop || fault == Fault::absent || fault == Fault::cut;
}

double Plan::bound() const {
    return fault == Fault::kill && setting.provider == Provider::shm ? 0.1 : 1;
}

std::string Plan::describe() const {
    std::ostringstream text;
    text << kFaultNames[static_cast<int>(fault)] << " of process " << victim << " on hosts "
         << testing::PrintToString(hosts) << ", from step " << moment << " of workload " << target;
    for (const Workload &workload : workloads)
        text << ", workload " << &workload - workloads.data() << " "
             << testing::PrintToString(workload.members);
    if (second_victim >= 0)
        text << ", then a kill of process " << second_victim;
    return text.str();
}

} // namespace mctest::chaos
