/* The locked-memory limit, against which NICs count what they pin. */
#ifndef RT_MEMORY_MEMLOCK_H
#define RT_MEMORY_MEMLOCK_H

#include <rt/base.h>

/* Fails unless `more` further bytes of a buffer of `bytes` can be pinned, and still leave room for
 * staging pools and queue pairs, which are made on demand. */
rt_status rt_memlock_check(size_t bytes, size_t more);

/* The limit that binds this process: UINT64_MAX if it has none, or has CAP_IPC_LOCK. */
uint64_t rt_memlock_limit(void);

#endif
