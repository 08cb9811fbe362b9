// Runs a workload step by step. A step is `name key=number ...`. Steps come from the command
// line, one an argument, or else from stdin, one a line; the argument `-` switches to stdin.
// The workload prints a line of JSON when it is ready, after each step, and before it exits.
#pragma once
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(1))
#define LENGTH(array) (sizeof(array) / sizeof(array)[0])

struct step {
    const char *name;
    void (*run)(void);
};

static const char *step_text = "";
static bool steps_from_stdin;
static char step_results[16384];

static inline uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static inline void sleep_until(uint64_t ns) {
    struct timespec time = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
    while (clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &time, NULL)) {}
}

// The value of `key=` in the current step.
static inline int64_t option(const char *key, int64_t fallback) {
    char pattern[64];
    int length = snprintf(pattern, sizeof pattern, " %s=", key);
    const char *found = strstr(step_text, pattern);
    return found ? strtoll(found + length, NULL, 0) : fallback;
}

// Adds a field to the line that is printed after the current step.
static inline void result(const char *key, uint64_t value) {
    size_t used = strlen(step_results);
    snprintf(step_results + used, sizeof step_results - used, ",\"%s\":%llu", key,
             (unsigned long long)value);
}

static inline void print_results(const char *step) {
    printf("{\"step\":\"%s\"%s}\n", step, step_results);
    fflush(stdout);
    step_results[0] = 0;
}

// `for (struct loop loop = loop_of(n); next(&loop);)` runs n times, and starts a turn no more
// often than `every=` nanoseconds. With n = -1 it runs until stdin has another line.
struct loop {
    int64_t turn, turns;
    uint64_t every_ns, due_ns;
};

static inline struct loop loop_of(int64_t turns) {
    struct loop loop = {-1, turns, (uint64_t)option("every", 0), now_ns()};
    return loop;
}

static inline bool next(struct loop *loop) {
    if (++loop->turn == loop->turns) return false;
    if (loop->every_ns) {
        sleep_until(loop->due_ns);
        loop->due_ns += loop->every_ns;
    }
    bool is_time_to_look = loop->turns < 0 && (loop->every_ns || loop->turn % 16 == 0);
    struct pollfd input = {0, POLLIN, 0};
    return !(steps_from_stdin && is_time_to_look && poll(&input, 1, 0) > 0);
}

// Runs `run` on `count` threads, each with its number, and waits for them.
static inline void on_threads(intptr_t count, void *(*run)(void *)) {
    pthread_t threads[64];
    if (count > (intptr_t)LENGTH(threads)) FAIL("at most %zu threads", LENGTH(threads));
    for (intptr_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, run, (void *)i);
    for (intptr_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

// Unbuffered, so that next() can tell whether another line waits.
static inline bool read_line(char *line, size_t size) {
    size_t length = 0;
    char byte = 0;
    while (length + 1 < size && read(0, &byte, 1) == 1 && byte != '\n') line[length++] = byte;
    line[length] = 0;
    return length > 0 || byte == '\n';
}

static inline void run_step(const char *text, const struct step *steps, size_t count) {
    size_t length = strcspn(text, " ");
    if (length == 0) return;
    for (const struct step *step = steps; step < steps + count; step++) {
        if (strlen(step->name) != length || strncmp(step->name, text, length)) continue;
        step_text = text;
        result("start_ns", now_ns());
        step->run();
        result("end_ns", now_ns());
        print_results(step->name);
        return;
    }
    FAIL("no such step: %s", text);
}

static inline void run_steps(int argc, char **argv, const struct step *steps, size_t count) {
    result("pid", getpid());
    print_results("ready");
    int given = 1;
    for (; given < argc && strcmp(argv[given], "-"); given++) run_step(argv[given], steps, count);
    steps_from_stdin = argc == 1 || given < argc;
    static char line[4096];
    while (steps_from_stdin && read_line(line, sizeof line)) run_step(line, steps, count);
}

// sleep ms=1000
static inline void sleep_step(void) { sleep_until(now_ns() + option("ms", 1000) * 1000000); }
