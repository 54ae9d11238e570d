/* What the two ends of a connection say. Numbers are little-endian.
 *
 * Packets cross the control connection, a TCP socket. Each kind has one length, so none is sent.
 * Signals cross one queue pair, in order, into the listener's shared receive queue: a notification
 * is a write with immediate data, and everything else a frame, whose immediate data is its kind. */
#ifndef RT_VERBS_WIRE_H
#define RT_VERBS_WIRE_H

#include "choice.h"

#include <meshcomms/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VERBS_FRAME_BYTES ((size_t)8 << 10)

typedef enum verbs_frame {
    VERBS_FRAME_WHOLE = 1, /* a message */
    VERBS_FRAME_HEAD,      /* the length of a message, whose parts follow */
    VERBS_FRAME_PART,
    VERBS_FRAME_NOTICE, /* the length and value of a write that was too large to carry them */
    VERBS_FRAME_CREDIT  /* back to the endpoint: verbs_credit.consumed */
} verbs_frame;

/* Of messages, and again of notifications, a listener holds a window's worth for each endpoint.
 * Each costs its bytes and an envelope. */
#define VERBS_WINDOW_BYTES ((uint64_t)256 << 10)
#define VERBS_ENVELOPE_BYTES 256

/* Totals since the connection began, so that losing or repeating one does no harm. */
typedef struct verbs_credit {
    uint64_t consumed[2]; /* by rt_kind */
    uint64_t signals;     /* that have arrived */
} verbs_credit;

#define VERBS_MAX_QUEUE_PAIRS 4 /* on a rail */
#define VERBS_MAX_CHANNELS (VERBS_MAX_RAILS * VERBS_MAX_QUEUE_PAIRS)

/* One end of a channel, which is a connected pair of queue pairs. */
typedef struct verbs_channel_end {
    uint32_t channel;
    uint32_t nic;    /* the listener's */
    uint32_t number; /* of the queue pair; 0 if there is none */
    uint32_t first_packet;
    verbs_port port;
} verbs_channel_end;

typedef struct verbs_access {
    uint64_t key[2];
    uint64_t address, bytes;
    uint32_t write;
} verbs_access;

/* How the NICs reach a registration. */
typedef struct verbs_keys {
    uint64_t address, bytes;
    uint32_t access; /* an rt_access */
    verbs_nic_set nics;
    uint64_t shift; /* from the program's addresses to the NICs' */
    uint32_t remote_keys[VERBS_MAX_NICS];
} verbs_keys;

/* An endpoint asks, and the listener answers with the next kind. */
typedef enum verbs_packet_kind {
    VERBS_ASK_PORTS = 1,
    VERBS_PORTS,
    VERBS_OPEN_CHANNEL, /* first destroys the listener's old end, to fence it off */
    VERBS_CHANNEL_OPENED,
    VERBS_ASK_KEYS,
    VERBS_KEYS,
    VERBS_CREDIT /* unasked: when no frame can carry it, and when the listener closes */
} verbs_packet_kind;

#define VERBS_REASON_BYTES 320
#define VERBS_PACKET_BYTES 704 /* at most */

typedef struct verbs_packet {
    uint32_t kind;
    uint32_t status;                 /* CHANNEL_OPENED, KEYS: an rt_status */
    char reason[VERBS_REASON_BYTES]; /* if that is an error */
    verbs_ports ports;               /* PORTS */
    verbs_channel_end end;           /* OPEN_CHANNEL, CHANNEL_OPENED */
    verbs_credit credit;             /* CHANNEL_OPENED, CREDIT */
    verbs_access access;             /* ASK_KEYS, KEYS */
    verbs_keys keys;                 /* KEYS */
} verbs_packet;

/* Returns the length. */
size_t rt_verbs_encode(verbs_packet *packet, uint8_t encoded[VERBS_PACKET_BYTES]);

/* Decodes the first packet of untrusted bytes, with every index in range and the reason printable.
 * RT_PENDING: it is not all there. RT_PEER_FAILED, with no message set: it is malformed. */
rt_status rt_verbs_decode(const uint8_t *encoded, size_t bytes, verbs_packet *packet, size_t *used);

#ifdef __cplusplus
}
#endif

#endif
