/* What glibc 2.28 and the kernel headers of its time lack. Every source of transport includes this
 * when it is built for them. */
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

static inline int getcpu(unsigned *cpu, unsigned *node) {
    return (int)syscall(SYS_getcpu, cpu, node, NULL);
}
