// Tells Python of events on threads that must not wait for the GIL, such as the service thread.
// Each event is a token that Python chose, and _completion.py takes them.
#pragma once

#include "interpreter.hpp"

namespace meshcomms::python {

// Needs no GIL. Zero is no token, and is ignored.
void post_completion(int64_t token);

void bind_completions(py::module_ &module);

} // namespace meshcomms::python
