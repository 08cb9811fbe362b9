// Dispatches and copies through raw HSA, and checks every result. docs/internals/simulator.md lists
// the steps, which hip_basic shares.
#include "hsa_app.h"

#define MAX_LANES 16
static const char *const SYMBOLS[] = {"scale", "_Z6reduce4work", "_ZN4blas4gemmIfLi128EEEv4work"};
#define KERNELS LENGTH(SYMBOLS)

// What one thread needs to dispatch on one GPU.
struct lane {
    hsa_queue_t *queue;
    hsa_signal_t done;
    uint64_t *kernels;
    struct work *works;
    uint64_t *sum, expected_sum, dispatches;
};

static struct lane lanes[MAX_GPUS][MAX_LANES];
static uint64_t kernels[MAX_GPUS][KERNELS];

static struct lane *open_lane(int number) {
    if (number >= MAX_LANES) FAIL("at most %d queues", MAX_LANES);
    int gpu = chosen_gpu();
    if (!kernels[gpu][0]) {
        hsa_executable_t executable = load_kernels(gpu, "basic");
        for (size_t k = 0; k < KERNELS; k++) kernels[gpu][k] = find_kernel(executable, gpu, SYMBOLS[k]);
    }
    struct lane *lane = &lanes[gpu][number];
    if (!lane->queue) {
        bool shares = number > 0 && option("shared", 0);
        lane->queue = shares ? lanes[gpu][0].queue : new_queue(gpu, option("slots", 1024));
        lane->done = new_signal(0);
        lane->kernels = kernels[gpu];
        lane->works = host_alloc(KERNELS * sizeof *lane->works);
        lane->sum = host_alloc(sizeof *lane->sum);
    }
    for (size_t k = 0; k < KERNELS; k++) {
        lane->works[k] = work_for(option("ns", 2000));
        lane->works[k].sum = lane->sum;
        lane->works[k].value = k + 1;
    }
    return lane;
}

// The lane's next dispatch: of `kernel`, or if that is negative, of each kernel in turn.
static hsa_kernel_dispatch_packet_t next_packet(struct lane *lane, int kernel, hsa_signal_t signal) {
    size_t k = (kernel < 0 ? lane->dispatches : (size_t)kernel) % KERNELS;
    lane->dispatches++;
    lane->expected_sum = next_sum(lane->expected_sum, k + 1);
    return dispatch_packet(lane->kernels[k], &lane->works[k], signal);
}

static void report(void) {
    uint64_t dispatches = 0, checksum = 0;
    for (int gpu = 0; gpu < gpu_count; gpu++) {
        for (struct lane *lane = lanes[gpu]; lane < lanes[gpu] + MAX_LANES && lane->queue; lane++) {
            if (*lane->sum != lane->expected_sum) FAIL("the kernels computed a wrong sum");
            dispatches += lane->dispatches;
            checksum = next_sum(checksum, *lane->sum);
        }
    }
    result("dispatches", dispatches);
    result("checksum", checksum);
}

static void open_step(void) {
    for (int number = 0; number < option("queues", 1); number++) open_lane(number);
    report();
}

// Each kernel has a doorbell of its own, and every `sync`th carries a signal that is awaited.
static void launch_singly(struct lane *lane) {
    int64_t sync = option("sync", 0), kernel = option("kernel", -1);
    for (struct loop loop = loop_of(option("n", 100)); next(&loop);) {
        bool waits = sync > 0 && (loop.turn + 1) % sync == 0;
        if (waits) CALL(hsa_signal_store_relaxed, lane->done, 1);
        hsa_kernel_dispatch_packet_t packet = next_packet(lane, kernel, waits ? lane->done : NO_SIGNAL);
        submit(lane->queue, &packet);
        if (waits) wait_for(lane->done);
    }
}

static void single(void) {
    struct lane *lane = open_lane(0);
    launch_singly(lane);
    result("launched_ns", now_ns());
    drain(lane->queue, lane->done);
    report();
}

// `size` kernels to a doorbell. Only the last has a signal, and the first is published last.
static void batch(void) {
    struct lane *lane = open_lane(0);
    int64_t size = option("size", 32), kernel = option("kernel", -1);
    if (size < 1 || size > lane->queue->size) FAIL("the batch does not fit the queue");
    for (struct loop loop = loop_of(option("n", 10)); next(&loop);) {
        CALL(hsa_signal_store_relaxed, lane->done, 1);
        uint64_t index = reserve(lane->queue, size);
        hsa_kernel_dispatch_packet_t first = next_packet(lane, kernel, size == 1 ? lane->done : NO_SIGNAL);
        for (int64_t i = 1; i < size; i++) {
            hsa_kernel_dispatch_packet_t packet = next_packet(lane, kernel, i == size - 1 ? lane->done : NO_SIGNAL);
            publish(lane->queue, index + i, &packet);
        }
        publish(lane->queue, index, &first);
        ring(lane->queue, index + size - 1);
        wait_for(lane->done);
    }
    report();
}

static void *run_thread(void *number) {
    struct lane *lane = &lanes[chosen_gpu()][(intptr_t)number];
    launch_singly(lane);
    drain(lane->queue, lane->done);
    return NULL;
}

static void threads(void) {
    int count = option("threads", 4);
    for (int number = 0; number < count; number++) open_lane(number);
    on_threads(count, run_thread);
    report();
}

static void copy(void *to, hsa_agent_t to_agent, void *from, hsa_agent_t from_agent, size_t bytes) {
    hsa_signal_t done = lanes[chosen_gpu()][0].done;
    CALL(hsa_signal_store_relaxed, done, 1);
    CHECK(hsa_amd_memory_async_copy, to, to_agent, from, from_agent, bytes, 0, NULL, done);
    wait_for(done);
}

// Each turn copies to the GPU, within it, and back.
static void copies(void) {
    int gpu = chosen_gpu();
    size_t bytes = option("bytes", 1 << 20);
    open_lane(0);
    char *sent = host_alloc(bytes), *received = host_alloc(bytes);
    char *first = vram_alloc(gpu, bytes), *second = vram_alloc(gpu, bytes);
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        memset(sent, loop.turn % 255 + 1, bytes);
        copy(first, gpus[gpu], sent, cpu, bytes);
        copy(second, gpus[gpu], first, gpus[gpu], bytes);
        copy(received, cpu, second, gpus[gpu], bytes);
        if (memcmp(sent, received, bytes)) FAIL("a copy changed the data");
    }
    void *buffers[] = {sent, received, first, second};
    for (size_t i = 0; i < LENGTH(buffers); i++) CHECK(hsa_amd_memory_pool_free, buffers[i]);
    report();
}

// Submits a kernel that never ends and `behind` more, and waits for them unless `wait=0`.
static void hang(void) {
    struct lane *lane = open_lane(0);
    dispatch(lane->queue, lane->kernels[2], new_work(WORK_FOREVER), NO_SIGNAL);
    for (int i = 0; i < option("behind", 32); i++) dispatch(lane->queue, lane->kernels[0], lane->works, NO_SIGNAL);
    if (option("wait", 1)) drain(lane->queue, lane->done);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"open", open_step}, {"single", single}, {"batch", batch},      {"threads", threads},
        {"copies", copies},  {"hang", hang},     {"sleep", sleep_step}, {"calls", result_calls},
    };
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
    report();
    CHECK(hsa_shut_down);
    result_calls();
    print_results("exit");
}
