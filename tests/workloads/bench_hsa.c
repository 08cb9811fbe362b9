// Raw HSA with nothing else to do: dispatches, or just the calls that a launch makes.
// kernels: thousand
#include "bench.h"
#include "hsa_app.h"

#define BURST 512
#define CALL_TURNS 300
static hsa_queue_t *queue;
static hsa_signal_t done, plain;
static struct work *work;
static uint64_t kernels[1000], names = 1, dispatched;

// The queue has room for a burst. Calls are not counted here, which would add to their cost.
static void dispatch_one(void) {
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernels[dispatched++ % names], work, NO_SIGNAL);
    uint64_t index = hsa_queue_add_write_index_screlease(queue, 1);
    hsa_queue_load_read_index_scacquire(queue);
    publish(queue, index, &packet);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static void dispatch_burst(void) {
    for (int i = 0; i < BURST; i++) dispatch_one();
}

static void settle(void) { drain(queue, done); }

// Over the first `names=` kernels in turn.
static void dispatches(void) {
    names = option("names", 1);
    if (names < 1 || names > LENGTH(kernels)) FAIL("there are %zu kernels", LENGTH(kernels));
    measure(dispatch_burst, BURST, settle);
}

static void call_burst(void) {
    for (int i = 0; i < CALL_TURNS; i++) {
        hsa_queue_load_read_index_scacquire(queue);
        hsa_queue_load_write_index_scacquire(queue);
        hsa_signal_store_screlease(plain, i);
    }
}

static void calls(void) { measure(call_burst, 3 * CALL_TURNS, NULL); }

// How long this thread has been ready to run while another had its core.
static uint64_t preempted_ns(int schedstat) {
    char text[64] = "";
    unsigned long ns;
    if (pread(schedstat, text, sizeof text - 1, 0) < 0 || sscanf(text, "%*u %lu", &ns) != 1)
        FAIL("cannot read schedstat");
    return ns;
}

// Dispatches every 100 us until stopped, and never sleeps. A pause is time in which the thread
// was stopped or held up in a call, as opposed to waiting for a core.
static void pauses(void) {
    int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    uint64_t longest_ns = 0, due_ns = 0, last_ns = now_ns(), last_preempted_ns = preempted_ns(schedstat);
    for (struct loop loop = loop_of(-1); next(&loop);) {
        uint64_t preempted, now;
        do preempted = preempted_ns(schedstat), now = now_ns();
        while (preempted != preempted_ns(schedstat));
        int64_t pause_ns = (now - last_ns) - (preempted - last_preempted_ns);
        if (pause_ns > (int64_t)longest_ns) longest_ns = pause_ns;
        last_ns = now, last_preempted_ns = preempted;
        if (now < due_ns) continue;
        due_ns = now + 100000;
        uint64_t written = hsa_queue_load_write_index_relaxed(queue);
        if (written - hsa_queue_load_read_index_relaxed(queue) < queue->size) dispatch_one();
    }
    close(schedstat);
    settle();
    result("longest_pause_ns", longest_ns);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {{"dispatches", dispatches}, {"calls", calls}, {"pauses", pauses}};
    start_runtime();
    hsa_executable_t executable = load_kernels(0, "thousand");
    for (size_t k = 0; k < LENGTH(kernels); k++) {
        char symbol[8];
        snprintf(symbol, sizeof symbol, "k%03zu", k);
        kernels[k] = find_kernel(executable, 0, symbol);
    }
    queue = new_queue(0, 4096);
    work = new_work(0);
    done = new_signal(0);
    // A store to an ordinary signal would call the driver.
    CHECK(hsa_amd_signal_create, 0, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &plain);
    run_steps(argc, argv, steps, LENGTH(steps));
}
