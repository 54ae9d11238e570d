#include "transport.hpp"

#include "region.hpp"

#include <pybind11/stl.h>

namespace meshcomms::python {

// rt_bind has checked the variable.
static double default_timeout() {
    const rt_setting *setting = rt_setting_at(0);
    for (size_t i = 1; std::string_view(setting->name) != "MESHCOMMS_TIMEOUT"; i++)
        setting = rt_setting_at(i);
    const char *text = std::getenv(setting->name);
    char *rest = nullptr;
    text = text && *text ? text : setting->default_value;
    double seconds = PyOS_string_to_double(text, &rest, nullptr);
    PyErr_Clear();
    return *rest ? std::strtod(text, nullptr) : seconds; // Python's parser ignores the locale
}

std::shared_ptr<Transport> Transport::open(py::handle timeout) {
    auto self = make_resource<Transport>();
    rt_options options{sizeof options, read_timeout("RdmaTransport", timeout), 0, 0};
    check(outcome_of(without_gil([&] { return rt_bind(&options, &self->handle); })));
    self->id = rt_id(self->handle);
    self->timeout = options.timeout > 0 ? options.timeout : default_timeout();
    return self;
}

py::bytes Transport::address() {
    Guard guard(*this, "bind");
    return rt_address(handle);
}

// Only closing the transport cancels a connection attempt, so an interrupted one continues.
rt_endpoint *Transport::connect(const std::string &url, py::handle seconds) {
    if (url.find('\0') != std::string::npos)
        refuse("connect: peer_url holds a null character");
    rt_request *request = nullptr;
    rt_call options{sizeof options, &request, read_timeout("connect", seconds), nullptr, nullptr};
    Guard guard(*this, "connect");
    const auto attempt = attempts.emplace(attempts.end());
    rt_status status =
        without_gil([&] { return rt_connect(handle, url.c_str(), &options, &*attempt); });
    std::unique_ptr<rt_request, void (*)(rt_request *)> owned(request, rt_request_free);
    for (status = request ? RT_PENDING : status; status == RT_PENDING;) {
        if (Interruption interruption = run_signal_handlers())
            raise_again(*interruption);
        if (is_closed)
            refuse("connect: " + why_closed(), RT_ABORTED);
        status = without_gil([&] { return rt_request_wait_for(request, SIGNAL_POLL_SECONDS); });
    }
    rt_endpoint *endpoint = *attempt;
    attempts.erase(attempt);
    check(outcome_of(status));
    if (is_closed)
        refuse("connect: " + why_closed(), RT_ABORTED);
    return endpoint;
}

void Transport::add(const std::shared_ptr<Resource> &peer) {
    peers.remove_if([](const auto &each) { return each.expired(); });
    peers.push_back(peer);
}

std::vector<std::shared_ptr<Resource>> Transport::live_peers() const {
    std::vector<std::shared_ptr<Resource>> live;
    for (const auto &each : peers)
        if (auto peer = each.lock())
            live.push_back(std::move(peer));
    return live;
}

py::object Transport::take(rt_endpoint *from, bool is_notification, double seconds, int64_t token) {
    const char *function = is_notification ? "wait_notification" : "recv";
    Guard guard(*this, function);
    if (is_inherited())
        refuse(function + std::string(": the transport was opened before a fork"));
    return inbox.take(handle, from, is_notification, seconds, token);
}

void Transport::abort(const std::string &reason) {
    for (const auto &peer : live_peers())
        peer->abort(reason);
}

void Transport::close_with_peers() {
    if (CallbackScope::is_active_here())
        refuse("close: not allowed in a hook");
    const auto live = live_peers();
    is_closed = true;
    for (const auto &peer : live)
        peer->is_closed = true;
    bool is_used = false; // by a call that this, as a signal handler, has interrupted
    for (const auto &peer : live) {
        peer->close("close");
        is_used |= peer->uses > 0;
    }
    if (!is_used)
        close("close");
}

Outcome Transport::destroy() {
    rt_transport *closing = std::exchange(handle, nullptr);
    if (!closing)
        return {};
    Outcome outcome = outcome_of(without_gil([&] { return rt_close(closing); }));
    inbox.clear();
    return outcome;
}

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
        .def_readonly("id", &Transport::id)
        .def_readonly("timeout", &Transport::timeout)
        .def("address", &Transport::address)
        .def("take",
             [](Transport &self, bool is_notification, double seconds, int64_t token) {
                 return self.take(nullptr, is_notification, seconds, token);
             })
        .def("abort", [](Transport &self) { self.abort(""); })
        .def("close", &Transport::close_with_peers);
}

} // namespace meshcomms::python
