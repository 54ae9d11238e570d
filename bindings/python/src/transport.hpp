// What meshcomms.transport.RdmaTransport holds.
#pragma once

#include "inbox.hpp"
#include "resource.hpp"

#include <list>

namespace meshcomms::python {

class Transport final : public Resource {
public:
    ~Transport() override { destroy(); }

    static std::shared_ptr<Transport> open(py::handle timeout);

    py::bytes address();

    // The caller gives the endpoint to a peer, and adds that before it releases the GIL.
    rt_endpoint *connect(const std::string &url, py::handle seconds);
    void add(const std::shared_ptr<Resource> &peer);

    // If not, its endpoints are gone.
    bool is_open() const { return handle; }

    // See Inbox::take.
    py::object take(rt_endpoint *from, bool is_notification, double seconds, int64_t token);

    void abort(const std::string &reason) override;
    void close_with_peers();

    // Calls belong to peers, so a transport has no requests.
    int wait_for(void *, double) override { return RT_INVALID_ARGUMENT; }
    void free_request(void *) override {}
    Outcome explain(int status) override { return outcome_of(rt_status(status)); }

    uint64_t id = 0;
    double timeout = 0; // the default for its calls, in seconds

private:
    std::vector<std::shared_ptr<Resource>> live_peers() const;
    Outcome destroy() override;
    std::string why_closed() const override { return "the transport has been closed"; }

    rt_transport *handle = nullptr;
    std::list<std::weak_ptr<Resource>> peers;
    std::list<rt_endpoint *> attempts; // the library writes to these until it is closed
    Inbox inbox;
};

void bind_transport(py::module_ &module);

} // namespace meshcomms::python
