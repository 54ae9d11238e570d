#pragma once

#include "interpreter.hpp"

namespace meshcomms::python {

void bind_registration(py::module_ &module);

} // namespace meshcomms::python
