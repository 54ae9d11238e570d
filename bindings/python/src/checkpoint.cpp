// Checkpoints and savers. Python lets one thread at a time use each.
#include "checkpoint.hpp"

#include "sharding.hpp"

#include <meshcomms/checkpoint.h>

#include <algorithm>
#include <cstdio>
#include <pybind11/stl.h>
#include <unistd.h>

namespace meshcomms::python {

using StateArrays = std::vector<std::tuple<std::string, Layout, Traits, const Parts *>>;
using StateValues = std::vector<std::pair<std::string, std::string>>;

// Those of mc_checkpoint_options that Python chooses.
struct Choices {
    double timeout = 0;
    size_t block_bytes = 0;
    std::optional<uint64_t> step;
    uint32_t keep = 0;
    bool cast = false, use_first = false;
    int rank = 0, ranks = 0;
};

// It points into what it was made from.
class State {
public:
    explicit State(const StateArrays &given, const StateValues &texts = {}) {
        for (const auto &[name, layout, own_traits, parts] : given) {
            traits.push_back(traits_of(own_traits));
            if (place.device == NO_DEVICE)
                place = place_of({parts});
            const mc_local local = locals_of({parts}, 1, place)[0];
            arrays.push_back({name.c_str(), layout.dtype.type,
                              parts->device() == NO_DEVICE ? MC_MEMORY_HOST : MC_MEMORY_DEVICE,
                              layout.sharding.get(), local});
        }
        for (const auto &[name, text] : texts)
            values.push_back({name.c_str(), text.c_str()});
        listed = {arrays.data(), arrays.size(), values.data(), values.size()};
    }
    State(const State &) = delete;

    mc_checkpoint_options options(const Choices &chosen) const {
        mc_checkpoint_options made{};
        made.size = sizeof made;
        made.timeout = chosen.timeout;
        made.stream = place.stream;
        made.block_bytes = chosen.block_bytes;
        made.cast = chosen.cast;
        made.rank = chosen.rank;
        made.traits = traits.data();
        made.step = chosen.step.value_or(0);
        made.has_step = chosen.step.has_value();
        made.keep = chosen.keep;
        made.ranks = chosen.ranks;
        made.use_first = chosen.use_first;
        return made;
    }

    mc_state listed{};

private:
    Place place;
    std::vector<mc_checkpoint_array> arrays;
    std::vector<mc_traits> traits;
    std::vector<mc_checkpoint_value> values;
};

static mc_comm *handle_of(const Comm *comm) {
    return comm ? comm->handle : nullptr;
}

// Makes a blocking call, which takes the options. A signal stops it, and aborts `comm`, if any.
template <class Function>
static void call_with(mc_checkpoint_options options, Comm *comm, const char *name,
                      Function function) {
    std::optional<Resource::Guard> guard;
    if (comm)
        guard.emplace(*comm, name);
    std::atomic<bool> is_stopped{false};
    options.context = &is_stopped;
    options.progress = [](void *flag, uint64_t, uint64_t) {
        return int(static_cast<std::atomic<bool> *>(flag)->load());
    };
    auto stop = [&](const char *reason) {
        is_stopped = true;
        if (comm)
            mc_comm_abort(comm->handle, reason);
    };
    run_on_thread([&] { return outcome_of(function(&options)); }, stop).check();
}

static void save_checkpoint(Comm *comm, const std::string &path, const StateArrays &arrays,
                            const StateValues &values, const Choices &chosen) {
    const State state(arrays, values);
    call_with(state.options(chosen), comm, "save", [&](auto given) {
        return mc_checkpoint_save(handle_of(comm), path.c_str(), &state.listed, given);
    });
}

static std::vector<uint64_t> checkpoint_steps(const std::string &path) {
    std::vector<uint64_t> steps;
    for (size_t count = 64; count > steps.size(); steps.resize(std::min(count, steps.size()))) {
        steps.resize(count);
        check(without_gil([&] {
            return outcome_of(
                mc_checkpoint_steps(path.c_str(), steps.data(), steps.size(), &count));
        }));
    }
    return steps;
}

// Makes the process fail once the interpreter has ended, and has flushed its files.
static void fail_at_exit() {
    static pid_t failed = 0; // a forked child does not inherit the failure
    if (std::exchange(failed, getpid()) != 0)
        return;
    Py_AtExit([] {
        std::fflush(nullptr);
        if (failed == getpid())
            _exit(EXIT_FAILURE);
    });
}

template <class Copy>
static py::tuple ranks_of(const Copy &copy) {
    return py::cast(std::vector<int>(copy.ranks, copy.ranks + copy.rank_count));
}

class Checkpoint {
public:
    Checkpoint(std::shared_ptr<Comm> readers, const std::string &path, const Choices &chosen)
        : comm(std::move(readers)) {
        call_with(State({}).options(chosen), comm.get(), "load", [&](auto given) {
            mc_checkpoint *opened = nullptr;
            mc_status status =
                mc_checkpoint_open(handle_of(comm.get()), path.c_str(), given, &opened);
            handle.reset(opened, mc_checkpoint_close);
            return status;
        });
    }

    // The format's version, and how many ranks saved it.
    std::pair<int, int> info() const {
        const mc_checkpoint_info *facts = mc_checkpoint_describe(handle.get());
        return facts ? std::pair{facts->version, facts->ranks} : std::pair{0, 0};
    }

    // For each copy: its name, its ranks, `use_first`, and what describe_entry gives.
    py::list arrays() const {
        py::list listed;
        for (size_t i = 0; const auto *first = mc_checkpoint_entry_at(handle.get(), i); i++)
            for (const auto *copy = first; copy; copy = copy->next)
                listed.append(py::make_tuple(to_python(first->name), ranks_of(*copy),
                                             first->traits.use_first != 0, describe_entry(*copy)));
        return listed;
    }

    // For each copy: its name, its ranks and its text.
    py::list values() const {
        py::list listed;
        for (size_t i = 0; const auto *first = mc_checkpoint_text_at(handle.get(), i); i++)
            for (const auto *copy = first; copy; copy = copy->next)
                listed.append(
                    py::make_tuple(to_python(copy->name), ranks_of(*copy), to_python(copy->text)));
        return listed;
    }

    void load(const StateArrays &arrays, const Choices &chosen) {
        const State state(arrays);
        call_with(state.options(chosen), comm.get(), "load", [&](auto given) {
            return mc_checkpoint_load(handle.get(), state.listed.arrays, arrays.size(), given);
        });
    }

    void export_part(const std::string &part, const std::string &folder, const Choices &chosen) {
        call_with(State({}).options(chosen), nullptr, "export", [&](auto given) {
            return mc_checkpoint_export(handle.get(), part.c_str(), folder.c_str(), given);
        });
    }

    void close() { handle.reset(); }

private:
    const std::shared_ptr<Comm> comm; // may be null
    std::shared_ptr<mc_checkpoint> handle;
};

class Saver {
public:
    explicit Saver(Comm *comm) {
        call_with({}, comm, "Saver", [&](auto) {
            mc_saver *made = nullptr;
            mc_status status = mc_saver_create(handle_of(comm), &made);
            handle.reset(made, mc_saver_close);
            return status;
        });
    }

    void reserve(const StateArrays &arrays) {
        const State state(arrays);
        check(use([&](mc_saver *saver) { return mc_saver_reserve(saver, &state.listed); }));
    }

    void start(const std::string &path, const StateArrays &arrays, const StateValues &values,
               const Choices &chosen) {
        const State state(arrays, values);
        const mc_checkpoint_options options = state.options(chosen);
        check(use([&](mc_saver *saver) {
            return mc_saver_start(saver, path.c_str(), &state.listed, &options);
        }));
    }

    void decline(const std::string &reason) {
        check(use([&](mc_saver *saver) { return mc_saver_decline(saver, reason.c_str()); }));
    }

    // Whether the save has ended, and its error or None.
    py::tuple wait(double seconds) {
        const Outcome outcome = use([&](mc_saver *saver) { return mc_saver_wait(saver, seconds); });
        const bool is_pending = outcome.status == MC_PENDING;
        return py::make_tuple(!is_pending, is_pending || outcome.status == MC_OK
                                               ? py::none()
                                               : exception_for(outcome));
    }

    void abort() {
        without_gil([kept = handle] { mc_saver_abort(kept.get()); });
    }

    void close() {
        without_gil([doomed = std::move(handle)]() mutable { doomed.reset(); });
    }

private:
    template <class Function>
    Outcome use(Function function) {
        return without_gil([&, kept = handle] { return outcome_of(function(kept.get())); });
    }

    std::shared_ptr<mc_saver> handle;
};

void bind_checkpoint(py::module_ &module) {
    module.attr("MAX_BLOCK_BYTES") = MC_MAX_BLOCK_BYTES;
    module.attr("RESERVED_PREFIX") = MC_RESERVED_PREFIX;
    module.def("save_checkpoint", save_checkpoint)
        .def("checkpoint_steps", checkpoint_steps)
        .def("fail_at_exit", fail_at_exit);
    py::class_<Choices>(module, "Choices", py::is_final())
        .def(py::init<>())
        .def_readwrite("timeout", &Choices::timeout)
        .def_readwrite("block_bytes", &Choices::block_bytes)
        .def_readwrite("step", &Choices::step)
        .def_readwrite("keep", &Choices::keep)
        .def_readwrite("cast", &Choices::cast)
        .def_readwrite("use_first", &Choices::use_first)
        .def_readwrite("rank", &Choices::rank)
        .def_readwrite("ranks", &Choices::ranks);
    py::class_<Checkpoint>(module, "Checkpoint", py::is_final())
        .def(py::init<std::shared_ptr<Comm>, const std::string &, const Choices &>())
        .def("info", &Checkpoint::info)
        .def("export", &Checkpoint::export_part)
        .def("arrays", &Checkpoint::arrays)
        .def("values", &Checkpoint::values)
        .def("load", &Checkpoint::load)
        .def("close", &Checkpoint::close);
    py::class_<Saver>(module, "Saver", py::is_final())
        .def(py::init<Comm *>())
        .def("reserve", &Saver::reserve)
        .def("start", &Saver::start)
        .def("decline", &Saver::decline)
        .def("wait", &Saver::wait)
        .def("abort", &Saver::abort)
        .def("close", &Saver::close);
}

} // namespace meshcomms::python
