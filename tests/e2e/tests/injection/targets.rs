//! Targets that must take the library, and notice nothing.

use std::os::unix::fs::PermissionsExt;

use super::*;

const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";

/// Later ones take the injector more steps.
pub const BLOCKING_CALLS: [&str; 9] = [
    "read",
    "poll",
    "ppoll",
    "select",
    "nanosleep",
    "semaphore",
    "pause",
    "epoll",
    "ioctl",
];

fn survives(trials: usize, command: impl Fn() -> Command) {
    for _ in 0..trials {
        let target = start(command());
        inject(target.pid());
        assert_unharmed(target);
    }
}

#[test]
fn no_blocking_call_is_interrupted() {
    for call in BLOCKING_CALLS {
        let target = start_parked(bystander(&["blocked", call]));
        inject(target.pid());
        wait_until("the call to be resumed", || {
            !proc_file(target.pid(), "syscall").starts_with("running")
        });
        assert_unharmed(target);
    }
}

#[test]
fn a_sleep_keeps_its_deadline() {
    for call in ["nanosleep", "poll"] {
        let target = start_parked(bystander(&["blocked", call]));
        inject(target.pid());
        // Only this call continues towards the first deadline.
        let restart = format!("{} ", libc::SYS_restart_syscall);
        wait_until("the sleep to be resumed", || {
            proc_file(target.pid(), "syscall").starts_with(&restart)
        });
        assert_unharmed(target);
    }
}

#[test]
fn a_running_thread_keeps_its_registers_red_zone_and_errno() {
    survives(5, || bystander(&["canaries"]));
}

#[test]
fn threads_that_never_leave_malloc_for_long_do_not_hang() {
    survives(8, || bystander(&["storm", "malloc"]));
}

#[test]
fn threads_in_jemalloc_do_not_hang() {
    assert!(fs::exists(JEMALLOC).unwrap(), "run `cargo xtask setup`");
    survives(4, || {
        let mut command = bystander(&["storm", "malloc"]);
        command.env("LD_PRELOAD", JEMALLOC);
        command.env(
            "MALLOC_CONF",
            "narenas:1,tcache:false,background_thread:true",
        );
        command
    });
}

#[test]
fn a_sanitizer_sees_our_threads_start() {
    let directory = tempfile::tempdir().unwrap();
    for sanitizer in ["-fsanitize=address", "-fsanitize=thread"] {
        let program = rebuilt("gcc", &[sanitizer], &directory);
        survives(1, || {
            // ThreadSanitizer does not start under every randomised layout.
            let mut command = Command::new("setarch");
            command.arg("-R").arg(&program).args(["storm", "signal"]);
            command.env("TSAN_OPTIONS", "report_bugs=0");
            command
        });
    }
}

#[test]
fn a_dlopen_loop_goes_on() {
    survives(4, || bystander(&["storm", "dlopen"]));
}

#[test]
fn a_fork_loop_goes_on() {
    survives(4, || bystander(&["storm", "fork"]));
}

#[test]
fn setuid_does_not_wait_for_our_threads_for_ever() {
    survives(4, || bystander(&["storm", "setuid"]));
}

#[test]
fn no_signal_of_a_storm_is_lost() {
    survives(8, || bystander(&["storm", "signal"]));
}

#[test]
fn a_process_whose_main_thread_has_left_takes_the_library_and_can_still_end() {
    survives(1, || bystander(&["main-exits"]));
}

#[test]
fn a_seccomp_filter_that_allows_our_calls_is_no_obstacle() {
    survives(1, || bystander(&["kills", &libc::SYS_acct.to_string()]));
    survives(1, || bystander(&["denies", &libc::SYS_prctl.to_string()]));
}

#[test]
fn the_application_can_open_its_own_library_by_a_descriptor_that_we_had() {
    survives(1, || {
        bystander(&["reuse", program("die_at_step").to_str().unwrap()])
    });
}

#[test]
fn an_exec_at_any_moment_gives_a_healthy_new_program() {
    for delay_us in (0..30_000).step_by(2000) {
        let mut target = start(bystander(&["exec", &delay_us.to_string()]));
        let outcome = injector(target.pid()).run().json();
        assert!(
            outcome["Ok"].is_object() || outcome["Err"] == "gone",
            "{outcome}"
        );
        assert_eq!(target.line(), "ready");
        assert_unharmed(target);
    }
}

#[test]
fn an_exit_at_any_moment_is_a_clean_one() {
    for delay_us in (0..30_000).step_by(2000) {
        let target = start_parked(bystander(&["idle"]));
        let mut injecting = injector(target.pid()).start();
        std::thread::sleep(std::time::Duration::from_micros(delay_us));
        assert_unharmed(target);
        let outcome = injecting.finish().json();
        assert!(
            outcome["Ok"].is_object() || outcome["Err"] == "gone",
            "{outcome}"
        );
    }
}

#[test]
fn the_library_loads_on_glibc_2_28() {
    let root = e2e::repository().join(".cache/sysroot-2.28/x86_64-conda-linux-gnu/sysroot");
    let root = root.display();
    // conda's libgcc_s is built for old glibc too.
    let libraries = format!("{root}/lib64:{}/lib", Rocm::V6.prefix().display());
    let flags = [
        &format!("--sysroot={root}"),
        &format!("-B{root}/usr/lib64"),
        &format!("-Wl,--dynamic-linker={root}/lib64/ld-2.28.so,--no-as-needed"),
        "-ldl",
    ];
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(rebuilt("gcc", &flags, &directory));
    command.args(["blocked", "semaphore"]);
    command.env("LD_LIBRARY_PATH", libraries);
    let target = start_parked(command);
    assert!(proc_file(target.pid(), "maps").contains("libc-2.28.so"));
    inject(target.pid());
    assert_unharmed(target);
}

#[test]
fn a_container_needs_no_file_of_ours_and_no_writable_or_executable_mount() {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let script = r#"
        mount -t tmpfs -o noexec,mode=755 none "$0" && cd "$0" && mkdir proc usr app &&
        ln -s usr/lib usr/lib64 . && mount -t proc none proc && mount -o bind,ro /usr usr &&
        mount -t tmpfs none app && cp "$1" app && mount -o remount,ro app &&
        mount -o remount,ro,noexec "$0" && echo 2 > proc/sys/vm/memfd_noexec
        exec chroot --userspec=65534:65534 . /app/bystander idle"#;
    let mut container = Command::new("unshare");
    container.args(["--mount", "--pid", "--kill-child", "sh", "-c", script]);
    container.arg(directory.path()).arg(program("bystander"));
    let container = start(container);
    let children = proc_file(
        container.pid(),
        &format!("task/{}/children", container.pid()),
    );
    let pid = children.trim();
    inject(pid.parse().unwrap());
    Command::new("sh")
        .args(["-c", "kill -USR1 $0", pid])
        .run()
        .success();
    assert_ends_unharmed(container);
}

#[test]
fn a_resident_library_is_used_again_and_nothing_grows() {
    let target = start_parked(bystander(&["idle"]));
    let pid = target.pid();
    assert_eq!(inject(pid)["reused"], false);
    let size = || (entries(pid, "fd"), entries(pid, "task"));
    wait_until("the loading thread to end", || size().1 == 2);
    let first = size();
    let mut mappings = Vec::new();
    for _ in 0..20 {
        assert_eq!(inject(pid)["reused"], true);
        wait_until("the loading thread to end", || size() == first);
        mappings.push(proc_file(pid, "maps").lines().count());
    }
    assert_eq!(mappings[1], mappings[19]);
    assert_eq!(copies_of_the_library(pid), 1);
    assert_unharmed(target);
}

#[test]
fn injectors_that_start_together_take_turns() {
    let target = start_parked(bystander(&["idle"]));
    let injectors = [(); 4].map(|()| injector(target.pid()).start());
    let outcomes = injectors.map(|mut injector| injector.finish().json());
    let count = |reused: bool| {
        outcomes
            .iter()
            .filter(|o| o["Ok"]["reused"] == reused)
            .count()
    };
    assert_eq!((count(false), count(true)), (1, 3), "{outcomes:?}");
    assert_eq!(copies_of_the_library(target.pid()), 1);
    assert_unharmed(target);
}
