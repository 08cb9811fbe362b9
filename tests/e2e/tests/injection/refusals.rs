//! What cannot be done safely is refused with its reason, and the target goes on.

use e2e::json;

use super::*;

#[track_caller]
fn assert_refused(target: &Process, reason: Value) {
    assert_refused_by(injector(target.pid()), target, reason);
}

#[track_caller]
fn assert_refused_by(mut injector: Command, target: &Process, reason: Value) {
    assert_eq!(injector.run().json(), json!({ "Err": reason }));
    assert_eq!(copies_of_the_library(target.pid()), 0);
    assert_eq!(entries(target.pid(), "task"), 1);
}

#[track_caller]
fn refuses(command: Command, reason: Value) {
    let target = start_parked(command);
    assert_refused(&target, reason);
    assert_unharmed(target);
}

#[test]
fn a_seccomp_filter_that_would_kill() {
    for (number, name) in [
        (libc::SYS_memfd_create, "memfd_create"),
        (libc::SYS_clone3, "clone3"),
        (libc::SYS_rt_sigpending, "rt_sigpending"),
    ] {
        let target = bystander(&["kills", &number.to_string()]);
        refuses(target, json!({ "seccomp_kills": name }));
    }
}

#[test]
fn a_seccomp_filter_that_denies_what_is_needed() {
    for (number, name) in [
        (libc::SYS_memfd_create, "memfd_create"),
        (libc::SYS_rseq, "rseq"),
    ] {
        let target = bystander(&["denies", &number.to_string()]);
        refuses(target, json!({ "seccomp_denies": name }));
    }
}

#[test]
fn a_seccomp_filter_that_cannot_be_read() {
    let target = start_parked(bystander(&["kills", &libc::SYS_acct.to_string()]));
    let limited = injector(target.pid()).under(&["setpriv", "--bounding-set=-sys_admin"]);
    assert_refused_by(limited, &target, json!("seccomp_unreadable"));
    assert_unharmed(target);
}

#[test]
fn another_users_process_without_the_capability() {
    let target = start_parked(bystander(&["idle"]).unprivileged());
    let limited = injector(target.pid()).under(&["setpriv", "--bounding-set=-sys_ptrace"]);
    assert_refused_by(limited, &target, json!("not_permitted"));
    assert_unharmed(target);
}

#[test]
fn a_process_that_is_traced_already() {
    let target = start_parked(bystander(&["traced"]));
    let outcome = injector(target.pid()).run().json();
    assert!(outcome["Err"]["traced"].is_u64(), "{outcome}");
    assert_eq!(copies_of_the_library(target.pid()), 0);
}

#[test]
fn a_stopped_process_which_stays_stopped() {
    let mut target = start_parked(bystander(&["idle"]));
    let is_stopped = |target: &Process| proc_file(target.pid(), "status").contains("(stopped)");
    target.signal(libc::SIGSTOP);
    wait_until("it to stop", || is_stopped(&target));
    assert_refused(&target, json!("stopped"));
    assert!(is_stopped(&target));
    target.signal(libc::SIGCONT);
    assert_unharmed(target);
}

#[test]
fn a_process_in_a_frozen_cgroup() {
    let mounts = proc_file(std::process::id(), "mounts");
    let mount = mounts.lines().find(|line| line.contains(" cgroup2 "));
    let root = mount
        .expect("cgroup2 is mounted")
        .split(' ')
        .nth(1)
        .unwrap();
    let groups = proc_file(std::process::id(), "cgroup");
    let own = groups
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .unwrap();
    let group = PathBuf::from(format!("{root}{own}/e2e-frozen-{}", std::process::id()));
    fs::create_dir(&group).unwrap();

    let target = start_parked(bystander(&["idle"]));
    fs::write(group.join("cgroup.procs"), target.pid_text()).unwrap();
    fs::write(group.join("cgroup.freeze"), "1").unwrap();
    wait_until("it to freeze", || {
        fs::read_to_string(group.join("cgroup.events"))
            .unwrap()
            .contains("frozen 1")
    });
    let outcome = injector(target.pid()).run().json();
    fs::write(group.join("cgroup.freeze"), "0").unwrap();
    assert_unharmed(target);
    fs::remove_dir(group).unwrap();
    assert_eq!(outcome["Err"], "frozen");
}

#[test]
fn static_and_musl_programs() {
    let directory = tempfile::tempdir().unwrap();
    for (compiler, flag, reason) in [("gcc", "-static", "static"), ("musl-gcc", "-pie", "musl")] {
        let mut command = Command::new(rebuilt(compiler, &[flag], &directory));
        command.arg("idle");
        refuses(command, json!(reason));
    }
}

#[test]
fn a_32_bit_program() {
    let directory = tempfile::tempdir().unwrap();
    let [source, program] = ["pause.s", "pause"].map(|name| directory.path().join(name));
    fs::write(&source, ".globl _start\n_start: mov $29, %eax\nint $0x80\n").unwrap();
    let mut build = Command::new("gcc");
    build.args(["-m32", "-nostdlib", "-static", "-o"]);
    build.args([&program, &source]).run().success();
    assert_refused(&Command::new(program).start(), json!("not64_bit"));
}

#[test]
fn a_process_without_proc() {
    let empty = tempfile::tempdir().unwrap();
    let target = bystander(&["chroot", empty.path().to_str().unwrap()]);
    refuses(target, json!("no_proc"));
}

#[test]
fn a_process_whose_only_thread_is_in_a_signal_handler() {
    refuses(bystander(&["handler"]), json!("no_safe_thread"));
}

#[test]
fn a_process_at_its_limit_of_threads_or_files() {
    let no_thread = "Resource temporarily unavailable (os error 11)";
    refuses(
        bystander(&["no-threads"]),
        json!({ "no_thread": no_thread }),
    );
    refuses(bystander(&["no-files"]), json!("no_descriptor"));
}

#[test]
fn a_zombie_or_a_later_process_with_the_same_pid() {
    let mut target = start_parked(bystander(&["idle"]));
    let mut late = injector(target.pid());
    late.args(["--start-ticks", "1"]);
    assert_refused_by(late, &target, json!("gone"));

    target.signal(libc::SIGKILL);
    wait_until("it to die", || {
        proc_file(target.pid(), "status").contains("(zombie)")
    });
    assert_refused(&target, json!("gone"));
}
