// Publishers and subscribers. Python lets one thread at a time use each, and closes each before the
// communicator that it alone uses.
#include "sharding.hpp"

#include <meshcomms/weight_sync.h>

#include <pybind11/stl.h>
#include <unistd.h>

namespace meshcomms::python {

using NamedLayouts = std::vector<std::tuple<py::object, Layout, Traits>>;

// It points into what it was made from.
struct Weights {
    Weights(const char *function, const NamedLayouts &given) {
        for (const auto &[name, layout, own_traits] : given) {
            traits.push_back(traits_of(own_traits));
            const std::string &text = names.emplace_back(read_text({function, "a name"}, name));
            list.push_back({text.c_str(), layout.dtype.type, layout.sharding.get()});
        }
    }

    std::deque<std::string> names;
    std::vector<mc_weight> list;
    std::vector<mc_traits> traits;
};

// A call's shards, which may be in host and device memory in any mix.
struct Shards {
    Shards(const std::vector<const Parts *> &arrays, size_t expected) {
        const Place place = place_of(arrays);
        locals = locals_of(arrays, expected, place);
        call.size = sizeof call;
        place.fill(call);
    }

    std::vector<mc_local> locals;
    mc_call call{};
};

template <class Handle, void (*close_handle)(Handle *)>
class Party {
public:
    Party(std::shared_ptr<Comm> comm, const NamedLayouts &weights) : comm(std::move(comm)) {
        for (const auto &[name, layout, traits] : weights)
            dimensions.push_back(layout.dimensions);
    }
    Party(const Party &) = delete;
    virtual ~Party() { release(); }

    void close() {
        // A signal handler cannot wait for the call that it has interrupted.
        if (is_in_call)
            without_gil([&] { abort("it was closed during a call"); });
        else
            release();
    }

protected:
    // During a call, and without the GIL.
    virtual void abort(const char *reason) {
        if (comm)
            mc_comm_abort(comm->handle, reason);
    }

    template <class Function>
    JobResult use(const char *name, Function function, double grace = 0) {
        if (owner.is_inherited())
            refuse(name + std::string(": this belongs to the parent of a forked process"));
        std::optional<Resource::Guard> guard;
        if (comm)
            guard.emplace(*comm, name);
        if (std::exchange(is_in_call, true))
            refuse(name + std::string(": not allowed in a handler that interrupts another call"));
        const std::unique_ptr<bool, void (*)(bool *)> call(&is_in_call,
                                                           [](bool *is) { *is = false; });
        return run_on_thread([&] { return outcome_of(function()); },
                             [this](const char *reason) { abort(reason); }, grace);
    }

    const std::shared_ptr<Comm> comm; // may be null
    std::vector<size_t> dimensions;   // of each weight
    Handle *handle = nullptr;

private:
    void release() {
        if (!owner.is_inherited())
            without_gil([doomed = std::exchange(handle, nullptr)] { close_handle(doomed); });
    }

    const Owner owner;
    bool is_in_call = false;
};

struct Publisher final : Party<mc_publisher, mc_publisher_close> {
    Publisher(Comm &trainers, const NamedLayouts &given, int device)
        : Party(std::static_pointer_cast<Comm>(trainers.shared_from_this()), given) {
        const Weights weights("Publisher", given);
        const bool on_host = device == NO_DEVICE;
        const mc_publisher_options options{sizeof options,
                                           on_host ? MC_MEMORY_HOST : MC_MEMORY_DEVICE,
                                           on_host ? 0 : device, weights.traits.data()};
        use("Publisher", [&] {
            return mc_publisher_create_with(comm->handle, weights.list.data(), given.size(),
                                            &options, &handle);
        }).check();
    }

    std::string address() const { return mc_publisher_address(handle); }

    void publish(uint64_t version, const std::vector<const Parts *> &arrays) {
        const Shards shards(arrays, dimensions.size());
        use("publish", [&] {
            return mc_publish_with(handle, version, shards.locals.data(), &shards.call);
        }).check();
    }
};

// Nothing can cancel the search for the trainers, so an interrupted one goes on alone, with this.
struct Subscription {
    Subscription(py::handle address, NamedLayouts given)
        : address(read_text({"Subscriber", "address"}, address)), layouts(std::move(given)),
          weights("Subscriber", layouts) {}
    ~Subscription() {
        if (handle)
            without_gil([&] { mc_subscriber_close(handle); });
    }

    const std::string address;
    const NamedLayouts layouts;
    const Weights weights;
    mc_subscriber *handle = nullptr;
};

struct Subscriber final : Party<mc_subscriber, mc_subscriber_close> {
    // A pull that only waits for a version ends within this time, and then needs no abort.
    static constexpr double GRACE_SECONDS = 0.4;

    Subscriber(py::handle address, const NamedLayouts &given, std::shared_ptr<Comm> servers,
               int rank, double timeout, bool cast)
        : Party(std::move(servers), given) {
        auto wanted = std::make_shared<Subscription>(address, given);
        const mc_subscriber_options options{sizeof options,
                                            comm ? comm->handle : nullptr,
                                            timeout,
                                            rank,
                                            0,
                                            wanted->weights.traits.data(),
                                            cast,
                                            0};
        auto subscribe = [wanted, options] {
            const std::vector<mc_weight> &list = wanted->weights.list;
            return outcome_of(mc_subscriber_create(wanted->address.c_str(), list.data(),
                                                   list.size(), &options, &wanted->handle));
        };
        check(comm ? run_detachable(*comm, "Subscriber", subscribe)
                   : run_detachable(subscribe, [](const std::string &) {}));
        handle = std::exchange(wanted->handle, nullptr);
    }

    void abort(const char *reason) override {
        Party::abort(reason);
        mc_subscriber_abort(handle);
    }

    py::list moves() const { return list_moves(mc_subscriber_plan(handle), dimensions); }

    // For each published weight: its name, and what describe_entry gives.
    py::list published() const {
        py::list listed;
        while (const mc_weight_info *weight = mc_subscriber_published(handle, listed.size()))
            listed.append(py::make_tuple(to_python(weight->name), describe_entry(*weight)));
        return listed;
    }

    // The interruption, error or None; the version; the bytes read; whether anything was written.
    py::tuple pull(uint64_t min_version, double wait, const std::vector<const Parts *> &arrays) {
        const Shards shards(arrays, dimensions.size());
        mc_pull_result result{};
        const JobResult ending = use(
            "pull",
            [&] {
                return mc_pull_with(handle, min_version, wait, shards.locals.data(), &result,
                                    &shards.call);
            },
            GRACE_SECONDS);
        py::object failure = py::none();
        if (ending.interruption)
            failure = ending.interruption->value();
        else if (ending.outcome.status != MC_OK)
            failure = exception_for(ending.outcome);
        return py::make_tuple(failure, result.version, result.bytes, result.changed != 0);
    }
};

void bind_weight_sync(py::module_ &module) {
    py::class_<Publisher>(module, "Publisher", py::is_final())
        .def(py::init<Comm &, const NamedLayouts &, int>())
        .def("address", &Publisher::address)
        .def("publish", &Publisher::publish)
        .def("close", &Publisher::close);
    py::class_<Subscriber>(module, "Subscriber", py::is_final())
        .def(py::init<py::handle, const NamedLayouts &, std::shared_ptr<Comm>, int, double, bool>())
        .def("published", &Subscriber::published)
        .def("moves", &Subscriber::moves)
        .def("pull", &Subscriber::pull)
        .def("close", &Subscriber::close);
}

} // namespace meshcomms::python
