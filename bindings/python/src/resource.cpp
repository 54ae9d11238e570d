#include "resource.hpp"

namespace meshcomms::python {

using Seconds = std::chrono::duration<double>;

static thread_local Resource::Guard *innermost_guard;

Resource::Guard::Guard(Resource &resource, const char *function)
    : resource(resource), outer(innermost_guard) {
    if (function && resource.is_closed)
        refuse(function + (": " + resource.why_closed()));
    ++resource.uses;
    innermost_guard = this;
}

Resource::Guard::~Guard() {
    innermost_guard = outer;
    --resource.uses;
}

bool Resource::is_guarded_here() const {
    for (const Guard *guard = innermost_guard; guard; guard = guard->outer)
        if (&guard->resource == this)
            return true;
    return false;
}

void Resource::close(const char *function) {
    if (CallbackScope::is_active_here())
        refuse(function + std::string(": not allowed in a hook"));
    is_closed = true;
    if (is_inherited())
        return;
    // A signal handler cannot wait for the call that it has interrupted.
    if (is_guarded_here())
        return abort("it was closed during a call");
    while (uses > 0) {
        without_gil([] { std::this_thread::sleep_for(std::chrono::microseconds(200)); });
        if (Interruption interruption = run_signal_handlers()) {
            abort(reason_for(*interruption));
            for (auto until = std::chrono::steady_clock::now() + Seconds(CANCEL_TIMEOUT_SECONDS);
                 uses > 0 && std::chrono::steady_clock::now() < until;)
                without_gil(std::this_thread::yield);
            raise_again(*interruption);
        }
    }
    Outcome outcome = destroy();
    delete_released();
    check(outcome);
}

} // namespace meshcomms::python
