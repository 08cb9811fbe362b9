// When preloaded, says on stderr for how long hsatop's library is willing to wait, and when a
// file is sent to the disk.
// flags: -shared -fPIC

#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

int poll(struct pollfd *files, nfds_t count, int timeout_ms) {
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "hsatop_inject"))
        fprintf(stderr, "waits %d\n", timeout_ms);
    int (*next)(struct pollfd *, nfds_t, int) = dlsym(RTLD_NEXT, "poll");
    return next(files, count, timeout_ms);
}

int fdatasync(int file) {
    fputs("syncs\n", stderr);
    int (*next)(int) = dlsym(RTLD_NEXT, "fdatasync");
    return next(file);
}
