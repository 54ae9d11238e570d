/* Packets over a connection's socket. */
#ifndef RT_VERBS_CONTROL_H
#define RT_VERBS_CONTROL_H

#include "core/provider.h"
#include "wire.h"

typedef struct verbs_control {
    rt_watch watch; /* the owner sets `ready`, which calls rt_verbs_control_serve */
    rt_transport *transport;
    uint8_t *unsent;
    size_t unsent_bytes;
    size_t received_bytes;
    uint8_t received[VERBS_PACKET_BYTES];
} verbs_control;

/* After an error, `fd` is still the caller's. */
rt_status rt_verbs_control_open(verbs_control *control, rt_transport *transport, int fd);
void rt_verbs_control_close(verbs_control *control);

/* Hangs up if it cannot. */
void rt_verbs_control_send(verbs_control *control, verbs_packet *packet);

/* Hands over the packets that have come. Returns the first error: the handler's, or RT_PEER_FAILED
 * at the connection's end. The handler must not close the connection. */
typedef rt_status (*verbs_packet_handler)(verbs_control *control, verbs_packet *packet);
rt_status rt_verbs_control_serve(verbs_control *control, verbs_packet_handler handle);

#endif
