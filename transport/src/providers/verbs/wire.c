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
    word32(way, &port->max_message, VERBS_MAX_FRAME_BYTES, UINT32_MAX);
    word32(way, &port->speed, 1, UINT16_MAX);
    word32(way, &port->position, 0, UINT16_MAX);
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

static void walk_name(walk *way, verbs_packet *packet) {
    word32(way, &packet->sender_nic, 0, VERBS_MAX_NICS - 1);
    word32(way, &packet->receiver_nic, 0, VERBS_MAX_NICS - 1);
    word32(way, &packet->index, 0, VERBS_MAX_QUEUE_PAIRS - 1);
    word64(way, &packet->generation);
    word32(way, &packet->has_failed, 0, 1);
    if (!packet->has_failed)
        return;
    raw(way, packet->reason, sizeof packet->reason - 1);
    for (char *letter = packet->reason; *letter; letter++)
        *letter = *letter >= ' ' && *letter <= '~' ? *letter : '?';
}

static void walk_end(walk *way, verbs_end *end) {
    word32(way, &end->number, 0, 0xffffff);
    word32(way, &end->first_packet, 0, 0xffffff);
    word32(way, &end->frame_bytes, VERBS_MIN_FRAME_BYTES, VERBS_MAX_FRAME_BYTES);
    word32(way, &end->credit, 1, VERBS_MAX_WINDOW);
    word32(way, &end->sink_key, 0, UINT32_MAX);
    walk_port(way, &end->port);
}

static void walk_packet(walk *way, verbs_packet *packet) {
    word32(way, &packet->kind, VERBS_PORTS, VERBS_CLOSE);
    word64(way, &packet->received);
    if (packet->kind == VERBS_PORTS)
        walk_ports(way, &packet->ports);
    if (packet->kind == VERBS_OPEN || packet->kind == VERBS_READY)
        walk_name(way, packet);
    if (packet->kind == VERBS_OPEN && !packet->has_failed)
        walk_end(way, &packet->end);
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
        return RT_MISMATCH;
    return way.at > bytes ? RT_PENDING : RT_OK;
}

static void walk_key(walk *way, verbs_key *key) {
    word64(way, &key->shift);
    walk_nics(way, &key->nics);
    VERBS_EACH_NIC(nic, key->nics) {
        word32(way, &key->rkeys[nic], 0, UINT32_MAX);
        raw(way, &key->distance[nic], 1);
    }
}

size_t rt_verbs_encode_key(verbs_key *key, uint8_t encoded[VERBS_PACKET_BYTES]) {
    walk way = {.output = encoded, .bytes = VERBS_PACKET_BYTES};
    walk_key(&way, key);
    return way.at;
}

bool rt_verbs_decode_key(const uint8_t *encoded, size_t bytes, verbs_key *key) {
    memset(key, 0, sizeof *key);
    walk way = {.input = encoded, .bytes = bytes};
    walk_key(&way, key);
    return !way.malformed && way.at == bytes && key->nics != 0;
}
