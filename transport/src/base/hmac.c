/* SHA-256 (FIPS 180-4) and HMAC (RFC 2104). Only handshakes are hashed, so speed does not
 * matter. */
#include <rt/hmac.h>

#include <string.h>

#define BLOCK_BYTES 64

typedef struct sha256 {
    uint32_t state[8];
    uint8_t block[BLOCK_BYTES];
    uint64_t bytes;
} sha256;

/* The fractions of the first primes' square roots, and of their cube roots. */
static const sha256 initial = {.state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f,
                                         0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static uint32_t rotate(uint32_t word, int bits) {
    return word >> bits | word << (32 - bits);
}

static void compress(sha256 *hash) {
    uint32_t words[64] = {0}, v[8];
    for (int i = 0; i < BLOCK_BYTES; i++)
        words[i / 4] = words[i / 4] << 8 | hash->block[i];
    for (int i = 16; i < 64; i++) {
        uint32_t far = words[i - 15], near = words[i - 2];
        words[i] = words[i - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + words[i - 7] +
                   (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
    memcpy(v, hash->state, sizeof v);
    for (int i = 0; i < 64; i++) {
        uint32_t choice = (v[4] & v[5]) ^ (~v[4] & v[6]);
        uint32_t majority = (v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]);
        uint32_t sum = v[7] + (rotate(v[4], 6) ^ rotate(v[4], 11) ^ rotate(v[4], 25)) + choice +
                       round_constants[i] + words[i];
        memmove(v + 1, v, 7 * sizeof *v);
        v[4] += sum;
        v[0] = sum + (rotate(v[1], 2) ^ rotate(v[1], 13) ^ rotate(v[1], 22)) + majority;
    }
    for (int i = 0; i < 8; i++)
        hash->state[i] += v[i];
}

static void absorb(sha256 *hash, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) {
        hash->block[hash->bytes++ % BLOCK_BYTES] = ((const uint8_t *)data)[i];
        if (hash->bytes % BLOCK_BYTES == 0)
            compress(hash);
    }
}

static rt_digest finish(sha256 *hash) {
    uint64_t bits = hash->bytes * 8;
    absorb(hash, &(uint8_t){0x80}, 1);
    while (hash->bytes % BLOCK_BYTES != BLOCK_BYTES - sizeof bits)
        absorb(hash, &(uint8_t){0}, 1);
    for (int shift = 56; shift >= 0; shift -= 8)
        absorb(hash, &(uint8_t){(uint8_t)(bits >> shift)}, 1);
    rt_digest digest;
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        digest.bytes[i] = (uint8_t)(hash->state[i / 4] >> (24 - 8 * (i % 4)));
    return digest;
}

static rt_digest hash_with_key(const uint8_t key[BLOCK_BYTES], uint8_t pad, const void *data,
                               size_t bytes) {
    sha256 hash = initial;
    for (int i = 0; i < BLOCK_BYTES; i++)
        absorb(&hash, &(uint8_t){key[i] ^ pad}, 1);
    absorb(&hash, data, bytes);
    return finish(&hash);
}

rt_digest rt_hmac(const void *key, size_t key_bytes, const void *message, size_t message_bytes) {
    uint8_t block[BLOCK_BYTES] = {0};
    if (key_bytes > BLOCK_BYTES) {
        sha256 hash = initial;
        absorb(&hash, key, key_bytes);
        rt_digest shortened = finish(&hash);
        memcpy(block, &shortened, sizeof shortened);
    } else {
        memcpy(block, key, key_bytes);
    }
    rt_digest inner = hash_with_key(block, 0x36, message, message_bytes);
    return hash_with_key(block, 0x5c, &inner, sizeof inner);
}

bool rt_digests_equal(const rt_digest *one, const rt_digest *other) {
    volatile uint8_t difference = 0;
    for (size_t i = 0; i < sizeof one->bytes; i++)
        difference |= one->bytes[i] ^ other->bytes[i];
    return difference == 0;
}
