// An OpenMP job that offloads its loops. LLVM's runtime uses HSA directly, without HIP.
#include "steps.h"

enum { SIZE = 1 << 16 };

static float *inputs, *weights;

// train n=1
static void train(void) {
    float *x = inputs, *w = weights;
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        // No kernel runs on the simulator, but what the runtime copies does arrive.
        x[SIZE - 1] = loop.turn + 1;
#pragma omp target update to(x[:SIZE])
        x[SIZE - 1] = 0;
#pragma omp target update from(x[:SIZE])
        if (x[SIZE - 1] != loop.turn + 1) FAIL("a copy brought back %f", x[SIZE - 1]);

        for (int layer = 0; layer < 10; layer++) {
#pragma omp target teams distribute parallel for
            for (int i = 0; i < SIZE; i++) x[i] *= w[i];
        }
#pragma omp target teams distribute parallel for
        for (int i = 0; i < SIZE; i++) w[i] -= 0.1f * x[i];
    }
}

static void evaluate(void) {
    float *w = weights, sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < SIZE; i++) sum += w[i];
}

int main(int argc, char **argv) {
    float *x = inputs = calloc(SIZE, sizeof *x), *w = weights = calloc(SIZE, sizeof *w);
#pragma omp target enter data map(to : x[:SIZE], w[:SIZE])
    static const struct step steps[] = {{"train", train}, {"evaluate", evaluate}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
