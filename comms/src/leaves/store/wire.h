/* The built-in store's protocol, over TCP or a Unix socket.
 *
 * The server speaks first, so a client sends nothing to another program that holds the port:
 * challenge, hello, hello reply. Then each request gets one reply. A server that is short of
 * descriptors closes idle connections, so a client whose connection has ended connects again and
 * repeats its request. */
#ifndef MC_LEAVES_STORE_WIRE_H
#define MC_LEAVES_STORE_WIRE_H

#include <rt/hmac.h>
#include <rt/net.h>

#include <string.h>

#define MC_STORE_MAGIC UINT64_C(0x65726f74732d636d) /* "mc-store" */
#define MC_STORE_VERSION 2

#define MC_STORE_KEY_BYTES 256 /* with the terminator */
#define MC_STORE_VALUE_BYTES (64 << 20)

/* The same in every version. */
typedef struct mc_store_challenge {
    uint64_t magic;
    uint32_t version, has_secret;
    uint64_t job;
    uint8_t nonce[16];
} mc_store_challenge;

typedef struct mc_store_hello {
    uint64_t magic;
    uint64_t client; /* random, and the same on all connections of a process; never 0 */
    uint32_t process, processes;
    uint32_t is_duplicate, unused; /* a second process 0, which only reports itself */
    uint8_t nonce[16];
    rt_digest proof;
} mc_store_hello;

typedef enum mc_store_admission {
    MC_STORE_ADMITTED = 1,
    MC_STORE_DUPLICATE,    /* for a second process 0, unless it has reached its own store */
    MC_STORE_ELSEWHERE,    /* the store serves only at the hello reply's addresses */
    MC_STORE_ONE_HOST_ONLY /* process 0 has a loopback MASTER_ADDR */
} mc_store_admission;

#define MC_STORE_ONE_HOST_TEXT                                                                     \
    "MASTER_ADDR is localhost or a loopback address on rank 0, but not on rank %d: give every "    \
    "rank the address at which the others reach rank 0's host"

/* All zero if the client's proof was wrong. */
typedef struct mc_store_hello_reply {
    rt_digest proof;
    uint32_t admission, address_count;
    rt_net_address addresses[RT_NET_MAX_ADDRESSES];
} mc_store_hello_reply;

typedef enum mc_store_op {
    MC_STORE_SET = 1,
    MC_STORE_GET,
    MC_STORE_AWAIT, /* a get that is answered once the key has a value, or on a cancel */
    MC_STORE_CANCEL /* has no reply of its own */
} mc_store_op;

/* `bytes` of value follow a set; for a get, they are the most that the client wants. */
typedef struct mc_store_request {
    uint32_t op, bytes;
    char key[MC_STORE_KEY_BYTES];
} mc_store_request;

typedef enum mc_store_outcome {
    MC_STORE_OK = 1,
    MC_STORE_ABSENT,
    MC_STORE_FULL
} mc_store_outcome;

/* `bytes` is the value's whole length. As much of it as was wanted follows. */
typedef struct mc_store_reply {
    uint32_t outcome, bytes;
} mc_store_reply;

typedef enum mc_store_side {
    MC_STORE_CLIENT,
    MC_STORE_SERVER
} mc_store_side;

/* Covers both nonces and the side, so that it cannot be replayed, nor returned to its sender. */
static inline rt_digest mc_store_proof(const char *secret, mc_store_side side,
                                       const mc_store_challenge *challenge,
                                       const mc_store_hello *hello) {
    uint8_t message[1 + sizeof *challenge + offsetof(mc_store_hello, proof)] = {(uint8_t)side};
    memcpy(message + 1, challenge, sizeof *challenge);
    memcpy(message + 1 + sizeof *challenge, hello, offsetof(mc_store_hello, proof));
    return rt_hmac(secret, strlen(secret), message, sizeof message);
}

#endif
