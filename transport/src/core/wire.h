/* What a connection's stream carries, in both directions: frames, each a head and then a payload.
 *
 *   fields  type:1 flags:1 count:2 payload:4 word:8 value:4 channel:4        (little-endian)
 *   claim   key:16 address:8 bytes:8                       in the frames that name one below
 *   spans   address:8 stride:8 bytes:4 repeat:4            count times, in WRITE and READ
 *   header  count bytes                                    in MESSAGE and KEY
 *
 * A MESSAGE that is not LONG, which is the commonest frame, goes with type RT_COMPACT_MESSAGE and
 * no word or value: its length is that of its payload.
 *
 * Every frame can be consumed at once, whatever the receiving program does: messages need credit
 * or a receive, and only so many answers may be owed. So nothing ever blocks the stream, and any
 * number of endpoints can share it. */
#ifndef RT_WIRE_H
#define RT_WIRE_H

#include "core/provider.h"

#define RT_FIELDS_BYTES 24
#define RT_COMPACT_MESSAGE 0x80
#define RT_COMPACT_BYTES 12
#define RT_CLAIM_BYTES 32
#define RT_SPAN_BYTES 24

#define RT_MAX_RUNS 512 /* in a frame; so that one system call can gather them */
#define RT_MAX_HEAD (RT_FIELDS_BYTES + RT_CLAIM_BYTES + RT_MAX_RUNS * RT_SPAN_BYTES)
#define RT_MAX_PAYLOAD ((size_t)1 << 20)
#define RT_MAX_OWED 256 /* answers: a DATA for each READ, and an ack for each call */

/* A long message starts at once with a whole frame, so that its CTS travels while that does. */
#define RT_MESSAGE_WINDOW (RT_MAX_PAYLOAD + 4096)
#define RT_NOTIFICATION_WINDOW ((uint64_t)1024 * RT_ENVELOPE_COST)

typedef enum rt_frame_type {
    RT_FRAME_JOIN, /* the sender's endpoints use this connection. claim.key: the secret */
    RT_FRAME_JOINED,
    RT_FRAME_LEAVE, /* they no longer do */
    RT_FRAME_END,   /* nor do the receiver's, so nothing follows */

    /* `channel` is the number that the channel's sender gave it. */
    RT_FRAME_OPEN,   /* value: an rt_kind. word: the window. claim: the name, the least cost */
    RT_FRAME_CLOSE,  /* its unfinished messages are lost */
    RT_FRAME_CREDIT, /* to the sender. word: how much it may have spent in all */
    RT_FRAME_RESET,  /* to the sender: its receiver has closed, or given up on a message */
    RT_FRAME_NOTIFY, /* word and value: the notification's */

    /* `value` is the id of a long message, whose rest follows by rendezvous. */
    RT_FRAME_MESSAGE, /* word: its length. payload: what is sent eagerly */
    RT_FRAME_CTS,     /* to the sender: it has a receive */
    RT_FRAME_MORE,    /* payload: its next bytes */
    RT_FRAME_PART,    /* claim: where its next bytes can be read */
    RT_FRAME_FIN,     /* to the sender. word: the offset of a part that has been read */
    RT_FRAME_ACK,     /* the sender kept every part until its FIN, so the reads were good */

    /* Reads and writes by the target's processor. */
    RT_FRAME_WRITE,   /* payload: the spans' bytes. Without spans, only the claim is checked */
    RT_FRAME_READ,    /* likewise */
    RT_FRAME_DATA,    /* payload: what a READ asked for, or nothing if it is refused */
    RT_FRAME_DONE,    /* word: a number of calls that have succeeded */
    RT_FRAME_REFUSED, /* a call. value: an rt_cause. claim and word: the registration, its access */

    /* The hardware's key for claim.key. */
    RT_FRAME_KEY_QUERY,
    RT_FRAME_KEY, /* value, claim and word: as in REFUSED. header: the packed key, if there is one
                   */
    RT_FRAME_KEY_REVOKE,
    RT_FRAME_KEY_RELEASE,
    RT_FRAME_TYPES
} rt_frame_type;

enum {
    /* In WRITE and READ. */
    RT_FLAG_LAST = 1,   /* of its call */
    RT_FLAG_NOTIFY = 2, /* with LAST, in a WRITE: it is also a NOTIFY */

    /* In MESSAGE. */
    RT_FLAG_LONG = 1,
    RT_FLAG_BULK = 2,      /* the provider moves it */
    RT_FLAG_NO_CREDIT = 4, /* on a named channel */
    RT_FLAG_QUICK = 8      /* the channel's least cost is divided by RT_QUICK_FACTOR */
};

typedef enum rt_cause {
    RT_NO_CAUSE,
    RT_UNKNOWN_KEY,
    RT_NOT_ALLOWED,
    RT_DEVICE_MEMORY,
    RT_CAUSES
} rt_cause;

/* Bytes that a key is said to allow. With none, the key is ignored. */
typedef struct rt_claim {
    uint64_t key[2];
    uint64_t address;
    uint64_t bytes;
} rt_claim;

/* `repeat` runs of `bytes` bytes, `stride` apart, inside the frame's claim. */
typedef struct rt_span {
    uint64_t address;
    uint64_t stride;
    uint32_t bytes;
    uint32_t repeat;
} rt_span;

typedef struct rt_frame {
    rt_frame_type type;
    unsigned flags;
    size_t count;
    size_t payload;
    uint64_t word;
    uint32_t value, channel;
    rt_claim claim;
    const rt_span *spans;
    const void *header;
} rt_frame;

/* Writes a head of at most RT_MAX_HEAD bytes, and returns its length. */
size_t rt_frame_encode(const rt_frame *frame, uint8_t *head);

/* Decodes and checks an untrusted head, whose spans go into `spans`. RT_PENDING: it has at least
 * `length` bytes, which is more than are available. */
rt_status rt_frame_decode(const uint8_t *head, size_t available, rt_frame *frame,
                          rt_span spans[RT_MAX_RUNS], size_t *length);

#endif
