/* A handshake is eight little-endian words. The first holds the magic and the wire version, and
 * must keep that form in every version. */
#include "cm/cm.h"

#include <rt/system.h>

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define WORDS (RT_HANDSHAKE_BYTES / 8)

static const uint8_t magic[4] = {'m', 'c', 'r', 't'};

void rt_handshake_encode(const rt_handshake *handshake, uint8_t packet[RT_HANDSHAKE_BYTES]) {
    uint64_t words[WORDS] = {(uint64_t)RT_WIRE_VERSION << 32,
                             (uint64_t)handshake->status << 32 | handshake->provider,
                             handshake->listener.id,
                             handshake->listener.secret[0],
                             handshake->listener.secret[1],
                             handshake->sender,
                             handshake->proof,
                             handshake->private_data};
    for (size_t i = 0; i < WORDS; i++)
        words[i] = htole64(words[i]);
    memcpy(packet, words, sizeof words);
    memcpy(packet, magic, sizeof magic);
}

static rt_status other_protocol(void) {
    return rt_fail(RT_PEER_FAILED, "the other end is not a meshcomms transport");
}

rt_status rt_handshake_decode(const uint8_t *packet, size_t bytes, rt_handshake *handshake) {
    if (memcmp(packet, magic, bytes < sizeof magic ? bytes : sizeof magic) != 0)
        return other_protocol();
    uint64_t words[WORDS] = {0};
    memcpy(words, packet, bytes < sizeof words ? bytes : sizeof words);
    for (size_t i = 0; i < WORDS; i++)
        words[i] = le64toh(words[i]);
    if (bytes >= sizeof *words && words[0] >> 32 != RT_WIRE_VERSION)
        return rt_fail_wire_version((unsigned)(words[0] >> 32));
    if (bytes < sizeof words)
        return RT_PENDING;
    uint32_t provider = (uint32_t)words[1], status = (uint32_t)(words[1] >> 32);
    if (provider >> RT_MAX_PROVIDERS || status == RT_PENDING || status > RT_ACCESS_DENIED ||
        words[5] == 0)
        return other_protocol();
    *handshake = (rt_handshake){.provider = (rt_provider)provider,
                                .status = (rt_status)status,
                                .listener = {words[2], {words[3], words[4]}},
                                .sender = words[5],
                                .proof = words[6],
                                .private_data = words[7]};
    return RT_OK;
}

static rt_status lost(int error) {
    char reason[128];
    if (rt_socket_lacks_memory(error))
        return rt_fail_errno(error, "cannot send a handshake");
    return rt_fail(RT_PEER_FAILED, "%s", strerror_r(error, reason, sizeof reason));
}

rt_status rt_handshake_receive(int fd, rt_handshake_reader *reader, rt_handshake *handshake) {
    ssize_t got = recv(fd, reader->packet + reader->filled, RT_HANDSHAKE_BYTES - reader->filled, 0);
    if (got < 0)
        return rt_socket_may_retry(errno) ? RT_PENDING : lost(errno);
    if (got == 0)
        return rt_fail(RT_PEER_FAILED, "the other end closed the connection without a handshake");
    reader->filled += (size_t)got;
    return rt_handshake_decode(reader->packet, reader->filled, handshake);
}

rt_status rt_handshake_send(int fd, const rt_handshake *handshake) {
    uint8_t packet[RT_HANDSHAKE_BYTES];
    rt_handshake_encode(handshake, packet);
    ssize_t sent = send(fd, packet, sizeof packet, MSG_NOSIGNAL);
    return sent == (ssize_t)sizeof packet ? RT_OK : lost(sent < 0 ? errno : ENOBUFS);
}
