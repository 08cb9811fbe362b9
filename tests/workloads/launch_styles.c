// Ways to launch that the newest HIP has, and no release that runs here. It also notes each library
// that reads the environment, which is unsafe beside another thread's `setenv`.
// flags: -rdynamic -ldl
#include <dlfcn.h>
#include <hsa/amd_hsa_signal.h>

#include "hsa_app.h"

static hsa_queue_t *queue;
static hsa_signal_t done;
static hsa_kernel_dispatch_packet_t packet;

// As PyTorch has, for the rocprofiler-sdk that it loads.
void *rocprofiler_configure(void) { return NULL; }

char *getenv(const char *name) {
    Dl_info caller;
    size_t length = strlen(name);
    if (queue && dladdr(__builtin_return_address(0), &caller))
        fprintf(stderr, "getenv %s by %s\n", name, caller.dli_fname);
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

// Launches n kernels, and waits for each.
static void repeat(void (*launch)(void)) {
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        hsa_signal_store_relaxed(done, 1);
        launch();
        wait_for(done);
    }
}

static void launch_plainly(void) { submit(queue, &packet); }

// Reserves by compare-and-swap.
static void launch_swapping(void) {
    uint64_t index = hsa_queue_load_write_index_relaxed(queue), found;
    while ((found = hsa_queue_cas_write_index_screlease(queue, index, index + 1)) != index) index = found;
    publish(queue, index, &packet);
    ring(queue, index);
}

// An extended dispatch, of 5 by 1 by 2 clusters of 2 by 3 by 1 workgroups.
static void launch_clusters(void) {
    hsa_kernel_dispatch_packet_t clusters = packet;
    clusters.header = HSA_PACKET_TYPE_VENDOR_SPECIFIC | BARRIER_BIT | SYSTEM_FENCES;
    clusters.setup = 3 | 3 << 8;
    clusters.grid_size_x = 5;
    clusters.grid_size_y = 1 | 2 << 16;
    clusters.grid_size_z = 2 | 3 << 8 | 1 << 16;
    submit(queue, &clusters);
}

// Writes the doorbell with no call.
static void launch_directly(void) {
    uint64_t index = reserve(queue, 1);
    publish(queue, index, &packet);
    const amd_signal_t *doorbell = (const amd_signal_t *)queue->doorbell_signal.handle;
    __atomic_store_n(doorbell->hardware_doorbell_ptr, index, __ATOMIC_RELEASE);
}

// Writes its packet only when the GPU has reached the slot.
static void launch_when_reached(void) {
    uint64_t index = reserve(queue, 1);
    while (hsa_queue_load_read_index_scacquire(queue) < index) usleep(100);
    publish(queue, index, &packet);
    ring(queue, index);
}

static void single(void) { repeat(launch_plainly); }
static void swapped(void) { repeat(launch_swapping); }
static void clustered(void) { repeat(launch_clusters); }
static void direct(void) { repeat(launch_directly); }
static void reached(void) { repeat(launch_when_reached); }

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"single", single}, {"swapped", swapped}, {"clustered", clustered},
        {"direct", direct}, {"reached", reached},
    };
    start_runtime();
    done = new_signal(0);
    packet = dispatch_packet(find_kernel(load_kernels(0, "basic"), 0, "scale"), new_work(2000), done);
    queue = new_queue(0, 64);
    run_steps(argc, argv, steps, LENGTH(steps));
}
