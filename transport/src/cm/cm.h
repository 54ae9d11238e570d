/* The connection manager, which gives tcp, verbs and ucx their authenticated TCP connections. The
 * provider's `start` gets a socket once the wire versions agree and the client has shown the
 * listener's id and secret. Everything here runs under the transport's lock. */
#ifndef RT_CM_H
#define RT_CM_H

#include "core/provider.h"
#include "net/net.h"

/* ---- handshake.c: the one packet that each side sends ---- */

#define RT_HANDSHAKE_BYTES 64
#define RT_FURTHER_SOCKET 1

typedef struct rt_handshake {
    rt_provider provider;
    rt_status status;     /* in an answer */
    rt_identity listener; /* in a hello */
    uint64_t sender;      /* its rt_id, which is not verified here */
    uint64_t
        proof; /* in a hello: see rt_connection_proof. RT_FURTHER_SOCKET asks for `add_socket` */
    uint64_t private_data; /* the provider's in a hello; rt_transport_has_connected in an answer */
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

/* A transport's providers share one listener, which closes with the last of them. Unauthenticated
 * clients are limited in number, and are dropped at their first wrong byte or after a few seconds.
 */
rt_status rt_cm_listen(rt_transport *transport, char section[RT_SECTION_BYTES]);
void rt_cm_stop_listening(rt_transport *transport);

/* ---- connect.c ---- */

/* A provider's `connect`. It tries the addresses in the section, and takes the first that answers.
 * The provider's `halt` must call rt_cm_cancel. */
rt_status rt_cm_connect(rt_connection *connection, const char *section);
void rt_cm_cancel(rt_connection *connection);

/* Calls the provider's `start`. After an error, `fd` is still the caller's. */
rt_status rt_cm_start(rt_connection *connection, int fd, const rt_net_address *peer);

#endif
