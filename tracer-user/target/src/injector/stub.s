# The code that is copied into a target. It is position-independent, never changes once written,
# and leaves nothing for the injector to undo. stub.rs and mailbox.rs hold its structures.

.pushsection .rodata.hsatop_stub, "a"
.globl hsatop_stub
.hidden hsatop_stub
.balign 8
hsatop_stub:

# `Imports`, which the injector fills in.
.Lxsave_bytes:      .quad 0
.Lerrno_location:   .quad 0
.Lpthread_create:   .quad 0
.Lpthread_self:     .quad 0
.Lpthread_detach:   .quad 0
.Ldlopen:           .quad 0
.Ldlsym:            .quad 0
.Ldlerror:          .quad 0

# The borrowed thread arrives with its own registers, and rsp at a `StubFrame`. If Linux has
# decided to restart its call, it arrives here, and must go back over its own `syscall` too.
.Lentries:
    jmp .Lrestarted
.org .Lentries + {syscall_bytes}, 0xCC
# Otherwise here: it was in no call, or a handler has ended the call already.
    pushfq
    and qword ptr [rsp + 8 + {frame_interrupting}], 0
    jmp .Lsave
.Lrestarted:
    pushfq
    sub qword ptr [rsp + 8 + {frame_resume}], {syscall_bytes}
.Lsave:
    push rax
    push rcx
    push rdx
    push rsi
    push rdi
    push r8
    push r9
    push r10
    push r11
    push rbx
    push rbp
    mov rbp, rsp
.set .Lsaved_rax, 80
.set .Lframe, 96
    cld
    movabs rax, {blocked_signals}
    push rax
    mov rsi, rsp
    call .Lset_mask

    sub rsp, [rip + .Lxsave_bytes]
    and rsp, -64
    # XRSTOR faults unless the reserved part of the header is zero.
    lea rdi, [rsp + 512]
    xor eax, eax
    mov ecx, 64
    rep stosb
    dec eax
    mov edx, eax
    xsave64 [rsp]

    sub rsp, 64
    call [rip + .Lerrno_location]
    mov rbx, rax
    mov eax, [rbx]
    mov [rsp + 56], eax
    mov rdi, rsp
    xor esi, esi
    lea rdx, [rip + .Lthread]
    mov rcx, [rbp + .Lframe + {frame_tag}]
    call [rip + .Lpthread_create]
    xor [rbp + .Lframe + {frame_outcome}], eax
    xor [rbp + .Lframe + {frame_outcome} + 4], eax
    mov eax, [rsp + 56]
    mov [rbx], eax
    or eax, -1
    mov edx, eax
    xrstor64 [rsp + 64]

    # A signal that came meanwhile ends the interrupted call, if Linux would have ended it.
    # One that comes after this test does not, so as little as possible is done after it.
    mov rdi, rsp
    mov esi, 8
    mov eax, {rt_sigpending}
    syscall
    test eax, eax
    jnz .Lrestore
    mov rax, [rsp]
    and rax, [rbp + .Lframe + {frame_interrupting}]
    jz .Lrestore
    bsf rdi, rax
    inc edi
    xor esi, esi
    mov rdx, rsp
    mov r10d, 8
    mov eax, {rt_sigaction}
    syscall
    mov rax, [rsp + 8]
    test rax, [rbp + .Lframe + {frame_restart_flag}]
    jnz .Lrestore
    mov qword ptr [rbp + .Lsaved_rax], -{eintr}
    add qword ptr [rbp + .Lframe + {frame_resume}], {syscall_bytes}

# sigreturn would be shorter, but it discards Linux's record of a sleep's deadline.
.Lrestore:
    mov rsp, rbp
    lea rsi, [rbp + .Lframe + {frame_mask}]
    call .Lset_mask
    pop rbp
    pop rbx
    pop r11
    pop r10
    pop r9
    pop r8
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax
    popfq
    lea rsp, [rsp + {frame_resume}]
    ret {red_zone}

.Lset_mask:
    mov edi, {sig_setmask}
    xor edx, edx
    mov r10d, 8
    mov eax, {rt_sigprocmask}
    syscall
    ret

# The new thread. rdi is the tag; a `Message` is at rsp; ebx is the mailbox, and ebp the library.
.Lthread:
    push rbx
    push rbp
    push r12
    # The mailbox's name.
    push rdi
    movabs rax, {mailbox_prefix}
    push rax
    sub rsp, {message_bytes}
    mov rdi, rsp
    xor eax, eax
    mov ecx, {message_bytes}
    rep stosb
    call [rip + .Lpthread_self]
    mov rdi, rax
    call [rip + .Lpthread_detach]

    lea rdi, [rip + .Llibrary_name]
    call .Lmemfd
    js .Lend
    mov ebp, eax
    lea rdi, [rsp + {message_bytes}]
    call .Lmemfd
    js .Lclose_library
    mov ebx, eax

    mov [rsp + {message_library}], ebp
    lea rdi, [rip + .Lthread_self]
    lea rsi, [rsp + {message_thread}]
    mov edx, {thread_bytes} - 1
    mov eax, {readlink}
    syscall
    mov eax, {pwrite}
    call .Lmove_message

    mov r12d, {polls}
.Lwait:
    lea rdi, [rip + .Lpoll_interval]
    xor esi, esi
    mov eax, {nanosleep}
    syscall
    mov edi, ebx
    mov esi, {get_seals}
    mov eax, {fcntl}
    syscall
    test eax, eax
    # The application has closed our descriptors, and their numbers are no longer ours.
    js .Lend
    test al, {seal_seal}
    jnz .Lsealed
    dec r12d
    jnz .Lwait
    jmp .Lclose

.Lsealed:
    mov eax, {pread}
    call .Lmove_message
    lea rdi, [rsp + {message_text}]
    cmp byte ptr [rdi], 0
    je .Lclose
    mov esi, {rtld_now}
    call [rip + .Ldlopen]
    test rax, rax
    jz .Lfailed
    mov rdi, rax
    lea rsi, [rsp + {message_entry}]
    call [rip + .Ldlsym]
    test rax, rax
    jz .Lfailed
    call rax
    mov [rsp + {message_value}], rax
    mov byte ptr [rsp + {message_state}], {called}
    jmp .Lreply

.Lfailed:
    mov byte ptr [rsp + {message_state}], {failed}
    call [rip + .Ldlerror]
    test rax, rax
    jz .Lreply
    mov rsi, rax
    lea rdi, [rsp + {message_text}]
    mov ecx, {text_bytes}
.Lcopy_error:
    lodsb
    stosb
    test al, al
    loopnz .Lcopy_error

.Lreply:
    mov eax, {pwrite}
    call .Lmove_message
.Lclose:
    # The mailbox goes last: to the injector, that is the end.
    mov edi, ebp
    mov eax, {close}
    syscall
    mov ebp, ebx
.Lclose_library:
    mov edi, ebp
    mov eax, {close}
    syscall
.Lend:
    add rsp, {message_bytes} + 16
    pop r12
    pop rbp
    pop rbx
    ret

# Linux before 6.3 does not know MFD_NOEXEC_SEAL, and a later one may insist on it.
.Lmemfd:
    mov esi, {memfd_flags} | {noexec_seal}
    mov eax, {memfd_create}
    syscall
    test eax, eax
    jns .Lcreated
    mov esi, {memfd_flags}
    mov eax, {memfd_create}
    syscall
    test eax, eax
.Lcreated:
    ret

.Lmove_message:
    mov edi, ebx
    lea rsi, [rsp + 8]
    mov edx, {message_bytes}
    xor r10d, r10d
    syscall
    ret

.Lpoll_interval:    .quad 0, {poll_ns}
.Llibrary_name:     .asciz "hsatop-inject"
.Lthread_self:      .asciz "/proc/thread-self"

.org {stub_bytes}
.popsection
