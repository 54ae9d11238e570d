// Only float32 is raced, so the code that uses these never runs.
#pragma once

namespace at {
using BFloat16 = float;
using Half = float;
} // namespace at
