/* The listener's end of a connection: it answers the endpoint's queries, and returns credit. */
#include "verbs.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CREDIT_DEPTH 8 /* a link sends nothing else */

static void close_channel(verbs_link *link, size_t index) {
    verbs_qp *channel = link->channels[index];
    if (!channel)
        return;
    rt_verbs_qp_close(channel);
    if (link->signal_channel == channel)
        link->signal_channel = NULL;
    link->channels[index] = NULL;
    free(channel);
}

static rt_status open_channel(verbs_link *link, const verbs_channel_end *other,
                              verbs_channel_end *own) {
    verbs_qp *channel = link->channels[other->channel] = malloc(sizeof *channel);
    if (!channel)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a queue pair");
    *channel = (verbs_qp){.iface = link->listener->ifaces[other->nic], .link = link};
    rt_status status = rt_verbs_qp_open(channel, CREDIT_DEPTH);
    if (status == RT_OK)
        status = rt_verbs_qp_connect(channel, other);
    if (status == RT_OK)
        rt_verbs_qp_describe(channel, own);
    else
        close_channel(link, other->channel);
    return status;
}

static rt_status answer(verbs_control *control, verbs_packet *query) {
    verbs_link *link = RT_CONTAINER(control, verbs_link, control);
    verbs_listener *listener = link->listener;
    verbs_packet reply = {.kind = query->kind + 1};
    if (link->failed)
        return rt_fail(RT_ABORTED, "a message from it was cut short");
    switch (query->kind) {
    case VERBS_ASK_PORTS:
        rt_verbs_list_ports(listener, &reply.ports);
        break;
    case VERBS_OPEN_CHANNEL:
        if (!listener->ifaces[query->end.nic])
            return rt_verbs_fail_protocol();
        close_channel(link, query->end.channel);
        reply.end.channel = query->end.channel;
        if (query->end.number != 0)
            rt_verbs_set_outcome(&reply, open_channel(link, &query->end, &reply.end));
        reply.credit = link->credit;
        break;
    case VERBS_ASK_KEYS:
        reply.access = query->access;
        rt_verbs_set_outcome(&reply,
                             rt_verbs_get_rkeys(&query->access, listener->nics, &reply.keys));
        break;
    default:
        return rt_verbs_fail_protocol();
    }
    rt_verbs_control_send(control, &reply);
    return RT_OK;
}

static void serve(rt_watch *watch, uint32_t events) {
    (void)events;
    verbs_link *link = RT_CONTAINER(watch, verbs_link, control.watch);
    if (rt_verbs_control_serve(&link->control, answer) == RT_OK)
        return;
    rt_log(RT_LOG_DEBUG, "peer %016" PRIx64 " is let go: %s", link->sender, rt_last_error());
    rt_verbs_link_close(link);
}

rt_status rt_verbs_accept(void *listener, int fd, const rt_net_address *from,
                          const rt_handshake *hello, uint64_t private_data[2]) {
    (void)from, (void)private_data;
    verbs_link *link = calloc(1, sizeof *link);
    if (!link)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    link->listener = listener;
    link->sender = hello->sender;
    link->control.watch.ready = serve;
    rt_status status = rt_verbs_control_open(&link->control, link->listener->transport, fd);
    if (status != RT_OK) {
        free(link);
        return status;
    }
    rt_list_init(&link->busy_node);
    rt_list_append(&link->listener->links, &link->node);
    return RT_OK;
}

static void send_credit_packet(verbs_link *link) {
    rt_verbs_control_send(&link->control,
                          &(verbs_packet){.kind = VERBS_CREDIT, .credit = link->credit});
}

void rt_verbs_link_fail(verbs_link *link) {
    link->failed = true;
    /* Do this at once: our NIC must not go on acknowledging signals that nobody will receive. */
    for (size_t i = 0; i < VERBS_MAX_CHANNELS; i++)
        if (link->channels[i])
            rt_verbs_qp_set_error(link->channels[i]);
    send_credit_packet(link);
    rt_verbs_control_hang_up(&link->control);
}

void rt_verbs_link_close(verbs_link *link) {
    for (size_t i = 0; i < VERBS_MAX_CHANNELS; i++)
        close_channel(link, i);
    /* The NIC may not have acknowledged the last signals, although they have been taken. */
    send_credit_packet(link);
    rt_verbs_control_close(&link->control);
    rt_verbs_orphan_messages(link);
    rt_list_remove(&link->busy_node);
    rt_list_remove(&link->node);
    free(link);
}

static bool send_credit_frame(verbs_link *link) {
    verbs_qp *channel = link->signal_channel;
    uint64_t words[] = {htole64(link->credit.consumed[0]), htole64(link->credit.consumed[1])};
    if (!channel || channel->failure != IBV_WC_SUCCESS || channel->inline_bytes < sizeof words ||
        channel->posted - channel->reported == channel->depth ||
        channel->iface->sends == channel->iface->max_sends)
        return false;
    struct ibv_send_wr send = {
        .sg_list = &(struct ibv_sge){.addr = (uintptr_t)words, .length = sizeof words},
        .num_sge = 1,
        .opcode = IBV_WR_SEND_WITH_IMM,
        .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
        .imm_data = htobe32(VERBS_FRAME_CREDIT)};
    rt_verbs_qp_post(channel, &send, 1);
    return channel->failure == IBV_WC_SUCCESS;
}

void rt_verbs_return_credit(verbs_link *link) {
    bool is_due = link->credit_lost;
    for (rt_kind kind = 0; kind < RT_KINDS; kind++)
        is_due |= link->credit.consumed[kind] - link->told[kind] >= VERBS_WINDOW_BYTES / 4;
    if (!is_due)
        return;
    if (link->credit_lost || !send_credit_frame(link))
        send_credit_packet(link);
    memcpy(link->told, link->credit.consumed, sizeof link->told);
    link->credit_lost = false;
}

void rt_verbs_credit_lost(verbs_link *link) {
    link->credit_lost = true;
    rt_list_remove(&link->busy_node);
    rt_list_append(&link->listener->busy_links, &link->busy_node);
}
