#include "array.hpp"

#include "interpreter.hpp"

#include <pybind11/stl.h>

namespace meshcomms::python {

struct Array {
    std::shared_ptr<void> memory; // holds no Python object, so any thread may drop it
    size_t bytes;
    Dtype dtype;
    std::vector<int64_t> shape;
    int device;

    std::pair<int, int> dlpack_device() const {
        return device == NO_DEVICE ? std::pair(dlpack::CPU, 0) : std::pair(dlpack::CUDA, device);
    }

    // Consumers take a null pointer for an error, even with no elements.
    void *data() const { return memory ? memory.get() : const_cast<Dtype *>(DTYPES.data()); }

    std::vector<int64_t> strides(int64_t unit) const {
        std::vector<int64_t> steps(shape.size());
        for (size_t axis = shape.size(); axis-- > 0; unit *= shape[axis])
            steps[axis] = unit;
        return steps;
    }
};

py::object array_of_bytes(std::shared_ptr<void> memory, size_t bytes, int device) {
    return py::cast(Array{
        std::move(memory), bytes, dtype_from_dlpack(dlpack::UINT, 1), {int64_t(bytes)}, device});
}

static py::object allocate(size_t bytes) {
    RefCounted::delete_released();
    void *data = nullptr;
    check(outcome_of(without_gil([&] { return mc_mem_alloc(bytes, &data); })));
    return array_of_bytes({data, mc_mem_free}, bytes);
}

static Array reinterpret(const Array &array, size_t dtype_number, std::vector<int64_t> shape) {
    Array result{array.memory, array.bytes, DTYPES.at(dtype_number), std::move(shape),
                 array.device};
    size_t bytes = result.dtype.bytes();
    for (int64_t length : result.shape)
        bytes *= length;
    if (bytes != array.bytes)
        refuse("the shape does not fit the array's " + std::to_string(array.bytes) + " bytes");
    return result;
}

static py::buffer_info export_buffer(const Array &array) {
    if (array.device != NO_DEVICE)
        throw py::buffer_error("the Array is on " + device_text(array.device) + "; use DLPack");
    if (!array.dtype.format)
        throw py::buffer_error(array.dtype.text() + " has no buffer format; use DLPack");
    return {array.data(),       py::ssize_t(array.dtype.bytes()),
            array.dtype.format, py::ssize_t(array.shape.size()),
            array.shape,        array.strides(array.dtype.bytes())};
}

template <class Managed>
static py::object export_capsule(const Array &array) {
    struct Export {
        Array array;
        std::vector<int64_t> strides;
        Managed managed;
    };
    auto exported = std::make_unique<Export>(Export{array, array.strides(1), {}});
    dlpack::Tensor &tensor = exported->managed.tensor;
    tensor.data = array.data();
    std::tie(tensor.device_type, tensor.device_id) = array.dlpack_device();
    tensor.ndim = int32_t(array.shape.size());
    tensor.code = array.dtype.code;
    tensor.bits = uint8_t(8 * array.dtype.bytes());
    tensor.lanes = 1;
    tensor.shape = exported->array.shape.data();
    tensor.strides = exported->strides.data();
    exported->managed.context = exported.get();
    exported->managed.deleter = [](Managed *self) { delete static_cast<Export *>(self->context); };
    // A consumer renames the capsule, and then calls the deleter itself.
    py::object capsule =
        adopt(PyCapsule_New(&exported->managed, Managed::capsule, [](PyObject *self) {
            if (!PyCapsule_IsValid(self, Managed::capsule))
                return;
            auto *unused = static_cast<Managed *>(PyCapsule_GetPointer(self, Managed::capsule));
            unused->deleter(unused);
        }));
    static_cast<void>(exported.release());
    return capsule;
}

using IntPair = std::optional<std::pair<int, int>>;

static py::object export_dlpack(const Array &array, py::handle stream, IntPair max_version,
                                IntPair dl_device, std::optional<bool> copy) {
    // On a device it has no stream of its own for the consumer's to wait for.
    if (array.device == NO_DEVICE && !stream.is_none())
        throw py::buffer_error("an Array in host memory takes no stream");
    if ((dl_device && *dl_device != array.dlpack_device()) || copy.value_or(false))
        throw py::buffer_error("an Array lends its own memory: no other device, and no copy");
    return max_version && max_version->first >= 1 ? export_capsule<dlpack::Versioned>(array)
                                                  : export_capsule<dlpack::Unversioned>(array);
}

void bind_array(py::module_ &module) {
    py::class_<Array>(
        module, "Array", py::buffer_protocol(), py::is_final(),
        "Memory of the library's, for numpy.asarray, torch.from_dlpack or memoryview.")
        .def_buffer(export_buffer)
        .def_property_readonly("shape",
                               [](const Array &self) { return py::tuple(py::cast(self.shape)); })
        .def_property_readonly("dtype", [](const Array &self) { return self.dtype.name; })
        .def_readonly("nbytes", &Array::bytes)
        .def("_reinterpret", reinterpret)
        .def("__dlpack__", export_dlpack, py::kw_only(), py::arg("stream") = py::none(),
             py::arg("max_version") = py::none(), py::arg("dl_device") = py::none(),
             py::arg("copy") = py::none())
        .def("__dlpack_device__", &Array::dlpack_device);
    module.def("allocate", allocate);
    module.def("element_bytes", [](size_t number) { return DTYPES.at(number).bytes(); });
}

} // namespace meshcomms::python
