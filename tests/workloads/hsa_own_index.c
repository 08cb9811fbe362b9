// A producer that counts its own packets and stores the write index, as one may that has its
// queue to itself. It would overwrite a packet that anyone else had added.
#include "hsa_app.h"

static void single(void) {
    static hsa_queue_t *queue;
    static uint64_t kernel, index, *sum, expected_sum;
    static struct work *work;
    static hsa_signal_t done;
    if (!queue) {
        kernel = find_kernel(load_kernels(0, "basic"), 0, "scale");
        queue = new_queue(0, 64);
        done = new_signal(0);
        work = host_alloc(sizeof *work);
        *work = work_for(2000);
        work->sum = sum = host_alloc(sizeof *sum);
        work->value = 1;
    }
    for (struct loop loop = loop_of(option("n", 100)); next(&loop); index++) {
        hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, work, done);
        hsa_signal_store_relaxed(done, 1);
        hsa_queue_store_write_index_relaxed(queue, index + 1);
        publish(queue, index, &packet);
        ring(queue, index);
        wait_for(done);
        expected_sum = next_sum(expected_sum, 1);
    }
    if (*sum != expected_sum) FAIL("the kernels computed a wrong sum");
    result("dispatches", index);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {{"single", single}};
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
}
