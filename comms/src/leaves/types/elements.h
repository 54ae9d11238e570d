/* The types of elements that are stored and published: every mc_type, and those that mc_traits
 * name.
 */
#ifndef MC_LEAVES_TYPES_ELEMENTS_H
#define MC_LEAVES_TYPES_ELEMENTS_H

#include "leaves/kernels/kernels.h"
#include "leaves/util/error.h"

/* The format of a one-byte float. A bit pattern of 0 means that the format has no such value. */
typedef struct mc_byte_float {
    uint8_t mantissa_bits, bias;
    uint8_t sign, largest, nan, infinity;
} mc_byte_float;

typedef struct mc_element {
    const char *name;     /* torch's */
    const char *dtype;    /* safetensors'; NULL if it has none */
    mc_type type;         /* that holds its bits */
    bool is_complex;      /* an array of it has a last dimension of 2 */
    int packed_bits;      /* of one of safetensors' elements, if they are less than a byte */
    mc_byte_float format; /* all 0 unless it is such a float, and the kernels do not know it */
} mc_element;

/* With a NULL `name`, the type's own. NULL for a name that the library does not know. */
const mc_element *mc_element_of(mc_type type, const char *name);
const mc_element *mc_element_of_dtype(const char *dtype);

/* NULL if the name is NULL or the type's own; otherwise the name. */
const char *mc_element_unless_plain(mc_type type, const char *name);

/* Both are NULL where the bits are copied. */
typedef struct mc_element_cast {
    const mc_element *from, *to;
} mc_element_cast;

/* A type, with the `element` of its traits. */
typedef struct mc_element_type {
    mc_type type;
    const char *element;
} mc_element_type;

mc_strbuf mc_element_str(mc_element_type type);

/* MC_MISMATCH unless an array of type `from` can be read as `to`. The message says "it is VERB
 * as". */
mc_status mc_choose_cast(mc_element_type from, mc_element_type to, bool may_cast, const char *verb,
                         mc_element_cast *cast);

/* As mc_cast. `count` is in the mc_types that hold the elements. */
void mc_cast_elements(const mc_kernels *kernels, mc_element_cast cast, void *to, const void *from,
                      size_t count);

#endif
