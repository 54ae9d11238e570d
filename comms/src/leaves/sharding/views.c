#include "leaves/sharding/views.h"

#include <string.h>

#define REFUSE(...) mc_fail(MC_INVALID_ARGUMENT, __VA_ARGS__)

mc_view mc_view_dense(void *data, mc_type type, int dimensions, const size_t *shape) {
    /* A bad number of dimensions stays in the view, to be refused where that is used. */
    mc_view view = {
        .data = data, .type = type, .dimensions = dimensions && !shape ? -1 : dimensions};
    size_t stride = mc_type_size(type);
    for (int d = view.dimensions - 1; d >= 0 && dimensions <= MC_MAX_DIMENSIONS; d--) {
        view.shape[d] = shape[d];
        view.strides[d] = (ptrdiff_t)stride;
        stride *= shape[d];
    }
    return view;
}

bool mc_view_range(const mc_view *view, uintptr_t *first, uintptr_t *end) {
    *first = *end = (uintptr_t)view->data;
    if (!mc_volume(view->dimensions, view->shape))
        return true;
    bool overflows = __builtin_add_overflow(*end, mc_type_size(view->type), end);
    for (int d = 0; d < view->dimensions; d++) {
        ptrdiff_t reach = 0;
        overflows |= __builtin_mul_overflow(view->strides[d], view->shape[d] - 1, &reach);
        uintptr_t *moved = reach < 0 ? first : end;
        overflows |= __builtin_add_overflow(*moved, reach, moved);
    }
    return !overflows && *end - *first <= PTRDIFF_MAX;
}

static mc_status check_view(const mc_view *view, int dimensions, const size_t *shape, mc_type type,
                            mc_use use) {
    const char *side = use == MC_WRITTEN ? "output" : "input";
    if (view->dimensions < 0 || view->dimensions > MC_MAX_DIMENSIONS)
        return REFUSE("the local %s has %d dimensions, not %d", side, view->dimensions, dimensions);
    if (view->dimensions != dimensions ||
        memcmp(view->shape, shape, (size_t)dimensions * sizeof *shape) != 0)
        return REFUSE("the local %s has shape %s, but this rank's shard has shape %s", side,
                      mc_shape_str(view->dimensions, view->shape).text,
                      mc_shape_str(dimensions, shape).text);
    if (view->type != type &&
        !(use == MC_READ_AND_CAST && view->type == MC_FLOAT32 && type == MC_BFLOAT16))
        return REFUSE("the local %s has type %s, not %s", side, mc_type_name(view->type),
                      mc_type_name(type));
    if (!mc_volume(dimensions, shape))
        return MC_OK;
    uintptr_t first, end;
    if (!view->data)
        return REFUSE("the local %s's data is NULL", side);
    if (!mc_view_range(view, &first, &end))
        return REFUSE("the local %s's strides overflow the address space", side);
    for (int d = 0; d < dimensions && use == MC_WRITTEN; d++)
        if (shape[d] > 1 && view->strides[d] == 0)
            return REFUSE("the local output has a stride of 0 in dimension %d", d);
    if (use == MC_WRITTEN && end - first < mc_volume(dimensions, shape) * mc_type_size(type))
        return REFUSE("the local output's strides make its elements overlap");
    return MC_OK;
}

mc_status mc_check_local(const mc_sharding *sharding, int rank, mc_type type, const mc_local *local,
                         mc_use use) {
    size_t first = mc_first_shard(sharding, rank), end = mc_first_shard(sharding, rank + 1);
    if (first == end)
        return MC_OK;
    size_t parts = sharding->shards[end - 1].part + 1;
    size_t given = local && local->parts ? local->count : 0;
    if (given != parts)
        return REFUSE("%zu local %s given, but this rank's shards make %zu", given,
                      use == MC_WRITTEN ? "outputs are" : "inputs are", parts);
    for (size_t part = 0; part < parts; part++) {
        size_t shape[MC_MAX_DIMENSIONS];
        first = mc_part_shape(sharding, first, shape);
        if (check_view(&local->parts[part], sharding->dimensions, shape, type, use) != MC_OK)
            return parts > 1 ? REFUSE("part %zu: %s", part, rt_last_error()) : MC_INVALID_ARGUMENT;
    }
    return MC_OK;
}

bool mc_locals_overlap(const mc_local *one, const mc_local *other) {
    for (size_t i = 0; i < one->count; i++) {
        uintptr_t first, end, other_first, other_end;
        mc_view_range(&one->parts[i], &first, &end);
        for (size_t j = 0; j < other->count && first < end; j++) {
            mc_view_range(&other->parts[j], &other_first, &other_end);
            if (other_first < other_end && first < other_end && other_first < end)
                return true;
        }
    }
    return false;
}

bool mc_locals_are_same(const mc_local *one, const mc_local *other) {
    bool are_same = true;
    for (size_t i = 0; i < one->count; i++) {
        const mc_view *x = &one->parts[i], *y = &other->parts[i];
        if (!mc_volume(x->dimensions, x->shape))
            continue;
        are_same &= x->data == y->data && x->type == y->type;
        for (int d = 0; d < x->dimensions; d++)
            are_same &= x->shape[d] == 1 || x->strides[d] == y->strides[d];
    }
    return are_same;
}
