#include "elements.h"

#include "cast.h"
#include "leaves/util/blocks.h"

#include <string.h>

#define PLAIN_ELEMENT(id, name, kind, size_log2, largest, torch, safetensors)                      \
    [MC_##id] = {torch, safetensors, .type = MC_##id},

static const mc_element elements[] = {
    /* clang-format off */
    MC_EACH_TYPE(PLAIN_ELEMENT)
    {"complex32", NULL, MC_FLOAT16, .is_complex = true},
    {"complex64", "C64", MC_FLOAT32, .is_complex = true},
    {"complex128", NULL, MC_FLOAT64, .is_complex = true},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", MC_UINT8, .format = {3, 8, 0x80, 0x7f, 0x80, 0}},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", MC_UINT8, .format = {2, 16, 0x80, 0x7f, 0x80, 0}},
    {"float8_e8m0fnu", "F8_E8M0", MC_UINT8, .format = {0, 127, 0, 0xfe, 0xff, 0}},
    {"float8_e5m3fnu", NULL, MC_UINT8, .format = {3, 15, 0, 0xfe, 0xff, 0}},
    /* These six have the names that ml_dtypes gives them. */
    {"float8_e4m3b11fnuz", NULL, MC_UINT8, .format = {3, 11, 0x80, 0x7f, 0x80, 0}},
    {"float8_e4m3", NULL, MC_UINT8, .format = {3, 7, 0x80, 0x77, 0x7c, 0x78}},
    {"float8_e3m4", NULL, MC_UINT8, .format = {4, 3, 0x80, 0x6f, 0x78, 0x70}},
    {"float6_e2m3fn", NULL, MC_UINT8, .format = {3, 1, 0x20, 0x1f, 0, 0}},
    {"float6_e3m2fn", NULL, MC_UINT8, .format = {2, 3, 0x20, 0x1f, 0, 0}},
    {"float4_e2m1fn", NULL, MC_UINT8, .format = {1, 1, 0x08, 0x07, 0, 0}},
    {"float4_e2m1fn_x2", "F4", MC_UINT8, .packed_bits = 4},
    {"float6_e2m3_packed", "F6_E2M3", MC_UINT8, .packed_bits = 6},
    {"float6_e3m2_packed", "F6_E3M2", MC_UINT8, .packed_bits = 6},
    /* clang-format on */
};

static const mc_element *const elements_end = elements + sizeof elements / sizeof *elements;

const mc_element *mc_element_of(mc_type type, const char *name) {
    if (!name)
        return &elements[type];
    for (const mc_element *each = elements; each < elements_end; each++)
        if (each->type == type && strcmp(each->name, name) == 0)
            return each;
    return NULL;
}

const mc_element *mc_element_of_dtype(const char *dtype) {
    for (const mc_element *each = elements; each < elements_end; each++)
        if (each->dtype && strcmp(each->dtype, dtype) == 0)
            return each;
    return NULL;
}

const char *mc_element_unless_plain(mc_type type, const char *name) {
    return name && strcmp(name, elements[type].name) != 0 ? name : NULL;
}

/* ---- What fits what ---- */

static const char *name_of(mc_element_type type) {
    return type.element ? type.element : elements[type.type].name;
}

mc_strbuf mc_element_str(mc_element_type type) {
    return mc_element_of(type.type, type.element) ? mc_format("%s", name_of(type))
                                                  : mc_quote(type.element);
}

static bool is_floating(const mc_element *element) {
    return element && (mc_can_cast(element->type) || element->format.bias);
}

mc_status mc_choose_cast(mc_element_type from, mc_element_type to, bool may_cast, const char *verb,
                         mc_element_cast *cast) {
    *cast = (mc_element_cast){0};
    if (from.type == to.type && (!to.element || strcmp(name_of(from), to.element) == 0))
        return MC_OK;
    mc_element_cast found = {mc_element_of(from.type, from.element),
                             mc_element_of(to.type, to.element)};
    bool can_cast = is_floating(found.from) && is_floating(found.to) &&
                    (!to.element || found.from->is_complex == found.to->is_complex);
    if (!can_cast || !may_cast)
        return mc_fail(MC_MISMATCH, "it is %s as %s, not %s (%s)", verb, mc_element_str(from).text,
                       mc_element_str(to).text,
                       can_cast ? "ask for a cast" : "there is no cast between these");
    *cast = found;
    return MC_OK;
}

/* ---- One-byte floats, to and from a double's bits. Integer arithmetic ignores the rounding mode
 * ---- */

#define DOUBLE_MANTISSA 52
#define DOUBLE_BIAS 1023
#define DOUBLE_ONE (UINT64_C(1) << DOUBLE_MANTISSA)
#define DOUBLE_INFINITY (UINT64_C(0x7ff) << DOUBLE_MANTISSA)
#define DOUBLE_SIGN (UINT64_C(1) << 63)

static uint64_t widen(const mc_byte_float *format, uint8_t byte) {
    int bits = format->mantissa_bits, code = byte & (format->sign - 1);
    uint64_t sign = byte & format->sign ? DOUBLE_SIGN : 0;
    if (code > format->largest || (byte && byte == format->nan))
        return code && code == format->infinity ? sign | DOUBLE_INFINITY
                                                : DOUBLE_INFINITY | DOUBLE_ONE >> 1;
    /* Without a mantissa it is a power of two, and has no zero. */
    if (bits && !code)
        return sign;
    int exponent = code >> bits, mantissa = code & ((1 << bits) - 1);
    if (bits && !exponent)
        for (exponent = 1; mantissa < 1 << bits; exponent--)
            mantissa *= 2;
    return sign | (uint64_t)(exponent - format->bias + DOUBLE_BIAS) << DOUBLE_MANTISSA |
           ((uint64_t)mantissa << (DOUBLE_MANTISSA - bits)) % DOUBLE_ONE;
}

static uint8_t narrow(const mc_byte_float *format, uint64_t wide) {
    uint64_t magnitude = wide & ~DOUBLE_SIGN, significand = wide % DOUBLE_ONE + DOUBLE_ONE;
    if (magnitude > DOUBLE_INFINITY)
        return format->nan;
    int bits = format->mantissa_bits;
    int exponent = (int)(magnitude >> DOUBLE_MANTISSA) - DOUBLE_BIAS + format->bias;
    int shift = DOUBLE_MANTISSA - bits + (exponent < 1 ? 1 - exponent : 0);
    uint64_t code = 0;
    if (!bits) {
        exponent += significand >= DOUBLE_ONE + DOUBLE_ONE / 2;
        code = exponent < 0 ? 0 : (uint64_t)exponent;
    } else if (shift <= DOUBLE_MANTISSA + 1) {
        code = (significand + (UINT64_C(1) << shift) / 2 - 1 + (significand >> shift & 1)) >> shift;
        code += (uint64_t)(exponent < 1 ? 0 : exponent - 1) << bits;
    }
    code = mc_min(code, format->infinity ? format->infinity : format->largest);
    bool is_signed = wide & DOUBLE_SIGN && (code || format->nan != format->sign);
    return (uint8_t)(code | (is_signed ? format->sign : 0));
}

void mc_cast_elements(const mc_kernels *kernels, mc_element_cast cast, void *to, const void *from,
                      size_t count) {
    const mc_element *source = cast.from, *target = cast.to;
    if (!source->format.bias && !target->format.bias) {
        mc_cast(kernels, to, target->type, from, source->type, count);
        return;
    }
    uint64_t wide[512];
    for (size_t done = 0, length; done < count; done += length) {
        length = mc_min(count - done, sizeof wide / sizeof *wide);
        const uint8_t *in = (const uint8_t *)from + done * mc_type_size(source->type);
        uint8_t *out = (uint8_t *)to + done * mc_type_size(target->type);
        if (source->format.bias)
            for (size_t i = 0; i < length; i++)
                wide[i] = widen(&source->format, in[i]);
        else
            mc_cast(kernels, wide, MC_FLOAT64, in, source->type, length);
        if (target->format.bias)
            for (size_t i = 0; i < length; i++)
                out[i] = narrow(&target->format, wide[i]);
        else
            mc_cast(kernels, out, target->type, wide, MC_FLOAT64, length);
    }
}
