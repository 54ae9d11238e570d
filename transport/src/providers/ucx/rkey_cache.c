/* An endpoint's cache of its peer's rkeys. memory.h says why they are given back. */
#include "ucx.h"

#include <stdio.h>
#include <stdlib.h>

/* An unused rkey is released after one or two of these, so that its owner can deregister without
 * waiting for us. */
#define SWEEP_SECONDS 0.1

static ucx_rkey_entry *find(ucx_endpoint *self, const uint64_t key[2]) {
    ucx_key *entry = ucx_keys_find(&self->rkeys, key);
    return entry ? RT_CONTAINER(entry, ucx_rkey_entry, key) : NULL;
}

static bool is_held(const ucx_rkey_entry *cached) {
    return cached && cached->rkey && rt_list_empty(&cached->revoke_node);
}

static void drop(ucx_rkey_entry *cached) {
    if (cached->rkey)
        rt_ucp.rkey_destroy(cached->rkey);
    rt_list_remove(&cached->key.node);
    rt_list_remove(&cached->revoke_node);
    free(cached);
}

static void release_rkey(ucx_endpoint *self, ucx_rkey_entry *cached) {
    ucx_packet packet = {.type = UCX_RKEY_RELEASE,
                         .memory.key = {cached->key.words[0], cached->key.words[1]}};
    drop(cached);
    rt_ucx_link_send(&self->link, packet, NULL, 0);
}

static void sweep(rt_timer *timer) {
    ucx_endpoint *self = RT_CONTAINER(timer, ucx_endpoint, sweep);
    /* A transfer under way has been checked against keys that it may not have used yet. */
    bool busy = !rt_list_empty(&self->transfers), some_remain = busy;
    for (size_t i = 0; i < UCX_BUCKETS && !busy; i++) {
        RT_EACH(node, &self->rkeys.buckets[i]) {
            ucx_rkey_entry *cached = RT_CONTAINER(node, ucx_rkey_entry, key.node);
            bool idle =
                is_held(cached) && !cached->used && cached->needed_before <= self->oldest_batch;
            cached->used = false;
            some_remain |= !idle;
            if (idle)
                release_rkey(self, cached);
        }
    }
    if (some_remain)
        rt_timer_set(self->link.transport, timer, rt_deadline(SWEEP_SECONDS));
}

void rt_ucx_rkeys_init(ucx_endpoint *self) {
    ucx_keys_init(&self->rkeys);
    rt_list_init(&self->revoked);
    rt_list_init(&self->sweep.node);
    self->sweep.fire = sweep;
}

void rt_ucx_rkeys_drop(ucx_endpoint *self) {
    rt_list_remove(&self->sweep.node);
    for (size_t i = 0; i < UCX_BUCKETS; i++) {
        RT_EACH(node, &self->rkeys.buckets[i]) {
            drop(RT_CONTAINER(node, ucx_rkey_entry, key.node));
        }
    }
}

static void note_refusal(ucx_endpoint *self, size_t piece, rt_status status) {
    if (self->refusal != RT_OK)
        return;
    self->refusal = status;
    self->refused_piece = piece;
    snprintf(self->refusal_text, sizeof self->refusal_text, "%s", rt_last_error());
}

static void unpack_rkey(ucx_endpoint *self, ucx_rkey_entry *cached, const ucx_packet *packet,
                        const void *packed) {
    ucp_rkey_h rkey;
    ucs_status_t status = rt_ucp.ep_rkey_unpack(self->link.ep, packed, &rkey);
    if (status != UCS_OK) {
        note_refusal(
            self, cached->piece,
            rt_fail(RT_SYSTEM_ERROR, "UCX cannot use the peer's key (%s)", rt_ucx_explain(status)));
        release_rkey(self, cached);
        return;
    }
    cached->rkey = rkey;
    cached->region =
        (rt_region){packet->memory.address, packet->memory.bytes, (rt_access)packet->memory.detail};
    if (rt_list_empty(&self->sweep.node))
        rt_timer_set(self->link.transport, &self->sweep, rt_deadline(SWEEP_SECONDS));
}

bool rt_ucx_rkeys_receive(ucx_endpoint *self, const ucx_packet *packet, const void *data,
                          size_t bytes) {
    ucx_rkey_entry *cached = find(self, packet->memory.key);
    if (packet->type == UCX_RKEY_REVOKE) {
        if (is_held(cached)) /* if not, our release crossed the revocation */
            rt_list_append(&self->revoked, &cached->revoke_node);
        return true;
    }
    uint64_t detail = packet->memory.detail;
    if (!cached || cached->rkey || bytes == 0)
        return false;
    if (packet->type == UCX_RKEY_REPLY && detail <= RT_ACCESS_READ_ONLY) {
        unpack_rkey(self, cached, packet, data);
    } else if (packet->type == UCX_RKEY_ERROR && detail > RT_PENDING &&
               detail <= RT_ACCESS_DENIED && bytes < RT_ERROR_BYTES) {
        note_refusal(self, cached->piece,
                     rt_fail((rt_status)detail, "%.*s", (int)bytes, (const char *)data));
        drop(cached);
    } else {
        return false;
    }
    self->unanswered--;
    return true;
}

bool rt_ucx_rkeys_release_revoked(ucx_endpoint *self) {
    bool moved = false;
    RT_EACH(node, &self->revoked) {
        ucx_rkey_entry *cached = RT_CONTAINER(node, ucx_rkey_entry, revoke_node);
        if (cached->needed_before <= self->oldest_batch) {
            release_rkey(self, cached);
            moved = true;
        }
    }
    return moved;
}

static rt_status request_rkey(ucx_endpoint *self, size_t piece, const rt_remote *remote,
                              uint64_t span, bool write) {
    ucx_rkey_entry *cached = calloc(1, sizeof *cached);
    if (!cached)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a key");
    cached->piece = piece;
    rt_list_init(&cached->revoke_node);
    ucx_keys_add(&self->rkeys, &cached->key, remote->key);
    self->unanswered++;
    ucx_packet packet = {
        .type = UCX_RKEY_REQUEST,
        .memory = {{remote->key[0], remote->key[1]}, remote->address, span, write}};
    rt_ucx_link_send(&self->link, packet, NULL, 0);
    return RT_OK;
}

static rt_status check_piece(ucx_endpoint *self, size_t piece, const rt_remote *remote,
                             uint64_t span, bool write) {
    const ucx_rkey_entry *cached = find(self, remote->key);
    if (!cached)
        return request_rkey(self, piece, remote, span, write);
    if (!cached->rkey)
        return RT_OK; /* it is checked once the answer is in */
    if (!is_held(cached))
        return rt_fail_key();
    if (!rt_region_allows(&cached->region, remote->address, span, write))
        return rt_fail_access(&cached->region, remote->address, span, write);
    return RT_OK;
}

/* A refusal concerns one piece of this transfer, so the next transfer must not start until all
 * replies have arrived. */
rt_status rt_ucx_rkeys_check(ucx_endpoint *self, const rt_transfer *transfer) {
    if (self->unanswered > 0)
        return RT_PENDING;
    for (size_t i = 0; i < transfer->count && self->refusal == RT_OK; i++) {
        const rt_piece *piece = &transfer->pieces[i];
        uint64_t span = rt_piece_span(transfer, piece);
        rt_status status =
            span ? check_piece(self, i, &piece->remote, span, transfer->write) : RT_OK;
        if (status != RT_OK)
            note_refusal(self, i, status);
    }
    if (self->unanswered > 0)
        return RT_PENDING;
    rt_status status = self->refusal;
    self->refusal = RT_OK;
    if (status != RT_OK && transfer->count > 1)
        return rt_fail(status, "piece %zu: %s", self->refused_piece, self->refusal_text);
    return status == RT_OK ? RT_OK : rt_fail(status, "%s", self->refusal_text);
}

ucp_rkey_h rt_ucx_rkeys_use(ucx_endpoint *self, const uint64_t key[2]) {
    ucx_rkey_entry *cached = find(self, key);
    if (!is_held(cached))
        return NULL;
    cached->used = true;
    cached->needed_before = self->open_batch + 1;
    return cached->rkey;
}
