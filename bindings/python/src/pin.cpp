#include "pin.hpp"

#include <unordered_map>

namespace meshcomms::python {

struct PinnedStorage {
    size_t pins = 0;
    bool *resizable = nullptr; // torch's flag, if it was set
    bool has_blockers = false;
};

// What _borrow.pinning gives, and the names that every pin looks up.
struct Pinning {
    size_t flag_offset;
    py::object blockers;
    py::str address{"_cdata"}, is_shared{"is_shared"};
    std::unordered_map<PyObject *, PinnedStorage> storages{};
};

static Pinning &pinning() {
    static Pinning *known; // a static initialiser's lock could deadlock with the GIL
    if (!known) {
        py::tuple fields =
            call_python(py::module_::import("meshcomms._borrow").attr("pinning"), py::tuple());
        known = known ? known : new Pinning{fields[0].cast<size_t>(), fields[1]};
    }
    return *known;
}

static py::object attributes_of(py::handle storage) {
    return adopt(PyObject_GenericGetDict(storage.ptr(), nullptr));
}

Pin::Pin(py::handle storage)
    : all(pinning()), storage(py::reinterpret_borrow<py::object>(storage)) {
    auto *flag = static_cast<bool *>(PyLong_AsVoidPtr(storage.attr(all.address).ptr()));
    flag += all.flag_offset;
    // Sharing what is shared already moves nothing, and is how torch sends it to a process.
    const bool may_move = !storage.attr(all.is_shared)().cast<bool>();
    const py::object attributes = attributes_of(storage);
    // No Python code runs from here on, so no other thread sees this half done.
    PinnedStorage &pinned = all.storages[storage.ptr()];
    if (pinned.pins++ > 0)
        return;
    pinned.resizable = std::exchange(*flag, false) ? flag : nullptr;
    pinned.has_blockers = may_move;
    if (may_move && PyDict_Update(attributes.ptr(), all.blockers.ptr()) != 0)
        PyErr_Clear(); // out of memory: a move is still reported afterwards
}

Pin::~Pin() {
    auto found = all.storages.find(storage.ptr());
    if (--found->second.pins > 0)
        return;
    const PinnedStorage pinned = found->second;
    all.storages.erase(found);
    if (pinned.resizable)
        *pinned.resizable = true;
    const py::error_scope pending;
    PyObject *name = nullptr;
    for (Py_ssize_t at = 0;
         pinned.has_blockers && PyDict_Next(all.blockers.ptr(), &at, &name, nullptr);)
        if (PyObject_GenericSetAttr(storage.ptr(), name, nullptr) != 0)
            PyErr_Clear();
}

} // namespace meshcomms::python
