// A rank's device and stream, on whichever CUDA and NCCL ncclx finds: the stand-in where
// MESHCOMMS_CUDA_LIBRARY names it, and otherwise the real ones.
#pragma once

#include "comms/harness/trial.h"

#include <meshcomms/sharding.h>
#include <ncclx/table.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include <dlfcn.h>

namespace mctest {

// A control of the stand-in, or NULL on real hardware.
template <typename Function>
Function *standin(const char *name) {
    const char *file = getenv("MESHCOMMS_CUDA_LIBRARY");
    void *library = file ? dlopen(file, RTLD_NOW) : nullptr;
    return reinterpret_cast<Function *>(library ? dlsym(library, name) : nullptr);
}

inline bool on_stand_in() {
    return standin<int()>("standin_misuses");
}

class Cuda {
public:
    // It leaves another device current if there is one, since comms must not rely on that.
    explicit Cuda(const ncclx_table *table, int rank) : api(*table), device(rank % api.devices) {
        check(api.cudaSetDevice(device));
        check(api.cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        check(api.cudaSetDevice(elsewhere()));
    }
    ~Cuda() {
        release();
        on_device([&] {
            check(api.cudaStreamSynchronize(stream));
            for (void *block : blocks_)
                check(api.cudaFree(block));
            check(api.cudaStreamDestroy(stream));
        });
    }
    Cuda(const Cuda &) = delete;

    const ncclx_table &api;
    const int device;
    cudaStream_t stream = nullptr;

    int elsewhere() const { return (device + 1) % api.devices; }
    void check(cudaError_t error) const {
        EXPECT_EQ(error, cudaSuccess) << api.cudaGetErrorString(error);
    }
    template <typename Work>
    void on_device(const Work &work) const {
        check(api.cudaSetDevice(device));
        work();
        check(api.cudaSetDevice(elsewhere()));
    }

    mc_call call(mc_call options = blocking()) const {
        options.memory = MC_MEMORY_DEVICE;
        options.stream = stream;
        return options;
    }

    void copy(void *to, const void *from, size_t bytes) const {
        on_device([&] {
            check(api.cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
            check(api.cudaStreamSynchronize(stream));
        });
    }
    // It lasts as long as this object.
    template <typename T>
    T *upload(const T *values, size_t count) {
        void *block = nullptr;
        on_device([&] { check(api.cudaMalloc(&block, count * sizeof(T))); });
        blocks_.push_back(block);
        copy(block, values, count * sizeof(T));
        return static_cast<T *>(block);
    }
    template <typename T>
    T *upload(const std::vector<T> &values) {
        return upload(values.data(), values.size());
    }
    template <typename T>
    std::vector<T> download(const T *from, size_t count) const {
        std::vector<T> values(count);
        copy(values.data(), from, count * sizeof(T));
        return values;
    }

    // Nothing that is put on the stream from now on runs before `release`.
    void hold() {
        is_held_ = true;
        const auto wait = [](void *flag) {
            eventually([flag] { return !*static_cast<std::atomic<bool> *>(flag); });
        };
        on_device([&] { check(api.cudaLaunchHostFunc(stream, wait, &is_held_)); });
    }
    void release() { is_held_ = false; }

private:
    std::vector<void *> blocks_;
    std::atomic<bool> is_held_{false};
};

// Copies of stretches of the harness's buffers on the device, with some of their guard bytes.
class Mirror {
public:
    explicit Mirror(Cuda &cuda) : cuda_(cuda) {}

    // Returns where `first` lies on the device. Add a stretch before any that lies within it.
    uint8_t *add(const void *first, size_t bytes) {
        auto *host = static_cast<uint8_t *>(const_cast<void *>(first));
        for (const Twin &twin : twins_)
            if (host >= twin.host && host + bytes <= twin.host + twin.bytes)
                return twin.device + (host - twin.host);
        const size_t all = bytes + 2 * kMargin;
        twins_.push_back({host - kMargin, cuda_.upload(host - kMargin, all), all});
        return twins_.back().device + kMargin;
    }
    mc_view add(mc_view view) {
        ptrdiff_t low = 0, high = static_cast<ptrdiff_t>(width_of(view.type));
        for (int d = 0; d < view.dimensions; d++) {
            if (!view.shape[d])
                return view;
            (view.strides[d] < 0 ? low : high) +=
                view.strides[d] * static_cast<ptrdiff_t>(view.shape[d] - 1);
        }
        view.data = add(static_cast<uint8_t *>(view.data) + low, high - low) - low;
        return view;
    }
    std::vector<mc_view> add(std::vector<mc_view> views) {
        for (mc_view &view : views)
            view = add(view);
        return views;
    }
    void bring_back() const {
        for (const Twin &twin : twins_)
            cuda_.copy(twin.host, twin.device, twin.bytes);
    }

private:
    static constexpr size_t kMargin = 32;
    struct Twin {
        uint8_t *host, *device;
        size_t bytes;
    };
    Cuda &cuda_;
    std::vector<Twin> twins_;
};

// Runs `body` on each rank with a device of its own, or skips with the reason why there is none.
// Afterwards nothing of CUDA's or NCCL's may be left, and no rule of theirs broken.
inline void on_devices(const Job &job, const std::function<void(Rank &, Cuda &)> &body,
                       bool breaks_rules = false) {
    job.run([&](Rank &self) {
        const ncclx_table *api = nullptr;
        if (ncclx_load(&api) != ncclSuccess)
            GTEST_SKIP() << ncclxLastError();
        // NCCL lets ranks share a GPU only if it takes them for different hosts.
        if (api->devices < self.size)
            setenv("NCCL_HOSTID", ("rank" + std::to_string(self.rank)).c_str(), 1);
        {
            Cuda cuda(api, self.rank);
            body(self, cuda);
            cuda.release();
            self.leave();
        }
        if (auto *resources = standin<int()>("standin_resources")) {
            EXPECT_TRUE(eventually([&] { return resources() == 0; })) << resources() << " are left";
            EXPECT_TRUE(breaks_rules || standin<int()>("standin_misuses")() == 0);
        }
    });
}

} // namespace mctest
