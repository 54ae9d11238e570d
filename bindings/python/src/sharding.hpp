// Shardings and local arrays, as reshard and weight sync pass them to the library.
#pragma once

#include "comm.hpp"
#include "interruption.hpp"
#include "streams.hpp"

#include <meshcomms/sharding.h>

#include <deque>
#include <optional>

namespace meshcomms::python {

// A sharding of one shape. An element that has several parts, such as a complex number, makes one
// more dimension, here and in the views.
struct Layout {
    std::shared_ptr<mc_sharding> sharding;
    Dtype dtype;
    size_t dimensions; // without that one
};

// A rank's local arrays for one sharded array, all of one type and on one device.
class Parts {
public:
    // `dtype_number` takes the place of the arrays' own type, which has the same size.
    Parts(std::string role, const py::list &arrays, bool writes, std::optional<int> dtype_number);
    Parts(const Parts &) = delete;

    mc_local local() const { return {views.data(), views.size()}; }
    int dtype_number() const; // as dtype_numbered takes it
    int device() const { return buffers.at(0).device; }
    // For each that is not empty: the address of its first byte and past its last, and the length
    // and stride of each dimension that is longer than 1.
    py::tuple spans() const;
    // Gives the memory back. Nothing may use this afterwards.
    void release();

private:
    const std::string role;
    std::deque<Buffer> buffers;
    std::vector<mc_view> views;
};

// An element, a `same_as` and `use_first`.
using Traits = std::tuple<std::optional<std::string>, std::optional<std::string>, bool>;

// It points into the traits.
mc_traits traits_of(const Traits &traits);

// A stored or published array's shape, its element's name, and the name that it is the same as.
template <class Entry>
py::tuple describe_entry(const Entry &entry) {
    const char *element = entry.traits.element, *same_as = entry.traits.same_as;
    py::tuple shape(entry.dimensions);
    for (int d = 0; d < entry.dimensions; d++)
        shape[d] = entry.shape[d];
    return py::make_tuple(shape, element ? to_python(element) : py::str(dtype_of(entry.type).name),
                          same_as ? py::object(to_python(same_as)) : py::none());
}

// The device of those arrays that are on one, and its current stream.
Place place_of(const std::vector<const Parts *> &arrays);

// Each array must be on the host, or on the place's device.
std::vector<mc_local> locals_of(const std::vector<const Parts *> &arrays, size_t expected,
                                const Place &place);

// For each move: the array's index, the two ranks, the box and its bytes.
py::list list_moves(const mc_plan *plan, const std::vector<size_t> &dimensions);

void bind_sharding(py::module_ &module, CommClass &comm);
void bind_weight_sync(py::module_ &module);

} // namespace meshcomms::python
