/* Authenticated TCP connections. A door listens on the chosen interfaces, and a dial connects to
 * one. Each yields a socket once the wire versions agree and the dialler has shown the door's
 * identity; what follows on it is the provider's. Everything here runs under the transport's lock,
 * and calls back only from the service thread's watches and timers. */
#ifndef RT_CM_H
#define RT_CM_H

#include "core/provider.h"
#include "net/net.h"

/* ---- greeting.c: the one packet that each side sends ---- */

#define RT_GREETING_BYTES 64

typedef struct rt_greeting {
    rt_provider provider;
    rt_status verdict;    /* in an answer */
    rt_identity listener; /* in a hello */
    uint64_t sender;      /* its rt_id: a claim, which nothing here checks */
    uint64_t note[2];     /* the provider's */
} rt_greeting;

void rt_greeting_encode(const rt_greeting *greeting, uint8_t packet[RT_GREETING_BYTES]);

/* Decodes the first `bytes` bytes that have come: RT_PENDING if they may yet become a greeting,
 * RT_MISMATCH for another wire version, and RT_PEER_FAILED for another protocol. */
rt_status rt_greeting_decode(const uint8_t *packet, size_t bytes, rt_greeting *greeting);

typedef struct rt_greeting_reader {
    size_t filled;
    uint8_t packet[RT_GREETING_BYTES];
} rt_greeting_reader;

/* Reads no further than the greeting's end. Returns as rt_greeting_decode does. */
rt_status rt_greeting_receive(int fd, rt_greeting_reader *reader, rt_greeting *greeting);

/* On a new connection, whose buffer has room. Fails with RT_PEER_FAILED, unless the kernel
 * lacks memory. */
rt_status rt_greeting_send(int fd, const rt_greeting *greeting);

/* ---- door.c ---- */

typedef struct rt_door rt_door;

/* A peer has shown the secret. On RT_OK the callee owns `fd`, and the door then sends the answer
 * with `note`; so the callee must not write to `fd` before it returns. */
typedef rt_status (*rt_door_admit)(void *context, int fd, const rt_net_address *from,
                                   const rt_greeting *hello, uint64_t note[2]);

/* Strangers are few at a time, and are dropped at their first wrong byte or after a few seconds. */
rt_status rt_door_open(rt_transport *transport, rt_provider provider, rt_door_admit admit,
                       void *context, char section[RT_SECTION_BYTES], rt_door **door);
void rt_door_close(rt_door *door); /* NULL is fine */

/* ---- dial.c ---- */

typedef struct rt_dial rt_dial;

/* The dial has ended, and is freed. On RT_OK the callee owns `fd`; otherwise the reason is in
 * rt_last_error(), and the other arguments mean nothing. */
typedef void (*rt_dial_done)(void *context, rt_status status, int fd, const rt_net_address *to,
                             const rt_greeting *answer);

/* Tries the addresses in the section of the endpoint's peer, and takes the first that answers.
 * `note` becomes the hello's first. It has no deadline of its own. After an error, `done` never
 * runs. */
rt_status rt_dial_start(rt_endpoint *endpoint, const char *section, uint64_t note,
                        rt_dial_done done, void *context, rt_dial **dial);
void rt_dial_cancel(rt_dial *dial); /* NULL is fine */

#endif
