/* A table travels as its data, then its offsets, and then an empty piece. */
#include "paths/net/table.h"

#include <rt/system.h>

#include <string.h>

static size_t offset_bytes(const mc_port *port) {
    return ((size_t)port->size + 1) * sizeof(size_t);
}

static rt_status send_bytes(mc_conn *conn, const void *data, size_t bytes) {
    mc_active_header header = {conn->port->id, conn->port->rank, conn->peer, MC_ACTIVE_TABLE};
    rt_status status;
    size_t at = 0;
    do {
        size_t piece = mc_min(bytes - at, RT_SHORT_MESSAGE_BYTES);
        status =
            rt_active_send(conn->endpoint, &header, sizeof header, (const char *)data + at, piece);
        at += piece;
    } while (status == RT_OK && at < bytes);
    return status;
}

void mc_table_send(mc_port *port, int peer, const char *address, const mc_peer_infos *table) {
    mc_conn *conn = mc_port_connect_at(port, peer, address);
    if (conn && mc_port_accepts(port, send_bytes(conn, table->data, table->offsets[port->size])) &&
        mc_port_accepts(port, send_bytes(conn, table->offsets, offset_bytes(port))))
        mc_port_accepts(port, send_bytes(conn, "", 0));
}

void mc_table_arrive(mc_port *port, const rt_message *piece) {
    mc_arriving_table *table = &port->table;
    if (table->has_ended)
        return;
    char *grown = piece->bytes ? realloc(table->data, table->bytes + piece->bytes) : NULL;
    if (grown) {
        memcpy(grown + table->bytes, piece->data, piece->bytes);
        table->data = grown;
        table->bytes += piece->bytes;
        return;
    }
    table->is_whole = !piece->bytes;
    mc_futex_signal(&table->has_ended);
}

bool mc_table_receive(mc_port *port, int64_t deadline, mc_peer_infos *table) {
    mc_arriving_table *arriving = &port->table;
    while (!arriving->has_ended && rt_now() < deadline)
        rt_futex_wait(&arriving->has_ended, 0, deadline);
    mc_worker_lock(port->worker);
    arriving->has_ended = 1;
    *table = (mc_peer_infos){arriving->data, NULL};
    arriving->data = NULL;
    mc_worker_unlock(port->worker);

    bool is_sound = arriving->is_whole && arriving->bytes > offset_bytes(port) &&
                    (table->offsets = malloc(offset_bytes(port)));
    if (is_sound) {
        size_t data_bytes = arriving->bytes - offset_bytes(port);
        memcpy(table->offsets, table->data + data_bytes, offset_bytes(port));
        is_sound = table->offsets[port->size] == data_bytes;
    }
    for (int rank = 0; is_sound && rank < port->size; rank++)
        is_sound = table->offsets[rank] <= table->offsets[rank + 1];
    if (!is_sound)
        mc_peer_infos_free(table);
    return is_sound;
}
