#include "streams.hpp"

#include "interpreter.hpp"

namespace meshcomms::python {

static py::object call_streams(const char *function, const py::tuple &arguments) {
    static py::handle streams; // a static initialiser's lock could deadlock with the GIL
    if (!streams)
        streams = py::module_::import("meshcomms._streams").release();
    return call_python(streams.attr(function), arguments);
}

void *current_stream(int device) {
    return PyLong_AsVoidPtr(call_streams("current_stream", py::make_tuple(device)).ptr());
}

bool is_stream_chosen() {
    return call_streams("is_chosen", py::tuple()).cast<bool>();
}

} // namespace meshcomms::python
