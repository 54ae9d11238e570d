#include "inbox.hpp"

#include <algorithm>

namespace meshcomms::python {

// A message is sent as it is, unless it is empty or ends in a trailer; then it gets one too.
constexpr std::string_view MESSAGE_TRAILER = "\x9d\xf1\x07\xc2msg\xfe";
constexpr std::string_view NOTIFICATION_TRAILER = "\x9d\xf1\x07\xc2ntf\xfe";

// How often a wait for one receive looks at the others.
constexpr double OTHER_RECEIVES_SECONDS = 0.001;

static std::string_view trailer_of(std::string_view data) {
    for (std::string_view trailer : {MESSAGE_TRAILER, NOTIFICATION_TRAILER})
        if (data.size() >= trailer.size() && data.substr(data.size() - trailer.size()) == trailer)
            return trailer;
    return {};
}

std::string_view trailer_for(std::string_view data, bool is_notification) {
    if (is_notification)
        return NOTIFICATION_TRAILER;
    return data.empty() || !trailer_of(data).empty() ? MESSAGE_TRAILER : std::string_view();
}

struct Inbox::Receive {
    ~Receive() { rt_request_free(request); }

    static void on_completion(void *context, rt_status status) {
        auto *self = static_cast<Receive *>(context);
        std::atomic<int64_t> &watcher = self->inbox->watcher;
        self->outcome = outcome_of(status);
        self->is_done = true; // it may be gone after this
        post_completion(watcher.exchange(0));
    }

    // Zero until it has been matched, which another thread may be doing.
    uint64_t sender() const { return __atomic_load_n(&arrival.sender, __ATOMIC_RELAXED); }
    // Whether the next message needs another receive. A slow sender must hold up nobody else.
    bool is_taken() const {
        const uint64_t bytes = __atomic_load_n(&arrival.bytes, __ATOMIC_RELAXED);
        return is_done ||
               (bytes > RT_SHORT_MESSAGE_BYTES && bytes <= size_t(PyBytes_GET_SIZE(data.ptr())));
    }

    Inbox *inbox = nullptr;
    py::object data;
    rt_request *request = nullptr;
    rt_arrival arrival{};
    Outcome outcome;
    std::atomic<bool> is_done{false};
};

// With the GIL, so that the list has the order in which the receives are matched.
void Inbox::post(rt_transport *transport) {
    const size_t bytes = std::max<size_t>(std::exchange(next_bytes, 0), RT_SHORT_MESSAGE_BYTES);
    auto receive = std::make_shared<Receive>();
    receive->inbox = this;
    receive->data = adopt(PyBytes_FromStringAndSize(nullptr, Py_ssize_t(bytes)));
    receives.push_back(receive);
    rt_call options{sizeof options, &receive->request, INFINITY, Receive::on_completion,
                    receive.get()};
    rt_view to{PyBytes_AS_STRING(receive->data.ptr()), bytes, nullptr};
    rt_status status = rt_recv(transport, nullptr, to, &options, &receive->arrival);
    if (status != RT_OK)
        receives.pop_back();
    check(outcome_of(status));
}

// A sender's later messages wait for its earlier ones.
void Inbox::collect() {
    std::vector<uint64_t> unfinished;
    for (auto at = receives.begin(); at != receives.end();) {
        const auto receive = *at;
        if (!receive->is_done ||
            (receive->outcome.status == RT_OK &&
             std::count(unfinished.begin(), unfinished.end(), receive->sender()) > 0)) {
            unfinished.push_back(receive->sender());
            ++at;
            continue;
        }
        if (receive->outcome.status == RT_OK) {
            py::object &data = receive->data;
            std::string_view all(PyBytes_AS_STRING(data.ptr()), receive->arrival.bytes);
            const std::string_view trailer = trailer_of(all);
            all.remove_suffix(trailer.size());
            if (all.size() != size_t(PyBytes_GET_SIZE(data.ptr())))
                data = py::bytes(all.data(), all.size());
            collected[trailer == NOTIFICATION_TRAILER].emplace_back(receive->sender(),
                                                                    std::move(data));
        }
        at = receives.erase(at);
        if (receive->outcome.status == RT_TRUNCATED)
            next_bytes = receive->arrival.bytes;
        else if (receive->outcome.status != RT_PEER_FAILED) // which concerns only that sender
            check(receive->outcome);
    }
}

py::object Inbox::find(uint64_t sender, bool is_notification) {
    auto &queue = collected[is_notification];
    auto found = std::find_if(queue.begin(), queue.end(),
                              [&](const auto &each) { return !sender || each.first == sender; });
    if (found == queue.end())
        return {};
    const auto taken = std::move(*found);
    queue.erase(found); // first, since making a tuple may run the collector, and so any code
    return py::make_tuple(taken.first, taken.second);
}

// A receive that names a broken endpoint fails only once nothing more can come from its peer. An
// empty one takes no message.
static Outcome end_of_messages(rt_transport *transport, rt_endpoint *from) {
    if (!from || rt_endpoint_status(from) == RT_OK)
        return {};
    rt_call at_once{sizeof at_once, nullptr, 1e-9, nullptr, nullptr};
    Outcome outcome = outcome_of(
        without_gil([&] { return rt_recv(transport, from, rt_view{}, &at_once, nullptr); }));
    const bool is_draining = outcome.status == RT_TIMEOUT && rt_endpoint_status(from) != RT_TIMEOUT;
    return outcome.status == RT_TRUNCATED || is_draining ? Outcome{} : outcome;
}

py::object Inbox::take(rt_transport *transport, rt_endpoint *from, bool is_notification,
                       double seconds, int64_t token) {
    const Outcome end = end_of_messages(transport, from);
    const uint64_t sender = rt_endpoint_id(from);
    auto is_taken = [](const auto &each) { return each->is_taken(); };
    auto is_senders = [&](const auto &each) { return each->sender() == sender; };
    for (bool has_waited = false;;) {
        if (token)
            watcher = token;
        collect();
        if (py::object found = find(sender, is_notification))
            return found;
        if (std::all_of(receives.begin(), receives.end(), is_taken)) {
            post(transport);
            continue;
        }
        if (end.status == RT_ABORTED || std::none_of(receives.begin(), receives.end(), is_senders))
            check(end);
        if (seconds <= 0 || std::exchange(has_waited, true))
            return py::none();
        const auto oldest = receives.front();
        seconds = receives.size() > 1 ? std::min(seconds, OTHER_RECEIVES_SECONDS) : seconds;
        without_gil([&] { rt_request_wait_for(oldest->request, seconds); });
    }
}

void Inbox::clear() {
    receives.clear();
    for (auto &queue : collected)
        queue.clear();
    post_completion(watcher.exchange(0));
}

} // namespace meshcomms::python
