// Has the runtime, and forks or execs before or after it has called hsa_init.
#include <signal.h>
#include <sys/prctl.h>

#include "hsa_app.h"

static void init(void) {
    if (hsa_init() != HSA_STATUS_SUCCESS) FAIL("hsa_init failed");
}

// The child waits for SIGUSR1. Then it calls hsa_init if it is to, and ends.
static void child(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    pid_t pid = fork();
    if (pid != 0) return result("child", pid);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigwaitinfo(&signals, NULL);
    if (option("init", 0)) init();
    _exit(0);
}

static void exec(void) {
    execl(getenv("PROGRAM"), "program", NULL);
    FAIL("cannot exec");
}

int main(int argc, char **argv) {
    static const struct step steps[] = {{"init", init}, {"child", child}, {"exec", exec}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
