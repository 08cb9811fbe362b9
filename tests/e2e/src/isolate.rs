//! For tests in which hsatop watches the whole machine, and must see only their processes.

use std::process::Command;
use std::{env, thread};

const INSIDE: &str = "E2E_ISOLATED";

/// This program again, in new pid and mount namespaces, or `None` if it is in them already. Every
/// pid that it handles there is of that namespace, and every process in it ends with it.
pub fn isolated_self() -> Option<Command> {
    let mut command = Command::new("setpriv");
    command
        .args([
            "--pdeathsig=KILL",
            "unshare",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ])
        // The shell is pid 1, and reaps orphans.
        .args(["sh", "-c", r#""$@"; exit $?"#, "sh"])
        .arg(env::current_exe().expect("the program has an executable"))
        .env(INSIDE, "1");
    env::var_os(INSIDE).is_none().then_some(command)
}

/// Runs the calling test again by [`isolated_self`], where it calls `test`.
pub fn isolated(test: impl FnOnce()) {
    let Some(mut command) = isolated_self() else {
        return test();
    };
    let thread = thread::current();
    let name = thread
        .name()
        .expect("libtest names a test's thread after it");
    let output = command
        .args(["--exact", name, "--include-ignored", "--nocapture"])
        .output()
        .expect("util-linux is installed");
    let stdout = String::from_utf8_lossy(&output.stdout);
    print!("{stdout}");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        stdout.contains("ok. 1 passed"),
        "the test failed in its namespace, which needs root"
    );
}

/// Gives the calling thread, and all that it starts, a network and a host name of their own.
#[expect(unsafe_code, reason = "std cannot make a namespace")]
pub(crate) fn leave_network() {
    assert!(isolated_self().is_none(), "the test is not isolated");
    // SAFETY: it takes no pointer.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWUTS) };
    assert_eq!(status, 0, "namespaces need root");
}
