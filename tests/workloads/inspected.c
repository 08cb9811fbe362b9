// Runs a kernel of many waves, and checks after each step that its GPU memory is as it left it.
// kernels: annotated
#include "hsa_app.h"
#include "tables.h"

#define CANARIES 4
#define CANARY_WORDS (1 << 19)
#define CANARY 0xca11ab1eu

struct arguments {
    struct work work;
    float *values;
};

static hsa_queue_t *queue;
static hsa_signal_t done;
static uint64_t kernel, *sum, expected_sum;
static uint32_t *canaries[CANARIES], *copy;
static float *values;

// Each has a hole before it, in which a tool's own allocation may land.
static void place_canaries(int gpu) {
    void *holes[CANARIES];
    for (int i = 0; i < CANARIES; i++) {
        holes[i] = vram_alloc(gpu, 4 * CANARY_WORDS);
        canaries[i] = vram_alloc(gpu, 4 * CANARY_WORDS);
        CHECK(hsa_amd_memory_fill, canaries[i], CANARY, CANARY_WORDS);
    }
    for (int i = 0; i < CANARIES; i++) CHECK(hsa_amd_memory_pool_free, holes[i]);
}

static void check(void) {
    if (*sum != expected_sum) FAIL("the kernels computed a wrong sum");
    for (int i = 0; i < CANARIES; i++) {
        CHECK(hsa_memory_copy, copy, canaries[i], 4 * CANARY_WORDS);
        for (int word = 0; word < CANARY_WORDS; word++)
            if (copy[word] != CANARY) FAIL("a canary was overwritten");
    }
}

static void launch(uint64_t ns) {
    struct arguments *arguments = host_alloc(sizeof *arguments);
    *arguments = (struct arguments){work_for(ns), values};
    arguments->work.sum = sum;
    arguments->work.value = 7;
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        hsa_signal_t signal = option("signals", 0) ? new_signal(1) : NO_SIGNAL;
        hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, &arguments->work, signal);
        packet.grid_size_x *= option("groups", 1);
        expected_sum = next_sum(expected_sum, 7);
        submit(queue, &packet);
        if (ns != WORK_FOREVER && option("sync", 1)) drain(queue, done);
    }
}

static void run(void) {
    launch(option("ns", 1000000));
    drain(queue, done);
}

static void hang(void) { launch(WORK_FOREVER); }

static void abandon(void) {
    hsa_queue_t *hung = queue;
    queue = new_queue(0, 1024);
    CHECK(hsa_queue_destroy, hung);
}

// Goes on in an intercept queue, as a profiler in the process would have it.
static void intercept(void) {
    const struct table *amd = *variable_of(hsa_amd_memory_pool_free);
    if (intercept_create_in(amd)(gpus[0], 1024, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue))
        FAIL("no intercept queue");
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"run", run}, {"hang", hang}, {"check", check}, {"intercept", intercept},
        {"abandon", abandon}};
    start_runtime();
    kernel = find_kernel(load_kernels(0, "annotated"), 0, "iterate");
    queue = new_queue(0, 1024);
    done = new_signal(0);
    sum = host_alloc(sizeof *sum);
    copy = host_alloc(4 * CANARY_WORDS);
    values = host_alloc(64 * sizeof *values);
    place_canaries(0);
    run_steps(argc, argv, steps, LENGTH(steps));
    check();
    CHECK(hsa_shut_down);
    print_results("exit");
}
