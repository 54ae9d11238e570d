/* Reads and writes, in the order of their calls. Runs go to UCX in batches, and a request completes
 * with the batch that holds its last run. A put is visible only after a flush, which over TCP costs
 * a round trip of its own; so while a flush is under way, later writes gather for the next. */
#include "ucx.h"

#define RUN_BYTES (1 << 20)
#define MIN_RUN_WEIGHT 4096
#define BATCH_WEIGHT (512 << 10)
#define WINDOW_WEIGHT (8 << 20)

/* UCX pins an unregistered run while it is in flight, so fewer of those bytes may be. */
#define UNREGISTERED_FACTOR 8

static ucx_batch *batch_at(ucx_endpoint *self, uint64_t number) {
    return &self->batches[number % UCX_BATCHES];
}

void rt_ucx_transfers_init(ucx_endpoint *self) {
    rt_list_init(&self->transfers);
    for (size_t i = 0; i < UCX_BATCHES; i++) {
        self->batches[i].owner = self;
        rt_list_init(&self->batches[i].requests);
    }
}

static void operation_ended(void *request, ucs_status_t status, void *argument) {
    ucx_batch *batch = argument;
    batch->unfinished--;
    batch->owner->link.unfinished--;
    rt_ucp.request_free(request);
    if (status != UCS_OK)
        rt_ucx_link_lose(&batch->owner->link, status);
}

static ucp_request_param_t parameters_for(ucx_batch *batch) {
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = operation_ended,
                                 .user_data = batch};
}

static void track(ucx_batch *batch, ucs_status_ptr_t result) {
    if (UCS_PTR_IS_PTR(result)) {
        batch->unfinished++;
        batch->owner->link.unfinished++;
    } else if (result) {
        rt_ucx_link_lose(&batch->owner->link, UCS_PTR_STATUS(result));
    }
}

/* Closes the open batch, if there is something in it and no reason to let it grow. */
static bool seal(ucx_endpoint *self) {
    ucx_batch *batch = batch_at(self, self->open_batch);
    uint64_t sealed = self->open_batch - self->oldest_batch;
    bool empty = batch->weight == 0 && rt_list_empty(&batch->requests);
    bool gathers = batch->writes && batch->weight < BATCH_WEIGHT && sealed > 0;
    if (empty || gathers || sealed == UCX_BATCHES - 1 || self->link.failure != RT_OK)
        return false;
    if (batch->writes && !self->has_puts) {
        rt_ucx_relay_flush(batch);
    } else if (batch->writes) {
        ucp_request_param_t parameters = parameters_for(batch);
        track(batch, rt_ucp.ep_flush_nbx(self->link.ep, &parameters));
    }
    self->open_batch++;
    return true;
}

static void finish(ucx_endpoint *self, rt_request *request) {
    if (request->state)
        rt_complete(request, rt_fail_key());
    else if (request->operation == RT_OP_NOTIFY)
        ucx_move(request, &self->outbox[RT_KIND_NOTIFICATION]);
    else
        rt_complete(request, RT_OK);
}

static bool retire(ucx_endpoint *self) {
    bool moved = false;
    for (; self->oldest_batch < self->open_batch && self->link.failure == RT_OK; moved = true) {
        ucx_batch *batch = batch_at(self, self->oldest_batch);
        if (batch->unfinished > 0)
            break;
        for (rt_request *request; (request = ucx_first(&batch->requests));)
            finish(self, request);
        self->weight -= batch->weight;
        batch->weight = 0;
        batch->writes = false;
        self->oldest_batch++;
    }
    return moved;
}

/* Read-only memory is mapped without write permission, though its owner may read into it. */
static rt_memory *registration_of(const rt_piece *piece, bool write) {
    rt_memory *memory = piece->local.bytes > 0 ? piece->local.memory : NULL;
    return memory && (write || memory->region.access != RT_ACCESS_READ_ONLY) ? memory : NULL;
}

static bool is_relayed(const ucx_endpoint *self, const rt_transfer *transfer) {
    return !(transfer->write ? self->has_puts : self->has_gets);
}

/* Everything that can fail one call alone is tried before any of its bytes moves. */
static rt_status prepare(ucx_endpoint *self, const rt_transfer *transfer) {
    rt_status status = rt_ucx_rkeys_check(self, transfer);
    if (is_relayed(self, transfer))
        return status;
    for (size_t i = 0; i < transfer->count && status == RT_OK; i++) {
        rt_memory *memory = registration_of(&transfer->pieces[i], transfer->write);
        ucp_mem_h handle;
        if (memory)
            status = rt_ucx_map(self->link.context, memory, &handle);
    }
    return status;
}

/* Returns whether the local bytes are registered. */
static bool put_or_get(ucx_batch *batch, const rt_run *run, ucp_rkey_h rkey, bool write) {
    ucx_link *link = &batch->owner->link;
    ucp_request_param_t parameters = parameters_for(batch);
    rt_memory *memory = registration_of(run->piece, write);
    bool registered = memory && rt_ucx_map(link->context, memory, &parameters.memh) == RT_OK;
    if (registered)
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    track(batch,
          write ? rt_ucp.put_nbx(link->ep, run->local, run->bytes, run->remote, rkey, &parameters)
                : rt_ucp.get_nbx(link->ep, run->local, run->bytes, run->remote, rkey, &parameters));
    return registered;
}

/* Posts the request's next run, or returns false if it has no more. */
static bool post_run(ucx_endpoint *self, rt_request *request) {
    const rt_transfer *transfer = &request->transfer;
    bool relayed = is_relayed(self, transfer);
    size_t most = !relayed ? RUN_BYTES : transfer->write ? UCX_CHUNK_BYTES : UCX_FETCH_BYTES;
    rt_run run;
    if (!rt_cursor_next(&request->cursor, transfer, most, &run))
        return false;
    ucp_rkey_h rkey = rt_ucx_rkeys_use(self, run.piece->remote.key);
    if (!rkey) {
        request->state = request; /* it fails, once its earlier runs have ended */
        return false;
    }
    ucx_batch *batch = batch_at(self, self->open_batch);
    size_t weight = run.bytes;
    if (relayed)
        rt_ucx_relay_run(batch, &run, transfer->write);
    else if (!put_or_get(batch, &run, rkey, transfer->write))
        weight *= UNREGISTERED_FACTOR;
    weight = weight > MIN_RUN_WEIGHT ? weight : MIN_RUN_WEIGHT;
    batch->weight += weight;
    batch->writes |= transfer->write;
    self->weight += weight;
    return request->cursor.moved < transfer->bytes;
}

static bool has_room(ucx_endpoint *self) {
    return self->link.failure == RT_OK && self->weight < WINDOW_WEIGHT &&
           (batch_at(self, self->open_batch)->weight < BATCH_WEIGHT || seal(self));
}

static bool post(ucx_endpoint *self) {
    bool moved = false;
    for (rt_request *request; (request = ucx_first(&self->transfers)) && has_room(self);) {
        rt_status status = RT_OK;
        if (!self->first_is_checked && request->transfer.bytes > 0) {
            request->begun = true;
            status = prepare(self, &request->transfer);
        }
        if (status == RT_PENDING)
            break;
        moved = true;
        self->first_is_checked = status == RT_OK && post_run(self, request);
        if (status != RT_OK)
            rt_complete(request, status);
        else if (!self->first_is_checked)
            ucx_move(request, &batch_at(self, self->open_batch)->requests);
    }
    return moved;
}

bool rt_ucx_transfers_advance(ucx_endpoint *self) {
    bool moved = retire(self);
    moved |= post(self);
    moved |= seal(self);
    return retire(self) || moved;
}
