// What torch's NCCL backend lets a program choose, under the same names.
#pragma once

#include "interpreter.hpp"

#include <c10/core/Allocator.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/distributed/c10d/Utils.hpp>

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
#include <c10/core/CachingDeviceAllocator.h>
#endif

namespace meshcomms {

// The settings are read when a group is made.
struct DeviceOptions {
    bool waits_block = c10d::getCvarBool({"TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"}, false);
    bool failure_ends_process = !waits_block && tears_down();
    bool has_high_priority = c10d::getCvarBool({"TORCH_NCCL_HIGH_PRIORITY"}, false);
    std::string nccl_config; // the bytes of an ncclConfig_t, or none

    // Takes those of a ProcessGroupNCCL.Options, and ignores any other object. It needs the GIL.
    void take(pybind11::handle given) {
        if (!pybind11::hasattr(given, "is_high_priority_stream"))
            return;
        has_high_priority |= given.attr("is_high_priority_stream").cast<bool>();
        const pybind11::object config = given.attr("config");
        // An ncclConfig_t starts with its size.
        const auto *size =
            reinterpret_cast<size_t *>(config.attr("unsafe_get_ptr")().cast<uintptr_t>());
        nccl_config.assign(reinterpret_cast<const char *>(size), *size);
    }

private:
    static bool tears_down() {
        constexpr int NO_HANDLING = 0, CLEAN_UP_ONLY = 2, SKIP_CLEAN_UP = 3;
        const int mode = c10d::getCvarInt(
            {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "NCCL_ASYNC_ERROR_HANDLING"}, SKIP_CLEAN_UP);
        return mode != NO_HANDLING && mode != CLEAN_UP_ONLY;
    }
};

// Torch's allocator keeps what its tensors have freed, which may be all of the device's memory.
inline void empty_device_cache() {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
    try {
        if (auto *allocator = dynamic_cast<c10::DeviceAllocator *>(c10::GetAllocator(c10::kCUDA)))
            allocator->emptyCache();
    } catch (const std::exception &) {
        // The second try fails too, and is reported.
    }
#endif
}

} // namespace meshcomms
