// Reads plain arguments, with errors that name them.
#pragma once

#include "errors.hpp"

namespace meshcomms::python {

// An argument's name, for errors only: nothing is formatted until one occurs.
struct Name {
    const char *function;
    const char *argument;
    Py_ssize_t index = -1; // within a list

    Name at(size_t position) const { return {function, argument, Py_ssize_t(position)}; }
    // Such as "all_gather: tensor_list[2] " and then `problem`.
    std::string operator+(const std::string &problem) const;
};

[[noreturn]] void refuse_type(const Name &name, py::handle value, const char *expected);

size_t read_size(const Name &name, py::handle value);
int read_rank(const Name &name, py::handle value);
bool read_flag(const Name &name, py::handle value);

// Seconds, from a number or a timedelta. None gives 0, which to the libraries means the default.
double read_timeout(const char *function, py::handle value);

// A copy of a list or tuple, which other threads then cannot change.
py::tuple read_list(const Name &name, py::handle value);
// The same, of any sequence of integers, such as an array.
py::tuple read_sequence(const Name &name, py::handle value);
// A list with an entry for each rank.
py::tuple read_per_rank(const Name &name, py::handle value, int ranks);

// The mc_op of a ReduceOp, and its factor.
std::pair<int, double> read_op(const Name &name, py::handle value);

// Text for C: a str with no null character.
std::string read_text(const Name &name, py::handle value);

} // namespace meshcomms::python
