//! `hsatop doctor` and its self-test.

use e2e::{Launch, Machine, Rocm, Value};

fn check<'a>(summary: &'a Value, name: &str) -> &'a Value {
    let checks = summary["checks"].as_array().expect("there are checks");
    let found = checks.iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no check `{name}` in {summary}"))
}

#[test]
fn the_self_test_passes_on_each_runtime_and_family() {
    for (rocm, gfx) in [
        (Rocm::V5, "gfx90a"),
        (Rocm::V5, "gfx1030"),
        (Rocm::V7, "gfx942"),
        (Rocm::V7, "gfx1100"),
    ] {
        let machine = Machine::new(rocm, &[gfx]);
        let ran = machine.hsatop(["doctor", "--self-test", "--json"]).run();
        assert!(ran.status.success(), "{ran:?}");
        let summary = ran.json();
        for name in ["driver", "test watching", "test timing", "test detaching"] {
            assert_eq!(check(&summary, name)["status"], "ok", "{summary}");
        }
        assert_eq!(check(&summary, "test counters")["status"], "reduced");
    }
}

#[test]
fn missing_driver_files_are_reported_and_do_not_fail_it() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut doctor = machine.command(e2e::hsatop_path());
    let nowhere = ["--sysfs-root=/nonexistent", "--dev-root=/nonexistent"];
    let summary = doctor
        .args(["doctor", "--self-test", "--json"])
        .args(nowhere)
        .run()
        .json();
    assert_eq!(check(&summary, "driver")["status"], "reduced");
    assert_eq!(check(&summary, "test timing")["status"], "ok");
}

#[test]
fn a_runtime_with_no_gpu_fails_the_self_test_with_the_reason() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut doctor = machine.hsatop(["doctor", "--self-test"]);
    let ran = doctor.env("ROCR_VISIBLE_DEVICES", "").run();
    assert_eq!(ran.code(), Some(1));
    assert!(ran.stdout.contains("offers no GPU"), "{ran:?}");
}

#[test]
fn without_root_it_fails_and_gives_the_cure() {
    let ran = e2e::hsatop(["doctor"]).unprivileged().run();
    assert_eq!(ran.code(), Some(1));
    let line = ran
        .stdout
        .lines()
        .find(|line| line.contains("privileges"))
        .unwrap();
    assert!(
        line.starts_with("FAILED") && line.contains("sudo"),
        "{line}"
    );
}
