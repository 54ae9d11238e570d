/* The connection manager, which gives tcp, verbs and ucx their authenticated TCP connections. Each
 * side gets a socket once the wire versions agree and the client has shown the listener's id and
 * secret; what follows on it is the provider's. Everything here runs under the transport's lock,
 * and calls back only from the service thread's watches and timers. */
#ifndef RT_CM_H
#define RT_CM_H

#include "core/provider.h"
#include "net/net.h"

/* ---- handshake.c: the one packet that each side sends ---- */

#define RT_HANDSHAKE_BYTES 64

typedef struct rt_handshake {
    rt_provider provider;
    rt_status status;         /* in an answer */
    rt_identity listener;     /* in a hello */
    uint64_t sender;          /* its rt_id, which is not verified here */
    uint64_t private_data[2]; /* the provider's */
} rt_handshake;

void rt_handshake_encode(const rt_handshake *handshake, uint8_t packet[RT_HANDSHAKE_BYTES]);

/* Decodes the first `bytes` bytes that have come: RT_PENDING if they may yet become a handshake,
 * RT_MISMATCH for another wire version, and RT_PEER_FAILED for another protocol. */
rt_status rt_handshake_decode(const uint8_t *packet, size_t bytes, rt_handshake *handshake);

typedef struct rt_handshake_reader {
    size_t filled;
    uint8_t packet[RT_HANDSHAKE_BYTES];
} rt_handshake_reader;

/* Reads no further than the handshake's end. Returns as rt_handshake_decode does. */
rt_status rt_handshake_receive(int fd, rt_handshake_reader *reader, rt_handshake *handshake);

/* On a new connection, whose buffer has room. Fails with RT_PEER_FAILED, unless the kernel
 * lacks memory. */
rt_status rt_handshake_send(int fd, const rt_handshake *handshake);

/* ---- listener.c ---- */

typedef struct rt_cm_listener rt_cm_listener;

/* A peer has shown the secret. On RT_OK the callee owns `fd`, and the listener then sends the
 * answer with `private_data`; so the callee must not write to `fd` before it returns. */
typedef rt_status (*rt_cm_on_accept)(void *context, int fd, const rt_net_address *from,
                                     const rt_handshake *hello, uint64_t private_data[2]);

/* Unauthenticated clients are limited in number, and are dropped at their first wrong byte or after
 * a few seconds. */
rt_status rt_cm_listen(rt_transport *transport, rt_provider provider, rt_cm_on_accept on_accept,
                       void *context, char section[RT_SECTION_BYTES], rt_cm_listener **cm_listener);
void rt_cm_listener_close(rt_cm_listener *cm_listener); /* NULL is fine */

/* ---- connect.c ---- */

typedef struct rt_cm_connector rt_cm_connector;

/* The connector has finished, and is freed. On RT_OK the callee owns `fd`; otherwise the reason is
 * in rt_last_error(), and the other arguments mean nothing. */
typedef void (*rt_cm_on_connect)(void *context, rt_status status, int fd, const rt_net_address *to,
                                 const rt_handshake *answer);

/* Tries the addresses in the section of the endpoint's peer, and takes the first that answers.
 * `private_data` is sent as the hello's private_data[0]. It has no deadline of its own. After an
 * error, `done` never runs. */
rt_status rt_cm_connect(rt_endpoint *endpoint, const char *section, uint64_t private_data,
                        rt_cm_on_connect done, void *context, rt_cm_connector **connector);
void rt_cm_cancel(rt_cm_connector *connector); /* NULL is fine */

#endif
