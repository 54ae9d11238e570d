#include "interruption.hpp"

#include <mutex>

namespace meshcomms::python {

void JobResult::check() {
    if (interruption)
        raise_again(*interruption);
    python::check(outcome);
}

JobResult run_on_thread(const Job &job, const Cancel &cancel, double grace) {
    if (!on_main_thread())
        return {without_gil(job), {}};
    std::future<Outcome> outcome = std::async(std::launch::async, job);
    auto ends_within = [&](double seconds) {
        return without_gil([&] { return is_ready_within(outcome, seconds); });
    };
    Interruption interruption = wait_interruptibly(ends_within, run_signal_handlers);
    // In short waits, so that a suspension of the process uses up only one of them.
    while (interruption && grace > 0 && !ends_within(SIGNAL_POLL_SECONDS))
        grace -= SIGNAL_POLL_SECONDS;
    if (interruption && !ends_within(0))
        without_gil([&, reason = reason_for(*interruption)] { cancel(reason.c_str()); });
    return {without_gil([&] { return outcome.get(); }), std::move(interruption)};
}

// What the listener thread shares with the active CtrlCWatch.
struct WatchState {
    void on_signal() {
        const std::lock_guard lock(cancelling);
        // Read in this order, so that a watch that ends with no signal need not take the lock.
        if (const Cancel *current = SigintListener::has_fired ? cancel.load() : nullptr)
            (*current)("interrupted by KeyboardInterrupt");
    }

    bool is_listening = false;
    std::mutex cancelling;
    std::atomic<const Cancel *> cancel{nullptr};
};

CtrlCWatch::CtrlCWatch(Cancel on_ctrl_c) : cancel(std::move(on_ctrl_c)) {
    if (!on_main_thread() || !ctrl_c_raises())
        return;
    auto &state = per_process<WatchState>();
    if (!state.is_listening)
        SigintListener::start([&state] { state.on_signal(); });
    state.is_listening = true;
    if (state.cancel)
        return; // an outer watch is active
    SigintListener::has_fired = false;
    state.cancel = &cancel;
    previous = SigintListener::install();
    if (!previous)
        state.cancel = nullptr;
}

CtrlCWatch::~CtrlCWatch() {
    if (!previous)
        return;
    sigaction(SIGINT, &*previous, nullptr);
    auto &state = per_process<WatchState>();
    state.cancel = nullptr;
    // Cancelling may run a hook, which needs the GIL.
    if (SigintListener::has_fired)
        without_gil([&] { const std::lock_guard done(state.cancelling); });
}

JobResult run_inline(const Job &job, const Cancel &cancel) {
    const CtrlCWatch watch(cancel);
    return {without_gil(job), run_signal_handlers()};
}

JobResult run_interruptibly(const Job &job, const Cancel &cancel) {
    return ctrl_c_raises() ? run_inline(job, cancel) : run_on_thread(job, cancel);
}

struct DetachableJob : RefCounted {
    Job job;
    std::promise<Outcome> outcome;
};

struct ReleaseLater {
    void operator()(RefCounted *object) const { object->release_later(); }
};

Outcome run_detachable(Job job, const std::function<void(const std::string &reason)> &cancel) {
    Ref<DetachableJob> shared(new DetachableJob);
    shared->job = std::move(job);
    std::future<Outcome> outcome = shared->outcome.get_future();
    shared->retain();
    std::unique_ptr<DetachableJob, ReleaseLater> for_thread(shared.get());
    std::thread thread([own = std::move(for_thread)] { own->outcome.set_value(own->job()); });

    auto ends_within = [&](double seconds) {
        return without_gil([&] {
            if (!is_ready_within(outcome, seconds))
                return false;
            thread.join();
            return true;
        });
    };
    if (Interruption interruption = wait_interruptibly(ends_within, run_signal_handlers)) {
        cancel(reason_for(*interruption));
        if (!ends_within(CANCEL_TIMEOUT_SECONDS))
            thread.detach();
        raise_again(*interruption);
    }
    return outcome.get();
}

Outcome run_detachable(Resource &resource, const char *function, Job job) {
    Resource::Guard guard(resource, function);
    // The job counts as a use of its own until it ends, or is dropped without having run.
    ++resource.uses;
    std::shared_ptr<Resource> use(&resource, [](Resource *used) { --used->uses; });
    return run_detachable(
        [job = std::move(job), kept = resource.shared_from_this(), use = std::move(use)]() mutable {
            Outcome outcome = job();
            use.reset();
            return outcome;
        },
        [&](const std::string &reason) { resource.abort(reason); });
}

} // namespace meshcomms::python
