#include "batch.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace meshcomms::python {

template <class Integer>
static void read_elements(const Buffer &array, std::vector<size_t> &numbers) {
    const ptrdiff_t stride = array.strides()[0];
    for (size_t i = 0; i < numbers.size(); i++) {
        Integer number;
        std::memcpy(&number, array.data + ptrdiff_t(i) * stride, sizeof number);
        if constexpr (std::is_signed_v<Integer>)
            if (number < 0)
                refuse(array.name.at(i) + "is negative");
        numbers[i] = size_t(number);
    }
}

template <class Signed>
static void read_either_sign(const Buffer &array, std::vector<size_t> &numbers) {
    if (array.dtype.code == dlpack::INT)
        read_elements<Signed>(array, numbers);
    else
        read_elements<std::make_unsigned_t<Signed>>(array, numbers);
}

// A copy, so that the caller may change its array while the call is pending.
static std::vector<size_t> read_indices(const Name &name, py::handle value) {
    std::vector<size_t> numbers;
    if (!PyObject_CheckBuffer(value.ptr()) && !py::hasattr(value, "__dlpack__")) {
        for (py::handle item : read_sequence(name, value))
            numbers.push_back(read_size(name.at(numbers.size()), item));
        return numbers;
    }
    const Buffer array(name, value, Access::READ, Order::ANY);
    if (array.shape().size() != 1)
        refuse(name + ("has " + std::to_string(array.shape().size()) + " dimensions, not 1"));
    numbers.resize(array.elements());
    if (!numbers.empty() && array.dtype.code != dlpack::INT && array.dtype.code != dlpack::UINT)
        refuse(name + ("holds " + array.dtype.text() + ", not integers"));
    const size_t width = array.dtype.bytes();
    (width == 8   ? read_either_sign<int64_t>
     : width == 4 ? read_either_sign<int32_t>
     : width == 2 ? read_either_sign<int16_t>
                  : read_either_sign<int8_t>)(array, numbers);
    return numbers;
}

static bool is_one_integer(py::handle value) {
    return PyIndex_Check(value.ptr()) && py::getattr(value, "ndim", py::int_(0)).equal(py::int_(0));
}

// The positions of the keys, from the least. A radix sort, since std::sort would add 3% to a batch
// of pages.
static std::vector<size_t> rising_order(const std::vector<size_t> &keys) {
    std::vector<size_t> order(keys.size()), next(keys.size());
    std::iota(order.begin(), order.end(), 0);
    if (std::is_sorted(keys.begin(), keys.end()))
        return order;
    size_t varying = 0;
    for (size_t key : keys)
        varying |= key ^ keys[0];
    for (size_t shift = 0; shift < 8 * sizeof(size_t); shift += 8) {
        if (uint8_t(varying >> shift) == 0)
            continue;
        size_t starts[1 + 256] = {};
        for (size_t key : keys)
            starts[1 + uint8_t(key >> shift)]++;
        std::partial_sum(std::begin(starts), std::end(starts), starts);
        for (size_t i : order)
            next[starts[uint8_t(keys[i] >> shift)]++] = i;
        order.swap(next);
    }
    return order;
}

Batch::Batch(const char *function, py::handle page_bytes, py::handle local, py::handle remote,
             py::handle lengths) {
    const bool has_pages = !page_bytes.is_none();
    locals.name = {function, has_pages ? "local_pages" : "local_offsets"};
    remotes.name = {function, has_pages ? "remote_pages" : "remote_offsets"};
    locals.indices = read_indices(locals.name, local);
    remotes.indices = read_indices(remotes.name, remote);
    auto check_count = [&](const Name &name, size_t count) {
        if (count != locals.indices.size())
            refuse(name + ("has " + std::to_string(count) + " entries, but " +
                           locals.name.argument + " has " + std::to_string(locals.indices.size())));
    };
    check_count(remotes.name, remotes.indices.size());
    order = rising_order(remotes.indices);
    const Name name{function, has_pages ? "page_bytes" : "lengths"};
    if (has_pages) {
        unit = read_size(name, page_bytes);
        if (unit == 0)
            refuse(name + "is 0");
        sizes = {unit};
    } else if (is_one_integer(lengths)) {
        sizes = {read_size(name, lengths)};
    } else {
        sizes = read_indices(name, lengths);
        check_count(name, sizes.size());
    }
}

size_t Batch::offset_of(const Side &side, size_t i, size_t length, const Name &buffer,
                        size_t available) const {
    size_t offset = 0;
    if (!__builtin_mul_overflow(side.indices[i], unit, &offset) && offset <= available &&
        length <= available - offset)
        return offset;
    const std::string part = buffer.index < 0 ? "" : "[" + std::to_string(buffer.index) + "]";
    refuse(side.name.at(i) + ("is " + std::to_string(side.indices[i]) + ", so its " +
                              std::to_string(length) + " bytes pass the end of " + buffer.argument +
                              part + ", which has " + std::to_string(available)),
           RT_OUT_OF_RANGE);
}

void Batch::append(const rt_piece &whole, Py_ssize_t part, std::vector<rt_piece> &pieces) const {
    const Name view{nullptr, "view", part}, remote{nullptr, "remote", part};
    const size_t first = pieces.size();
    if (first == 0)
        pieces.reserve(order.size());
    for (size_t i : order) {
        const size_t length = sizes[sizes.size() == 1 ? 0 : i];
        char *data = static_cast<char *>(whole.local.data) +
                     offset_of(locals, i, length, view, whole.local.bytes);
        const uint64_t address =
            whole.remote.address + offset_of(remotes, i, length, remote, whole.remote.bytes);
        // Pieces that are neighbours on both sides move as one.
        rt_piece *last = pieces.size() > first ? &pieces.back() : nullptr;
        if (last && static_cast<char *>(last->local.data) + last->local.bytes == data &&
            last->remote.address + last->remote.bytes == address)
            last->remote.bytes = last->local.bytes += length;
        else
            pieces.push_back({{data, length, whole.local.memory},
                              {address, length, {whole.remote.key[0], whole.remote.key[1]}}});
    }
}

} // namespace meshcomms::python
