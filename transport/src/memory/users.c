/* Searching the pending calls for a buffer. */
#include "memory/users.h"

#include "core/core.h"

/* `wanted` names a registration, or else bytes. */
static bool matches(const rt_view *view, const rt_view *wanted) {
    if (wanted->memory)
        return view->memory == wanted->memory;
    uintptr_t start = (uintptr_t)view->data, first = (uintptr_t)wanted->data;
    return view->bytes &&
           (start < first ? first - start < view->bytes : start - first < wanted->bytes);
}

static bool has_call_on(const rt_transport *transport, const void *wanted) {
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

bool rt_calls_use_bytes(const void *data, size_t bytes) {
    return rt_service_any(has_call_on, &(rt_view){(void *)data, bytes, NULL});
}

bool rt_calls_use_registration(const rt_memory *memory) {
    return rt_service_any(has_call_on, &(rt_view){NULL, 0, (rt_memory *)memory});
}
