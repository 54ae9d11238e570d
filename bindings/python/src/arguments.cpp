#include "arguments.hpp"

#include "interpreter.hpp"

#include <climits>

namespace meshcomms::python {

std::string Name::operator+(const std::string &problem) const {
    std::string place = index < 0 ? "" : "[" + std::to_string(index) + "]";
    return std::string(function) + ": " + argument + place + " " + problem;
}

void refuse_type(const Name &name, py::handle value, const char *expected) {
    throw py::type_error(
        name + ("must be " + std::string(expected) + ", not " + Py_TYPE(value.ptr())->tp_name));
}

static size_t read_bounded(const Name &name, py::handle value, long long limit) {
    if (!PyIndex_Check(value.ptr()) || PyBool_Check(value.ptr()))
        refuse_type(name, value, "an integer");
    int overflow = 0;
    long long number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (number == -1 && PyErr_Occurred())
        throw py::error_already_set();
    if (overflow > 0 || number > limit)
        refuse(name + "is too large");
    if (number < 0)
        refuse(name + "is negative");
    return number;
}

size_t read_size(const Name &name, py::handle value) {
    return read_bounded(name, value, PY_SSIZE_T_MAX);
}

int read_rank(const Name &name, py::handle value) {
    return int(read_bounded(name, value, INT_MAX));
}

bool read_flag(const Name &name, py::handle value) {
    if (!PyBool_Check(value.ptr()))
        refuse_type(name, value, "True or False");
    return value.ptr() == Py_True;
}

double read_timeout(const char *function, py::handle value) {
    if (value.is_none())
        return 0;
    const Name name{function, "timeout"};
    auto number = py::reinterpret_borrow<py::object>(value);
    if (!PyNumber_Check(value.ptr()) && py::hasattr(value, "total_seconds"))
        number = value.attr("total_seconds")();
    if (!PyNumber_Check(number.ptr()) || PyBool_Check(number.ptr()))
        refuse_type(name, value, "a timedelta or seconds");
    double seconds = py::float_(number);
    if (!(seconds >= 0))
        refuse(name + "is negative, or not a number");
    return seconds;
}

py::tuple read_list(const Name &name, py::handle value) {
    if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr()))
        refuse_type(name, value, "a list");
    return adopt(PySequence_Tuple(value.ptr()));
}

py::tuple read_sequence(const Name &name, py::handle value) {
    if (!PySequence_Check(value.ptr()))
        refuse_type(name, value, "a sequence of integers");
    return adopt(PySequence_Tuple(value.ptr()));
}

py::tuple read_per_rank(const Name &name, py::handle value, int ranks) {
    py::tuple items = read_list(name, value);
    if (items.size() != size_t(ranks))
        refuse(name + ("has " + std::to_string(items.size()) + " entries, but there are " +
                       std::to_string(ranks) + " ranks"));
    return items;
}

std::pair<int, double> read_op(const Name &name, py::handle value) {
    static const py::handle attribute = PyUnicode_InternFromString("_encoded");
    py::object encoded = py::getattr(value, attribute, py::handle());
    if (!encoded)
        refuse_type(name, value, "a meshcomms.ReduceOp");
    return encoded.cast<std::pair<int, double>>();
}

std::string read_text(const Name &name, py::handle value) {
    if (!PyUnicode_Check(value.ptr()))
        refuse_type(name, value, "a str");
    std::string text =
        py::bytes(adopt(PyUnicode_AsEncodedString(value.ptr(), "utf-8", "backslashreplace")));
    if (text.find('\0') != std::string::npos)
        refuse(name + "holds a null character");
    return text;
}

} // namespace meshcomms::python
