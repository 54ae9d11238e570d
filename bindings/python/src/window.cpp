// Windows, which Python knows by their number on their communicator.
#include "../meshcomms/csrc/mapping.hpp"
#include "array.hpp"
#include "comm.hpp"
#include "interruption.hpp"

#include <cstring>
#include <mutex>
#include <shared_mutex>

namespace meshcomms::python {

struct Window {
    explicit Window(py::handle tensor)
        : buffer({"tensor_register", "tensor"}, tensor, Access::WRITE) {}

    ~Window() { detach_mappings(); }

    void detach_mappings() {
        for (auto &[peer, mapping] : std::exchange(mappings, {}))
            mapping->detach();
    }

    Buffer buffer;
    std::shared_mutex lock; // shared while a thread passes `handle` to the library
    mc_window *handle = nullptr;
    std::map<int, std::shared_ptr<Mapping>> mappings; // by peer
};

static std::shared_ptr<Window> find_window(Comm &comm, const char *function, int number) {
    Resource::Guard guard(comm, function);
    auto found = comm.windows.find(number);
    if (found == comm.windows.end())
        refuse(function + std::string(": the window has no tensor; call tensor_register first"));
    return found->second;
}

static int create_window(Comm &comm, py::handle tensor) {
    auto window = std::make_shared<Window>(tensor);
    Resource::Guard guard(comm, "tensor_register");
    // Listed first, since the call may succeed although it is interrupted.
    int number = ++comm.windows_made;
    comm.windows[number] = window;
    Outcome outcome = run_detachable(comm, "tensor_register", [&comm, window] {
        const Buffer &buffer = window->buffer;
        return outcome_of(
            mc_window_create(comm.handle, buffer.data, buffer.bytes, &window->handle));
    });
    if (outcome.status != MC_OK)
        comm.windows.erase(number);
    check(outcome);
    return number;
}

static void free_window(Comm &comm, int number) {
    const char *function = "tensor_deregister";
    auto window = find_window(comm, function, number);
    window->detach_mappings();
    Outcome outcome = run_detachable(comm, function, [window] {
        std::unique_lock alone(window->lock);
        mc_window *handle = std::exchange(window->handle, nullptr);
        alone.unlock();
        return outcome_of(mc_window_free(handle));
    });
    comm.windows.erase(number);
    if (outcome.status == MC_SYSTEM_ERROR)
        new std::shared_ptr(window); // leaked: a stopped peer may still write to it
    check(outcome);
}

// Makes the call `library_function(window, arguments..., options)`.
template <class Function, class... Arguments>
static py::object make_on(Comm &comm, int number, Call &call, Function library_function,
                          Arguments... arguments) {
    auto window = find_window(comm, call.function, number);
    window->buffer.check_in_place(call.function);
    return call.run(mc_call{}, [&](const mc_call *options) {
        std::shared_lock in_use(window->lock);
        return library_function(window->handle, arguments..., options);
    });
}

static py::object transfer(Comm &comm, int number, bool puts, py::handle tensor, py::handle rank,
                           py::handle offset, py::handle async_op, py::handle timeout) {
    Call call(comm, puts ? "put" : "get", async_op, timeout);
    const Buffer &local = puts ? call.reads("tensor", tensor) : call.writes("tensor", tensor);
    int peer = read_rank(call.name(puts ? "dst_rank" : "src_rank"), rank);
    const Name offset_name = call.name("target_offset_nelems");
    size_t first = 0;
    if (__builtin_mul_overflow(read_size(offset_name, offset), local.dtype.parts, &first))
        refuse(offset_name + "is too large");
    const Dtype exposed = find_window(comm, call.function, number)->buffer.dtype;
    if (!(local.dtype == exposed))
        refuse(local.name + ("is " + local.dtype.text() + ", but the window is " + exposed.text()));
    auto copy = [&](auto library_function) {
        return make_on(comm, number, call, library_function, local.data, local.count(),
                       local.dtype.type, peer, first);
    };
    return puts ? copy(mc_put) : copy(mc_get);
}

static py::object use_signal(Comm &comm, int number, bool sends, py::handle peer,
                             py::handle async_op, py::handle timeout) {
    Call call(comm, sends ? "signal" : "wait_signal", async_op, timeout);
    return make_on(comm, number, call, sends ? mc_signal : mc_wait_signal,
                   read_rank(call.name("peer_rank"), peer));
}

// An Array of bytes, or None for this rank's own buffer.
static py::object map_window(Comm &comm, int number, py::handle rank) {
    const char *function = "map_remote_tensor";
    auto window = find_window(comm, function, number);
    int peer = read_rank({function, "rank"}, rank);
    if (peer == comm.rank)
        return py::none();
    struct Found {
        size_t bytes = 0;
        std::shared_ptr<Mapping> mapping;
    };
    auto found = std::make_shared<Found>();
    check(run_detachable(comm, function, [window, peer, found] {
        std::shared_lock in_use(window->lock);
        void *pointer = nullptr;
        Outcome outcome = outcome_of(mc_window_map(window->handle, peer, &pointer));
        if (!pointer)
            return outcome;
        found->bytes = mc_window_bytes(window->handle, peer);
        found->mapping = std::make_shared<Mapping>(pointer, found->bytes);
        if (*found->mapping)
            return outcome;
        return Outcome{MC_SYSTEM_ERROR, std::string("cannot map a window: ") + strerror(errno), {}};
    }));
    if (!found->mapping)
        return array_of_bytes(nullptr, 0);
    const auto &mapping = window->mappings.emplace(peer, found->mapping).first->second;
    return array_of_bytes({mapping, mapping->data()}, found->bytes);
}

void bind_windows(CommClass &comm) {
    comm.def("create_window", create_window)
        .def("free_window", free_window)
        .def("transfer", transfer)
        .def("signal", use_signal)
        .def("map_window", map_window);
}

} // namespace meshcomms::python
