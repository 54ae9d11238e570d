#include "buffer.hpp"

#include "interpreter.hpp"

#include <cstring>

namespace meshcomms::python {

static const char NOT_CONTIGUOUS[] = "is not contiguous in row-major order; pass a copy that is";

static py::handle dtype_names; // the module's DTYPES

// For an object without the buffer protocol. Returns a tensor's fields or a DLPack capsule.
static py::object describe(const Name &name, py::handle object, Order order) {
    static py::handle function; // a static initialiser's lock could deadlock with the GIL
    if (!function)
        function = py::object(py::module_::import("meshcomms._borrow").attr("describe")).release();
    py::object description =
        call_python(function, py::make_tuple(object, order == Order::ANY, dtype_names));
    if (!PyExceptionInstance_Check(description.ptr()))
        return description;
    description.attr("args") = py::make_tuple(to_python(name + std::string(py::str(description))));
    raise_exception(description);
}

std::string device_text(int device) {
    return device == NO_DEVICE ? "the host" : "cuda:" + std::to_string(device);
}

Buffer::Buffer(const Name &name, py::handle object, Access access, Order order, Accepts accepts)
    : name(name), order(order) {
    if (!borrow_buffer(object)) {
        owner = describe(name, object, order);
        if (PyTuple_Check(owner.ptr()))
            borrow_tensor(owner);
        else
            borrow_capsule();
    }
    if (device != NO_DEVICE && accepts == Accepts::HOST)
        refuse(name + ("is on " + device_text(device) + ", but this takes only host memory"),
               MC_NOT_SUPPORTED);
    if (device != NO_DEVICE && described && !py::hasattr(object, "__dlpack_device__"))
        refuse(name + "is on a device, but has no __dlpack_device__ to say so in time",
               MC_NOT_SUPPORTED);
    if (dtype.parts == 0)
        refuse(name + "has elements of no size");
    if (access == Access::WRITE && !is_writable)
        refuse(name + "is read-only, but the call writes to it");
}

bool Buffer::borrow_buffer(py::handle object) {
    if (!PyObject_CheckBuffer(object.ptr()))
        return false;
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
        // DLPack has types, such as bfloat16, for which this protocol has no format.
        py::error_already_set error;
        if (py::hasattr(object, "__dlpack__"))
            return false;
        refuse(name + ("does not lend its memory: " + std::string(py::str(error.value()))));
    }
    const char *format = view.format ? view.format : "B";
    if (holds_objects(format))
        refuse(name + "holds Python objects, which mean nothing to another process");
    if (order == Order::ROW_MAJOR && !PyBuffer_IsContiguous(&view, 'C'))
        refuse(name + NOT_CONTIGUOUS);
    data = static_cast<char *>(view.buf);
    bytes = view.len;
    dtype = dtype_from_format(format, view.itemsize);
    is_writable = !view.readonly;
    pin_tensor_behind(object);
    return true;
}

// tensor.numpy() keeps the tensor, and stops resize_, but share_memory_ still frees its memory.
void Buffer::pin_tensor_behind(py::handle array) {
    static const py::handle base = PyUnicode_InternFromString("base");
    static const py::handle obj = PyUnicode_InternFromString("obj");
    auto exporter = py::reinterpret_borrow<py::object>(array);
    while (PyMemoryView_Check(exporter.ptr()) ||
           std::strcmp(Py_TYPE(exporter.ptr())->tp_name, "numpy.ndarray") == 0)
        exporter = exporter.attr(PyMemoryView_Check(exporter.ptr()) ? obj : base);
    if (!exporter.is_none() && !exporter.is(array) &&
        std::strcmp(Py_TYPE(exporter.ptr())->tp_name, "Tensor") == 0 &&
        py::hasattr(exporter, "untyped_storage"))
        pin.emplace(call_python(exporter.attr("untyped_storage"), py::tuple()));
}

void Buffer::borrow_tensor(const py::tuple &fields) {
    auto field = [&](Py_ssize_t index) { return PyTuple_GET_ITEM(fields.ptr(), index); };
    data = static_cast<char *>(PyLong_AsVoidPtr(field(0)));
    bytes = PyLong_AsSize_t(field(1));
    dtype = dtype_numbered(PyLong_AsLong(field(2)));
    device = int(PyLong_AsLong(field(5)));
    if (bytes)
        pin.emplace(field(4));
}

bool Buffer::is_rebound() const {
    return tensor() && bytes &&
           PyLong_AsVoidPtr(call_python(tensor().attr("data_ptr"), py::tuple()).ptr()) != data;
}

void Buffer::check_in_place(const char *function) const {
    if (is_rebound())
        refuse(function +
               std::string(": the tensor has been given other memory, as by set_ or "
                           ".data =, so peers reach only what it had; register it anew"));
}

template <class Managed>
static const Managed *open_capsule(py::handle capsule) {
    if (!PyCapsule_IsValid(capsule.ptr(), Managed::capsule))
        return nullptr;
    return static_cast<Managed *>(PyCapsule_GetPointer(capsule.ptr(), Managed::capsule));
}

// The capsule keeps its name, and so calls the deleter itself once it is dropped.
void Buffer::borrow_capsule() {
    const auto *versioned = open_capsule<dlpack::Versioned>(owner);
    const auto *unversioned = open_capsule<dlpack::Unversioned>(owner);
    if (versioned && versioned->major == 1) {
        described = &versioned->tensor;
        is_writable = !(versioned->flags & (dlpack::READ_ONLY | dlpack::COPIED));
    } else if (unversioned) {
        described = &unversioned->tensor;
    } else {
        refuse(name + "has a __dlpack__ that gives no capsule of DLPack 1.x or earlier");
    }
    read_dlpack();
}

void Buffer::read_dlpack() {
    const dlpack::Tensor &tensor = *described;
    const int32_t kind = tensor.device_type;
    if ((kind == dlpack::CUDA || kind == dlpack::CUDA_MANAGED) && tensor.device_id >= 0)
        device = tensor.device_id;
    else if (kind != dlpack::CPU && kind != dlpack::CUDA_HOST && kind != dlpack::ROCM_HOST)
        refuse(name + "is on a device; only host and CUDA memory are supported", MC_NOT_SUPPORTED);
    if (tensor.bits * tensor.lanes % 8 != 0)
        refuse(name + "has elements that are not whole bytes", MC_NOT_SUPPORTED);
    size_t element_bytes = tensor.bits * tensor.lanes / 8;
    dtype = dtype_from_dlpack(tensor.lanes == 1 ? tensor.code : +dlpack::HANDLE, element_bytes);
    int64_t length = 1;
    bool is_contiguous = true;
    for (int32_t axis = tensor.ndim - 1; axis >= 0; length *= tensor.shape[axis--])
        is_contiguous &=
            !tensor.strides || tensor.shape[axis] == 1 || tensor.strides[axis] == length;
    if (order == Order::ROW_MAJOR && !is_contiguous && length > 0)
        refuse(name + NOT_CONTIGUOUS);
    data = static_cast<char *>(tensor.data) + tensor.byte_offset;
    bytes = length * element_bytes;
}

py::handle Buffer::tensor() const {
    return owner && !described ? PyTuple_GET_ITEM(owner.ptr(), 3) : nullptr;
}

py::tuple Buffer::shape() const {
    if (tensor())
        return py::tuple(tensor().attr("shape"));
    py::tuple lengths(described ? described->ndim : view.ndim);
    for (size_t axis = 0; axis < lengths.size(); axis++)
        lengths[axis] = described ? described->shape[axis] : view.shape[axis];
    return lengths;
}

std::vector<ptrdiff_t> Buffer::strides() const {
    const py::tuple lengths = shape();
    const bool is_tensor = bool(tensor());
    const py::tuple of_tensor = is_tensor ? tensor().attr("stride")() : py::tuple();
    const auto element = ptrdiff_t(dtype.bytes());
    std::vector<ptrdiff_t> steps(lengths.size());
    ptrdiff_t dense = element;
    for (size_t axis = steps.size(); axis-- > 0; dense *= lengths[axis].cast<ptrdiff_t>()) {
        if (is_tensor)
            steps[axis] = of_tensor[axis].cast<ptrdiff_t>() * element;
        else if (described)
            steps[axis] = described->strides ? described->strides[axis] * element : dense;
        else
            steps[axis] = view.strides ? view.strides[axis] : dense;
    }
    return steps;
}

void check_same_type(const Buffer &buffer, const Buffer &model) {
    if (!(buffer.dtype == model.dtype))
        refuse(buffer.name + ("is " + buffer.dtype.text() + ", but " + model.name.argument +
                              " is " + model.dtype.text()));
}

void check_fit(const Buffer &buffer, const Buffer &model, size_t times) {
    check_same_type(buffer, model);
    if (buffer.bytes == model.bytes * times)
        return;
    std::string each = times == 1 ? "" : " for each of " + std::to_string(times) + " ranks";
    refuse(buffer.name + ("has " + std::to_string(buffer.elements()) + " elements, but needs " +
                          std::to_string(model.elements() * times) + ": as many as " +
                          model.name.argument + each));
}

void check_shares(const Buffer &buffer, size_t ranks) {
    if (buffer.elements() % ranks != 0)
        refuse(buffer.name + ("has " + std::to_string(buffer.elements()) + " elements, which " +
                              std::to_string(ranks) + " ranks cannot share evenly"));
}

void bind_buffer(py::module_ &module) {
    py::tuple names(DTYPES.size());
    py::dict types;
    for (size_t number = 0; number < DTYPES.size(); number++) {
        names[number] = DTYPES[number].name;
        types[DTYPES[number].name] = int(DTYPES[number].type);
    }
    module.attr("DTYPES") = names;
    module.attr("MC_TYPES") = types;
    dtype_names = names.release();

    module.def("inspect_output", [](const char *function, const char *argument, py::handle object) {
        Buffer buffer({function, argument}, object, Access::WRITE, Order::ROW_MAJOR,
                      Accepts::HOST_OR_DEVICE);
        return py::make_tuple(buffer.shape(), buffer.dtype.name, buffer.bytes);
    });
}

} // namespace meshcomms::python
