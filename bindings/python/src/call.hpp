// A call that has a request: the buffers that it borrows, the wait for it, and meshcomms.Work.
// Blocking calls use a request too, so that their waits can pause to run signal handlers.
#pragma once

#include "buffer.hpp"
#include "completions.hpp"
#include "resource.hpp"

#include <cmath>

namespace meshcomms::python {

// Held by the Call and then the Work, and by the library until an asynchronous call completes.
struct Operation : RefCounted {
    ~Operation() override;

    // The library's callback.
    template <class Status>
    static void on_completion(void *context, Status) {
        auto *self = static_cast<Operation *>(context);
        --self->resource->uses;
        post_completion(self->watcher.exchange(COMPLETED));
        self->release_later();
    }

    // Each raises the call's error. `status` is what the last wait gave.
    void await(int status, double seconds = INFINITY);
    void finalize(int status);

    static constexpr int64_t COMPLETED = INT64_MIN;
    std::atomic<int64_t> watcher{0}; // the token to post when an asynchronous call completes

    std::shared_ptr<Resource> resource;
    void *request = nullptr;
    std::vector<std::shared_ptr<void>> borrowed;
    std::vector<const Buffer *> outputs; // the tensors among them that an asynchronous call writes
    std::string lost_output;             // the error, if one of those was rebound
};

class Call {
public:
    Call(Resource &resource, const char *function, py::handle async_op, py::handle timeout);

    Name name(const char *argument) const { return {function, argument}; }

    const Buffer &borrow(const Name &name, py::handle object, Access access);
    const Buffer &reads(const char *argument, py::handle object) {
        return borrow(name(argument), object, Access::READ);
    }
    const Buffer &writes(const char *argument, py::handle object) {
        return borrow(name(argument), object, Access::WRITE);
    }
    void keep(std::shared_ptr<void> object) { operation->borrowed.push_back(std::move(object)); }

    // Passes an mc_call or rt_call to `submit`, without the GIL, and returns a Work.
    template <class Options, class Submit>
    py::object run(Options options, Submit submit) {
        Resource &resource = *operation->resource;
        Resource::Guard guard(resource, function);
        std::remove_pointer_t<decltype(options.request)> request = nullptr;
        options.size = sizeof options;
        options.request = &request;
        options.timeout = timeout;
        if (is_asynchronous) {
            options.callback = Operation::on_completion;
            options.context = operation.get();
            operation->retain();
            ++resource.uses;
        }
        int status = without_gil([&] {
            int accepted = submit(&options);
            bool waits = accepted == MC_OK && !is_asynchronous;
            return waits ? resource.wait_for(request, SIGNAL_POLL_SECONDS) : accepted;
        });
        operation->request = request;
        return finish(status);
    }

    const char *const function;

protected:
    Accepts accepts = Accepts::HOST;
    const Buffer *first = nullptr; // all are on its device
    std::vector<const Buffer *> on_device;
    bool is_asynchronous;
    double timeout;
    // For a device call on torch's tensors: keeps them alive, and makes streams wait for the call.
    py::object order;

private:
    py::object finish(int status);

    Ref<Operation> operation;
};

void bind_work(py::module_ &module);

} // namespace meshcomms::python
