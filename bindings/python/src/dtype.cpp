#include "dtype.hpp"

#include <algorithm>
#include <cstring>

namespace meshcomms::python {

const std::array<Dtype, 18> DTYPES = {{
    {"float32", MC_FLOAT32, 1, dlpack::FLOAT, "f"},
    {"float64", MC_FLOAT64, 1, dlpack::FLOAT, "d"},
    {"float16", MC_FLOAT16, 1, dlpack::FLOAT, "e"},
    {"bfloat16", MC_BFLOAT16, 1, dlpack::BFLOAT, nullptr},
    {"float8_e4m3fn", MC_FLOAT8_E4M3, 1, dlpack::FLOAT8_E4M3FN, nullptr},
    {"float8_e5m2", MC_FLOAT8_E5M2, 1, dlpack::FLOAT8_E5M2, nullptr},
    {"bool", MC_BOOL, 1, dlpack::BOOL, "?"},
    {"int8", MC_INT8, 1, dlpack::INT, "b"},
    {"uint8", MC_UINT8, 1, dlpack::UINT, "B"},
    {"int16", MC_INT16, 1, dlpack::INT, "h"},
    {"uint16", MC_UINT16, 1, dlpack::UINT, "H"},
    {"int32", MC_INT32, 1, dlpack::INT, "i"},
    {"uint32", MC_UINT32, 1, dlpack::UINT, "I"},
    {"int64", MC_INT64, 1, dlpack::INT, "q"},
    {"uint64", MC_UINT64, 1, dlpack::UINT, "Q"},
    {"complex32", MC_FLOAT16, 2, dlpack::COMPLEX, nullptr},
    {"complex64", MC_FLOAT32, 2, dlpack::COMPLEX, "Zf"},
    {"complex128", MC_FLOAT64, 2, dlpack::COMPLEX, "Zd"},
}};

std::string Dtype::text() const {
    return is_opaque() ? "an unknown type of " + std::to_string(parts) + " bytes" : name;
}

Dtype opaque_dtype(size_t bytes) {
    return {"", MC_UINT8, bytes, dlpack::HANDLE, nullptr};
}

Dtype dtype_numbered(long number) {
    return number >= 0 ? DTYPES.at(number) : opaque_dtype(-number);
}

Dtype dtype_of(mc_type type) {
    return *std::find_if(DTYPES.begin(), DTYPES.end(),
                         [&](const Dtype &dtype) { return dtype.type == type; });
}

Dtype dtype_from_dlpack(uint8_t code, size_t bytes) {
    for (const Dtype &dtype : DTYPES)
        if (dtype.code == code && dtype.bytes() == bytes)
            return dtype;
    return opaque_dtype(bytes);
}

static dlpack::Code code_of(const char *format) {
    bool is_complex = *format == 'Z';
    const char *letter = format + is_complex;
    if (!letter[0] || letter[1])
        return dlpack::HANDLE;
    if (std::strchr("efd", *letter))
        return is_complex ? dlpack::COMPLEX : dlpack::FLOAT;
    if (std::strchr("bhilqn", *letter))
        return dlpack::INT;
    if (std::strchr("BHILQNc", *letter))
        return dlpack::UINT;
    return *letter == '?' ? dlpack::BOOL : dlpack::HANDLE;
}

Dtype dtype_from_format(const char *format, size_t bytes) {
    const char *native_orders = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? "@=<" : "@=>!";
    return dtype_from_dlpack(code_of(format + std::strspn(format, native_orders)), bytes);
}

bool holds_objects(const char *format) {
    for (bool in_field_name = false; *format; format++) {
        in_field_name ^= *format == ':';
        if (*format == 'O' && !in_field_name)
            return true;
    }
    return false;
}

} // namespace meshcomms::python
