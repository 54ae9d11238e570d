/* HMAC-SHA-256, by which a process shows that it knows the job's secret without sending it. */
#ifndef MC_LEAVES_STORE_HMAC_H
#define MC_LEAVES_STORE_HMAC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mc_digest {
    uint8_t bytes[32];
} mc_digest;

mc_digest mc_hmac(const void *key, size_t key_bytes, const void *message, size_t message_bytes);

/* Takes as long wherever they differ. */
bool mc_digests_equal(const mc_digest *one, const mc_digest *other);

#ifdef __cplusplus
}
#endif

#endif
