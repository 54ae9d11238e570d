// What meshcomms.transport.RdmaMemory holds.
#pragma once

#include "buffer.hpp"
#include "interruption.hpp"

namespace meshcomms::python {

// A registration. Pending calls share it, so it ends only after they have.
struct Region {
    explicit Region(py::handle tensor)
        : buffer(new Buffer({"RdmaMemory", "tensor"}, tensor, Access::READ, Order::ROW_MAJOR,
                            Accepts::HOST_OR_DEVICE)) {
        rt_memory_options options{};
        options.size = sizeof options;
        options.kind = buffer->device == NO_DEVICE ? RT_MEMORY_HOST : RT_MEMORY_DEVICE;
        options.access = buffer->is_writable ? RT_ACCESS_READ_WRITE : RT_ACCESS_READ_ONLY;
        check(outcome_of(without_gil(
            [&] { return rt_register(buffer->data, buffer->bytes, &options, &handle); })));
    }

    ~Region() {
        if (handle && without_gil([&] { return rt_deregister(handle); }) != RT_OK)
            static_cast<void>(buffer.release()); // a stopped peer may still write to it
    }

    Outcome deregister() {
        Outcome outcome = outcome_of(rt_deregister(handle));
        if (outcome.status == RT_OK)
            handle = nullptr;
        return outcome;
    }

    std::unique_ptr<Buffer> buffer;
    rt_memory *handle = nullptr;
};

class Memory {
public:
    explicit Memory(py::handle tensor)
        : region(std::make_shared<Region>(tensor)), bytes(region->buffer->bytes),
          is_writable(region->buffer->is_writable) {}

    std::shared_ptr<Region> use(const char *function) const {
        if (!region)
            refuse(function + std::string(": the memory has been deregistered"));
        auto used = region;
        used->buffer->check_in_place(function);
        return used;
    }

    py::tuple remote() const {
        rt_remote part;
        check(outcome_of(rt_memory_remote(use("to_remote_buffer")->handle, 0, bytes, &part)));
        return py::make_tuple(part.address, part.key[0], part.key[1]);
    }

    void deregister() {
        RefCounted::delete_released();
        if (region.use_count() > 1)
            refuse("deregister: a call still uses the memory; wait for its work first");
        auto last = std::exchange(region, nullptr);
        if (!last)
            return;
        Outcome outcome =
            run_detachable([last] { return last->deregister(); }, [](const std::string &) {});
        if (outcome.status != RT_OK)
            region = last;
        check(outcome);
    }

private:
    std::shared_ptr<Region> region;

public:
    const size_t bytes;
    const bool is_writable;
};

} // namespace meshcomms::python
