//! For tests in which hsatop watches the whole machine, and must see only their processes.

use std::process::Command;
use std::{env, thread};

const INSIDE: &str = "E2E_ISOLATED";

/// Runs the calling test again in new pid and mount namespaces, where it calls `test`. Every pid
/// that it handles is of that namespace, and every process in it ends with the test.
pub fn isolated(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let thread = thread::current();
    let name = thread
        .name()
        .expect("libtest names a test's thread after it");
    let output = Command::new("setpriv")
        .args([
            "--pdeathsig=KILL",
            "unshare",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ])
        // The shell is pid 1, and reaps orphans.
        .args(["sh", "-c", r#""$@"; exit $?"#, "sh"])
        .arg(env::current_exe().expect("the test has an executable"))
        .args(["--exact", name, "--include-ignored", "--nocapture"])
        .env(INSIDE, "1")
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
