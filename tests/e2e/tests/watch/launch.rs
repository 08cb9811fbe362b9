//! `record -- COMMAND`.

use super::*;

#[test]
fn under_sudo_the_command_runs_as_the_invoking_user() {
    let machine = machine();
    let script = "echo $(id -u) $(id -G) $USER; exit 5";
    let mut command =
        machine.hsatop(["record", "-o", &machine.file("r"), "--", "sh", "-c", script]);
    let ended = command
        .env("SUDO_UID", "65534")
        .env("SUDO_GID", "65534")
        .run();
    assert_eq!(
        (ended.code(), ended.stdout.as_str()),
        (Some(5), "65534 65534 nobody\n")
    );
}

#[test]
fn a_runtime_named_on_the_command_line_is_probed_before_it_is_loaded() {
    let (machine, other) = (machine(), machine());
    let path = format!("LD_LIBRARY_PATH={}", other.root().join("lib").display());
    let program = machine.program("host_calls").display().to_string();
    let report = Recorder::start(&machine, &["--", "env", &path, &program, "query"])
        .wait()
        .snapshot()
        .clone();
    let traced = &processes(&report)[0];
    assert_eq!(
        traced["runtimes"][0]["path"],
        other.runtime().display().to_string()
    );
    assert_eq!(
        (
            counts(traced)["hsa_init"],
            &traced["coverage"]["from_start"]
        ),
        (1, &true.into())
    );
}
