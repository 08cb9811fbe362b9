// Preloaded into the injector: sends it a signal before one of its steps on the target.
//
// DIE_AT_STEP numbers the step, from 0. The signal is SIGKILL, or with PAUSE_INSTEAD, SIGSTOP.
// flags: -shared -fPIC

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { POKEDATA = 5, WORDS_A_STEP = 40 };

static void step(void) {
  static int steps;
  if (steps++ == atoi(getenv("DIE_AT_STEP"))) raise(getenv("PAUSE_INSTEAD") ? SIGSTOP : SIGKILL);
}

long ptrace(long request, long thread, long address, long data) {
  static int words;
  if ((int)request != POKEDATA || words++ % WORDS_A_STEP == 0) step();
  long (*next)(long, long, long, long) = dlsym(RTLD_NEXT, "ptrace");
  return next(request, thread, address, data);
}

int waitid(int kind, int id, void *report, int flags) {
  step();
  int (*next)(int, int, void *, int) = dlsym(RTLD_NEXT, "waitid");
  return next(kind, id, report, flags);
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
  step();
  ssize_t (*next)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
  ssize_t written = next(file, bytes, length, offset);
  step();
  return written;
}

// Each poll for the new thread, and for its answer.
int clock_nanosleep(int clock, int flags, const void *time, void *left) {
  static int sleeps;
  if (sleeps++ < 3) step();
  int (*next)(int, int, const void *, void *) = dlsym(RTLD_NEXT, "clock_nanosleep");
  return next(clock, flags, time, left);
}
