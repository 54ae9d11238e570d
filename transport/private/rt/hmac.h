/* HMAC-SHA-256, by which a process shows that it knows a secret without sending it. */
#ifndef RT_HMAC_H
#define RT_HMAC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rt_digest {
    uint8_t bytes[32];
} rt_digest;

rt_digest rt_hmac(const void *key, size_t key_bytes, const void *message, size_t message_bytes);

/* Takes constant time. */
bool rt_digests_equal(const rt_digest *one, const rt_digest *other);

#ifdef __cplusplus
}
#endif

#endif
