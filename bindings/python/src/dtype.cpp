#include "dtype.hpp"

#include <algorithm>
#include <cstring>

namespace meshcomms::python {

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
