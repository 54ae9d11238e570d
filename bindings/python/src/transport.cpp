#include "transport.hpp"

#include "call.hpp"
#include "interruption.hpp"

#include <list>

namespace meshcomms::python {

// A registration. Pending calls share it, so it ends only after they have.
struct Region {
    explicit Region(py::handle tensor)
        : buffer(new Buffer({"RdmaMemory", "tensor"}, tensor, Access::READ, Order::ROW_MAJOR,
                            Accepts::HOST_OR_DEVICE)) {
        rt_memory_options options{};
        options.size = sizeof options;
        options.kind = buffer->device == NO_DEVICE ? RT_MEMORY_HOST : RT_MEMORY_DEVICE;
        options.access = buffer->is_writable ? RT_ACCESS_READ_WRITE : RT_ACCESS_READ_ONLY;
        check(outcome_of(without_gil(
            [&] { return rt_register(buffer->data, buffer->bytes, &options, &handle); })));
    }

    ~Region() {
        if (handle && without_gil([&] { return rt_deregister(handle); }) != RT_OK)
            static_cast<void>(buffer.release()); // a stopped peer may still write to it
    }

    Outcome deregister() {
        Outcome outcome = outcome_of(rt_deregister(handle));
        if (outcome.status == RT_OK)
            handle = nullptr;
        return outcome;
    }

    std::unique_ptr<Buffer> buffer;
    rt_memory *handle = nullptr;
};

class Memory {
public:
    explicit Memory(py::handle tensor)
        : region(std::make_shared<Region>(tensor)), bytes(region->buffer->bytes),
          is_writable(region->buffer->is_writable) {}

    std::shared_ptr<Region> use(const char *function) const {
        if (!region)
            refuse(function + std::string(": the memory has been deregistered"));
        auto used = region;
        used->buffer->check_in_place(function);
        return used;
    }

    py::tuple remote() const {
        rt_remote part;
        check(outcome_of(rt_memory_remote(use("to_remote_buffer")->handle, 0, bytes, &part)));
        return py::make_tuple(part.address, part.key[0], part.key[1]);
    }

    void deregister() {
        RefCounted::delete_released();
        if (region.use_count() > 1)
            refuse("deregister: a call still uses the memory; wait for its work first");
        auto last = std::exchange(region, nullptr);
        if (!last)
            return;
        Outcome outcome =
            run_detachable([last] { return last->deregister(); }, [](const std::string &) {});
        if (outcome.status != RT_OK)
            region = last;
        check(outcome);
    }

private:
    std::shared_ptr<Region> region;

public:
    const size_t bytes;
    const bool is_writable;
};

class Transport final : public Resource {
public:
    ~Transport() override { destroy(); }

    static std::shared_ptr<Transport> open(py::handle timeout) {
        auto self = make_resource<Transport>();
        rt_options options{sizeof options, read_timeout("RdmaTransport", timeout), 0, 0};
        check(outcome_of(without_gil([&] { return rt_bind(&options, &self->handle); })));
        return self;
    }

    py::bytes address() {
        Guard guard(*this, "bind");
        return rt_address(handle);
    }

    // Only closing the transport cancels a connection attempt, so an interrupted one continues.
    void connect(const std::string &url, py::handle timeout) {
        if (url.find('\0') != std::string::npos)
            refuse("connect: peer_url holds a null character");
        rt_request *request = nullptr;
        rt_call options{sizeof options, &request, read_timeout("connect", timeout), nullptr,
                        nullptr};
        Guard guard(*this, "connect");
        check_unconnected();
        rt_endpoint *&attempt = attempts.emplace_back();
        rt_status status =
            without_gil([&] { return rt_connect(handle, url.c_str(), &options, &attempt); });
        check(outcome_of(status));
        std::unique_ptr<rt_request, void (*)(rt_request *)> owned(request, rt_request_free);
        do {
            status = without_gil([&] { return rt_request_wait_for(request, SIGNAL_POLL_SECONDS); });
            if (status != RT_PENDING)
                break;
            if (Interruption interruption = run_signal_handlers())
                raise_again(*interruption);
        } while (!is_closed);
        if (status == RT_PENDING)
            refuse("connect: " + why_closed(), RT_ABORTED);
        check(outcome_of(status));
        check_unconnected();
        // With no call under way, nothing can be using the broken endpoint that this replaces.
        rt_endpoint *broken = std::exchange(peer, attempt);
        if (uses == 1)
            without_gil([&] { rt_disconnect(broken); });
    }

    bool is_connected() const { return !is_closed && peer && rt_endpoint_status(peer) == RT_OK; }

    py::object provider() const {
        return peer ? py::object(py::str(rt_provider_name(rt_endpoint_provider(peer))))
                    : py::none();
    }

    py::object transfer(bool writes, const Memory &memory, size_t offset, size_t bytes,
                        const std::tuple<uint64_t, uint64_t, uint64_t, uint64_t> &place,
                        py::handle async_op, py::handle timeout) {
        Call call(*this, writes ? "write" : "read", async_op, timeout);
        Guard guard(*this, call.function);
        rt_endpoint *endpoint = peer;
        if (!endpoint)
            refuse(call.function + std::string(": the transport has no peer; call connect first"));
        auto region = memory.use(call.function);
        rt_view local;
        check(outcome_of(rt_memory_view(region->handle, offset, bytes, &local)));
        call.keep(std::move(region));
        auto [address, length, first_key, second_key] = place;
        rt_remote remote{address, length, {first_key, second_key}};
        return call.run(rt_call{}, [&](const rt_call *options) {
            return (writes ? rt_write : rt_read)(endpoint, local, remote, options);
        });
    }

    void abort(const std::string &) override {
        rt_endpoint *endpoint = peer;
        Guard guard(*this, nullptr);
        if (endpoint)
            without_gil([&] { rt_abort(endpoint); });
    }

    int wait_for(void *request, double seconds) override {
        return rt_request_wait_for(static_cast<rt_request *>(request), seconds);
    }

    void free_request(void *request) override {
        rt_request_free(static_cast<rt_request *>(request));
    }

    Outcome explain(int status) override { return outcome_of(rt_status(status)); }

private:
    void check_unconnected() const {
        if (is_connected())
            refuse("connect: the transport has a peer already; use one transport for each peer");
    }

    Outcome destroy() override {
        rt_transport *closing = std::exchange(handle, nullptr);
        peer = nullptr;
        return closing ? outcome_of(without_gil([&] { return rt_close(closing); })) : Outcome{};
    }

    std::string why_closed() const override { return "the transport has been closed"; }

    rt_transport *handle = nullptr;
    rt_endpoint *peer = nullptr;
    std::list<rt_endpoint *> attempts; // the library writes to these until it is closed
};

static bool has_provider() {
    for (size_t i = 0; rt_provider_at(i); i++)
        if (rt_provider_check(rt_provider_at(i)) == RT_OK)
            return true;
    return false;
}

void bind_transport(py::module_ &module) {
    module.def("traffic", [] {
        py::dict counters;
        uint64_t value = 0;
        for (size_t i = 0; const char *name = rt_counter_at(i, &value); i++)
            counters[name] = value;
        return counters;
    });
    module.def("has_provider", [] { return without_gil(has_provider); });
    py::class_<Memory>(module, "Memory", py::is_final())
        .def(py::init<py::handle>())
        .def_readonly("nbytes", &Memory::bytes)
        .def_readonly("is_writable", &Memory::is_writable)
        .def("remote", &Memory::remote)
        .def("deregister", &Memory::deregister);
    py::class_<Transport, std::shared_ptr<Transport>>(module, "Transport", py::is_final())
        .def(py::init(&Transport::open))
        .def("address", &Transport::address)
        .def("connect", &Transport::connect)
        .def("is_connected", &Transport::is_connected)
        .def("provider", &Transport::provider)
        .def("transfer", &Transport::transfer)
        .def("abort", [](Transport &self) { self.abort(""); })
        .def("close", [](Transport &self) { self.close("close"); });
}

} // namespace meshcomms::python
