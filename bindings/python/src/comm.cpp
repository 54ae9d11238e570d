#include "comm.hpp"

#include "interruption.hpp"

#include <set>
#include <thread>

namespace meshcomms::python {

// Guarded by the GIL. It is never destroyed, since a communicator may outlive static objects.
static std::set<Comm *> &all_comms() {
    static auto *comms = new std::set<Comm *>;
    return *comms;
}

Comm::Comm() {
    all_comms().insert(this);
}

Comm::~Comm() {
    all_comms().erase(this);
    destroy();
}

Outcome Comm::destroy() {
    mc_comm *closing = std::exchange(handle, nullptr);
    if (!closing || is_inherited())
        return {};
    Outcome outcome = without_gil([&] {
        return outcome_of(CallbackScope::is_cut_short() ? MC_ABORTED : mc_comm_destroy(closing));
    });
    auto closed = std::make_unique<decltype(windows)>(std::exchange(windows, {}));
    if (outcome.status != MC_OK)
        static_cast<void>(closed.release()); // peers may still write to their buffers
    return outcome;
}

void Comm::attach(const char *function, int device, bool reproducible, double timeout) {
    Guard guard(*this, function);
    const mc_device_options options{sizeof options, timeout, reproducible, 0};
    run_on_thread([&] { return outcome_of(mc_comm_attach_device(handle, device, &options)); },
                  [&](const char *reason) { mc_comm_abort(handle, reason); })
        .check();
    is_attached = true;
    is_reproducible = reproducible;
}

void Comm::close_all() {
    const auto deadline = std::chrono::steady_clock::now() + EXIT_TIMEOUT;
    for (Comm *comm : all_comms()) {
        if (!comm->handle || comm->is_inherited())
            continue;
        while (comm->is_attached && comm->uses > 0 && std::chrono::steady_clock::now() < deadline)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (comm->uses > 0 || CallbackScope::is_cut_short())
            mc_comm_abort(comm->handle, "its interpreter exited with calls pending");
        else
            mc_comm_destroy(comm->handle);
    }
}

void Comm::abort(const std::string &reason) {
    if (!handle)
        return;
    Guard guard(*this, nullptr);
    without_gil([&] { mc_comm_abort(handle, reason.empty() ? nullptr : reason.c_str()); });
}

int Comm::wait_for(void *request, double seconds) {
    return mc_request_wait_for(static_cast<mc_request *>(request), seconds);
}

void Comm::free_request(void *request) {
    mc_request_free(static_cast<mc_request *>(request));
}

Outcome Comm::explain(int status) {
    return outcome_of(mc_status(status));
}

} // namespace meshcomms::python
