// The types of elements, as the library, DLPack and the buffer protocol know them.
#pragma once

#include "dlpack.hpp"

#include <meshcomms/comms.h>

#include <array>
#include <string>

namespace meshcomms::python {

struct Dtype {
    const char *name; // torch's
    mc_type type;
    size_t parts; // of `type` in one element
    dlpack::Code code;
    const char *format; // the struct module's, if it has one

    size_t bytes() const { return parts * mc_type_size(type); }
    bool is_opaque() const { return code == dlpack::HANDLE; }
    bool operator==(const Dtype &other) const {
        return type == other.type && parts == other.parts && code == other.code;
    }
    std::string text() const;
};

extern const std::array<Dtype, 18> DTYPES;

// A type that the library cannot reduce. It moves as bytes.
Dtype opaque_dtype(size_t bytes);

// From an index of DTYPES, or minus the size of a type that is not there.
Dtype dtype_numbered(long number);

Dtype dtype_of(mc_type type);
Dtype dtype_from_dlpack(uint8_t code, size_t bytes);
Dtype dtype_from_format(const char *format, size_t bytes);

// Whether elements of this format are, or hold, references to Python objects.
bool holds_objects(const char *format);

} // namespace meshcomms::python
