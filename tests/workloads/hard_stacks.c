// Allocates and waits inside a function whose unwind rule is an expression that never ends.
#include "hsa_app.h"

// The rule for its frame is one operation, which jumps to itself.
void trap_for_unwinders(void (*function)(void));
__asm__(".text\n"
        ".type trap_for_unwinders, @function\n"
        "trap_for_unwinders:\n"
        ".cfi_startproc\n"
        "push %rax\n"
        ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff\n"
        "call *%rdi\n"
        "pop %rax\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size trap_for_unwinders, . - trap_for_unwinders\n");

static void allocate(void) { result("address", (uint64_t)vram_alloc(0, 1 << 20)); }

static void allocate_inside(void) { trap_for_unwinders(allocate); }

static void wait_for_input(void) {
    struct pollfd input = {0, POLLIN, 0};
    print_results("waiting");
    while (poll(&input, 1, -1) != 1) {}
}

static void wait_inside(void) { trap_for_unwinders(wait_for_input); }

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"allocate", allocate}, {"allocate_inside", allocate_inside}, {"wait_inside", wait_inside},
    };
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
}
