// Borrows the memory of an array, a tensor, or any buffer or DLPack object, without a copy.
#pragma once

#include "arguments.hpp"
#include "dtype.hpp"
#include "pin.hpp"

#include <optional>

namespace meshcomms::python {

enum class Access {
    READ,
    WRITE
};

enum class Order {
    ROW_MAJOR, // and contiguous
    ANY
};

enum class Accepts {
    HOST,
    HOST_OR_DEVICE
};

constexpr int NO_DEVICE = -1;

// "the host", or such as "cuda:0".
std::string device_text(int device);

// Memory that stays valid, and where it is, until the Buffer is destroyed, with the GIL held.
class Buffer {
public:
    Buffer(const Name &name, py::handle object, Access access, Order order = Order::ROW_MAJOR,
           Accepts accepts = Accepts::HOST);

    size_t elements() const { return bytes / dtype.bytes(); }
    // In units of `dtype.type`, as the library counts.
    size_t count() const { return bytes / mc_type_size(dtype.type); }
    py::tuple shape() const;
    std::vector<ptrdiff_t> strides() const; // in bytes
    py::handle tensor() const;              // null unless it is torch's

    // Whether its tensor now points at other memory, which a pin cannot prevent.
    bool is_rebound() const;
    // Raises if so, naming `function`.
    void check_in_place(const char *function) const;

    const Name name;
    char *data = nullptr;
    size_t bytes = 0;
    Dtype dtype{};
    bool is_writable = true;
    int device = NO_DEVICE; // CUDA's number

private:
    bool borrow_buffer(py::handle object);
    void pin_tensor_behind(py::handle array);
    void borrow_tensor(const py::tuple &fields);
    void borrow_capsule();
    void read_dlpack();

    const Order order;
    struct View : Py_buffer {
        View() : Py_buffer{} {}
        View(const View &) = delete;
        ~View() { PyBuffer_Release(this); }
    } view;
    py::object owner; // without a view: what _borrow.describe gave
    const dlpack::Tensor *described = nullptr;
    std::optional<Pin> pin;
};

void check_same_type(const Buffer &buffer, const Buffer &model);
// `buffer` must hold `times` as much as `model`, of the same type.
void check_fit(const Buffer &buffer, const Buffer &model, size_t times = 1);
// It must have an equal part for each rank.
void check_shares(const Buffer &buffer, size_t ranks);

void bind_buffer(py::module_ &module);

} // namespace meshcomms::python
