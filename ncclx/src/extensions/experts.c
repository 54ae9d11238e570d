/* Dispatch and combine, for a mixture of experts. */
#include "padded.h"
#include "steps.h"

static bool is_readable(const ncclxRoute *route) {
    if (!route || route->size < sizeof *route || route->size > 4096)
        return false;
    for (size_t i = sizeof *route; i < route->size; i++)
        if (((const char *)route)[i])
            return false;
    return true;
}

static ncclResult_t refuse_route(const char *who) {
    return ncclx_fail(who, ncclxCauseArgument,
                      "route must start with its size, and set no field that this library lacks");
}

/* Checks what both directions share, and gives the bytes in a row. */
static size_t check_route(ncclx_call *call, const ncclxRoute *route, size_t size,
                          ncclx_buffer output) {
    size_t ranks = (size_t)call->size;
    ncclx_buffer lists[] = {ncclx_input(call, "indices", route->indices, route->indexCount, 8),
                            ncclx_input(call, "sendcounts", route->sendcounts, ranks, 8),
                            ncclx_output(call, "recvcounts", route->recvcounts, ranks, 8)};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        ncclx_require_apart(call, lists[i], output);
    ncclx_require_apart(call, lists[0], lists[2]);
    ncclx_require_apart(call, lists[1], lists[2]);
    ncclx_require(call, route->rowLength > 0, "rowLength must be at least 1");
    return ncclx_times(call, "a row", route->rowLength, size);
}

ncclResult_t ncclxDispatch(const void *tokens, void *experts, const ncclxRoute *route,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    if (!is_readable(route))
        return refuse_route(__func__);
    ncclx_call call;
    ncclx_begin(&call, __func__, comm, stream, 0);
    size_t size = ncclx_size_of(ncclx_type_of(&call, datatype));
    size_t held = ncclx_times(&call, "tokens", route->tokenRows, route->rowLength);
    size_t room = ncclx_times(&call, "experts", route->expertRows, route->rowLength);
    ncclx_buffer from = ncclx_input(&call, "tokens", tokens, held, size);
    ncclx_buffer to = ncclx_output(&call, "experts", experts, room, size);
    ncclx_require_apart(&call, from, to);
    ncclx_padded all = {.from = tokens,
                        .to = experts,
                        .send_counts = route->sendcounts,
                        .picks = route->indices, /* if NULL, only counts of 0 pass */
                        .learned = route->recvcounts,
                        .row_bytes = check_route(&call, route, size, to),
                        .max_rows = route->maxRows,
                        .send_rows = route->indexCount,
                        .from_rows = route->tokenRows,
                        .recv_rows = route->expertRows,
                        .alarm.caller = NCCLX_IN_DISPATCH};
    if (ncclx_trade_slots(&call, &all))
        ncclx_unpack_slots(&call, &all);
    return ncclx_end(&call);
}

static void sum_copies(ncclx_call *call, const ncclx_padded *all) {
    if (all->to_rows > 0)
        NCCLX_CUDA(call, cudaMemsetAsync, all->copy_counts, 0, all->to_rows * sizeof(unsigned),
                   call->stream);
    ncclx_launch(call, ncclx_list_copies_kernel, all, (size_t)call->size * all->max_rows);
    ncclx_launch(call, ncclx_sort_copies_kernel, all, all->to_rows);
    ncclx_launch(call, ncclx_sum_copies_kernel, all, all->to_rows * all->row_pieces.value);
}

ncclResult_t ncclxCombine(const void *experts, void *tokens, const float *weights,
                          const ncclxRoute *route, ncclDataType_t datatype, ncclComm_t comm,
                          cudaStream_t stream) {
    if (!is_readable(route))
        return refuse_route(__func__);
    ncclx_call call;
    ncclx_begin(&call, __func__, comm, stream, 0);
    ncclx_type type = ncclx_type_of(&call, datatype);
    ncclx_require(&call, ncclx_is_floating(type), "the datatype must be a floating one");
    ncclx_require(&call, route->maxCopies >= 1 && route->maxCopies <= NCCLX_MAX_COPIES,
                  "maxCopies is %zu, but must be 1 to %d", route->maxCopies, NCCLX_MAX_COPIES);
    size_t size = ncclx_size_of(type);
    size_t held = ncclx_times(&call, "experts", route->expertRows, route->rowLength);
    size_t elements = ncclx_times(&call, "tokens", route->tokenRows, route->rowLength);
    ncclx_buffer from = ncclx_input(&call, "experts", experts, held, size);
    ncclx_buffer to = ncclx_output(&call, "tokens", tokens, elements, size);
    ncclx_require_apart(&call, from, to);
    ncclx_require_apart(
        &call, ncclx_input(&call, "weights", weights, weights ? route->indexCount : 0, 4), to);
    ncclx_padded all = {.from = experts,
                        .to = tokens,
                        .send_counts = route->recvcounts,
                        .expected = route->sendcounts,
                        .row_bytes = check_route(&call, route, size, to),
                        .max_rows = route->maxRows,
                        .send_rows = route->expertRows,
                        .recv_rows = route->indexCount,
                        .alarm.caller = NCCLX_IN_COMBINE,
                        .targets = route->indices,
                        .weights = weights,
                        .to_rows = route->tokenRows,
                        .max_copies = route->maxCopies,
                        .type = type};
    if (ncclx_trade_slots(&call, &all))
        sum_copies(&call, &all);
    return ncclx_end(&call);
}
