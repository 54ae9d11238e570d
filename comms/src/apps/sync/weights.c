#include "apps/sync/weights.h"

#include <stdlib.h>
#include <string.h>

static int by_weight_name(const void *a, const void *b, void *weights) {
    const mc_weight *all = weights;
    return strcmp(all[*(const size_t *)a].name, all[*(const size_t *)b].name);
}

mc_status mc_check_weights(const mc_weight *weights, const mc_traits *traits, size_t count,
                           size_t **by_name) {
    if (count && !weights)
        return mc_fail(MC_INVALID_ARGUMENT, "weights is NULL");
    size_t *order = *by_name = calloc(mc_max(count, 1), sizeof *order);
    if (!order)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for %zu weights", count);
    for (size_t i = 0; i < count; i++) {
        const char *name = weights[i].name;
        if (!name || !*name || strnlen(name, MC_MAX_ARRAY_NAME + 1) > MC_MAX_ARRAY_NAME)
            return mc_fail(MC_INVALID_ARGUMENT, "weight %zu needs a name of 1 to %d bytes", i,
                           MC_MAX_ARRAY_NAME);
        if (mc_check_array(weights[i].type, weights[i].sharding, traits ? &traits[i] : NULL) !=
            MC_OK)
            return mc_about(MC_INVALID_ARGUMENT, mc_array_str(name, i));
        order[i] = i;
    }
    qsort_r(order, count, sizeof *order, by_weight_name, (void *)weights);
    for (size_t i = 1; i < count; i++)
        if (by_weight_name(&order[i - 1], &order[i], (void *)weights) == 0)
            return mc_fail(MC_INVALID_ARGUMENT, "%s is listed twice",
                           mc_array_str(weights[order[i]].name, 0).text);
    return MC_OK;
}
