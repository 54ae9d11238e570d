/* The library's descriptors, all of which a forked child closes. */
#ifndef RT_DESCRIPTOR_H
#define RT_DESCRIPTOR_H

#include <rt/system.h>

#include <sys/types.h>

/* Closes *fd unless it is negative, and sets it to -1. */
void rt_descriptor_close(int *fd);

/* For a descriptor that another library opened and will close: between these calls, a forked child
 * closes it too. */
void rt_descriptor_adopt(int fd);
void rt_descriptor_disown(int fd);

/* The pid at the other end of a local socket, or 0 if our pid namespace does not show it. */
pid_t rt_local_pid(int fd);

/* A descriptor that turns readable when the process ends, or -1 with errno set. */
int rt_pidfd_open(pid_t pid);

/* In a forked child, with rt_fork_lock held. */
void rt_descriptors_close_all(void);

#endif
