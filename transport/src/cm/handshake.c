/* A greeting is eight little-endian words. The first holds the magic and the wire version, and must
 * keep that form in every version. */
#include "cm/cm.h"

#include <rt/system.h>

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define WORDS (RT_GREETING_BYTES / 8)

static const uint8_t magic[4] = {'m', 'c', 'r', 't'};

void rt_greeting_encode(const rt_greeting *greeting, uint8_t packet[RT_GREETING_BYTES]) {
    uint64_t words[WORDS] = {(uint64_t)RT_WIRE_VERSION << 32,
                             (uint64_t)greeting->verdict << 32 | greeting->provider,
                             greeting->listener.id,
                             greeting->listener.secret[0],
                             greeting->listener.secret[1],
                             greeting->sender,
                             greeting->note[0],
                             greeting->note[1]};
    for (size_t i = 0; i < WORDS; i++)
        words[i] = htole64(words[i]);
    memcpy(packet, words, sizeof words);
    memcpy(packet, magic, sizeof magic);
}

static rt_status other_protocol(void) {
    return rt_fail(RT_PEER_FAILED, "the other end is not a meshcomms transport");
}

rt_status rt_greeting_decode(const uint8_t *packet, size_t bytes, rt_greeting *greeting) {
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
    uint32_t provider = (uint32_t)words[1], verdict = (uint32_t)(words[1] >> 32);
    if (provider > RT_PROVIDER_UCX || verdict == RT_PENDING || verdict > RT_ACCESS_DENIED ||
        words[5] == 0)
        return other_protocol();
    *greeting = (rt_greeting){.provider = (rt_provider)provider,
                              .verdict = (rt_status)verdict,
                              .listener = {words[2], {words[3], words[4]}},
                              .sender = words[5],
                              .note = {words[6], words[7]}};
    return RT_OK;
}

static rt_status lost(int error) {
    char reason[128];
    if (rt_socket_lacks_memory(error))
        return rt_fail_errno(error, "cannot send a greeting");
    return rt_fail(RT_PEER_FAILED, "%s", strerror_r(error, reason, sizeof reason));
}

rt_status rt_greeting_receive(int fd, rt_greeting_reader *reader, rt_greeting *greeting) {
    ssize_t got = recv(fd, reader->packet + reader->filled, RT_GREETING_BYTES - reader->filled, 0);
    if (got < 0)
        return rt_socket_may_retry(errno) ? RT_PENDING : lost(errno);
    if (got == 0)
        return rt_fail(RT_PEER_FAILED, "the other end closed the connection without a greeting");
    reader->filled += (size_t)got;
    return rt_greeting_decode(reader->packet, reader->filled, greeting);
}

rt_status rt_greeting_send(int fd, const rt_greeting *greeting) {
    uint8_t packet[RT_GREETING_BYTES];
    rt_greeting_encode(greeting, packet);
    ssize_t sent = send(fd, packet, sizeof packet, MSG_NOSIGNAL);
    return sent == (ssize_t)sizeof packet ? RT_OK : lost(sent < 0 ? errno : ENOBUFS);
}
