// Forks many short workers, one after another. Each maps the runtime's code, which is the least
// that brings a process into view, and exits well.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "hsa_app.h"

static void start_workers(void) {
    Dl_info runtime;
    if (!dladdr(hsa_init, &runtime)) FAIL("there is no runtime");
    int file = open(runtime.dli_fname, O_RDONLY);
    off_t bytes = lseek(file, 0, SEEK_END);
    for (struct loop loop = loop_of(option("n", 10)); next(&loop);) {
        pid_t worker = fork();
        if (worker == 0) _exit(mmap(NULL, bytes, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED);
        int status;
        if (waitpid(worker, &status, 0) != worker || status) FAIL("a worker failed");
    }
}

int main(int argc, char **argv) {
    static const struct step steps[] = {{"start", start_workers}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
