// A process without HSA that is awkward to inject into, and checks that nothing happened to it.
//
// usage: bystander MODE [ARGUMENT]
// Prints "ready", keeps to its mode until SIGUSR1, then prints "unharmed" or fails.

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(condition)                                                  \
  do {                                                                      \
    if (!(condition)) {                                                     \
      printf("harmed: line %d: %s (errno %d)\n", __LINE__, #condition, errno); \
      exit(1);                                                              \
    }                                                                       \
  } while (0)

enum { HOUR_S = 3600, NOBODY = 65534 };

static volatile sig_atomic_t finished;
static const char *argument = "";
static int never_written[2];

static void finish(int number) { finished = number; }

static void handle(int number, void (*handler)(int), int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  REQUIRE(sigaction(number, &action, NULL) == 0);
}

static void ready(void) {
  puts("ready");
  fflush(stdout);
}

static void pause_until_finished(void) {
  while (!finished) usleep(20000);
}

// Seccomp, with the kernel's structures spelled out so that this also builds against musl.

struct instruction { uint16_t code; uint8_t yes, no; uint32_t k; };
static const uint32_t KILL = 0x80000000, NOTIFY = 0x7fc00000, DENY = 0x50000 | EPERM;

static int filter_call(int number, uint32_t action, int flags) {
  struct instruction code[] = {
      {0x20, 0, 0, 0}, {0x15, 0, 1, number}, {0x06, 0, 0, action}, {0x06, 0, 0, 0x7fff0000}};
  struct { uint16_t length; struct instruction *code; } program = {4, code};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  int result = syscall(SYS_seccomp, 1, flags, &program);
  REQUIRE(result >= 0);
  return result;
}

// One blocking call, made once: it may end only for the final signal.

static int block_in(const char *call) {
  char bytes[80] = {0};
  struct pollfd input = {never_written[0], POLLIN, 0};
  struct timespec hour = {HOUR_S, 0};
  struct epoll_event event;
  sigset_t none;
  sem_t semaphore;
  sigemptyset(&none);
  sem_init(&semaphore, 0, 0);
  if (!strcmp(call, "read")) return read(input.fd, bytes, 1);
  if (!strcmp(call, "poll")) return poll(&input, 1, HOUR_S * 1000);
  if (!strcmp(call, "ppoll")) return ppoll(&input, 1, &hour, &none);
  if (!strcmp(call, "select")) return select(0, NULL, NULL, NULL, &(struct timeval){HOUR_S, 0});
  if (!strcmp(call, "epoll")) return epoll_wait(epoll_create1(0), &event, 1, -1);
  if (!strcmp(call, "nanosleep")) return nanosleep(&hour, NULL);
  if (!strcmp(call, "semaphore")) return sem_wait(&semaphore);
  if (!strcmp(call, "pause")) return pause();
  // SECCOMP_IOCTL_NOTIF_RECV: like the GPU driver's wait, an ioctl that sleeps and restarts.
  REQUIRE(!strcmp(call, "ioctl"));
  return ioctl(filter_call(SYS_acct, NOTIFY, 8), 0xc0502100, bytes);
}

static void ignore(int number) { (void)number; }

static void blocked(void) {
  handle(SIGURG, ignore, SA_RESTART);
  ready();
  REQUIRE(block_in(argument) == -1 && errno == EINTR && finished);
}

// Never makes a call. Holds values in every register, the carry flag, the red zone and errno.
static void canaries(void) {
  ready();
  errno = EDOM;
#ifdef __x86_64__
  static int harmed;
#define GENERAL ".irp r,rax,rbx,rcx,rdx,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n"
#define VECTOR ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
#define RED_ZONE ".irp n,8,16,64,120,128\n"
  static const uint64_t pattern[4] = {0x1111, 0x2222, 0x3333, 0x4444};
  __asm__ volatile(
      ".set value, 77\n" GENERAL "mov $value, %%\\r\n.set value, value + 1\n.endr\n"
      VECTOR "vmovdqu %[pattern], %%ymm\\n\n.endr\n"
      RED_ZONE "movq $\\n, -\\n(%%rsp)\n.endr\n"
      "1: stc\n.rept 200\npause\n.endr\njnc 2f\n"
      ".set value, 77\n" GENERAL "cmp $value, %%\\r\njne 2f\n.set value, value + 1\n.endr\n"
      VECTOR "vptest %[pattern], %%ymm\\n\njnc 2f\n.endr\n"
      RED_ZONE "cmpq $\\n, -\\n(%%rsp)\njne 2f\n.endr\n"
      "cmpl $0, %[finished]\nje 1b\njmp 3f\n"
      "2: movl $1, %[harmed]\n3:"
      : [harmed] "+m"(harmed)
      : [finished] "m"(finished), [pattern] "m"(pattern)
      : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
        "r15", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
        "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
  REQUIRE(!harmed);
#endif
  REQUIRE(errno == EDOM);
}

// Storms: every thread repeats one step.

static void allocate(void) {
  for (int size = 2000; size < 60000; size += 50) {
    void *volatile block = malloc(size);
    for (volatile int spin = 0; spin < 4; spin++) continue;
    free(block);
  }
}

static void open_library(void) {
  void *library = dlopen("libresolv.so.2", RTLD_NOW);
  REQUIRE(library && dlclose(library) == 0);
}

static void fork_child(void) {
  int status;
  pid_t child = fork();
  if (child == 0) {
    allocate();
    _exit(7);
  }
  while (waitpid(child, &status, 0) != child) REQUIRE(errno == EINTR);
  REQUIRE(WEXITSTATUS(status) == 7);
}

static void change_user(void) {
  REQUIRE(setuid(getuid()) == 0);
  usleep(100);
}

static _Thread_local volatile int signals_taken;
static void take_signal(int number) { signals_taken += number == SIGRTMIN; }

static void signal_self(void) {
  int before = signals_taken;
  REQUIRE(raise(SIGRTMIN) == 0 && signals_taken == before + 1);
  for (volatile int spin = 0; spin < 500; spin++) continue;
}

static void (*step)(void);

static void *repeat(void *unused) {
  while (!finished) step();
  return unused;
}

static void storm(void) {
  step = !strcmp(argument, "malloc")    ? allocate
         : !strcmp(argument, "dlopen")  ? open_library
         : !strcmp(argument, "fork")    ? fork_child
         : !strcmp(argument, "setuid")  ? change_user
                                        : signal_self;
  handle(SIGRTMIN, take_signal, 0);
  pthread_t other;
  REQUIRE(pthread_create(&other, NULL, repeat, NULL) == 0);
  ready();
  // Both the allocator and signals leave a thread in its own code now and then; the rest do not.
  if (step == allocate || step == signal_self) repeat(NULL);
  REQUIRE(pthread_join(other, NULL) == 0);
}

static void sleep_in_handler(int number) {
  (void)number;
  ready();
  while (!finished) sleep(HOUR_S);
}

// Loads a library by the descriptor numbers that the injector had, and must get its own.
static void reuse_descriptors(void) {
  ready();
  pause_until_finished();
  for (int turn = 0; turn < 3; turn++) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", open(argument, O_RDONLY));
    void *library = dlopen(path, RTLD_NOW);
    REQUIRE(library && !dlsym(library, "hsatop_start"));
  }
}

static void *outlive_main(void *main_thread) {
  pthread_join(*(pthread_t *)main_thread, NULL);
  ready();
  pause_until_finished();
  puts("unharmed");
  return NULL;
}

// Modes that only prepare something, and then wait.
static void confine(const char *mode) {
  int call = atoi(argument);
  if (!strcmp(mode, "kills")) filter_call(call, KILL, 0);
  else if (!strcmp(mode, "denies")) filter_call(call, DENY, 0);
  else if (!strcmp(mode, "no-files")) setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
  else if (!strcmp(mode, "no-threads")) {
    REQUIRE(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}) == 0 && setuid(NOBODY) == 0);
  } else if (!strcmp(mode, "chroot")) REQUIRE(chroot(argument) == 0);
  else if (!strcmp(mode, "traced")) REQUIRE(syscall(SYS_ptrace, 0, 0, 0, 0) == 0);
  else REQUIRE(!strcmp(mode, "idle"));
  ready();
  pause_until_finished();
}

int main(int count, char **arguments) {
  REQUIRE(count >= 2 && pipe(never_written) == 0);
  const char *mode = arguments[1];
  if (count > 2) argument = arguments[2];
  handle(SIGUSR1, finish, 0);

  static char alternate[1 << 16];
  stack_t stack = {.ss_sp = alternate, .ss_size = sizeof alternate};
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGUSR2);
  REQUIRE(sigaltstack(&stack, NULL) == 0 && sigprocmask(SIG_SETMASK, &mask, NULL) == 0);

  if (!strcmp(mode, "blocked")) blocked();
  else if (!strcmp(mode, "canaries")) canaries();
  else if (!strcmp(mode, "storm")) storm();
  else if (!strcmp(mode, "reuse")) reuse_descriptors();
  else if (!strcmp(mode, "handler")) {
    handle(SIGALRM, sleep_in_handler, 0);
    raise(SIGALRM);
  } else if (!strcmp(mode, "main-exits")) {
    static pthread_t self, other;
    self = pthread_self();
    pthread_create(&other, NULL, outlive_main, &self);
    pthread_exit(NULL);
  } else if (!strcmp(mode, "exec")) {
    ready();
    usleep(atoi(argument));
    execl("/proc/self/exe", arguments[0], "idle", NULL);
  } else confine(mode);

  REQUIRE(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == alternate);
  REQUIRE(sigprocmask(SIG_SETMASK, NULL, &mask) == 0);
  for (int number = 1; number < 32; number++) REQUIRE(sigismember(&mask, number) == (number == SIGUSR2));
  puts("unharmed");
}
