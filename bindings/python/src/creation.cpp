// Creating, splitting and shrinking communicators.
#include "comm.hpp"
#include "interruption.hpp"

#include <meshcomms/extend.h>
#include <meshcomms/launcher.h>
#include <pybind11/stl.h>

namespace meshcomms::python {

// A communicator that is being created. The job owns it, since an interrupted job may be detached.
struct PendingComm {
    PendingComm(const char *function, py::handle wanted_name, py::handle wanted_timeout)
        : timeout(read_timeout(function, wanted_timeout)) {
        if (!wanted_name.is_none())
            name = read_text({function, "name"}, wanted_name);
    }

    ~PendingComm() {
        if (handle)
            without_gil([&] { mc_comm_destroy(handle); });
    }

    mc_comm_options options() const {
        return {sizeof(mc_comm_options), name ? name->c_str() : nullptr, timeout, 0};
    }

    std::optional<std::string> name;
    double timeout;
    mc_comm *handle = nullptr;
};

static std::shared_ptr<Comm> wrap(mc_comm *handle) {
    if (!handle)
        return nullptr;
    auto comm = make_resource<Comm>();
    comm->handle = handle;
    comm->rank = mc_rank(handle);
    comm->size = mc_size(handle);
    return comm;
}

// There is no handle to abort during the bootstrap, so cancelling makes its store fail instead.
struct Bootstrap : PendingComm {
    using PendingComm::PendingComm;

    static mc_status set(void *context, const char *key, const void *value, size_t bytes) {
        auto &self = *static_cast<Bootstrap *>(context);
        if (self.is_cancelled)
            return MC_ABORTED;
        if (self.built_in)
            return self.built_in->set(self.built_in->context, key, value, bytes);
        return self.call_store([&] {
            py::bytes data(static_cast<const char *>(value), bytes);
            call_python(self.store.attr("set"), py::make_tuple(to_python(key), data));
            return MC_OK;
        });
    }

    static mc_status get(void *context, const char *key, double timeout, void *value,
                         size_t capacity, size_t *bytes) {
        auto &self = *static_cast<Bootstrap *>(context);
        if (self.is_cancelled)
            return MC_ABORTED;
        if (self.built_in)
            return self.built_in->get(self.built_in->context, key, timeout, value, capacity, bytes);
        return self.call_store([&] {
            py::object found = call_python(self.store.attr("get"), py::make_tuple(to_python(key)));
            if (found.is_none())
                return MC_TIMEOUT;
            std::string data = py::bytes(found);
            *bytes = data.size();
            data.copy(static_cast<char *>(value), capacity);
            return MC_OK;
        });
    }

    template <class Function>
    mc_status call_store(Function function) {
        CallbackScope scope;
        try {
            return scope ? function() : MC_ABORTED;
        } catch (const py::error_already_set &error) {
            if (!store_error)
                store_error = error.value();
            return MC_SYSTEM_ERROR;
        }
    }

    Outcome join() {
        mc_status status = store ? MC_OK : mc_store_from_env(&built_in, &rank, &size);
        mc_store guarded{sizeof guarded, this, set, get};
        mc_comm_options wanted = options();
        if (status == MC_OK)
            status = mc_comm_create(&guarded, rank, size, &wanted, &handle);
        Outcome outcome = outcome_of(status);
        mc_store_close(built_in);
        if (handle && is_cancelled)
            mc_comm_abort(handle, "interrupted while it was being created");
        return outcome;
    }

    py::object store, store_error;
    mc_store *built_in = nullptr;
    int rank = 0, size = 0;
    std::atomic<bool> is_cancelled{false};
};

static std::shared_ptr<Comm> create(py::handle name, py::handle timeout, const py::object &store,
                                    py::handle rank, py::handle size) {
    auto bootstrap = std::make_shared<Bootstrap>("new_comm", name, timeout);
    if (!store.is_none()) {
        bootstrap->store = store;
        bootstrap->rank = read_rank({"new_comm", "rank"}, rank);
        bootstrap->size = read_rank({"new_comm", "size"}, size);
    }
    Outcome outcome = run_detachable([bootstrap] { return bootstrap->join(); },
                                     [&](const std::string &) { bootstrap->is_cancelled = true; });
    if (outcome.status != MC_OK && bootstrap->store_error) {
        outcome.message += ": " + std::string(py::repr(bootstrap->store_error));
        py::object exception = exception_for(outcome);
        exception.attr("__cause__") = bootstrap->store_error;
        raise_exception(exception);
    }
    check(outcome);
    return wrap(std::exchange(bootstrap->handle, nullptr));
}

static std::optional<std::pair<int, int>> rank_from_env() {
    std::pair<int, int> place;
    mc_status status = mc_rank_from_env(&place.first, &place.second);
    if (status == MC_NOT_FOUND)
        return std::nullopt;
    check(outcome_of(status));
    return place;
}

static py::list create_local(py::handle size, py::handle name, py::handle timeout) {
    const char *function = "new_local_comms";
    int ranks = read_rank({function, "size"}, size);
    PendingComm pending(function, name, timeout);
    mc_comm_options options = pending.options();
    std::vector<mc_comm *> handles(MC_MAX_RANKS_PER_HOST);
    check(outcome_of(
        without_gil([&] { return mc_comm_create_local(ranks, &options, handles.data()); })));
    py::list comms;
    for (int rank = 0; rank < ranks; rank++)
        comms.append(wrap(handles[rank]));
    return comms;
}

// What a rank needs to join communicators with no store.
struct InitHandle {
    InitHandle() {
        check(without_gil([&] { return outcome_of(mc_handle_create(&handle)); }));
    }
    InitHandle(const InitHandle &) = delete;
    ~InitHandle() {
        if (!owner.is_inherited())
            without_gil([&] { mc_handle_free(handle); });
    }

    void abort() const {
        if (!owner.is_inherited())
            without_gil([&] { mc_handle_abort(handle); });
    }

    const Owner owner;
    mc_handle *handle = nullptr;
};

static std::shared_ptr<Comm> join_handles(const std::shared_ptr<InitHandle> &own,
                                          const std::vector<std::string> &texts, uint64_t id,
                                          py::handle name, py::handle timeout) {
    auto pending = std::make_shared<PendingComm>("reconfigure", name, timeout);
    auto job = [own, texts, id, pending] {
        std::vector<const char *> all;
        all.reserve(texts.size());
        for (const std::string &text : texts)
            all.push_back(text.c_str());
        mc_comm_options options = pending->options();
        return outcome_of(mc_comm_create_from_handles(own->handle, all.data(), int(all.size()), id,
                                                      &options, &pending->handle));
    };
    check(run_detachable(job, [&](const std::string &) { own->abort(); }));
    return wrap(std::exchange(pending->handle, nullptr));
}

static std::shared_ptr<Comm> unconfigured() {
    auto comm = make_resource<Comm>();
    comm->is_closed = true;
    comm->closed_because = "the communicator has no members; call reconfigure";
    return comm;
}

// Without pending calls it does not abort, so that peers can finish what this rank has completed.
static void leave(Comm &comm) {
    if (CallbackScope::is_active_here())
        refuse("reconfigure: not allowed in a hook");
    if (comm.uses > 0 && !comm.is_inherited())
        comm.abort("it reconfigured with calls pending");
    comm.closed_because = "the communicator has been reconfigured since";
    comm.close("reconfigure");
}

// For the PyTorch backend, which takes a new communicator over.
static uintptr_t release(Comm &comm) {
    comm.is_closed = true;
    return reinterpret_cast<uintptr_t>(std::exchange(comm.handle, nullptr));
}

static double get_timeout(Comm &comm) {
    Resource::Guard guard(comm, "get_options");
    double seconds = 0;
    check(outcome_of(mc_comm_settings(comm.handle, "get_options", &seconds, nullptr)));
    return seconds;
}

static void set_timeout(Comm &comm, double seconds) {
    Resource::Guard guard(comm, "set_timeout");
    check(outcome_of(mc_comm_set_timeout(comm.handle, seconds)));
}

template <class Derive>
static std::shared_ptr<Comm> derive(Comm &parent, const char *function, py::handle name,
                                    py::handle timeout, Derive make_child) {
    auto pending = std::make_shared<PendingComm>(function, name, timeout);
    check(run_detachable(parent, function, [&parent, pending, make_child] {
        mc_comm_options options = pending->options();
        return outcome_of(make_child(parent.handle, &options, &pending->handle));
    }));
    std::shared_ptr<Comm> child = wrap(std::exchange(pending->handle, nullptr));
    if (child)
        child->is_reproducible = parent.is_reproducible;
    return child;
}

static std::shared_ptr<Comm> split(Comm &parent, int color, int key, py::handle name,
                                   py::handle timeout) {
    return derive(parent, "split", name, timeout, [=](auto *comm, auto *options, auto *child) {
        return mc_comm_split(comm, color, key, options, child);
    });
}

static std::shared_ptr<Comm> create_group(Comm &parent, const std::vector<int> &ranks, uint64_t tag,
                                          py::handle name, py::handle timeout) {
    return derive(parent, "create_group", name, timeout, [=](auto *comm, auto *options, auto *to) {
        int size = static_cast<int>(ranks.size());
        return mc_comm_create_group(comm, ranks.data(), size, tag, options, to);
    });
}

static std::shared_ptr<Comm> shrink(Comm &parent, const std::vector<int> &excluded, py::handle name,
                                    py::handle timeout, size_t quorum) {
    return derive(parent, "shrink", name, timeout, [=](auto *comm, auto *options, auto *child) {
        options->quorum = quorum;
        return mc_comm_shrink(comm, excluded.data(), excluded.size(), options, child);
    });
}

template <int (*function)(const mc_comm *, int)>
static std::vector<int> for_each_rank(const Comm &comm) {
    std::vector<int> answers(comm.size);
    for (int rank = 0; rank < comm.size; rank++)
        answers[rank] = function(comm.handle, rank);
    return answers;
}

void bind_creation(py::module_ &module, CommClass &comm) {
    module.def("create", create);
    module.def("rank_from_env", rank_from_env);
    module.def("create_local", create_local);
    module.def("unconfigured", unconfigured);
    py::class_<InitHandle, std::shared_ptr<InitHandle>>(module, "InitHandle", py::is_final())
        .def(py::init<>())
        .def("text", [](const InitHandle &self) { return to_python(mc_handle_text(self.handle)); })
        .def("abort", &InitHandle::abort)
        .def("join", join_handles);
    comm.def("leave", leave)
        .def("release", release)
        .def("get_timeout", get_timeout)
        .def("set_timeout", set_timeout)
        .def("check_open",
             [](Comm &self, const char *function) { const Resource::Guard guard(self, function); })
        .def_readwrite("is_reproducible", &Comm::is_reproducible);
    comm.def("split", split)
        .def("create_group", create_group)
        .def("shrink", shrink)
        .def_property_readonly(
            "address", [](const Comm &self) { return reinterpret_cast<uintptr_t>(self.handle); })
        .def_readonly("rank", &Comm::rank)
        .def_readonly("size", &Comm::size)
        .def("name", [](const Comm &self) { return to_python(mc_comm_name(self.handle)); })
        .def("hosts", for_each_rank<mc_host_of>)
        .def("parent_ranks", for_each_rank<mc_parent_rank>)
        .def("set_stream_selector",
             [](Comm &self, py::object given) { self.stream_selector = std::move(given); })
        .def("attach",
             [](Comm &self, int device, py::handle reproducible, py::handle timeout) {
                 const char *function = "attach_device";
                 self.attach(function, device, read_flag({function, "reproducible"}, reproducible),
                             read_timeout(function, timeout));
             })
        .def("close", [](Comm &self) { self.close("finalize"); })
        .def("abort",
             [](Comm &self, py::handle reason) {
                 self.abort(read_text({"abort", "reason"}, reason));
             })
        .def("error", [](Comm &self) {
            Resource::Guard guard(self, "get_error");
            Outcome outcome = outcome_of(mc_comm_status(self.handle));
            return outcome.status == MC_OK ? py::none() : exception_for(outcome);
        });
}

} // namespace meshcomms::python
