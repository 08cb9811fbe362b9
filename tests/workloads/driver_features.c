// Uses each feature of the driver once, and reports what the runtime made of it.
// flags: -Wl,-z,dynamic-undefined-weak
#include "hsa_app.h"

static hsa_queue_t *queue;
static hsa_signal_t done, failed;
static hsa_status_t queue_error;
static _Atomic int queue_errors;
static uint64_t kernel;

static void on_queue_error(hsa_status_t status, hsa_queue_t *source, void *unused) {
    queue_error = status;
    queue_errors++;
    hsa_signal_store_screlease(failed, 0);
}

static void run(hsa_kernel_dispatch_packet_t packet) {
    hsa_signal_store_relaxed(packet.completion_signal, 1);
    submit(queue, &packet);
    wait_for(packet.completion_signal);
}

static void timed(void) {
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, new_work(option("ns", 5000)), done);
    packet.private_segment_size = option("scratch", 0);
    result("submit_ns", now_ns());
    run(packet);
    hsa_amd_profiling_dispatch_time_t time;
    CHECK(hsa_amd_profiling_get_dispatch_time, gpus[0], done, &time);
    result("gpu_start_ns", time.start);
    result("gpu_end_ns", time.end);
}

static void timed_copy(void) {
    size_t bytes = option("bytes", 10000000);
    CHECK(hsa_amd_profiling_async_copy_enable, true);
    hsa_signal_store_relaxed(done, 1);
    CHECK(hsa_amd_memory_async_copy, vram_alloc(0, bytes), gpus[0], host_alloc(bytes), cpu, bytes, 0, NULL, done);
    wait_for(done);
    hsa_amd_profiling_async_copy_time_t time;
    CHECK(hsa_amd_profiling_get_async_copy_time, done, &time);
    result("gpu_start_ns", time.start);
    result("gpu_end_ns", time.end);
}

// The first kernel ends only once the second has started.
static void overlap(void) {
    struct work *first = new_work(1000), *second = new_work(1000);
    first->flag = second->arrive = host_alloc(8);
    first->until = 1;
    dispatch(queue, kernel, first, NO_SIGNAL);
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, second, NO_SIGNAL);
    packet.header &= ~BARRIER_BIT;
    submit(queue, &packet);
    drain(queue, done);
}

// Publishes a kernel that never ends, with or without its doorbell, and waits for it to start.
static void hold(void) {
    struct work *work = new_work(WORK_FOREVER);
    work->arrive = host_alloc(8);
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, work, NO_SIGNAL);
    uint64_t index = reserve(queue, 1);
    publish(queue, index, &packet);
    if (option("ring", 1)) ring(queue, index);
    while (!__atomic_load_n(work->arrive, __ATOMIC_ACQUIRE)) usleep(100);
}

static void indices(void) {
    result("read", hsa_queue_load_read_index_scacquire(queue));
    result("write", hsa_queue_load_write_index_scacquire(queue));
}

static void bad_packet(void) {
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, new_work(1000), NO_SIGNAL);
    packet.header = (packet.header & ~0xff) | option("type", HSA_PACKET_TYPE_KERNEL_DISPATCH);
    packet.private_segment_size = option("scratch", 0);
    submit(queue, &packet);
    wait_for(failed);
    result("status", queue_error);
    usleep(50000); // Time for a second callback, if there were one.
    result("callbacks", queue_errors);
}

static void fault(void) {
    struct work *work = new_work(1000);
    work->touch = (void *)option("address", 0);
    run(dispatch_packet(kernel, work, done));
}

static void ipc_signal(void) {
    hsa_signal_t created, attached;
    hsa_amd_ipc_signal_t handle;
    CHECK(hsa_amd_signal_create, 1, 0, NULL, HSA_AMD_SIGNAL_IPC, &created);
    CHECK(hsa_amd_ipc_signal_create, created, &handle);
    CHECK(hsa_amd_ipc_signal_attach, &handle, &attached);
    run(dispatch_packet(kernel, new_work(1000), attached));
    result("value", hsa_signal_load_scacquire(created));
    CHECK(hsa_signal_destroy, attached);
    CHECK(hsa_signal_destroy, created);
}

// ROCr 5 has none of these.
#pragma weak hsa_amd_vmem_address_reserve
#pragma weak hsa_amd_vmem_address_free
#pragma weak hsa_amd_vmem_handle_create
#pragma weak hsa_amd_vmem_handle_release
#pragma weak hsa_amd_vmem_map
#pragma weak hsa_amd_vmem_unmap
#pragma weak hsa_amd_vmem_set_access

static void vmem(void) {
    size_t bytes = 2 << 20;
    struct work *work = new_work(1000);
    hsa_amd_vmem_alloc_handle_t handle;
    hsa_amd_memory_access_desc_t access[] = {{HSA_ACCESS_PERMISSION_RW, gpus[0]}, {HSA_ACCESS_PERMISSION_RW, cpu}};
    CHECK(hsa_amd_vmem_address_reserve, (void **)&work->sum, bytes, 0, 0);
    CHECK(hsa_amd_vmem_handle_create, vram_pools[0], bytes, MEMORY_TYPE_NONE, 0, &handle);
    CHECK(hsa_amd_vmem_map, work->sum, bytes, 0, handle, 0);
    CHECK(hsa_amd_vmem_set_access, work->sum, bytes, access, LENGTH(access));
    work->value = 7;
    run(dispatch_packet(kernel, work, done));
    result("sum", *work->sum);
    CHECK(hsa_amd_vmem_unmap, work->sum, bytes);
    CHECK(hsa_amd_vmem_handle_release, handle);
    CHECK(hsa_amd_vmem_address_free, work->sum, bytes);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"timed", timed}, {"timed_copy", timed_copy}, {"overlap", overlap},       {"hold", hold},
        {"fault", fault}, {"bad_packet", bad_packet}, {"ipc_signal", ipc_signal}, {"vmem", vmem},
        {"indices", indices},
    };
    start_runtime();
    kernel = find_kernel(load_kernels(0, "basic"), 0, "scale");
    CHECK(hsa_queue_create, gpus[0], 64, HSA_QUEUE_TYPE_MULTI, on_queue_error, NULL, 0, 0, &queue);
    CHECK(hsa_amd_profiling_set_profiler_enabled, queue, 1);
    done = new_signal(0);
    failed = new_signal(1);
    run_steps(argc, argv, steps, LENGTH(steps));
}
