/* Copies that cudaMemcpy cannot make. */
#ifndef NCCLX_KERNELS_COPIES_H
#define NCCLX_KERNELS_COPIES_H

#include "numbers.h"

/* An item is an element. */
NCCLX_LOGIC void ncclx_box_copy_item(const ncclx_box_copy *copy, size_t item) {
    ptrdiff_t to = copy->to.origin, from = copy->from.origin;
    size_t rest = copy->first + item;
    for (int d = copy->dimensions - 1; d >= 0; d--) {
        ptrdiff_t index = (ptrdiff_t)(d == 0 ? rest : rest % copy->extent[d]);
        rest = d == 0 ? 0 : rest / copy->extent[d];
        to += index * copy->to.strides[d];
        from += index * copy->from.strides[d];
    }
    char *target = (char *)copy->to.data + to;
    const char *source = (const char *)copy->from.data + from;
    if (copy->narrow) {
        float value = ncclx_float_of((uint32_t)ncclx_read(source, sizeof value));
        ncclx_write(target, sizeof(uint16_t), ncclx_narrow(NCCLX_BFLOAT16, value));
    } else {
        ncclx_move(target, source, copy->element);
    }
}

/* The bytes are kernel arguments, so a captured graph keeps them. An item is a byte. */
typedef struct ncclx_store {
    unsigned char *to;
    unsigned char value[32];
} ncclx_store;

NCCLX_LOGIC void ncclx_store_item(const ncclx_store *store, size_t item) {
    store->to[item] = store->value[item];
}

#endif
