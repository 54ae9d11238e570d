// Torch's streams and events for "cuda", on the stand-in. It takes the place of torch's own
// implementation, so that code which uses c10's generic interfaces runs without a GPU.
#include <c10/core/Allocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <dlfcn.h>
#include <mutex>
#include <set>

namespace {

void *stand_in;
std::mutex mutex;
std::set<const void *> used_elsewhere;
std::atomic<int> urgent_streams;

template <class... Arguments>
int try_cuda(const char *name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(stand_in, name))(arguments...);
}

template <class... Arguments>
void cuda(const char *name, Arguments... arguments) {
    const int error = try_cuda(name, arguments...);
    TORCH_CHECK(error == 0, name, " gave ", error);
}

// A stream's id is its handle.
struct Guard final : c10::impl::DeviceGuardImplInterface {
    using Device = c10::Device;
    using Stream = c10::Stream;
    static constexpr int DEVICES = 8;
    static inline thread_local c10::StreamId current[DEVICES];

    c10::DeviceType type() const override { return c10::kCUDA; }
    c10::DeviceIndex deviceCount() const noexcept override { return DEVICES; }
    void setDevice(Device device) const override { cuda("cudaSetDevice", int{device.index()}); }
    void uncheckedSetDevice(Device device) const noexcept override { setDevice(device); }

    Device getDevice() const override {
        int index = 0;
        cuda("cudaGetDevice", &index);
        return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
    }

    Device exchangeDevice(Device device) const override {
        const Device earlier = getDevice();
        setDevice(device);
        return earlier;
    }

    Stream getStream(Device device) const override {
        device = device.has_index() ? device : getDevice();
        return Stream(Stream::UNSAFE, device, current[device.index()]);
    }

    Stream exchangeStream(Stream stream) const override {
        const Stream earlier = getStream(stream.device());
        current[stream.device_index()] = stream.id();
        return earlier;
    }

    Stream getNewStream(Device device, int /*priority*/) const override {
        const Device earlier = exchangeDevice(device = getStream(device).device());
        c10::StreamId handle = 0;
        cuda("cudaStreamCreateWithFlags", &handle, 1U); // cudaStreamNonBlocking
        setDevice(earlier);
        return Stream(Stream::UNSAFE, device, handle);
    }

    Stream getStreamFromGlobalPool(Device device, bool is_high_priority) const override {
        urgent_streams += is_high_priority;
        return getNewStream(device, 0);
    }

    void *getStreamNativeHandle(Stream stream) const override {
        return reinterpret_cast<void *>(stream.id());
    }

    void synchronizeStream(const Stream &stream) const override {
        cuda("cudaStreamSynchronize", stream.id());
    }

    void record(void **event, const Stream &stream, c10::DeviceIndex /*index*/,
                c10::EventFlag /*flag*/) const override {
        const Device earlier = exchangeDevice(stream.device());
        if (!*event)
            cuda("cudaEventCreateWithFlags", event, 2U); // cudaEventDisableTiming
        cuda("cudaEventRecord", *event, stream.id());
        setDevice(earlier);
    }

    void block(void *event, const Stream &stream) const override {
        const Device earlier = exchangeDevice(stream.device());
        cuda("cudaStreamWaitEvent", stream.id(), event, 0U);
        setDevice(earlier);
    }

    bool queryEvent(void *event) const override { return try_cuda("cudaEventQuery", event) == 0; }

    void destroyEvent(void *event, c10::DeviceIndex /*index*/) const noexcept override {
        try_cuda("cudaEventDestroy", event);
    }

    void recordDataPtrOnStream(const c10::DataPtr &data, const Stream & /*stream*/) const override {
        const std::lock_guard lock(mutex);
        used_elsewhere.insert(data.get());
    }
};

} // namespace

extern "C" void install(void *library) {
    stand_in = library;
    c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)] = new Guard;
}

extern "C" int is_used_elsewhere(const void *data) {
    const std::lock_guard lock(mutex);
    return static_cast<int>(used_elsewhere.count(data));
}

extern "C" int count_urgent_streams() {
    return urgent_streams;
}
