/* The passive end of a link, and the rkeys that it exports. */
#include "ucx.h"

#include <stdlib.h>
#include <string.h>

typedef struct exported_key {
    ucx_key key;
    ucx_holder holder;
    const rt_memory *memory; /* which stays registered while it has a holder */
    bool revoked;
} exported_key;

static ucx_passive_ep *passive_of(ucx_link *link) {
    return RT_CONTAINER(link, ucx_passive_ep, link);
}

static exported_key *find(ucx_passive_ep *self, const uint64_t key[2]) {
    ucx_key *entry = ucx_keys_find(&self->rkeys, key);
    return entry ? RT_CONTAINER(entry, exported_key, key) : NULL;
}

static void free_exported(exported_key *exported) {
    rt_list_remove(&exported->key.node);
    rt_ucx_holder_remove(&exported->holder);
    free(exported);
}

static rt_status export_pinned(ucx_passive_ep *self, rt_memory *memory) {
    ucp_mem_h handle;
    rt_status status = rt_ucx_map(self->link.context, memory, &handle);
    if (status != RT_OK)
        return rt_fail(status, "at the peer: %s", rt_last_error());
    void *packed;
    size_t bytes;
    ucs_status_t result = rt_ucp.rkey_pack(self->link.context, handle, &packed, &bytes);
    if (result != UCS_OK)
        return rt_fail(RT_SYSTEM_ERROR, "the peer's UCX gives no key (%s)", rt_ucx_explain(result));
    exported_key *exported = calloc(1, sizeof *exported);
    if (exported) {
        exported->memory = memory;
        exported->holder.transport = self->link.transport;
        exported->holder.listener = self->listener;
        rt_ucx_holder_add(memory, &exported->holder);
        ucx_keys_add(&self->rkeys, &exported->key, memory->key);
        const rt_region *region = &memory->region;
        ucx_packet packet = {
            .type = UCX_RKEY_REPLY,
            .memory = {
                {memory->key[0], memory->key[1]}, region->address, region->bytes, region->access}};
        rt_ucx_link_send(&self->link, packet, packed, bytes);
    } else {
        /* Fail the link: given an error reply, the peer would report the shortage as its own. */
        rt_ucx_link_fail(&self->link, rt_fail(RT_OUT_OF_MEMORY, "no memory for a key"));
    }
    rt_ucp.rkey_buffer_release(packed);
    return RT_OK;
}

static void export_key(ucx_passive_ep *self, ucx_packet packet) {
    rt_memory *memory;
    rt_status status = rt_memory_pin(packet.memory.key, packet.memory.address, packet.memory.bytes,
                                     packet.memory.detail != 0, &memory);
    if (status == RT_OK) {
        status = export_pinned(self, memory);
        rt_memory_unpin(memory);
    }
    if (status != RT_OK) {
        packet.type = UCX_RKEY_ERROR;
        packet.memory.detail = status;
        rt_ucx_link_send(&self->link, packet, rt_last_error(), strlen(rt_last_error()));
    }
}

static void answer(ucx_passive_ep *self, const char *data, size_t bytes) {
    ucx_packet packet = {.type = UCX_FETCHED};
    for (; bytes > UCX_CHUNK_BYTES; data += UCX_CHUNK_BYTES, bytes -= UCX_CHUNK_BYTES)
        rt_ucx_link_send_zcopy(&self->link, packet, data, UCX_CHUNK_BYTES);
    rt_ucx_link_send_zcopy(&self->link, packet, data, bytes);
}

static bool relay(ucx_passive_ep *self, const ucx_packet *packet, const void *data, size_t bytes) {
    bool write = packet->type == UCX_STORE;
    uint64_t address = packet->memory.address, span = packet->memory.bytes;
    const exported_key *exported = find(self, packet->memory.key);
    bool allowed = exported && rt_region_allows(&exported->memory->region, address, span, write);
    if (span > UCX_FETCH_BYTES || bytes != (write ? span : 0) || (span > 0 && !allowed))
        return false;
    char *place =
        span > 0 ? exported->memory->data + (address - exported->memory->region.address) : NULL;
    if (write && place)
        memcpy(place, data, span);
    else if (!write)
        answer(self, place, span);
    return true;
}

static bool receive(ucx_link *link, const ucx_packet *packet, const void *data, size_t bytes) {
    ucx_passive_ep *self = passive_of(link);
    if (packet->type == UCX_HELLO) {
        rt_ucx_link_send(link, (ucx_packet){.type = UCX_WELCOME}, NULL, 0);
        return true;
    }
    if (packet->type == UCX_STORE || packet->type == UCX_FETCH)
        return relay(self, packet, data, bytes);
    if (packet->type != UCX_RKEY_REQUEST && packet->type != UCX_RKEY_RELEASE)
        return rt_ucx_receiver_receive(self, packet, data, bytes);
    exported_key *exported = find(self, packet->memory.key);
    if (packet->type == UCX_RKEY_RELEASE && exported)
        free_exported(exported);
    else if (packet->type == UCX_RKEY_REQUEST && !exported && packet->memory.bytes > 0)
        export_key(self, *packet);
    else
        return false;
    return true;
}

static bool advance(ucx_link *link) {
    return rt_ucx_receiver_report(passive_of(link));
}

static void end(ucx_link *link, rt_status status) {
    ucx_passive_ep *self = passive_of(link);
    rt_ucx_receiver_end(self, status);
    rt_ucx_link_close(link);
    /* Only now that the worker is gone can none of the peer's writes land. */
    for (size_t i = 0; i < UCX_BUCKETS; i++) {
        RT_EACH(node, &self->rkeys.buckets[i]) {
            free_exported(RT_CONTAINER(node, exported_key, key.node));
        }
    }
    free(self);
}

static const ucx_role server = {false, receive, advance, end, NULL};

rt_status rt_ucx_accept(void *listener, int fd, const rt_net_address *from,
                        const rt_handshake *hello, uint64_t private_data[2]) {
    (void)from, (void)private_data;
    ucx_passive_ep *self = calloc(1, sizeof *self);
    if (!self)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    self->listener = listener;
    rt_ucx_link_init(&self->link, &server, self->listener->transport, hello->sender);
    ucx_keys_init(&self->rkeys);
    rt_list_init(&self->arrivals);
    rt_list_init(&self->receiving);
    rt_list_append(&self->listener->links, &self->link.node);
    rt_status status = rt_ucx_wireup_start(&self->link, fd);
    if (status != RT_OK)
        end(&self->link, status);
    return status;
}

void rt_ucx_revoke(ucx_listener *listener, const uint64_t key[2], bool by_force) {
    RT_EACH(node, &listener->links) {
        ucx_link *link = RT_CONTAINER(node, ucx_link, node);
        exported_key *exported = link->role == &server ? find(passive_of(link), key) : NULL;
        if (exported && !exported->revoked) {
            exported->revoked = true;
            rt_ucx_link_send(link,
                             (ucx_packet){.type = UCX_RKEY_REVOKE, .memory.key = {key[0], key[1]}},
                             NULL, 0);
        } else if (exported && by_force) {
            rt_ucx_link_fail(link, rt_fail(RT_PEER_FAILED,
                                           "it deregistered memory, and this end did not return "
                                           "the key in time; connect again"));
        }
        rt_ucx_link_poll(link);
    }
}
