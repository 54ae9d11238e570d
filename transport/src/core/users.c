/* Refusing to free or deregister memory that a pending call uses. The calls are searched then, so
 * that a call itself pays nothing. */
#include "core/core.h"
#include "memory/alloc.h"

static _Atomic rt_free_guard free_guard;

/* `wanted` names a registration, or else bytes. */
static bool matches(const rt_view *view, const rt_view *wanted) {
    if (wanted->memory)
        return view->memory == wanted->memory;
    uintptr_t start = (uintptr_t)view->data, first = (uintptr_t)wanted->data;
    return view->bytes &&
           (start < first ? first - start < view->bytes : start - first < wanted->bytes);
}

static bool has_call_on(rt_transport *transport, const void *wanted) {
    for (rt_list *at = transport->pending.next; at != &transport->pending; at = at->next) {
        const rt_request *request = RT_CONTAINER(at, rt_request, node);
        if (matches(&request->view, wanted))
            return true;
        for (size_t i = 0; i < request->transfer.count; i++)
            if (matches(&request->transfer.pieces[i].local, wanted))
                return true;
    }
    return false;
}

bool rt_calls_use_registration(const rt_memory *memory) {
    return rt_service_any(has_call_on, &(rt_view){NULL, 0, (rt_memory *)memory});
}

static rt_status check_unused(const void *buffer, size_t bytes, bool may_free) {
    bool is_used = rt_service_any(has_call_on, &(rt_view){(void *)buffer, bytes, NULL});
    rt_free_guard guard = free_guard;
    rt_status status = guard ? guard(buffer, bytes, may_free && !is_used) : RT_OK;
    if (status != RT_OK || !is_used)
        return status;
    return rt_fail(RT_INVALID_ARGUMENT,
                   "cannot free %p: a pending call uses it; wait for that first", buffer);
}

void rt_set_free_guard(rt_free_guard guard) {
    free_guard = guard;
}

rt_status rt_free(void *buffer) {
    return rt_buffer_free(buffer, check_unused);
}
