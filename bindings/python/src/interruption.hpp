// Lets signals interrupt the library's blocking calls that have no request to poll.
#pragma once

#include "resource.hpp"

#include <functional>

namespace meshcomms::python {

// Both run without the GIL, and on any thread.
using Job = std::function<Outcome()>;
using Cancel = std::function<void(const char *reason)>;

// ---- Jobs that may use the caller's memory. Each has ended when the function returns ----

struct JobResult {
    Outcome outcome;
    Interruption interruption;

    // Raises the interruption, or else the job's error.
    void check();
};

// Runs the job on another thread, while this one runs signal handlers. Once one has raised, the job
// has `grace` seconds to end before it is cancelled.
JobResult run_on_thread(const Job &job, const Cancel &cancel, double grace = 0);

// While this exists, Ctrl-C makes another thread call `on_ctrl_c`, provided that this is the main
// thread and SIGINT has Python's default handler. KeyboardInterrupt is raised later, as usual.
class CtrlCWatch {
public:
    explicit CtrlCWatch(Cancel on_ctrl_c);
    CtrlCWatch(const CtrlCWatch &) = delete;
    ~CtrlCWatch();

private:
    const Cancel cancel;
    std::optional<struct sigaction> previous; // set if the watch is active
};

// Runs the job on this thread under a CtrlCWatch, for calls too short to pay for a thread. Other
// signals' handlers run afterwards.
JobResult run_inline(const Job &job, const Cancel &cancel);

// run_inline if Ctrl-C can end that, and otherwise run_on_thread.
JobResult run_interruptibly(const Job &job, const Cancel &cancel);

// ---- Jobs that own all that they use, since they may outlive the function ----

// Runs the job on another thread. If a signal handler raises, this calls `cancel` with the GIL,
// waits briefly for the job, detaches it if it has not ended, and raises.
Outcome run_detachable(Job job, const std::function<void(const std::string &reason)> &cancel);

// The same, as a use of `resource`, which an interruption aborts.
Outcome run_detachable(Resource &resource, const char *function, Job job);

} // namespace meshcomms::python
