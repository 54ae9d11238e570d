/* Hashes for detecting accidental differences. They are not cryptographic. */
#ifndef MC_LEAVES_UTIL_HASH_H
#define MC_LEAVES_UTIL_HASH_H

#include <stdint.h>

#define MC_HASH_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a. The terminator is hashed too, so that "ab", "c" differs from "a", "bc". */
static inline uint64_t mc_hash_text(uint64_t hash, const char *text) {
    do
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return hash;
}

static inline uint64_t mc_hash_word(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

#endif
