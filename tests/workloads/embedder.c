// Runs Python as a program that embeds it does: from the library that LIBPYTHON names.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    void *python = dlopen(getenv("LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL);
    if (!python) return fprintf(stderr, "%s\n", dlerror()), 1;
    return ((int (*)(int, char **))dlsym(python, "Py_BytesMain"))(argc, argv);
}
