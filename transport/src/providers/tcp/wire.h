/* What follows the handshake, in both directions: frames, each a head and then a payload.
 *
 *   header  type:1 flags:1 span_count:2 payload:4 word:8 value:4 zero:4      (little-endian)
 *   claim   key:16 address:8 bytes:8                       in JOIN, WRITE, READ and REFUSED
 *   spans   address:8 stride:8 bytes:4 repeat:4            span_count times
 *
 * Every frame can be consumed at once, whatever the receiving program does: messages and
 * notifications need credit, and only so many answers may be owed. So nothing ever blocks the
 * stream, and two endpoints can share it. */
#ifndef RT_TCP_WIRE_H
#define RT_TCP_WIRE_H

#include "core/provider.h"

#define TCP_HEADER_BYTES 24
#define TCP_CLAIM_BYTES 32
#define TCP_SPAN_BYTES 24

#define TCP_MAX_RUNS 512 /* in a frame; so that one system call can gather them */
#define TCP_MAX_HEAD (TCP_HEADER_BYTES + TCP_CLAIM_BYTES + TCP_MAX_RUNS * TCP_SPAN_BYTES)
#define TCP_MAX_PAYLOAD ((size_t)1 << 20)
#define TCP_MAX_OWED 256 /* answers: a DATA for each READ, and an ack for each call */

/* A sender may run this far ahead of the end of the last message that a receive has matched. So a
 * large message starts at once, and the credit for its rest travels while its beginning does. */
#define TCP_MESSAGE_WINDOW (((uint64_t)1 << 20) + 4096)
#define TCP_MESSAGE_COST 128 /* charged on top of its bytes */
#define TCP_NOTIFICATION_WINDOW 1024

typedef enum tcp_frame_type {
    /* From an endpoint to the transport that serves it. */
    TCP_JOIN,    /* it will use the free direction of this link. claim.key: the secret */
    TCP_LEAVE,   /* it sends no more */
    TCP_MESSAGE, /* word: its length. payload: its beginning */
    TCP_MORE,    /* payload: more of it */
    TCP_WRITE,   /* payload: the spans' bytes. Without spans, only the claim is checked */
    TCP_READ,    /* likewise */

    /* From that transport to the endpoint. */
    TCP_JOINED,
    TCP_CREDIT,  /* value: an rt_kind. word: how much of it may have been sent in all */
    TCP_GAVE_UP, /* a receive was cancelled in the middle of a message */
    TCP_DATA,    /* payload: what a READ asked for, or nothing if it is refused */
    TCP_DONE,    /* word: a number of calls that have succeeded */
    TCP_REFUSED, /* a call. value: a tcp_cause. claim and word: the registration and its access */
    TCP_FRAME_TYPES
} tcp_frame_type;

enum {
    TCP_FLAG_LAST = 1,  /* of its call */
    TCP_FLAG_NOTIFY = 2 /* with LAST, in a WRITE. word and value: the notification's */
};

typedef enum tcp_cause {
    TCP_NO_CAUSE,
    TCP_UNKNOWN_KEY,
    TCP_NOT_ALLOWED,
    TCP_DEVICE_MEMORY,
    TCP_CAUSES
} tcp_cause;

/* Bytes that a key is said to allow. With none, the key is ignored. */
typedef struct tcp_claim {
    uint64_t key[2];
    uint64_t address;
    uint64_t bytes;
} tcp_claim;

/* `repeat` runs of `bytes` bytes, `stride` apart, inside the frame's claim. */
typedef struct tcp_span {
    uint64_t address;
    uint64_t stride;
    uint32_t bytes;
    uint32_t repeat;
} tcp_span;

typedef struct tcp_frame {
    tcp_frame_type type;
    unsigned flags;
    size_t span_count;
    size_t payload;
    uint64_t word;
    uint32_t value;
    tcp_claim claim;
    const tcp_span *spans;
} tcp_frame;

/* Writes a head of at most TCP_MAX_HEAD bytes, and returns its length. */
size_t rt_tcp_encode(const tcp_frame *frame, uint8_t *head);

/* Decodes and checks an untrusted head, whose spans go into `spans`. RT_PENDING if `available`
 * bytes do not hold all of it. */
rt_status rt_tcp_decode(const uint8_t *head, size_t available, tcp_frame *frame,
                        tcp_span spans[TCP_MAX_RUNS], size_t *length);

/* The error for a peer that breaks these rules. */
rt_status rt_tcp_fail_protocol(const char *what) __attribute__((cold));

#endif
