#include "injector.h"

#include <algorithm>

#include <sys/prctl.h>
#include <sys/resource.h>

namespace mctest::chaos {
namespace {

constexpr size_t kProbeBytes = 16;
constexpr size_t kProbesInAStretch = 4;

// It reads what the library is writing, on purpose.
__attribute__((no_sanitize("thread"), noinline)) bool is_written(const volatile uint8_t *probe) {
    for (size_t at = 0; at < kProbeBytes; at++)
        if (probe[at] != kBlank)
            return true;
    return false;
}

// A transfer can be over within another thread's time slice, so this thread asks for short ones.
// Kernels before 6.12 ignore that: fewer faults then strike in mid-transfer, and the table says so.
void wake_promptly() {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice, deadline, period;
    } wish{sizeof wish, SCHED_OTHER, 0, getpriority(PRIO_PROCESS, 0), 0, 100'000, 0, 0};
    syscall(SYS_sched_setattr, 0, &wish, 0);
    prctl(PR_SET_TIMERSLACK, 1000);
}

} // namespace

void Context::inject(const std::function<void()> &cause) const {
    shared.injected_at = now();
    cause();
    for (Frontier &frontier : shared.frontiers)
        frontier.close();
    shared.is_injected = true;
    shared.announce();
}

void Injector::watch(int index, const std::vector<Stretch> &inflow) {
    const std::lock_guard<std::mutex> hold(mutex_);
    index_ = index;
    for (const Stretch &stretch : inflow)
        for (size_t n = 0; n < kProbesInAStretch && stretch.bytes >= KiB; n++)
            probes_.push_back(stretch.data +
                              (stretch.bytes - kProbeBytes) * n / (kProbesInAStretch - 1));
}

void Injector::unwatch() {
    const std::lock_guard<std::mutex> hold(mutex_);
    probes_.clear();
}

void Injector::hurry() {
    must_hurry_ = true;
    context_.shared.announce();
}

// Half done: some bytes from other ranks have come, and after that some have still not.
Injector::Sight Injector::look_at(int index) {
    const std::lock_guard<std::mutex> hold(mutex_);
    if (index != index_ || probes_.empty())
        return Sight::over;
    if (std::none_of(probes_.begin(), probes_.end(), is_written))
        return Sight::untouched;
    return std::all_of(probes_.begin(), probes_.end(), is_written) ? Sight::over : Sight::half_done;
}

// False if the observer's workload takes no more steps before the fault.
bool Injector::await_begin(int index, Processes processes) const {
    context_.shared.await("a step to begin", [&] {
        Processes begun = 0;
        for (int process = 0; process < context_.plan.size; process++)
            begun |= context_.shared.begun[process] > index ? only(process) : 0;
        return (begun & processes) == processes || must_hurry_;
    });
    return !must_hurry_;
}

bool Injector::catch_half_done(int index) {
    Sight sight = Sight::untouched;
    for (double pause = 20e-6; (sight = look_at(index)) == Sight::untouched; pause *= 1.05)
        sleep_for(std::min(pause, 1e-3));
    const int held = context_.plan.held;
    if (sight != Sight::half_done || held < 0)
        return sight == Sight::half_done;
    context_.self.stop(held);
    sleep_for(in_guest() ? 20e-3 : 1e-3);
    if (look_at(index) == Sight::half_done)
        return true;
    context_.self.resume(held);
    return false;
}

void Injector::cause_fault(mc_comm *target) const {
    const Plan &plan = context_.plan;
    if (plan.fault == Fault::kill)
        return context_.self.kill(plan.victim);
    if (plan.fault == Fault::abort) {
        const double start = now();
        EXPECT_OK(mc_comm_abort(target, "chaos"));
        EXPECT_LT(now() - start, plan.bound() + plan.setting.slack) << "the abort itself was late";
        if (plan.held >= 0)
            context_.self.resume(plan.held);
        return;
    }
    context_.self.stop(plan.victim);
    // Unplugging takes longer than a transfer, which is therefore held still meanwhile.
    if (plan.fault == Fault::cut) {
        context_.cable->unplug();
        context_.self.resume(plan.victim);
    }
}

void Injector::run(mc_comm *target) {
    const Plan &plan = context_.plan;
    SharedState &shared = context_.shared;
    wake_promptly();
    // Not before the ranks at both ends are in the call.
    const Processes ends = only(plan.observer) | only(plan.held >= 0 ? plan.held : plan.victim);
    for (int index = plan.moment; plan.aims && !shared.half_done && await_begin(index, ends);
         index++)
        shared.half_done = catch_half_done(index) ? index + 1 : 0;
    if (!plan.aims && await_begin(plan.moment, only(plan.observer)))
        sleep_for(plan.delay);
    context_.inject([&] {
        cause_fault(target);
        shared.was_still_half_done = look_at(shared.half_done - 1) == Sight::half_done;
    });
}

void Injector::release() const {
    if (context_.plan.fault == Fault::stop)
        context_.self.resume(context_.plan.victim);
    if (context_.plan.fault == Fault::cut)
        context_.cable->plug();
    context_.shared.is_released = true;
    context_.shared.announce();
}

} // namespace mctest::chaos
