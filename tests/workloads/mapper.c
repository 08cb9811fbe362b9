// Maps the file that LIBRARY names privately, as `git add` and `llvm-strip` do to copy one.
#include <fcntl.h>
#include <sys/mman.h>

#include "steps.h"

static int file;
static off_t bytes;
static const char *mapped;

static void map(void) {
    bytes = lseek(file = open(getenv("LIBRARY"), O_RDONLY), 0, SEEK_END);
    mapped = mmap(NULL, bytes, PROT_READ | (option("code", 0) ? PROT_EXEC : 0), MAP_PRIVATE, file, 0);
    if (mapped == MAP_FAILED) FAIL("cannot map the file");
}

static void compare(void) {
    char *stored = malloc(bytes);
    if (pread(file, stored, bytes, 0) != bytes) FAIL("cannot read the file");
    uint64_t damaged = 0;
    for (off_t at = 0; at < bytes; at++) damaged += stored[at] != mapped[at];
    result("bytes", bytes);
    result("damaged", damaged);
    free(stored);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {{"map", map}, {"compare", compare}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
