// Runs a command under a seccomp filter that kills it for any of some system calls. A call
// whose number has a minus sign is only denied.
//
// usage: confined NUMBER... -- COMMAND

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "steps.h"

int main(int count, char **arguments) {
    struct sock_filter code[BPF_MAXINSNS] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    struct sock_fprog program = {1, code};
    int at = 1;
    for (; at < count && strcmp(arguments[at], "--"); at++) {
        int call = atoi(arguments[at]);
        uint32_t answer = call < 0 ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_KILL_PROCESS;
        code[program.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, abs(call), 0, 1);
        code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET, answer);
    }
    code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    if (at + 1 >= count) FAIL("usage: confined NUMBER... -- COMMAND");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        FAIL("cannot install the filter");
    execvp(arguments[at + 1], arguments + at + 1);
    FAIL("cannot run %s", arguments[at + 1]);
}
