/* Reads and writes as our own packets, wherever UCX would emulate them with its own: its emulation
 * aborts the target's process if the other end goes away before an answer has been sent. */
#include "ucx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_MINOR_WITH_NEW_PROTOCOLS 16

/* Replies come in the order of the fetches. */
typedef struct pending_fetch {
    rt_list node;
    ucx_batch *batch;
    char *local;
    size_t bytes;
} pending_fetch;

static bool has_new_protocols(void) {
    unsigned major, minor, release;
    rt_ucp.get_version(&major, &minor, &release);
    const char *setting = getenv("UCX_PROTO_ENABLE");
    return setting ? strchr("yY1", setting[0]) != NULL : minor >= FIRST_MINOR_WITH_NEW_PROTOCOLS;
}

/* UCX tells only in its description of the lanes, in lines such as
 *     #  lane[0]:  1:rc_verbs/mlx5_0:1.0 md[1] -> md[1]/ib rma#0 rma_bw#0 am
 * If those should change, everything is relayed, which is slower but right. */
void rt_ucx_relay_choose(ucx_endpoint *self) {
    char *text = NULL, *rest;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);
    if (!stream)
        return;
    rt_ucp.ep_print_info(self->link.ep, stream);
    fclose(stream);
    const char *mark = has_new_protocols() ? " rma_bw#" : " rma#";
    for (char *line = text ? strtok_r(text, "\n", &rest) : NULL; line;
         line = strtok_r(NULL, "\n", &rest)) {
        if (!strstr(line, "lane[") || !strstr(line, mark))
            continue;
        bool on_nic = strstr(line, ":rc_") || strstr(line, ":dc_");
        self->has_gets |= on_nic;
        self->has_puts |= on_nic || strstr(line, ":tcp/");
    }
    free(text);
    rt_log(RT_LOG_DEBUG, "over ucx, writes are %s and reads are %s",
           self->has_puts ? "puts" : "relayed", self->has_gets ? "gets" : "relayed");
}

static void ask(ucx_batch *batch, ucx_packet packet, char *local) {
    ucx_endpoint *self = batch->owner;
    pending_fetch *made = malloc(sizeof *made);
    if (!made) {
        rt_ucx_link_fail(&self->link, rt_fail(RT_OUT_OF_MEMORY, "no memory for a packet"));
        return;
    }
    *made = (pending_fetch){.batch = batch, .local = local, .bytes = packet.memory.bytes};
    rt_list_append(&self->fetches, &made->node);
    batch->unfinished++;
    rt_ucx_link_send(&self->link, packet, NULL, 0);
}

void rt_ucx_relay_run(ucx_batch *batch, const rt_run *run, bool write) {
    const uint64_t *key = run->piece->remote.key;
    ucx_packet packet = {.type = write ? UCX_STORE : UCX_FETCH,
                         .memory = {{key[0], key[1]}, run->remote, run->bytes, 0}};
    if (write)
        rt_ucx_link_send_zcopy(&batch->owner->link, packet, run->local, run->bytes);
    else
        ask(batch, packet, run->local);
}

void rt_ucx_relay_flush(ucx_batch *batch) {
    ask(batch, (ucx_packet){.type = UCX_FETCH, .memory.bytes = 0}, NULL);
}

bool rt_ucx_relay_receive(ucx_endpoint *self, const void *data, size_t bytes) {
    if (rt_list_empty(&self->fetches))
        return false;
    pending_fetch *oldest = RT_CONTAINER(self->fetches.next, pending_fetch, node);
    if (bytes > oldest->bytes)
        return false;
    if (bytes > 0) {
        memcpy(oldest->local, data, bytes);
        oldest->local += bytes;
        oldest->bytes -= bytes;
    }
    if (oldest->bytes > 0)
        return true;
    oldest->batch->unfinished--;
    rt_list_remove(&oldest->node);
    free(oldest);
    return true;
}

void rt_ucx_relay_drop(ucx_endpoint *self) {
    RT_EACH(node, &self->fetches) {
        free(RT_CONTAINER(node, pending_fetch, node));
    }
    rt_list_init(&self->fetches);
}
