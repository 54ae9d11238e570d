// The types of elements, as the library, NCCL, DLPack and the buffer protocol know them.
#pragma once

#include "dlpack.hpp"

#include <meshcomms/comms.h>
#include <meshcomms/ncclx.h>

#include <array>
#include <optional>
#include <string>

namespace meshcomms::python {

struct Dtype {
    const char *name; // torch's
    mc_type type;
    size_t parts; // of `type` in one element
    dlpack::Code code;
    const char *format; // the struct module's, if it has one
    std::optional<ncclDataType_t> nccl{};

    size_t bytes() const { return parts * mc_type_size(type); }
    bool is_opaque() const { return code == dlpack::HANDLE; }
    bool operator==(const Dtype &other) const {
        return type == other.type && parts == other.parts && code == other.code;
    }
    std::string text() const;
};

// The only table of types in the bindings: Python and the PyTorch backend read it from the module.
inline constexpr std::array DTYPES = {
    Dtype{"float32", MC_FLOAT32, 1, dlpack::FLOAT, "f", ncclFloat32},
    Dtype{"float64", MC_FLOAT64, 1, dlpack::FLOAT, "d", ncclFloat64},
    Dtype{"float16", MC_FLOAT16, 1, dlpack::FLOAT, "e", ncclFloat16},
    Dtype{"bfloat16", MC_BFLOAT16, 1, dlpack::BFLOAT, nullptr, ncclBfloat16},
    Dtype{"float8_e4m3fn", MC_FLOAT8_E4M3, 1, dlpack::FLOAT8_E4M3FN, nullptr, ncclFloat8e4m3},
    Dtype{"float8_e5m2", MC_FLOAT8_E5M2, 1, dlpack::FLOAT8_E5M2, nullptr, ncclFloat8e5m2},
    Dtype{"bool", MC_BOOL, 1, dlpack::BOOL, "?"},
    Dtype{"int8", MC_INT8, 1, dlpack::INT, "b", ncclInt8},
    Dtype{"uint8", MC_UINT8, 1, dlpack::UINT, "B", ncclUint8},
    Dtype{"int16", MC_INT16, 1, dlpack::INT, "h"},
    Dtype{"uint16", MC_UINT16, 1, dlpack::UINT, "H"},
    Dtype{"int32", MC_INT32, 1, dlpack::INT, "i", ncclInt32},
    Dtype{"uint32", MC_UINT32, 1, dlpack::UINT, "I", ncclUint32},
    Dtype{"int64", MC_INT64, 1, dlpack::INT, "q", ncclInt64},
    Dtype{"uint64", MC_UINT64, 1, dlpack::UINT, "Q", ncclUint64},
    Dtype{"complex32", MC_FLOAT16, 2, dlpack::COMPLEX, nullptr},
    Dtype{"complex64", MC_FLOAT32, 2, dlpack::COMPLEX, "Zf"},
    Dtype{"complex128", MC_FLOAT64, 2, dlpack::COMPLEX, "Zd"},
};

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
