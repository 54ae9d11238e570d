#include "peer.hpp"

#include "batch.hpp"
#include "call.hpp"
#include "region.hpp"
#include "transfer.hpp"

#include <pybind11/stl.h>

namespace meshcomms::python {

// Copying so few bytes takes less time than waking a thread to do it.
constexpr size_t MAX_INLINE_BYTES = 16 << 10;

// Of this thread's last wait, since a failure may have been seen on another thread.
static thread_local Outcome last_peer_outcome;

class Peer final : public Resource {
public:
    // Memory, a view's offset and size in it, and a remote buffer's address, size and key.
    using Part = std::tuple<const Memory *, size_t, size_t, std::array<uint64_t, 4>>;
    using Indices = std::tuple<py::object, py::object, py::object, py::object>; // for Batch

    ~Peer() override { destroy(); }

    static std::shared_ptr<Peer> connect(const std::shared_ptr<Transport> &transport,
                                         const std::string &url, py::handle timeout) {
        auto self = make_resource<Peer>();
        self->transport = transport;
        self->endpoint = transport->connect(url, timeout);
        self->id = rt_endpoint_id(self->endpoint);
        transport->add(self);
        return self;
    }

    bool is_connected() const { return !is_closed && rt_endpoint_status(endpoint) == RT_OK; }

    const char *provider() const {
        return endpoint ? rt_provider_name(rt_endpoint_provider(endpoint)) : nullptr;
    }

    py::object transfer(bool writes, const std::vector<Part> &parts,
                        const std::optional<Indices> &indices, py::handle notify,
                        py::handle async_op, py::handle timeout) {
        static const char *const names[2][3] = {{"read", "read_batch", "read_pages"},
                                                {"write", "write_batch", "write_pages"}};
        const int form = !indices ? 0 : std::get<0>(*indices).is_none() ? 1 : 2;
        Call call(*this, names[writes][form], async_op, timeout);
        std::optional<Batch> batch;
        if (indices)
            std::apply([&](const auto &...each) { batch.emplace(call.function, each...); },
                       *indices);
        auto transfer = std::make_unique<Transfer>();
        transfer->writes = writes;
        for (size_t i = 0; i < parts.size(); i++) {
            const auto &[memory, offset, bytes, place] = parts[i];
            auto region = memory->use(call.function);
            rt_piece whole{{}, {place[0], place[1], {place[2], place[3]}}};
            check(outcome_of(rt_memory_view(region->handle, offset, bytes, &whole.local)));
            call.keep(std::move(region));
            if (batch)
                batch->append(whole, parts.size() > 1 ? Py_ssize_t(i) : -1, transfer->pieces);
            else
                transfer->pieces.push_back(fitted(whole, writes));
        }
        if (!notify.is_none())
            attach(call, "notify", notify, true, *transfer);
        return run(call, std::move(transfer));
    }

    py::object send(bool is_notification, py::handle data, py::handle async_op,
                    py::handle timeout) {
        Call call(*this, is_notification ? "notify" : "send", async_op, timeout);
        auto transfer = std::make_unique<Transfer>();
        attach(call, "data", data, is_notification, *transfer);
        return run(call, std::move(transfer));
    }

    py::object take(bool is_notification, double seconds, int64_t token) {
        Guard guard(*this, is_notification ? "wait_notification" : "recv");
        return transport->take(endpoint, is_notification, seconds, token);
    }

    void abort(const std::string &) override {
        rt_endpoint *aborted = endpoint;
        Guard guard(*this, nullptr);
        if (aborted)
            without_gil([&] { rt_abort(aborted); });
    }

    int wait_for(void *request, double seconds) override {
        last_peer_outcome =
            is_inherited() ? Outcome{RT_INVALID_ARGUMENT, "the call was made before a fork", {}}
                           : static_cast<Transfer *>(request)->wait_for(seconds);
        return last_peer_outcome.status;
    }

    void free_request(void *request) override { delete static_cast<Transfer *>(request); }

    Outcome explain(int status) override { return status == RT_OK ? Outcome{} : last_peer_outcome; }

    uint64_t id = 0;

private:
    // For Call::run, in place of an rt_call.
    struct Options {
        size_t size;
        Transfer **request;
        double timeout;
        rt_callback callback;
        void *context;
    };

    // A write moves all of its view, and a read as much as both sides have.
    static rt_piece fitted(rt_piece piece, bool writes) {
        if (writes && piece.local.bytes > piece.remote.bytes)
            refuse("write: cannot write " + std::to_string(piece.local.bytes) + " bytes into " +
                       std::to_string(piece.remote.bytes) + " remote bytes",
                   RT_OUT_OF_RANGE);
        piece.local.bytes = piece.remote.bytes =
            std::min<uint64_t>(piece.local.bytes, piece.remote.bytes);
        return piece;
    }

    static void attach(Call &call, const char *argument, py::handle object, bool is_notification,
                       Transfer &transfer) {
        const Buffer &buffer = call.reads(argument, object);
        if (is_notification && buffer.bytes > MAX_NOTIFICATION_BYTES)
            refuse(buffer.name + ("has " + std::to_string(buffer.bytes) +
                                  " bytes, but a notification holds at most " +
                                  std::to_string(MAX_NOTIFICATION_BYTES) + "; use send"));
        const std::string_view data(buffer.data, buffer.bytes);
        const std::string_view trailer = trailer_for(data, is_notification);
        transfer.message = {buffer.data, buffer.bytes, nullptr};
        if (trailer.empty())
            return;
        transfer.copy.append(data).append(trailer);
        transfer.message = {transfer.copy.data(), transfer.copy.size(), nullptr};
    }

    py::object run(Call &call, std::unique_ptr<Transfer> transfer) {
        Guard guard(*this, call.function);
        check(outcome_of(rt_endpoint_status(endpoint)));
        transfer->endpoint = endpoint;
        const bool is_idle = uses == 1;
        return call.run(Options{}, [&](const Options *options) {
            Transfer *call_made = *options->request = transfer.release();
            call_made->timeout = options->timeout;
            call_made->callback = options->callback;
            call_made->context = options->context;
            if (options->callback && !(is_idle && call_made->bytes() <= MAX_INLINE_BYTES)) {
                queue->push(call_made);
                return int(RT_OK);
            }
            if (!is_idle && call_made->message.bytes > 0)
                queue->flush(); // so that messages keep their order
            call_made->start(true);
            return int(RT_OK);
        });
    }

    Outcome destroy() override {
        rt_endpoint *closing = std::exchange(endpoint, nullptr);
        if (!closing || is_inherited())
            return {};
        ++transport->uses; // so that no other thread closes it meanwhile
        without_gil([&, is_open = transport->is_open()] {
            queue->stop();
            if (is_open)
                rt_disconnect(closing);
        });
        --transport->uses;
        return {};
    }

    std::string why_closed() const override {
        return transport->is_closed ? "the transport has been closed" : "the peer has been closed";
    }

    std::shared_ptr<Transport> transport;
    rt_endpoint *endpoint = nullptr;
    const std::shared_ptr<TransferQueue> queue = std::make_shared<TransferQueue>();
};

void bind_peer(py::module_ &module) {
    module.attr("MAX_NOTIFICATION_BYTES") = MAX_NOTIFICATION_BYTES;
    py::class_<Peer, std::shared_ptr<Peer>>(module, "Peer", py::is_final())
        .def(py::init(&Peer::connect))
        .def_readonly("id", &Peer::id)
        .def("is_connected", &Peer::is_connected)
        .def("provider", &Peer::provider)
        .def("transfer", &Peer::transfer)
        .def("send", &Peer::send)
        .def("take", &Peer::take)
        .def("abort", [](Peer &self) { self.abort(""); })
        .def("close", [](Peer &self) { self.close("close"); });
}

} // namespace meshcomms::python
