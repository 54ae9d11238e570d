// A transport's messages and notifications, as bytes. Both travel as rt_send's messages, since the
// library's own notifications carry only a number. A receive cannot be cancelled, so the inbox owns
// its receives: a wait that is given up loses nothing.
#pragma once

#include "completions.hpp"

#include <list>
#include <string_view>

namespace meshcomms::python {

constexpr size_t MAX_NOTIFICATION_BYTES = 32 << 10;

// What to send after `data`. It is empty for nearly all messages, which can then go without a copy.
std::string_view trailer_for(std::string_view data, bool is_notification);

// The GIL guards it.
class Inbox {
public:
    // The next (sender, bytes) from the peer of `from`, or from anyone if that is null. Waits for
    // at most `seconds`, and may return None sooner; `token` is then posted at the next arrival.
    // Raises if `from` has broken, and nothing is left of what it sent.
    py::object take(rt_transport *transport, rt_endpoint *from, bool is_notification,
                    double seconds, int64_t token);

    // Once the transport has closed.
    void clear();

private:
    struct Receive;

    void post(rt_transport *transport);
    void collect();
    py::object find(uint64_t sender, bool is_notification);

    std::list<std::shared_ptr<Receive>> receives;            // not yet collected, oldest first
    std::list<std::pair<uint64_t, py::object>> collected[2]; // messages, and notifications
    size_t next_bytes = 0; // of a long message that a receive has reported
    std::atomic<int64_t> watcher{0};
};

} // namespace meshcomms::python
