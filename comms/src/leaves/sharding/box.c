#include "leaves/sharding/box.h"

#include <string.h>

mc_box mc_box_of(int dimensions, const mc_shard *shard) {
    mc_box box = {.dimensions = dimensions};
    memcpy(box.start, shard->start, sizeof box.start);
    memcpy(box.extent, shard->extent, sizeof box.extent);
    return box;
}

mc_box mc_box_within(const mc_box *box, const mc_shard *shard) {
    mc_box common = {.dimensions = box->dimensions};
    for (int d = 0; d < box->dimensions; d++) {
        common.start[d] = mc_max(box->start[d], shard->start[d]);
        common.extent[d] =
            mc_min(box->start[d] + box->extent[d], shard->start[d] + shard->extent[d]) -
            common.start[d];
    }
    return common;
}

mc_box mc_box_slab(const mc_box *box, size_t done, size_t most) {
    mc_box slab = *box;
    int cut = box->dimensions - 1;
    size_t inner = 1;
    while (cut > 0 && box->extent[cut] <= most / inner)
        inner *= box->extent[cut--];
    size_t rest = done / inner;
    for (int d = cut; d >= 0; d--) {
        size_t index = rest % box->extent[d];
        rest /= box->extent[d];
        slab.start[d] += index;
        slab.extent[d] = d == cut ? mc_min(box->extent[d] - index, most / inner) : 1;
    }
    return slab;
}

mc_box mc_box_stripe(const mc_box *box, size_t index, size_t count) {
    mc_box stripe = *box;
    int d = 0;
    while (box->extent[d] < count)
        d++;
    size_t length = box->extent[d] / count, longer = box->extent[d] % count;
    stripe.start[d] += index * length + mc_min(index, longer);
    stripe.extent[d] = length + (index < longer);
    return stripe;
}

mc_strbuf mc_shape_str(int dimensions, const size_t *shape) {
    mc_strbuf list = {""};
    for (int d = 0; d < dimensions; d++)
        list = mc_format("%s%s%zu", list.text, d ? ", " : "", shape[d]);
    return mc_format("(%s)", list.text);
}

mc_side mc_side_in_view(const mc_view *view, const mc_shard *shard, const mc_box *box) {
    mc_side side = {.data = view->data};
    for (int d = 0; d < box->dimensions; d++) {
        size_t index = box->start[d] - shard->start[d] + shard->local_start[d];
        side.strides[d] = view->strides[d];
        side.origin += (ptrdiff_t)index * view->strides[d];
    }
    return side;
}

mc_side mc_side_packed(void *data, const mc_box *box, size_t element, size_t first) {
    mc_side side = {.data = data, .origin = -(ptrdiff_t)(first * element)};
    size_t stride = element;
    for (int d = box->dimensions - 1; d >= 0; d--) {
        side.strides[d] = (ptrdiff_t)stride;
        stride *= box->extent[d];
    }
    return side;
}

/* Unsigned, since one stride past the end of a view need not fit. */
static bool continues(ptrdiff_t outer, ptrdiff_t inner, size_t extent) {
    return (size_t)outer == (size_t)inner * extent;
}

mc_walk mc_walk_of(const mc_box *box, size_t element, mc_side to, mc_side from) {
    mc_walk walk = {.element = element, .extent = {1}, .to = to, .from = from};
    walk.to.strides[0] = walk.from.strides[0] = (ptrdiff_t)element;
    int last = -1;
    for (int d = 0; d < box->dimensions; d++) {
        size_t extent = box->extent[d];
        if (extent == 1)
            continue;
        if (last >= 0 && continues(walk.to.strides[last], to.strides[d], extent) &&
            continues(walk.from.strides[last], from.strides[d], extent))
            walk.extent[last] *= extent;
        else
            walk.extent[++last] = extent;
        walk.to.strides[last] = to.strides[d];
        walk.from.strides[last] = from.strides[d];
    }
    walk.dimensions = last < 0 ? 1 : last + 1;
    return walk;
}

/* Inlined for each size, so that an element is one load and one store. */
static inline __attribute__((always_inline)) void copy_spaced(char *to, ptrdiff_t to_stride,
                                                              const char *from,
                                                              ptrdiff_t from_stride, size_t count,
                                                              size_t element) {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, element);
}

static void copy_row(const mc_walk *walk, char *to, const char *from, size_t count) {
    ptrdiff_t to_stride = walk->to.strides[walk->dimensions - 1];
    ptrdiff_t from_stride = walk->from.strides[walk->dimensions - 1];
    if (mc_walk_has_runs(walk))
        memcpy(to, from, count * walk->element);
    else if (walk->element == 1)
        copy_spaced(to, to_stride, from, from_stride, count, 1);
    else if (walk->element == 2)
        copy_spaced(to, to_stride, from, from_stride, count, 2);
    else if (walk->element == 4)
        copy_spaced(to, to_stride, from, from_stride, count, 4);
    else
        copy_spaced(to, to_stride, from, from_stride, count, 8);
}

void mc_walk_copy(const mc_walk *walk, size_t first, size_t count) {
    if (!count)
        return;
    int inner = walk->dimensions - 1;
    size_t index[MC_MAX_DIMENSIONS] = {0};
    for (int d = inner; d >= 0; d--) {
        index[d] = first % walk->extent[d];
        first /= walk->extent[d];
    }
    while (count) {
        ptrdiff_t to = walk->to.origin, from = walk->from.origin;
        for (int d = 0; d <= inner; d++) {
            to += (ptrdiff_t)index[d] * walk->to.strides[d];
            from += (ptrdiff_t)index[d] * walk->from.strides[d];
        }
        size_t length = mc_min(count, walk->extent[inner] - index[inner]);
        copy_row(walk, walk->to.data + to, walk->from.data + from, length);
        count -= length;
        index[inner] = 0;
        for (int d = inner - 1; d >= 0 && ++index[d] == walk->extent[d]; d--)
            index[d] = 0;
    }
}
