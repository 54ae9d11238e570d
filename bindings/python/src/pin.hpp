// Keeps a torch storage's memory in place. A reference is not enough, since resize_ and
// share_memory_ give a storage other memory, and free what it had. They raise while it is pinned.
#pragma once

#include "interpreter.hpp"

namespace meshcomms::python {

struct Pinning;

// Made and destroyed with the GIL held.
class Pin {
public:
    explicit Pin(py::handle storage);
    Pin(const Pin &) = delete;
    ~Pin();

private:
    Pinning &all;
    py::object storage;
};

} // namespace meshcomms::python
