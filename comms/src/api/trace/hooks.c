#include "api/trace/hooks.h"

#include "core/submit.h"
#include "leaves/types/types.h"
#include "ops/device/device.h"

#include <inttypes.h>
#include <stdlib.h>

#define BUILTIN_ID 0

typedef struct hook {
    rt_list node;
    atomic_uint references; /* the list's, and one for each call that has still to run it */
    uint64_t id;
    bool was_told_broken;
    mc_hooks functions;
} hook;

/* The communicators whose hooks this thread is inside, innermost first. */
typedef struct hook_frame {
    const mc_comm *comm;
    const struct hook_frame *outer;
} hook_frame;

static _Thread_local const hook_frame *in_hook;

bool mc_in_hook_of(const mc_comm *comm) {
    const hook_frame *frame = in_hook;
    while (frame && frame->comm != comm)
        frame = frame->outer;
    return frame != NULL;
}

static hook *hook_at(const rt_list *node) {
    return RT_CONTAINER(node, hook, node);
}

static void release(hook *held) {
    if (!held || atomic_fetch_sub(&held->references, 1) != 1)
        return;
    if (held->functions.release)
        held->functions.release(held->functions.context);
    free(held);
}

/* ---- The list ---- */

/* The caller holds the lock. */
static hook *find(mc_observer *observer, uint64_t id) {
    RT_EACH(at, &observer->hooks) {
        if (hook_at(at)->id == id)
            return hook_at(at);
    }
    return NULL;
}

static bool remove_hook(mc_comm *comm, uint64_t id) {
    mc_observer *observer = comm->observer;
    mc_comm_lock(comm);
    hook *removed = find(observer, id);
    if (removed)
        rt_list_remove(&removed->node);
    atomic_store(&comm->has_hooks, !rt_list_empty(&observer->hooks));
    pthread_mutex_unlock(&comm->lock);
    bool found = removed != NULL;
    release(removed);
    return found;
}

/* Without `id`, it replaces the built-in hooks. */
static mc_status add_hook(mc_comm *comm, const mc_hooks *functions, uint64_t *id) {
    mc_observer *observer = comm->observer;
    hook *added = calloc(1, sizeof *added);
    if (!added)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for hooks on \"%s\"", comm->name);
    atomic_init(&added->references, 1);
    added->functions = *functions;
    mc_comm_lock(comm);
    added->id = id ? (*id = ++observer->hooks_added) : BUILTIN_ID;
    hook *replaced = id ? NULL : find(observer, BUILTIN_ID);
    rt_list_append(&observer->hooks, &added->node);
    atomic_store(&comm->has_hooks, true);
    if (replaced)
        rt_list_remove(&replaced->node);
    pthread_mutex_unlock(&comm->lock);
    release(replaced);
    return MC_OK;
}

mc_status mc_comm_add_hooks(mc_comm *comm, const mc_hooks *hooks, uint64_t *id) {
    mc_status status = mc_comm_check(comm, "comm_add_hooks");
    if (status != MC_OK)
        return status;
    if (!hooks)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_add_hooks: hooks is NULL");
    mc_hooks functions;
    if (rt_copy_options(hooks, &functions, sizeof functions, "mc_hooks") != RT_OK)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_add_hooks: %s", rt_last_error());
    uint64_t unwanted;
    return add_hook(comm, &functions, id ? id : &unwanted);
}

mc_status mc_comm_remove_hooks(mc_comm *comm, uint64_t id) {
    mc_status status = mc_comm_check(comm, "comm_remove_hooks");
    if (status != MC_OK || (id != BUILTIN_ID && remove_hook(comm, id)))
        return status;
    return mc_fail(MC_INVALID_ARGUMENT, "comm_remove_hooks on \"%s\": no hooks have id %" PRIu64,
                   comm->name, id);
}

mc_status mc_hooks_set_builtin(mc_comm *comm, const mc_hooks *hooks) {
    if (hooks)
        return add_hook(comm, hooks, NULL);
    remove_hook(comm, BUILTIN_ID);
    return MC_OK;
}

void mc_hooks_close(mc_comm *comm) {
    const rt_list *hooks = &comm->observer->hooks;
    while (!rt_list_empty(hooks))
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed hook has left the list */
        remove_hook(comm, hook_at(hooks->next)->id);
}

static hook *next_untold(mc_comm *comm) {
    hook *found = NULL;
    mc_comm_lock(comm);
    RT_EACH(at, &comm->observer->hooks) {
        if (found || !hook_at(at)->functions.broken || hook_at(at)->was_told_broken)
            continue;
        found = hook_at(at);
        found->was_told_broken = true;
        atomic_fetch_add(&found->references, 1);
    }
    pthread_mutex_unlock(&comm->lock);
    return found;
}

void mc_hooks_tell_broken(mc_comm *comm) {
    hook_frame frame = {comm, in_hook};
    in_hook = &frame;
    for (hook *untold; (untold = next_untold(comm)); release(untold))
        untold->functions.broken(untold->functions.context, comm, mc_raise(mc_fault_error(comm)));
    in_hook = frame.outer;
}

/* ---- A call ---- */

typedef struct hooked_call {
    mc_event event;
    mc_call options; /* what it is submitted with */
    mc_callback callback;
    void *context;
    mc_event_buffer *inputs, *outputs;
    size_t hook_count;
    hook *hooks[];
} hooked_call;

/* Takes a reference to each current hook, and makes room for `buffers` inputs and as many
 * outputs. */
static hooked_call *prepare(mc_comm *comm, const mc_entry *entry, size_t buffers,
                            const mc_call *call) {
    mc_observer *observer = comm->observer;
    const mc_signature *signature = &entry->signature;
    mc_comm_lock(comm);
    size_t count = 0;
    for (const rt_list *at = observer->hooks.next; at != &observer->hooks; at = at->next)
        count++;
    hooked_call *hooked =
        malloc(sizeof *hooked + count * sizeof(hook *) + 2 * buffers * sizeof(mc_event_buffer));
    if (hooked) {
        *hooked =
            (hooked_call){.options = *call, .inputs = (mc_event_buffer *)(hooked->hooks + count)};
        hooked->outputs = hooked->inputs + buffers;
        hooked->event = (mc_event){.size = sizeof(mc_event),
                                   .comm = comm,
                                   .function = mc_function_of(signature),
                                   .id = ++observer->events,
                                   .collective = signature->kind < MC_KIND_SEND
                                                     ? mc_call_number(comm->coll->next_call)
                                                     : 0,
                                   .peer = mc_peer_of(signature),
                                   .tag = entry->tag,
                                   .op = mc_op_of(signature),
                                   .asynchronous = mc_is_asynchronous(call),
                                   .inputs = hooked->inputs,
                                   .outputs = hooked->outputs,
                                   .stream = call->memory == MC_MEMORY_DEVICE ? call->stream : NULL,
                                   .memory = call->memory};
        RT_EACH(at, &observer->hooks) {
            atomic_fetch_add(&hook_at(at)->references, 1);
            hooked->hooks[hooked->hook_count++] = hook_at(at);
        }
    }
    pthread_mutex_unlock(&comm->lock);
    if (!hooked)
        mc_fail(MC_OUT_OF_MEMORY, "out of memory for the hooks of a call on \"%s\"", comm->name);
    return hooked;
}

static void add_buffer(hooked_call *hooked, bool is_input, mc_event_buffer buffer) {
    if (buffer.count && is_input)
        hooked->inputs[hooked->event.input_count++] = buffer;
    else if (buffer.count)
        hooked->outputs[hooked->event.output_count++] = buffer;
}

static void add_blocks(hooked_call *hooked, bool is_input, const mc_blocks *blocks, mc_type type) {
    unsigned shift = mc_types[type].size_log2;
    if (blocks->base && !blocks->spans)
        add_buffer(hooked, is_input,
                   (mc_event_buffer){blocks->base, blocks->extent >> shift, 0, type, -1});
    for (int rank = 0; blocks->spans && rank < hooked->event.comm->size; rank++) {
        mc_span span = blocks->spans[rank];
        add_buffer(hooked, is_input,
                   (mc_event_buffer){mc_at(blocks, span.offset), span.bytes >> shift,
                                     span.offset >> shift, type, rank});
    }
}

/* Runs each `after`, and frees the call. A hook may make calls, so the error is raised anew. */
static void conclude(hooked_call *hooked, mc_status status) {
    mc_error error;
    if (status != MC_OK)
        mc_error_recall(&error, status);
    hook_frame frame = {hooked->event.comm, in_hook};
    in_hook = &frame;
    for (size_t i = hooked->hook_count; i-- > 0;) {
        const mc_hooks *functions = &hooked->hooks[i]->functions;
        if (functions->after)
            functions->after(functions->context, &hooked->event, status);
        release(hooked->hooks[i]);
        if (status != MC_OK)
            mc_raise(&error);
    }
    in_hook = frame.outer;
    free(hooked);
}

static void conclude_and_call_back(void *context, mc_status status) {
    hooked_call *hooked = context;
    mc_callback callback = hooked->callback;
    void *callers_context = hooked->context;
    conclude(hooked, status);
    if (callback)
        callback(callers_context, status);
}

/* Runs each `before`. Returns whether the call, once accepted, concludes in its callback. */
static bool begin(hooked_call *hooked) {
    bool has_after = false;
    hook_frame frame = {hooked->event.comm, in_hook};
    in_hook = &frame;
    for (size_t i = 0; i < hooked->hook_count; i++) {
        const mc_hooks *functions = &hooked->hooks[i]->functions;
        if (functions->before)
            functions->before(functions->context, &hooked->event);
        has_after |= functions->after != NULL;
    }
    in_hook = frame.outer;
    if (!has_after || !hooked->event.asynchronous)
        return false;
    hooked->callback = hooked->options.callback;
    hooked->context = hooked->options.context;
    hooked->options.callback = conclude_and_call_back;
    hooked->options.context = hooked;
    return true;
}

static mc_status end(hooked_call *hooked, bool concludes_later, mc_status status) {
    if (!concludes_later || status != MC_OK)
        conclude(hooked, status);
    return status;
}

/* Each of these submits a copy of the options, since the callback may free `hooked` before the
 * submission returns. */

mc_status mc_hooked_exchanges(mc_comm *comm, mc_exchange *exchange, size_t count,
                              const mc_call *call) {
    const mc_entry entry = {.signature = mc_signature_of_all(exchange, count), .tag = -1};
    size_t buffers = 0;
    for (size_t i = 0; i < count; i++)
        buffers += exchange[i].variable ? (size_t)comm->size : 1;
    hooked_call *hooked = prepare(comm, &entry, buffers, call);
    if (!hooked)
        return mc_comm_drop_out(comm, MC_OUT_OF_MEMORY, mc_kind_name(entry.signature.kind));
    for (const mc_exchange *one = exchange; one < exchange + count; one++) {
        if (!mc_kind_has_buffers(one->signature.kind))
            continue;
        add_blocks(hooked, true, &one->in, one->signature.type);
        add_blocks(hooked, false, &one->out, one->signature.type);
    }
    bool later = begin(hooked);
    mc_call options = hooked->options;
    return end(hooked, later,
               options.memory == MC_MEMORY_DEVICE
                   ? mc_run_device_exchanges(comm, exchange, count, &options)
                   : mc_run_exchange(comm, exchange, &options));
}

mc_status mc_hooked_batch(mc_comm *comm, const mc_message *messages, size_t count,
                          const mc_call *call) {
    mc_entry entry;
    mc_entry_for_messages(&entry, messages, count);
    hooked_call *hooked = prepare(comm, &entry, count, call);
    if (!hooked)
        return MC_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++)
        add_buffer(hooked, messages[i].direction == MC_SEND,
                   (mc_event_buffer){messages[i].buffer, messages[i].count, 0, messages[i].type,
                                     messages[i].peer});
    bool later = begin(hooked);
    mc_call options = hooked->options;
    return end(hooked, later,
               options.memory == MC_MEMORY_DEVICE
                   ? mc_run_device_batch(comm, messages, count, &options)
                   : mc_run_batch(comm, messages, count, &options));
}

mc_status mc_hooked_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call) {
    mc_entry entry;
    mc_entry_for_transfer(&entry, transfer);
    hooked_call *hooked = prepare(comm, &entry, 1, call);
    if (!hooked)
        return MC_OUT_OF_MEMORY;
    add_buffer(hooked, transfer->kind == MC_TRANSFER_PUT,
               (mc_event_buffer){transfer->buffer, entry.signature.count, 0, transfer->type,
                                 transfer->peer});
    bool later = begin(hooked);
    mc_call options = hooked->options;
    return end(hooked, later, mc_run_transfer(comm, transfer, &options));
}
