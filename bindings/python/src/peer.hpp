// What meshcomms.transport.RdmaPeer holds: an endpoint, and the calls that it makes.
#pragma once

#include "transport.hpp"

namespace meshcomms::python {

void bind_peer(py::module_ &module);

} // namespace meshcomms::python
