/* meshcomms-run. This process only relays signals to the supervisor, and its status back.
 * Everything stays in one process group, so a terminal treats the job as it would one program. */
#include "report.h"
#include "supervisor.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Blocks the signals that this process waits for. One that is ignored, as under nohup, stays so. */
static void block_signals(sigset_t *blocked, sigset_t *original) {
    static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigemptyset(blocked);
    for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++) {
        struct sigaction action;
        if (sigaction(passed_on[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(blocked, passed_on[i]);
    }
    sigaddset(blocked, SIGPIPE); /* a closed standard error must not stop the clean-up */
    sigaddset(blocked, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    sigprocmask(SIG_BLOCK, blocked, original);
}

/* Returns the supervisor's wait status. */
static int relay_signals(const sigset_t *blocked, pid_t supervisor, int relay, bool *saw_ctrl_c) {
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(blocked, &info);
        int status;
        if (number == SIGCHLD && waitpid(supervisor, &status, WNOHANG) == supervisor)
            return status;
        if (number < 0 || number == SIGCHLD || number == SIGPIPE)
            continue;
        relayed_signal signal = {.number = number,
                                 .from_keyboard = info.si_code == SI_KERNEL &&
                                                  (number == SIGINT || number == SIGQUIT)};
        *saw_ctrl_c |= signal.from_keyboard && number == SIGINT;
        if (write(relay, &signal, sizeof signal) < 0)
            continue; /* the supervisor has just ended */
    }
}

int main(int argc, char **argv) {
    run_options options = parse_options(argc, argv);
    sigset_t blocked, original;
    block_signals(&blocked, &original);

    int relay[2];
    if (pipe2(relay, O_CLOEXEC) != 0)
        return report_system_error("create a pipe");
    pid_t supervisor = fork();
    if (supervisor < 0)
        return report_system_error("start another process");
    if (supervisor == 0) {
        close(relay[1]);
        return supervise(&options, &original, relay[0]);
    }
    close(relay[0]);

    bool saw_ctrl_c = false;
    int status = relay_signals(&blocked, supervisor, relay[1], &saw_ctrl_c);
    if (WIFSIGNALED(status))
        report("the job's supervisor was killed by %s", signal_name(WTERMSIG(status)));
    if (saw_ctrl_c && shell_status(status) == 128 + SIGINT) {
        /* A shell abandons its script only if the command really died of the signal. */
        raise(SIGINT);
        sigprocmask(SIG_SETMASK, &original, NULL);
    }
    return shell_status(status);
}
