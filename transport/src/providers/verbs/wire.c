/* One walk over a packet's fields serves both directions, so the two cannot disagree. */
#include "wire.h"

#include <endian.h>
#include <string.h>

typedef struct walk {
    uint8_t *output; /* NULL when decoding */
    const uint8_t *input;
    size_t at, bytes;
    bool malformed;
} walk;

static void raw(walk *way, void *field, size_t bytes) {
    if (way->output)
        memcpy(way->output + way->at, field, bytes);
    else if (way->input && way->at + bytes <= way->bytes)
        memcpy(field, way->input + way->at, bytes);
    way->at += bytes;
}

static void word64(walk *way, uint64_t *field) {
    uint64_t little = htole64(*field);
    raw(way, &little, sizeof little);
    *field = le64toh(little);
}

static void word32(walk *way, uint32_t *field, uint32_t least, uint32_t most) {
    uint32_t little = htole32(*field);
    raw(way, &little, sizeof little);
    *field = le32toh(little);
    if (way->at <= way->bytes && (*field < least || *field > most)) {
        way->malformed = true;
        *field = least;
    }
}

static void walk_port(walk *way, verbs_port *port) {
    raw(way, port->gid, sizeof port->gid);
    word32(way, &port->fabric, VERBS_INFINIBAND, VERBS_ROCE_V2);
    word32(way, &port->lid, 0, UINT16_MAX);
    word32(way, &port->needs_route, 0, 1);
    word32(way, &port->mtu, 1, 5);
    word32(way, &port->reads, 1, UINT8_MAX);
    word32(way, &port->max_message, VERBS_FRAME_BYTES, UINT32_MAX);
}

static void walk_nics(walk *way, verbs_nic_set *nics) {
    word32(way, nics, 0, (1U << VERBS_MAX_NICS) - 1);
}

static void walk_ports(walk *way, verbs_ports *ports) {
    walk_nics(way, &ports->nics);
    VERBS_EACH_NIC(nic, ports->nics) {
        walk_port(way, &ports->at[nic]);
    }
}

static void walk_channel_end(walk *way, verbs_channel_end *end) {
    word32(way, &end->channel, 0, VERBS_MAX_CHANNELS - 1);
    word32(way, &end->nic, 0, VERBS_MAX_NICS - 1);
    word32(way, &end->number, 0, 0xffffff);
    word32(way, &end->first_packet, 0, 0xffffff);
    if (end->number != 0)
        walk_port(way, &end->port);
}

static void walk_credit(walk *way, verbs_credit *credit) {
    word64(way, &credit->consumed[0]);
    word64(way, &credit->consumed[1]);
    word64(way, &credit->signals);
}

static void walk_access(walk *way, verbs_access *access) {
    word64(way, &access->key[0]);
    word64(way, &access->key[1]);
    word64(way, &access->address);
    word64(way, &access->bytes);
    word32(way, &access->write, 0, 1);
}

static void walk_keys(walk *way, verbs_keys *keys) {
    word64(way, &keys->address);
    word64(way, &keys->bytes);
    word32(way, &keys->access, RT_ACCESS_READ_WRITE, RT_ACCESS_LOCAL);
    word64(way, &keys->shift);
    walk_nics(way, &keys->nics);
    VERBS_EACH_NIC(nic, keys->nics) {
        word32(way, &keys->remote_keys[nic], 0, UINT32_MAX);
    }
}

static void walk_outcome(walk *way, verbs_packet *packet) {
    word32(way, &packet->status, RT_OK, RT_ACCESS_DENIED);
    way->malformed |= packet->status == RT_PENDING;
    if (packet->status == RT_OK)
        return;
    raw(way, packet->reason, sizeof packet->reason - 1);
    for (char *letter = packet->reason; *letter; letter++)
        *letter = *letter >= ' ' && *letter <= '~' ? *letter : '?';
}

static void walk_packet(walk *way, verbs_packet *packet) {
    word32(way, &packet->kind, VERBS_ASK_PORTS, VERBS_CREDIT);
    switch (packet->kind) {
    case VERBS_PORTS:
        walk_ports(way, &packet->ports);
        break;
    case VERBS_OPEN_CHANNEL:
        walk_channel_end(way, &packet->end);
        break;
    case VERBS_CHANNEL_OPENED:
        walk_outcome(way, packet);
        walk_channel_end(way, &packet->end);
        walk_credit(way, &packet->credit);
        break;
    case VERBS_ASK_KEYS:
        walk_access(way, &packet->access);
        break;
    case VERBS_KEYS:
        walk_outcome(way, packet);
        walk_access(way, &packet->access);
        walk_keys(way, &packet->keys);
        break;
    case VERBS_CREDIT:
        walk_credit(way, &packet->credit);
        break;
    default:
        break;
    }
}

size_t rt_verbs_encode(verbs_packet *packet, uint8_t encoded[VERBS_PACKET_BYTES]) {
    walk way = {.output = encoded, .bytes = VERBS_PACKET_BYTES};
    walk_packet(&way, packet);
    return way.at;
}

rt_status rt_verbs_decode(const uint8_t *encoded, size_t bytes, verbs_packet *packet,
                          size_t *used) {
    memset(packet, 0, sizeof *packet);
    walk way = {.input = encoded, .bytes = bytes};
    walk_packet(&way, packet);
    *used = way.at;
    if (way.malformed)
        return RT_PEER_FAILED;
    return way.at > bytes ? RT_PENDING : RT_OK;
}
