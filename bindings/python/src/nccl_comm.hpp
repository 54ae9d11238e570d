// An ncclComm_t as meshcomms.ncclx holds it, and one call of ncclx on it.
#pragma once

#include "interruption.hpp"
#include "streams.hpp"

#include <meshcomms/ncclx.h>

#include <deque>
#include <map>

namespace meshcomms::python {

// Adds this thread's last error of ncclx to a result. It needs no GIL.
Outcome outcome_of(ncclResult_t result);

// Null for None.
using Hints = std::shared_ptr<ncclxHints>;
Hints read_hints(const char *function, py::handle mapping);

// A buffer that NCCL knows: a persistent collective's output, or a window.
struct Registration {
    Registration(const Name &name, py::handle object)
        : buffer(name, object, Access::WRITE, Order::ROW_MAJOR, Accepts::HOST_OR_DEVICE) {}

    // Needs no GIL.
    Outcome end();

    const Buffer buffer;
    ncclxWindow *window = nullptr;
    ncclxRequest *request = nullptr;
    bool gathers = false;   // the request is an all-gather, not an all-to-all
    void *stream = nullptr; // the request's
};

class NcclComm final : public Resource {
public:
    ~NcclComm() override;

    void abort(const std::string &reason) override;
    // Its calls have no requests.
    int wait_for(void *, double) override { return MC_OK; }
    void free_request(void *) override {}
    Outcome explain(int status) override { return outcome_of(ncclResult_t(status)); }

    ncclComm_t handle = nullptr;
    bool is_owned = false;
    bool is_freed = false; // by its other owner
    int rank = 0, size = 0, device = 0;
    // Freeing one blocks, so one that the program drops stays here.
    std::map<int, std::shared_ptr<Registration>> registrations;
    int registrations_made = 0;

private:
    Outcome destroy() override;
    std::string why_closed() const override { return "the communicator has been closed"; }
};

// Whether a call waits for its stream or its peers, and not only in NCCL's set-up.
enum class Waits {
    NO,
    YES
};

class NcclCall {
public:
    NcclCall(NcclComm &comm, const char *function, py::handle hints = py::none());

    Name name(const char *argument) const { return {function, argument}; }

    const Buffer &reads(const char *argument, py::handle object);
    const Buffer &writes(const char *argument, py::handle object);
    // Checks that it is on the communicator's device.
    const Buffer &uses(const Buffer &buffer);

    // Passes the stream to `submit`, without the GIL. Then it synchronizes the stream, unless all
    // arrays are torch's or the program has chosen the stream: other libraries would not wait.
    void run(const std::function<ncclResult_t(cudaStream_t)> &submit, Waits waits = Waits::NO);

    NcclComm &comm;
    const char *const function;
    const Hints hints;
    void *const stream;

private:
    const Buffer &borrow(const char *argument, py::handle object, Access access);

    const Resource::Guard guard;
    std::deque<Buffer> buffers;
    bool is_all_torch = true;
};

using NcclCommClass = py::class_<NcclComm, std::shared_ptr<NcclComm>>;

void bind_extensions(NcclCommClass &comm);
void bind_ncclx(py::module_ &module);

} // namespace meshcomms::python
