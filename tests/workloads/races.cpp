// Does things at the very moment at which hsatop is doing something else.
#include <dlfcn.h>
#include <semaphore.h>

#include <atomic>

#include "hsa_app.h"

// Long enough for another thread to finish a call, unless it is held back.
enum { AMPLE_US = 300000 };

static hsa_executable_t loaded;
static sem_t listing;
static pthread_t helper;
static std::atomic<bool> has_returned, returned_during_listing;

static void *change_executables(void *destroys) {
    while (sem_wait(&listing)) {}
    hsa_executable_t created;
    if (destroys) CHECK(hsa_executable_destroy, loaded);
    else CHECK(hsa_executable_create_alt, HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &created);
    has_returned = true;
    return NULL;
}

// Needs the other tool. Creates an executable, or destroys one, while an attach is listing them.
static void change_during_listing() {
    loaded = load_kernels(0, "basic");
    sem_init(&listing, 0, 0);
    pthread_create(&helper, NULL, change_executables, (void *)option("destroy", 0));
    void *tool = dlopen(getenv("HSA_TOOLS_LIB"), RTLD_NOW);
    ((void (*)(void (*)()))dlsym(tool, "tool_during_listing"))([] {
        sem_post(&listing);
        usleep(AMPLE_US);
        returned_during_listing = has_returned.load();
    });
}

static void changed() {
    pthread_join(helper, NULL);
    result("during_listing", returned_during_listing);
}

// One thread is inside a wait while another makes so many that their probe could move.
static void waits() {
    static hsa_signal_t awaited = new_signal(1), done = new_signal(0);
    pthread_create(&helper, NULL, [](void *) -> void * {
        for (int turn = 0; turn < 2; turn++) wait_for(awaited);
        return NULL;
    }, NULL);
    usleep(AMPLE_US);
    for (int turn = 0; turn < 5000; turn++) wait_for(done);
    usleep(AMPLE_US);
    CALL(hsa_signal_store_screlease, awaited, 0);
    pthread_join(helper, NULL);
    result_calls();
}

// A child with a runtime of its own, which only sleeps.
static void child() {
    if (fork() == 0) _exit(execl("/proc/self/exe", "overlaps", "sleep ms=600000", (char *)NULL));
}

int main(int argc, char **argv) {
    static const step steps[] = {
        {"change_during_listing", change_during_listing},
        {"changed", changed}, {"waits", waits}, {"child", child}, {"sleep", sleep_step},
    };
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
}
