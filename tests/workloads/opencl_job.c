// An OpenCL job: kernels that are compiled from source, two queues, copies and fills.
// flags: -lOpenCL
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include "steps.h"

enum { SIZE = 1 << 16, BYTES = SIZE * sizeof(float) };

static cl_int error;
#define CHECK(call)                                                                                \
    do {                                                                                           \
        if ((error = (call))) FAIL("%s: error %d", #call, error);                                  \
    } while (0)
// For a call that is given `&error`, and returns an object.
#define MADE(call) ((call) ?: (FAIL("%s: error %d", #call, error), NULL))

static cl_device_id gpu;
static cl_context context;
static cl_command_queue queue, profiled_queue;
static cl_mem inputs, weights;
static cl_kernel forward, descend;

static cl_kernel compile(const char *name, const char *statement) {
    char source[256];
    const char *text = source;
    snprintf(source, sizeof source,
             "kernel void %s(global float *x, global float *w) { size_t i = get_global_id(0); %s; }",
             name, statement);
    cl_program program = MADE(clCreateProgramWithSource(context, 1, &text, NULL, &error));
    CHECK(clBuildProgram(program, 1, &gpu, "", NULL, NULL));
    cl_kernel kernel = MADE(clCreateKernel(program, name, &error));
    CHECK(clSetKernelArg(kernel, 0, sizeof inputs, &inputs));
    CHECK(clSetKernelArg(kernel, 1, sizeof weights, &weights));
    return kernel;
}

static void launch(cl_command_queue on, cl_kernel kernel, cl_event *after, cl_event *done) {
    size_t size = SIZE;
    CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &size, NULL, !!after, after, done));
}

// No kernel runs on the simulator, but what the runtime copies and fills does arrive.
static void expect_weights(float expected) {
    static float values[SIZE];
    CHECK(clEnqueueReadBuffer(queue, weights, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
    for (int i = 0; i < SIZE; i++)
        if (values[i] != expected) FAIL("weight %d is %f, not %f", i, values[i], expected);
}

static void expect_times(cl_event event) {
    cl_ulong start, end;
    CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    if (!start || end <= start) FAIL("a kernel ran from %lu to %lu", start, end);
}

// train n=1
static void train(void) {
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        float value = loop.turn + 1;
        CHECK(clEnqueueFillBuffer(queue, inputs, &value, sizeof value, 0, BYTES, 0, NULL, NULL));
        CHECK(clEnqueueCopyBuffer(queue, inputs, weights, 0, 0, BYTES, 0, NULL, NULL));
        expect_weights(value);
        cl_event forwarded, descended;
        for (int layer = 0; layer < 10; layer++) launch(queue, forward, NULL, NULL);
        launch(queue, forward, NULL, &forwarded);
        CHECK(clFlush(queue));
        launch(profiled_queue, descend, &forwarded, &descended);
        CHECK(clFinish(profiled_queue));
        expect_times(descended);
        CHECK(clReleaseEvent(forwarded));
        CHECK(clReleaseEvent(descended));
    }
}

static void evaluate(void) {
    launch(queue, compile("activate", "x[i] = max(w[i], 0.0f)"), NULL, NULL);
    CHECK(clFinish(queue));
}

int main(int argc, char **argv) {
    cl_platform_id platform;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &gpu, NULL));
    context = MADE(clCreateContext(NULL, 1, &gpu, NULL, NULL, &error));
    cl_queue_properties profiling[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    queue = MADE(clCreateCommandQueueWithProperties(context, gpu, NULL, &error));
    profiled_queue = MADE(clCreateCommandQueueWithProperties(context, gpu, profiling, &error));
    inputs = MADE(clCreateBuffer(context, CL_MEM_READ_WRITE, BYTES, NULL, &error));
    weights = MADE(clCreateBuffer(context, CL_MEM_READ_WRITE, BYTES, NULL, &error));
    forward = compile("forward", "x[i] *= w[i]");
    descend = compile("descend", "w[i] -= 0.1f * x[i]");
    static const struct step steps[] = {{"train", train}, {"evaluate", evaluate}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
