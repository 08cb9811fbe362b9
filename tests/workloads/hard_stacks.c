// Allocates and waits inside functions that are hard to unwind.
#include <sys/syscall.h>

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

// Its frame has no fixed size, so only its frame pointer leads to its caller.
__attribute__((noinline)) static void wait_in_variable_frame(void) {
    struct pollfd inputs[option("inputs", 1)];
    inputs[0] = (struct pollfd){0, POLLIN, 0};
    print_results("waiting");
    // Not libc's function, which might save the frame pointer where the tables would find it.
    long outcome = SYS_poll;
    __asm__ volatile("syscall" : "+a"(outcome) : "D"(inputs), "S"(1), "d"(-1) : "rcx", "r11", "memory");
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"allocate", allocate}, {"allocate_inside", allocate_inside}, {"wait_inside", wait_inside},
        {"wait_in_variable_frame", wait_in_variable_frame},
    };
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
}
