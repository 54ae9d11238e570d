/* What the two ends of a connection say. Numbers are little-endian.
 *
 * Packets cross the control connection, a TCP socket. Their fields tell their length, so none is
 * sent. Frames cross a queue pair: each is a SEND of the stream's next bytes, or of none. Its
 * immediate data is credit: how many frames with bytes its receiver may have sent there in all. */
#ifndef RT_VERBS_WIRE_H
#define RT_VERBS_WIRE_H

#include "choice.h"

#include <meshcomms/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VERBS_MAX_QUEUE_PAIRS 4 /* on a rail */

/* One end of a pair of queue pairs. */
typedef struct verbs_end {
    uint32_t number, first_packet;
    uint32_t frame_bytes, credit;
    uint32_t sink_key; /* to a byte that anyone may write and nobody reads, at address 0 */
    verbs_port port;
} verbs_end;

/* Both sides send each kind. Either may be the first to OPEN, and the other answers in kind. */
typedef enum verbs_packet_kind {
    VERBS_PORTS = 1,
    VERBS_OPEN,  /* the sender has destroyed any earlier generation of its end, and made this one */
    VERBS_READY, /* it has connected its end */
    VERBS_CLOSE
} verbs_packet_kind;

#define VERBS_REASON_BYTES 200
#define VERBS_PACKET_BYTES 800 /* at most */

typedef struct verbs_packet {
    uint32_t kind;
    uint64_t received; /* bytes of the stream so far */
    verbs_ports ports; /* PORTS */

    /* OPEN and READY */
    uint32_t sender_nic, receiver_nic, index;
    uint64_t generation;
    uint32_t has_failed;
    char reason[VERBS_REASON_BYTES];
    verbs_end end; /* OPEN, unless it has failed */
} verbs_packet;

/* Returns the length. */
size_t rt_verbs_encode(verbs_packet *packet, uint8_t encoded[VERBS_PACKET_BYTES]);

/* Decodes the first packet of untrusted bytes, with every index in range and the reason printable.
 * RT_PENDING: it is not all there. RT_MISMATCH, with no message set: it is malformed. */
rt_status rt_verbs_decode(const uint8_t *encoded, size_t bytes, verbs_packet *packet, size_t *used);

/* How the NICs reach a registration. */
typedef struct verbs_key {
    uint64_t shift; /* from the program's addresses to the NICs' */
    verbs_nic_set nics;
    uint32_t rkeys[VERBS_MAX_NICS];
    uint8_t distance[VERBS_MAX_NICS]; /* from device memory; 0 for the host's */
    bool is_stale;                    /* not sent: it has been refused or revoked */
} verbs_key;

size_t rt_verbs_encode_key(verbs_key *key, uint8_t encoded[VERBS_PACKET_BYTES]);
bool rt_verbs_decode_key(const uint8_t *encoded, size_t bytes, verbs_key *key);

#ifdef __cplusplus
}
#endif

#endif
