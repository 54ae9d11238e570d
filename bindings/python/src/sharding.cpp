#include "sharding.hpp"

#include "array.hpp"

#include <algorithm>
#include <cstdlib>
#include <meshcomms/extend.h>
#include <pybind11/stl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace meshcomms::python {

// Stands for the function in errors, until Python puts the call and the array's name in its place.
static const char ARRAYS[] = "sharded arrays";

using Lengths = std::vector<size_t>;

static Lengths with_parts(Lengths shape, const Dtype &dtype) {
    if (dtype.parts > 1)
        shape.push_back(dtype.parts);
    if (shape.size() > MC_MAX_DIMENSIONS)
        refuse("an array of " + dtype.text() + " may have " +
               std::to_string(MC_MAX_DIMENSIONS - (dtype.parts > 1)) + " dimensions at most");
    return shape;
}

static mc_view view_of(const Buffer &buffer) {
    const Dtype &dtype = buffer.dtype;
    const Lengths shape = with_parts(buffer.shape().cast<Lengths>(), dtype);
    std::vector<ptrdiff_t> strides = buffer.strides();
    if (dtype.parts > 1)
        strides.push_back(ptrdiff_t(mc_type_size(dtype.type)));
    mc_view view{buffer.data, dtype.type, int(shape.size()), {}, {}};
    std::copy(shape.begin(), shape.end(), view.shape);
    std::copy(strides.begin(), strides.end(), view.strides);
    return view;
}

Parts::Parts(std::string role_in_errors, const py::list &arrays, bool writes,
             std::optional<int> dtype_number)
    : role(std::move(role_in_errors)) {
    const Name whole{ARRAYS, role.c_str()};
    if (arrays.empty())
        refuse(whole + "is missing");
    for (py::handle array : py::tuple(arrays)) {
        const Name name = arrays.size() > 1 ? whole.at(views.size()) : whole;
        Buffer &buffer = buffers.emplace_back(name, array, writes ? Access::WRITE : Access::READ,
                                              Order::ANY, Accepts::HOST_OR_DEVICE);
        if (dtype_number && dtype_numbered(*dtype_number).bytes() == buffer.dtype.bytes())
            buffer.dtype = dtype_numbered(*dtype_number);
        if (!(buffer.dtype == buffers[0].dtype))
            refuse(name + ("is " + buffer.dtype.text() + ", not " + buffers[0].dtype.text()));
        if (buffer.device != device())
            refuse(name +
                   ("is on " + device_text(buffer.device) + ", not " + device_text(device())));
        views.push_back(view_of(buffer));
    }
}

int Parts::dtype_number() const {
    const Dtype &dtype = buffers.at(0).dtype;
    return dtype.is_opaque() ? -int(dtype.parts)
                             : int(std::find(DTYPES.begin(), DTYPES.end(), dtype) - DTYPES.begin());
}

py::tuple Parts::spans() const {
    py::list found;
    for (const mc_view &view : views) {
        auto first = reinterpret_cast<uintptr_t>(view.data), end = first + mc_type_size(view.type);
        py::list steps;
        for (int d = 0; d < view.dimensions; d++) {
            (view.strides[d] < 0 ? first : end) += (view.shape[d] - 1) * view.strides[d];
            if (view.shape[d] > 1)
                steps.append(py::make_tuple(view.shape[d], view.strides[d]));
        }
        if (std::count(view.shape, view.shape + view.dimensions, 0) == 0)
            found.append(py::make_tuple(first, end, py::tuple(steps)));
    }
    return found;
}

void Parts::release() {
    views.clear();
    buffers.clear();
}

mc_traits traits_of(const Traits &traits) {
    const auto &[element, same_as, use_first] = traits;
    return {element ? element->c_str() : nullptr, same_as ? same_as->c_str() : nullptr, use_first,
            0};
}

Place place_of(const std::vector<const Parts *> &arrays) {
    for (const Parts *array : arrays)
        if (array && array->device() != NO_DEVICE)
            return {array->device(), current_stream(array->device())};
    return {};
}

std::vector<mc_local> locals_of(const std::vector<const Parts *> &arrays, size_t expected,
                                const Place &place) {
    if (arrays.size() != expected || std::count(arrays.begin(), arrays.end(), nullptr) > 0)
        refuse("the arrays are not those that were planned for");
    for (const Parts *array : arrays)
        if (array->device() != NO_DEVICE && array->device() != place.device)
            refuse("an array is on " + device_text(array->device()) + ", but this call works on " +
                       device_text(place.device),
                   MC_NOT_SUPPORTED);
    std::vector<mc_local> locals(arrays.size());
    std::transform(arrays.begin(), arrays.end(), locals.begin(), std::mem_fn(&Parts::local));
    return locals;
}

// `create` takes the dimensions, the shape, and where to put the sharding.
template <class Create>
static Layout make_layout(const Lengths &shape, const Dtype &dtype, int op, bool has_terms,
                          Create create) {
    if (has_terms && (dtype.is_opaque() || (dtype.parts > 1 && op != MC_SUM && op != MC_AVG)))
        refuse(dtype.text() + " has no " + mc_op_name(mc_op(op)), MC_NOT_SUPPORTED);
    const Lengths lengths = with_parts(shape, dtype);
    mc_sharding *made = nullptr;
    check(without_gil(
        [&] { return outcome_of(create(int(lengths.size()), lengths.data(), &made)); }));
    return {{made, mc_sharding_free}, dtype, shape.size()};
}

static Layout mesh_layout(const Lengths &shape, int dtype_number, int op,
                          const std::vector<std::pair<int, int>> &sizes_and_splits,
                          const std::vector<int> &ranks, bool is_nested) {
    std::vector<mc_axis> axes;
    size_t places = 1;
    bool has_terms = false;
    for (auto [size, splits] : sizes_and_splits) {
        axes.push_back({size, splits});
        places *= size;
        has_terms |= splits == MC_PARTIAL;
    }
    if (places != ranks.size())
        refuse("the ranks do not fill the mesh");
    auto create = [&](int dimensions, const size_t *lengths, mc_sharding **made) {
        return mc_sharding_of_mesh(dimensions, lengths, axes.data(), axes.size(), ranks.data(),
                                   is_nested ? MC_DIVIDE_NESTED : MC_DIVIDE_ONCE, mc_op(op), made);
    };
    return make_layout(shape, dtype_numbered(dtype_number), op, has_terms, create);
}

static Layout box_layout(const Lengths &shape, int dtype_number, int op,
                         const py::iterable &pieces) {
    const Dtype dtype = dtype_numbered(dtype_number);
    const Lengths lengths = with_parts(shape, dtype);
    std::vector<mc_shard> shards;
    bool has_terms = false;
    for (py::handle piece : pieces) {
        if (shards.size() == MC_MAX_SHARDS)
            refuse("the sharding has over " + std::to_string(MC_MAX_SHARDS) + " boxes");
        auto [rank, box, local_box, part, term] =
            piece.cast<std::tuple<int, py::tuple, py::tuple, size_t, int>>();
        mc_shard shard{{}, {}, rank, term, part, {}};
        std::copy(lengths.begin(), lengths.end(), shard.extent);
        for (size_t at = 0; at < shape.size(); at++) {
            shard.start[at] = box[at].attr("start").cast<size_t>();
            shard.extent[at] = box[at].attr("stop").cast<size_t>() - shard.start[at];
            shard.local_start[at] = local_box[at].attr("start").cast<size_t>();
        }
        shards.push_back(shard);
        has_terms |= term > 0;
    }
    return make_layout(shape, dtype, op, has_terms, [&](int count, const size_t *all, auto made) {
        return mc_sharding_create(count, all, shards.data(), shards.size(), mc_op(op), made);
    });
}

struct Plan {
    std::shared_ptr<mc_plan> handle;
    std::vector<size_t> dimensions; // of each array
};

using Changes = std::vector<std::tuple<py::object, Layout, Layout>>;

template <class Create>
static Plan make_plan(const Changes &given, Create create) {
    Plan plan;
    std::deque<std::string> names;
    std::vector<mc_change> changes;
    for (const auto &[name, from, to] : given) {
        const std::string &text = names.emplace_back(read_text({"reshard", "a name"}, name));
        changes.push_back({text.empty() ? nullptr : text.c_str(), from.dtype.type,
                           from.sharding.get(), to.sharding.get()});
        plan.dimensions.push_back(from.dimensions);
    }
    mc_plan *made = nullptr;
    check(without_gil([&] { return outcome_of(create(changes.data(), changes.size(), &made)); }));
    plan.handle.reset(made, mc_plan_free);
    return plan;
}

static Plan plan_on(Comm &comm, const Changes &changes) {
    Resource::Guard guard(comm, "reshard");
    return make_plan(changes, [&](auto... rest) { return mc_plan_create(comm.handle, rest...); });
}

static Plan preview(int rank, int size, const std::optional<std::vector<int>> &hosts,
                    const Changes &changes) {
    if (hosts && hosts->size() != size_t(size))
        refuse("each rank needs a host");
    return make_plan(changes, [&](auto... rest) {
        return mc_plan_preview(rank, size, hosts ? hosts->data() : nullptr, rest...);
    });
}

py::list list_moves(const mc_plan *plan, const std::vector<size_t> &dimensions) {
    std::vector<mc_move> moves(mc_plan_moves(plan, nullptr, 0));
    mc_plan_moves(plan, moves.data(), moves.size());
    py::list listed;
    for (const mc_move &move : moves) {
        py::tuple box(dimensions.at(move.array));
        for (size_t at = 0; at < box.size(); at++)
            box[at] = py::slice(move.start[at], move.start[at] + move.extent[at], std::nullopt);
        listed.append(py::make_tuple(move.array, move.from, move.to, box, move.bytes));
    }
    return listed;
}

static void reshard(Comm &comm, const Plan &plan, const std::vector<const Parts *> &inputs,
                    const std::vector<const Parts *> &outputs, bool on_device, double timeout) {
    Resource::Guard guard(comm, "reshard");
    const Place written = place_of(outputs);
    const Place place = written.device == NO_DEVICE ? place_of(inputs) : written;
    const auto in = locals_of(inputs, plan.dimensions.size(), place);
    const auto out = locals_of(outputs, plan.dimensions.size(), place);
    mc_call call{};
    call.size = sizeof call;
    call.timeout = timeout;
    call.memory = on_device ? MC_MEMORY_DEVICE : MC_MEMORY_HOST; // even with no arrays
    call.stream = place.stream;
    auto job = [&] {
        return outcome_of(mc_reshard(comm.handle, plan.handle.get(), in.data(), out.data(), &call));
    };
    run_interruptibly(job, [&](const char *reason) { mc_comm_abort(comm.handle, reason); }).check();
}

// Appends the ranks that have failed to `failed`, and raises the error of the first.
static void agree(Comm &comm, const std::string &operation, uint64_t status,
                  const std::string &reason, double timeout, py::list failed) {
    Resource::Guard guard(comm, operation.c_str());
    std::vector<mc_vote> votes(mc_size(comm.handle));
    auto job = [&] {
        return outcome_of(mc_agree(comm.handle, operation.c_str(), {status, {}}, reason.c_str(),
                                   votes.data(), timeout));
    };
    auto ending = run_interruptibly(job, [&](const char *why) { mc_comm_abort(comm.handle, why); });
    for (size_t rank = 0; rank < votes.size(); rank++)
        if (votes[rank].status != MC_OK)
            failed.append(rank);
    ending.check();
}

// Only a hint, so a refusal does not matter.
static void advise_huge_pages(uintptr_t address, size_t bytes) {
    const size_t lead = -address % sysconf(_SC_PAGESIZE);
    if (bytes > lead) // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how torch gives it
        madvise(reinterpret_cast<void *>(address + lead), bytes - lead, MADV_HUGEPAGE);
}

static py::object allocate_private(size_t bytes) {
    constexpr size_t ALIGNMENT = 64; // with less, JAX would take a copy
    void *data = nullptr;
    if (posix_memalign(&data, ALIGNMENT, std::max(bytes, ALIGNMENT)) != 0)
        refuse("cannot allocate " + std::to_string(bytes) + " bytes", MC_OUT_OF_MEMORY);
    return array_of_bytes({data, std::free}, bytes);
}

void bind_sharding(py::module_ &module, CommClass &comm) {
    module.attr("ARRAYS") = ARRAYS;
    module.attr("MAX_DIMENSIONS") = MC_MAX_DIMENSIONS;
    const py::class_<Layout> layout(module, "Layout", py::is_final());
    py::class_<Parts>(module, "Parts", py::is_final())
        .def(py::init<std::string, const py::list &, bool, std::optional<int>>())
        .def("spans", &Parts::spans)
        .def("release", &Parts::release)
        .def_property_readonly("dtype", &Parts::dtype_number)
        .def_property_readonly("device", &Parts::device);
    py::class_<Plan>(module, "Plan", py::is_final()).def("moves", [](const Plan &plan) {
        return list_moves(plan.handle.get(), plan.dimensions);
    });
    module.def("mesh_layout", mesh_layout)
        .def("box_layout", box_layout)
        .def("preview", preview)
        .def("advise_huge_pages", advise_huge_pages)
        .def("allocate_private", allocate_private);
    comm.def("plan", plan_on).def("reshard", reshard).def("agree", agree);
}

} // namespace meshcomms::python
