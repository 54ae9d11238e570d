#include "processes.h"

#include "binding.h"
#include "report.h"

#include <meshcomms/comms.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

static bool export_number(const char *name, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    return setenv(name, text, 1) == 0;
}

static bool export_job(int ranks) {
    uint64_t random[2];
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return false;
    char id[2 * sizeof random + 1];
    snprintf(id, sizeof id, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    /* Inherited, these would override RANK and WORLD_SIZE. */
    unsetenv("TORCHCOMM_RANK");
    unsetenv("TORCHCOMM_SIZE");
    return setenv("MESHCOMMS_JOB_ID", id, 1) == 0 && export_number("WORLD_SIZE", ranks) &&
           export_number("LOCAL_WORLD_SIZE", ranks);
}

static bool detach_input(void) {
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return null >= 0 && dup2(null, STDIN_FILENO) >= 0;
}

/* Runs in the new process. Returns only on failure, with errno set. */
static void become_rank(char **command, int rank, pid_t parent, const cpu_set_t *cpus,
                        const sigset_t *mask) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) /* the parent died before the prctl */
        _exit(STATUS_SYSTEM_ERROR);
    if (!export_number("RANK", rank) || !export_number("LOCAL_RANK", rank))
        return;
    if (rank > 0 && !detach_input())
        return;
    if (cpus && sched_setaffinity(0, sizeof *cpus, cpus) != 0)
        report("rank %d runs unbound: %s", rank, strerror(errno));
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(command[0], command);
}

/* Waits for the exec, so that a missing program is tried, and reported, once. */
static int start_rank(char **command, int rank, const cpu_set_t *cpus, const sigset_t *mask,
                      pid_t *pid) {
    int errors[2];
    if (pipe2(errors, O_CLOEXEC) != 0)
        return report_system_error("create a pipe");
    pid_t parent = getpid();
    *pid = fork();
    if (*pid == 0) {
        become_rank(command, rank, parent, cpus, mask);
        int error = errno;
        _exit(write(errors[1], &error, sizeof error) < 0 ? STATUS_SYSTEM_ERROR : STATUS_CANNOT_RUN);
    }
    int status = *pid < 0 ? report_system_error("start another process") : 0;
    close(errors[1]);
    int error;
    if (read(errors[0], &error, sizeof error) == sizeof error) {
        report("cannot run '%s': %s", command[0], strerror(error));
        status = error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    }
    close(errors[0]);
    return status;
}

static bool is_bound;
static cpu_set_t shares[MC_MAX_RANKS_PER_HOST];

int restart_rank(const run_options *options, const sigset_t *mask, int rank, pid_t *pids) {
    return start_rank(options->command, rank, is_bound ? &shares[rank] : NULL, mask, pids + rank);
}

int start_ranks(const run_options *options, const sigset_t *mask, pid_t *pids) {
    static cpu_place cpus[CPU_SETSIZE];
    is_bound = options->bind && share_cpus(cpus, allowed_cpus(cpus), options->ranks, shares);
    if (!export_job(options->ranks))
        return report_system_error("set the job's environment");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int status = 0;
    for (int rank = 0; rank < options->ranks && status == 0; rank++)
        status = restart_rank(options, mask, rank, pids);
    return status;
}

/* A child's pid cannot be reused until we reap it, so it is safe to signal. */
static bool has_child(idtype_t which, pid_t pid) {
    siginfo_t unused;
    return waitid(which, (id_t)pid, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static int kill_children(void) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int killed = 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && has_child(P_PID, pid) && kill(pid, SIGKILL) == 0)
            killed++;
    }
    closedir(processes);
    return killed;
}

void kill_descendants(void) {
    /* As a subreaper, this process inherits the children of each one that it kills. */
    while (has_child(P_ALL, 0)) {
        int killed = kill_children();
        if (killed == 0)
            return;
        while (killed-- > 0)
            wait(NULL);
    }
}
