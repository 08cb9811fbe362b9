// Has no runtime until a step loads the one that LIBRARY names, as a Python program does.
#include <dlfcn.h>

#include "steps.h"

static void *runtime;

static void load(void) {
    if (!(runtime = dlopen(getenv("LIBRARY"), RTLD_NOW))) FAIL("%s", dlerror());
}

static void init(void) {
    int (*hsa_init)(void) = dlsym(runtime, "hsa_init");
    if (hsa_init() != 0) FAIL("hsa_init failed");
}

int main(int argc, char **argv) {
    static const struct step steps[] = {{"load", load}, {"init", init}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
