// A communicator's handle, and what must live as long as it does.
#pragma once

#include "call.hpp"

#include <map>

namespace meshcomms::python {

struct Window;

class Comm final : public Resource {
public:
    Comm();
    ~Comm() override;

    void abort(const std::string &reason) override;
    int wait_for(void *request, double seconds) override;
    void free_request(void *request) override;
    Outcome explain(int status) override;

    void attach(const char *function, int device, bool reproducible, double timeout);

    // Runs after the interpreter has ended, so that peers see a clean exit and not a crash.
    static void close_all();

    mc_comm *handle = nullptr;
    int rank = 0, size = 0;
    py::object stream_selector; // a _streams.StreamSelector
    bool is_attached = false, is_reproducible = false;
    // Freeing a window is a collective, so one that the program drops stays registered here.
    std::map<int, std::shared_ptr<Window>> windows;
    int windows_made = 0;
    const char *closed_because = "the communicator has been finalized";

private:
    Outcome destroy() override;
    std::string why_closed() const override { return closed_because; }
};

using CommClass = py::class_<Comm, std::shared_ptr<Comm>>;

void bind_creation(py::module_ &module, CommClass &comm);
void bind_collectives(py::module_ &module, CommClass &comm);
void bind_windows(CommClass &comm);
void bind_trace(CommClass &comm);

} // namespace meshcomms::python
