#include "call.hpp"

namespace meshcomms::python {

Operation::~Operation() {
    resource->free_request(request);
}

void Operation::finalize(int status) {
    Outcome outcome = resource->explain(status);
    {
        // Python code runs from here on, and so may other threads that wait for this call.
        const auto kept = std::exchange(borrowed, {});
        for (const Buffer *output : std::exchange(outputs, {}))
            if (output->is_rebound())
                lost_output = output->name + "was given other memory, as by set_ or .data =, while "
                                             "the call was pending, so it lacks the result";
    }
    check(outcome);
    if (!lost_output.empty())
        refuse(lost_output);
}

void Operation::await(int status, double seconds) {
    using Clock = std::chrono::steady_clock;
    const auto start = status == MC_PENDING ? Clock::now() : Clock::time_point();
    while (status == MC_PENDING) {
        if (Interruption interruption = run_signal_handlers()) {
            // The library keeps the buffers until the call completes, so abort it and wait.
            resource->abort(reason_for(*interruption));
            without_gil([&] { resource->wait_for(request, INFINITY); });
            outputs.clear();
            finalize(MC_OK);
            raise_again(*interruption);
        }
        double left = seconds - std::chrono::duration<double>(Clock::now() - start).count();
        if (left <= 0)
            refuse("wait: the call is still pending, and goes on; wait for it again", MC_TIMEOUT);
        status = without_gil(
            [&] { return resource->wait_for(request, std::min(left, SIGNAL_POLL_SECONDS)); });
    }
    finalize(status);
}

struct Work {
    Ref<Operation> operation; // none: a blocking call, which has succeeded
    py::object order;         // as in Call

    int poll(double seconds) const {
        return without_gil(
            [&] { return operation->resource->wait_for(operation->request, seconds); });
    }

    void join() const {
        if (order)
            call_python(order.attr("join"), py::tuple());
    }

    void wait(py::handle timeout) const {
        if (!timeout.is_none())
            return wait_at_most(read_timeout("wait", timeout));
        if (!order)
            return wait_blocking();
        join();
        is_completed(); // raises a failure that is known by now
    }

    void wait_blocking() const { wait_at_most(INFINITY); }

    void wait_at_most(double seconds) const {
        if (!operation)
            return;
        join();
        Resource::Guard guard(*operation->resource, nullptr);
        operation->await(poll(std::isinf(seconds) ? SIGNAL_POLL_SECONDS : 0), seconds);
    }

    // Returns whether `token` is yet to be posted. If not, wait_blocking returns at once.
    bool watch(int64_t token) const {
        int64_t none = 0;
        return operation && !operation->resource->is_inherited() &&
               (operation->watcher.compare_exchange_strong(none, token) || none == token);
    }

    bool is_completed() const {
        if (!operation)
            return true;
        Resource::Guard guard(*operation->resource, nullptr);
        int status = poll(0);
        if (status != MC_PENDING)
            operation->finalize(status);
        return status != MC_PENDING;
    }
};

static py::handle finished_work;

Call::Call(Resource &resource, const char *function, py::handle async_op, py::handle timeout)
    : function(function), is_asynchronous(read_flag(name("async_op"), async_op)),
      timeout(read_timeout(function, timeout)), operation(new Operation) {
    operation->resource = resource.shared_from_this();
    RefCounted::delete_released();
}

const Buffer &Call::borrow(const Name &name, py::handle object, Access access) {
    auto buffer = std::make_shared<Buffer>(name, object, access, Order::ROW_MAJOR, accepts);
    const Buffer &kept = *buffer;
    first = first ? first : &kept;
    if (kept.device != first->device)
        refuse(name + ("is on " + device_text(kept.device) + ", but " + first->name.argument +
                       " is on " + device_text(first->device)));
    if (kept.device != NO_DEVICE)
        on_device.push_back(&kept);
    else if (access == Access::WRITE && is_asynchronous && kept.tensor())
        operation->outputs.push_back(&kept);
    keep(std::move(buffer));
    return kept;
}

py::object Call::finish(int status) {
    if (!is_asynchronous) {
        operation->await(status);
        return py::reinterpret_borrow<py::object>(finished_work);
    }
    if (status != MC_OK) {
        Operation::on_completion(operation.get(), status); // a refused call runs no callback
        operation->finalize(status);
    }
    if (order) {
        call_python(order.attr("mark"), py::tuple());
        std::exchange(operation->borrowed, {}); // torch reuses memory in stream order
    }
    return py::cast(Work{std::move(operation), std::move(order)});
}

void bind_work(py::module_ &module) {
    py::class_<Work>(module, "Work", py::is_final(), "A call that may still be under way.")
        .def("wait", &Work::wait, py::arg("timeout") = py::none(),
             "Like wait_blocking, but for CUDA tensors only the current stream waits. With a "
             "timeout it always blocks, and raises TimeoutError if the call is still pending.")
        .def("_watch", &Work::watch)
        .def("__await__",
             [](py::handle self) {
                 py::object wait = py::module_::import("meshcomms._completion").attr("wait_async");
                 return call_python(wait, py::make_tuple(self)).attr("__await__")();
             })
        .def("wait_blocking", &Work::wait_blocking,
             "Blocks until the call has completed, and raises its error if it failed.")
        .def("is_completed", &Work::is_completed,
             "Whether the call has completed. If it failed, this raises its error.");
    finished_work = py::cast(Work{}).release();
}

} // namespace meshcomms::python
