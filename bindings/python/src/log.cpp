// The sink runs under the library's locks, and whoever has the GIL may be waiting for those. So it
// only queues its line, for the main thread to deliver.
#include "log.hpp"

#include "interpreter.hpp"

#include <meshcomms/trace.h>

namespace meshcomms::python {

struct LogLine {
    int level;
    std::string text;
    LogLine *earlier;
};

constexpr int MAX_QUEUED_LINES = 10000;

static std::atomic<LogLine *> latest_line;
static std::atomic<int> lines_offered;
static std::atomic<bool> is_delivery_due;
static py::handle log_callback;

static int deliver_lines(void *) {
    is_delivery_due = false;
    std::vector<std::pair<int, std::string>> lines;
    int dropped = lines_offered.exchange(0) - MAX_QUEUED_LINES;
    if (dropped > 0)
        lines.emplace_back(MC_LOG_WARN, std::to_string(dropped) + " lines of the log were dropped");
    for (std::unique_ptr<LogLine> line(latest_line.exchange(nullptr)); line;
         line.reset(line->earlier))
        lines.emplace_back(line->level, std::move(line->text));
    auto callback = py::reinterpret_borrow<py::object>(log_callback);
    for (auto line = lines.rbegin(); callback && line != lines.rend(); ++line) {
        try {
            call_python(callback, py::make_tuple(line->first, to_python(line->second)));
        } catch (py::error_already_set &error) {
            if (!error.matches(PyExc_Exception)) {
                error.restore();
                return -1;
            }
            error.discard_as_unraisable("meshcomms' log callback");
        }
    }
    return 0;
}

static void queue_line(void *, mc_log_level level, const char *text) {
    if (lines_offered++ < MAX_QUEUED_LINES) {
        auto *line = new LogLine{level, text, latest_line.load()};
        while (!latest_line.compare_exchange_weak(line->earlier, line)) {
        }
    }
    if (!is_delivery_due.exchange(true) && Py_AddPendingCall(deliver_lines, nullptr) != 0)
        is_delivery_due = false;
}

void set_log_callback(const py::object &callback) {
    if (!log_callback && callback.is_none())
        return; // the sink, if any, is not ours
    mc_set_log_sink(callback.is_none() ? nullptr : queue_line, nullptr);
    bool was_interrupted = deliver_lines(nullptr) != 0;
    std::exchange(log_callback, callback.is_none() ? py::handle() : callback.inc_ref()).dec_ref();
    if (was_interrupted)
        throw py::error_already_set();
}

} // namespace meshcomms::python
