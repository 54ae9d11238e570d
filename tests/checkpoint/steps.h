/* The calls by which a save changes the disk, and a load reads it, on their way to the kernel. */
#ifndef TESTS_CHECKPOINT_STEPS_H
#define TESTS_CHECKPOINT_STEPS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Told of "mkdir", "create", "write", "sync", "rename" and "unlink", with the file's name, before
 * each happens. It returns 0, or the errno with which that fails. */
extern int (*before_step)(const char *step, const char *name);

/* As a client of NFS that last looked before any name that ends like this was made, by another
 * host: it is missing until some folder's attributes are asked of the server. Then this is NULL. */
extern const char *cached_as_missing;

/* Also as on NFS: a ".safetensors" file has its length only once it is open. */
extern bool caches_lengths;

/* As on an object store: a write that is not at the file's end fails with EINVAL. */
extern bool only_appends;

extern __thread size_t bytes_read;

#ifdef __cplusplus
}
#endif

#endif
