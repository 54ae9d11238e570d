/* The version, option structs and random numbers. */
#include <rt/base.h>

#include <errno.h>
#include <string.h>
#include <sys/random.h>

/* No version will have a struct this large, so such a size was never initialised. */
#define MAX_OPTION_BYTES 4096

const char *rt_version(void) {
    return MESHCOMMS_VERSION;
}

rt_status rt_copy_options(const void *given, void *known, size_t known_size, const char *what) {
    memset(known, 0, known_size);
    if (!given)
        return RT_OK;
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size < sizeof size || size > MAX_OPTION_BYTES || size % sizeof(uint32_t) != 0)
        return rt_fail(RT_INVALID_ARGUMENT, "%s has size %zu: set its size field to sizeof(%s)",
                       what, size, what);
    for (size_t at = known_size; at < size; at++)
        if (((const unsigned char *)given)[at] != 0)
            return rt_fail(RT_INVALID_ARGUMENT,
                           "%s sets a field at byte %zu, which version %s does not know: leave it "
                           "zero, or use a newer library",
                           what, at, rt_version());
    memcpy(known, given, size < known_size ? size : known_size);
    return RT_OK;
}

rt_status rt_random(void *buffer, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = getrandom((char *)buffer + done, bytes - done, 0);
        if (got < 0 && errno != EINTR)
            return rt_fail_errno(errno, "cannot get random bytes");
        if (got > 0)
            done += (size_t)got;
    }
    return RT_OK;
}
