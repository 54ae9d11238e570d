#include "supervisor.h"

#include "processes.h"
#include "report.h"

#include <meshcomms/comms.h>

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A rank that crashes drops its connections before the kernel has finished with it, so its victims
 * can be reported dead first. Blame waits this long for it. */
#define BLAME_SECONDS 0.1

typedef enum job_phase {
    RUNNING,
    BLAMING, /* a rank has failed, and another may yet turn out to be the cause */
    GRACE,   /* the others may report their own errors */
    ENDING,  /* ranks have been asked to exit */
    KILLED
} job_phase;

typedef struct job_state {
    const run_options *options;
    pid_t pids[MC_MAX_RANKS_PER_HOST]; /* 0 once reaped */
    int alive;
    job_phase phase;
    double deadline; /* of the phase */
    int stop_signal; /* the one that asked ranks to exit */
    int culprit;     /* -1 until a rank fails */
    int culprit_status;
    int tolerated; /* failures so far */
    bool has_success;
    const sigset_t *rank_mask;
    int own_failure; /* an exit status, if a replacement could not be started */
} job_state;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void enter(job_state *job, job_phase phase, double seconds) {
    job->phase = phase;
    job->deadline = now() + seconds;
}

static void signal_ranks(const job_state *job, int number, bool from_keyboard) {
    for (int rank = 0; rank < job->options->ranks; rank++) {
        pid_t pid = job->pids[rank];
        if (pid != 0 && !(from_keyboard && getpgid(pid) == getpgrp()))
            kill(pid, number);
    }
}

/* A signal sent to the whole group, as Ctrl-C is, stays pending here, and is no rank's fault. */
static bool reached_everyone(int number) {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, number);
}

static void report_end(int rank, int status, const char *sequel) {
    if (WIFSIGNALED(status))
        report("rank %d was killed by %s%s%s", rank, signal_name(WTERMSIG(status)),
               WCOREDUMP(status) ? " (core dumped)" : "", sequel);
    else
        report("rank %d exited with code %d%s", rank, WEXITSTATUS(status), sequel);
}

static bool is_from_group_signal(int status) {
    return WIFSIGNALED(status) && reached_everyone(WTERMSIG(status));
}

static void report_culprit(const job_state *job) {
    if (!is_from_group_signal(job->culprit_status))
        report_end(job->culprit, job->culprit_status, "");
}

/* Returns whether the job goes on in spite of the failure. */
static bool tolerate(job_state *job, int rank, int status) {
    bool replaces = job->options->replaces && !job->has_success;
    if (job->phase != RUNNING || job->tolerated == job->options->tolerated ||
        is_from_group_signal(status) || !(replaces || job->alive || job->has_success))
        return false;
    job->tolerated++;
    report_end(rank, status, replaces ? "; starting it again" : "; going on without it");
    if (replaces && !job->own_failure) {
        job->own_failure = restart_rank(job->options, job->rank_mask, rank, job->pids);
        job->alive++;
    }
    return true;
}

/* Exiting, aborting and a broken pipe are how a rank reacts to another's death. */
static bool is_crash(int status) {
    return WIFSIGNALED(status) && WTERMSIG(status) != SIGABRT && WTERMSIG(status) != SIGPIPE;
}

static void note_failure(job_state *job, int rank, int status) {
    bool likelier = job->phase == BLAMING && is_crash(status) && !is_crash(job->culprit_status);
    if (job->culprit >= 0 && !likelier)
        return;
    job->culprit = rank;
    job->culprit_status = status;
    if (job->phase == RUNNING)
        enter(job, BLAMING, BLAME_SECONDS);
    else if (job->phase == ENDING && shell_status(status) != 128 + job->stop_signal)
        report_culprit(job);
}

/* Reaps `which`, or any child for -1, if it has ended. */
static bool reap(job_state *job, pid_t which) {
    int status;
    pid_t pid = waitpid(which, &status, WNOHANG);
    if (pid <= 0)
        return false;
    for (int rank = 0; rank < job->options->ranks; rank++) {
        if (job->pids[rank] != pid)
            continue;
        job->pids[rank] = 0;
        job->alive--;
        job->has_success |= status == 0;
        if (status != 0 && !tolerate(job, rank, status))
            note_failure(job, rank, status);
    }
    return true;
}

static void on_child_signal(job_state *job, int children) {
    /* waitpid(-1) reaps in order of creation, but the pending SIGCHLD names the first to die. */
    struct signalfd_siginfo first;
    if (read(children, &first, sizeof first) == sizeof first && first.ssi_pid > 0)
        reap(job, (pid_t)first.ssi_pid);
    while (reap(job, -1))
        continue;
}

static void begin_ending(job_state *job, int stop_signal) {
    job->stop_signal = stop_signal;
    enter(job, ENDING, job->options->kill_after);
}

static void on_relayed_signal(job_state *job, relayed_signal signal) {
    bool ends_job = signal.number != SIGUSR1 && signal.number != SIGUSR2;
    if (ends_job && job->phase < ENDING) {
        if (job->phase == BLAMING)
            report_culprit(job);
        report("received %s; ending the job", signal_name(signal.number));
        begin_ending(job, signal.number);
    }
    signal_ranks(job, signal.number, signal.from_keyboard);
}

static void on_deadline(job_state *job) {
    const char *plural = job->alive == 1 ? "" : "s";
    if (job->phase == BLAMING) {
        report_culprit(job);
        enter(job, GRACE, job->options->grace - BLAME_SECONDS);
    } else if (job->phase == GRACE) {
        report("sending SIGTERM to %d remaining rank%s", job->alive, plural);
        signal_ranks(job, SIGTERM, false);
        signal_ranks(job, SIGCONT, false); /* a stopped rank cannot act on it otherwise */
        begin_ending(job, SIGTERM);
    } else {
        report("sending SIGKILL to %d remaining rank%s", job->alive, plural);
        signal_ranks(job, SIGKILL, false);
        enter(job, KILLED, INFINITY);
    }
}

static int milliseconds_until(double deadline) {
    if (isinf(deadline))
        return -1;
    double left = deadline - now();
    return left > 0 ? (int)(left * 1000) + 1 : 0;
}

static int watch(job_state *job, int relay, int children) {
    while (job->alive > 0) {
        struct pollfd events[] = {{.fd = relay, .events = POLLIN},
                                  {.fd = children, .events = POLLIN}};
        if (poll(events, 2, milliseconds_until(job->deadline)) < 0 && errno != EINTR)
            return report_system_error("wait for the ranks");
        if (events[0].revents) {
            relayed_signal signal;
            if (read(relay, &signal, sizeof signal) != sizeof signal)
                return STATUS_SYSTEM_ERROR; /* the launcher is gone */
            on_relayed_signal(job, signal);
        }
        if (events[1].revents)
            on_child_signal(job, children);
        if (job->own_failure)
            return job->own_failure;
        if (job->alive > 0 && now() >= job->deadline)
            on_deadline(job);
    }
    if (job->phase == BLAMING)
        report_culprit(job);
    return job->culprit >= 0 ? shell_status(job->culprit_status) : 0;
}

int supervise(const run_options *options, const sigset_t *rank_mask, int relay) {
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    int children = signalfd(-1, &child_signal, SFD_CLOEXEC);
    if (children < 0)
        return report_system_error("watch for signals");

    job_state job = {.options = options,
                     .alive = options->ranks,
                     .deadline = INFINITY,
                     .culprit = -1,
                     .rank_mask = rank_mask};
    int status = start_ranks(options, rank_mask, job.pids);
    if (status == 0)
        status = watch(&job, relay, children);
    kill_descendants();
    return status;
}
