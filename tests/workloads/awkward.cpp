// Does what tracers tend to break, between ordinary dispatches whose results it checks.
#include <dlfcn.h>
#include <hsa/hsa_ext_image.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "hsa_app.h"

static hsa_queue_t *queue;
static hsa_signal_t done;
static uint64_t kernel, *sum, expected_sum, dispatches, reservations;
static work *plain;

static void open_queue() {
    start_runtime();
    kernel = find_kernel(load_kernels(0, "basic"), 0, "scale");
    queue = new_queue(0, 256);
    done = new_signal(0);
    sum = (uint64_t *)host_alloc(sizeof *sum);
    expected_sum = 0;
    plain = new_work(2000);
    plain->sum = sum;
    plain->value = 7;
}

static void launch(work *arguments, hsa_signal_t signal) {
    dispatch(queue, kernel, arguments, signal);
    expected_sum = next_sum(expected_sum, arguments->value);
    dispatches++, reservations++;
}

static void launch_and_wait(work *arguments) {
    CALL(hsa_signal_store_relaxed, done, 1);
    launch(arguments, done);
    wait_for(done);
}

static void report() {
    drain(queue, done);
    reservations++;
    if (*sum != expected_sum) FAIL("the kernels computed a wrong sum");
    result("dispatches", dispatches);
    result("checksum", *sum);
}

static void single() {
    for (loop loop = loop_of(option("n", 100)); next(&loop);) launch(plain, NO_SIGNAL);
    report();
}

// Each kernel ends only once the other worker's has started. They meet in the file $MEETING.
static void collective() {
    static work *joint;
    if (!joint) {
        int file = open(getenv("MEETING"), O_RDWR | O_CREAT, 0600);
        if (ftruncate(file, 4096)) FAIL("cannot make the meeting place");
        void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), *arrivals;
        CHECK(hsa_amd_memory_lock, page, 4096, NULL, 0, &arrivals);
        joint = new_work(2000);
        joint->sum = sum;
        joint->arrive = joint->flag = (uint64_t *)arrivals;
    }
    for (loop loop = loop_of(option("n", 100)); next(&loop);) {
        joint->until += 2;
        joint->value = joint->until;
        launch_and_wait(joint);
    }
    report();
}

// The application's own profiler: it switches timestamps on, reads each, and switches them off.
static void profile() {
    CHECK(hsa_amd_profiling_set_profiler_enabled, queue, 1);
    CHECK(hsa_amd_queue_set_priority, queue, HSA_AMD_QUEUE_PRIORITY_NORMAL);
    for (loop loop = loop_of(option("n", 20)); next(&loop);) {
        uint64_t before;
        CHECK(hsa_system_get_info, HSA_SYSTEM_INFO_TIMESTAMP, &before);
        launch_and_wait(plain);
        hsa_amd_profiling_dispatch_time_t time;
        CHECK(hsa_amd_profiling_get_dispatch_time, gpus[0], done, &time);
        if (time.end <= time.start || time.end + 1000000 < before) FAIL("the profiler got no time");
    }
    CHECK(hsa_amd_profiling_set_profiler_enabled, queue, 0);
    CHECK(hsa_amd_queue_set_priority, queue, HSA_AMD_QUEUE_PRIORITY_NORMAL);
    report();
}

static void reap(pid_t child) {
    int status;
    if (waitpid(child, &status, 0) != child || status != 0) FAIL("a child ended with %#x", status);
}

// Children that stay make a call that needs no driver, and leave through exit().
static void forks() {
    for (int turn = 0; turn < option("helpers", 200); turn++) {
        pid_t child = fork();
        if (child == 0) _exit(execle("/bin/true", "true", (char *)NULL, (char **)NULL));
        launch(plain, NO_SIGNAL);
        reap(child);
    }
    for (int turn = 0; turn < option("stayers", 8); turn++) {
        pid_t child = fork();
        const char *text;
        for (int call = 0; child == 0 && call < 1000; call++) hsa_status_string(HSA_STATUS_ERROR, &text);
        if (child == 0) exit(0);
        launch(plain, NO_SIGNAL);
        reap(child);
    }
    report();
}

// Forks inside a call of the API, from which the child then returns.
static void fork_inside() {
    static pid_t child;
    CALL(hsa_iterate_agents, [](hsa_agent_t, void *) { return child = fork(), HSA_STATUS_INFO_BREAK; }, NULL);
    if (child == 0) _exit(0);
    reap(child);
}

static void die_of(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

// Prints a digest of every signal's action.
static void handlers() {
    uint64_t digest = 0;
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {};
        sigaction(number, NULL, &action);
        digest = next_sum(next_sum(digest, (uint64_t)action.sa_handler), action.sa_flags);
    }
    result("digest", digest);
}

// Offers a file that could shrink, under the name of the library's shared memory.
static void impostor() { result("descriptor", memfd_create("hsatop-shared", 0)); }

static void restart() {
    CHECK(hsa_queue_destroy, queue);
    CHECK(hsa_signal_destroy, done);
    CHECK(hsa_shut_down);
    open_queue();
}

static void exec_again() { execl("/proc/self/exe", "awkward", (char *)NULL); }

template <typename Function> static Function *tool(const char *name) {
    return (Function *)dlsym(dlopen(getenv("HSA_TOOLS_LIB"), RTLD_NOW), name);
}

static void tool_step() {
    if (option("wrap", 0)) tool<void()>("tool_wrap_again")();
    if (option("major", 0)) tool<void(uint32_t)>("tool_set_major_version")(option("major", 0));
    tool<void(uint32_t)>("tool_claim_more_slots")(option("grow", 0));
    result("table", tool<uint64_t()>("tool_table_digest")());
    result("reservations", reservations);
    result("first_layer", tool<uint64_t(int)>("tool_reservations")(0));
    result("second_layer", tool<uint64_t(int)>("tool_reservations")(1));
}

// Needs the other tool, whose wrapper throws or cancels for these attributes.
static void unwind() {
    static int destroyed;
    try {
        CALL(hsa_system_get_info, (hsa_system_info_t)-1, NULL);
    } catch (int thrown) {
        result("caught", thrown);
    }
    on_threads(1, [](void *) -> void * {
        struct Guard {
            ~Guard() { destroyed++; }
        } guard;
        CALL(hsa_system_get_info, (hsa_system_info_t)-2, NULL);
        FAIL("the thread was not cancelled");
    });
    result("destroyed", destroyed);
}

// Calls that fail, in each of the four tables.
static void failures() {
    char room[64];
    for (int turn = 0; turn < 3; turn++) CALL(hsa_agent_get_info, gpus[0], (hsa_agent_info_t)9999, room);
    CALL(hsa_agent_get_info, hsa_agent_t{0}, HSA_AGENT_INFO_NAME, room);
    CALL(hsa_amd_memory_pool_allocate, host_pool, 0, 0, (void **)room);
    CALL(hsa_ext_image_get_capability, gpus[0], HSA_EXT_IMAGE_GEOMETRY_1D, NULL, NULL);
    auto hsa_ext_program_destroy = (int (*)(uint64_t))dlsym(RTLD_DEFAULT, "hsa_ext_program_destroy");
    CALL(hsa_ext_program_destroy, 0);
}

// `n` threads, all alive at once, that each load a signal 1000 times. With `waits=1` each
// also makes a wait that is over at once.
static void crowd() {
    static pthread_barrier_t all;
    static pthread_t threads[1000];
    static bool waits;
    int count = option("n", 300);
    waits = option("waits", 0);
    pthread_barrier_init(&all, NULL, count);
    for (int number = 0; number < count; number++) {
        pthread_create(&threads[number], NULL, [](void *) -> void * {
            for (int turn = 0; turn < 1000; turn++) CALL(hsa_signal_load_relaxed, done);
            if (waits)
                CALL(hsa_signal_wait_scacquire, done, HSA_SIGNAL_CONDITION_GTE, INT64_MIN, UINT64_MAX,
                     HSA_WAIT_STATE_ACTIVE);
            pthread_barrier_wait(&all);
            return NULL;
        }, NULL);
    }
    for (int number = 0; number < count; number++) pthread_join(threads[number], NULL);
}

// Loads the kernels from a buffer that is wiped and freed at once, and unloads them.
static void reload() {
    char self[PATH_MAX] = "", path[2 * PATH_MAX];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) FAIL("cannot find the executable");
    snprintf(path, sizeof path, "%s/basic.gfx90a.hsaco", dirname(self));
    for (loop loop = loop_of(option("n", 1)); next(&loop);) {
        enum { ROOM = 1 << 20 };
        char *buffer = (char *)malloc(ROOM);
        int file = open(path, O_RDONLY);
        ssize_t size = read(file, buffer, ROOM);
        close(file);
        hsa_code_object_reader_t reader;
        hsa_executable_t executable;
        CHECK(hsa_code_object_reader_create_from_memory, buffer, size, &reader);
        CHECK(hsa_executable_create_alt, HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
              NULL, &executable);
        CHECK(hsa_executable_load_agent_code_object, executable, gpus[0], reader, NULL, NULL);
        CHECK(hsa_executable_freeze, executable, NULL);
        CHECK(hsa_executable_destroy, executable);
        CHECK(hsa_code_object_reader_destroy, reader);
        explicit_bzero(buffer, size);
        free(buffer);
    }
}

int main(int argc, char **argv) {
    static const step steps[] = {
        {"single", single},     {"collective", collective}, {"profile", profile},
        {"forks", forks},       {"handlers", handlers},     {"restart", restart},
        {"exec", exec_again},   {"tool", tool_step},        {"unwind", unwind},
        {"failures", failures}, {"crowd", crowd},           {"reload", reload},
        {"impostor", impostor}, {"calls", result_calls}, {"fork_inside", fork_inside},
    };
    signal(SIGINT, die_of);
    signal(SIGABRT, die_of);
    open_queue();
    run_steps(argc, argv, steps, LENGTH(steps));
    report();
    print_results("exit");
}
