//! `hsatop doctor` and its self-test.

use e2e::{Launch, Machine, Rocm, Value};

const HSA_TESTS: [&str; 3] = ["test watching", "test timing", "test detaching"];
const HIP_TESTS: [&str; 4] = [
    "test HIP",
    "test HIP launches",
    "test HIP graph",
    "test HIP detaching",
];
const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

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
        (Rocm::V6, "gfx1100"),
        (Rocm::V7, "gfx942"),
        (Rocm::V7, "gfx950"),
        (Rocm::V7, "gfx1201"),
    ] {
        let machine = Machine::new(rocm, &[gfx]);
        let ran = machine.hsatop(["doctor", "--self-test", "--json"]).run();
        assert!(ran.status.success(), "{ran:?}");
        let summary = ran.json();
        for name in [["driver"].as_slice(), &HSA_TESTS, &HIP_TESTS].concat() {
            assert_eq!(check(&summary, name)["status"], "ok", "{summary}");
        }
        let (release, _) = rocm.version().rsplit_once('.').unwrap();
        let hip = check(&summary, "test HIP")["detail"].as_str().unwrap();
        assert!(
            hip.starts_with(&format!("running on HIP {release},")),
            "{hip}"
        );
    }
}

#[test]
fn hip_is_timed_with_its_rings_in_gpu_memory() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut doctor = machine.hsatop(["doctor", "--self-test", "--json"]);
    let summary = doctor.env("HSA_ALLOCATE_QUEUE_DEV_MEM", "1").run().json();
    for name in ["test HIP launches", "test HIP graph"] {
        let detail = check(&summary, name)["detail"].as_str().unwrap();
        assert!(detail.ends_with("with signals that HIP added"), "{detail}");
    }
}

#[test]
fn hip_runs_on_the_same_gpu_as_the_other_tests() {
    let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx942", "gfx1100"]);
    let mut doctor = machine.hsatop(["doctor", "--self-test", "--json"]);
    doctor.envs([
        ("ROCR_VISIBLE_DEVICES", "1,2"),
        ("HIP_VISIBLE_DEVICES", "1"),
    ]);
    assert_eq!(
        check(&doctor.run().json(), "test HIP graph")["status"],
        "ok"
    );
    for pid in machine.pids() {
        assert!(machine.kernels(pid).iter().all(|kernel| kernel.gpu == 1));
    }
}

#[test]
fn times_that_precede_their_launches_fail_the_hip_tests() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut doctor = machine.hsatop(["doctor", "--self-test", "--json"]);
    let ran = doctor.gpu_options("skew=-30000000").run();
    assert_eq!(ran.code(), Some(1));
    let summary = serde_json::from_str(&ran.stdout).unwrap();
    for name in ["test HIP launches", "test HIP graph"] {
        assert_eq!(check(&summary, name)["status"], "failed", "{summary}");
    }
}

#[test]
fn without_hip_it_says_so_and_passes() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    // An overlay that hides HIP's files, for this command alone.
    let hide = format!(
        r#"mkdir {top} && cd {LIBRARIES} && for hip in libamdhip64.*; do mknod {top}/$hip c 0 0; done
        mount -t overlay -o lowerdir={top}:{LIBRARIES} overlay {LIBRARIES} && exec "$@""#,
        top = machine.file("hidden")
    );
    let doctor = machine.hsatop(["doctor", "--self-test", "--json"]);
    let wrapper = ["unshare", "--mount", "sh", "-ec", &hide, "sh"];
    let summary = doctor.under(&wrapper).run().json();
    let hip = check(&summary, "test HIP");
    assert_eq!(hip["status"], "reduced");
    assert!(hip.to_string().contains("HIP is not installed"), "{hip}");
}

#[test]
fn a_hip_that_does_not_load_fails_with_the_reason() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    std::fs::write(machine.root().join("lib/libamdhip64.so.7"), "").unwrap();
    let ran = machine.hsatop(["doctor", "--self-test"]).run();
    assert_eq!(ran.code(), Some(1));
    let line = ran.stdout.lines().last().unwrap();
    assert!(line.starts_with("FAILED   test HIP"), "{line}");
    assert!(line.contains("libamdhip64.so.7: file too short"), "{line}");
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
fn without_root_it_says_what_root_would_add() {
    let ran = e2e::hsatop(["doctor"]).unprivileged().run().success();
    let line = ran
        .stdout
        .lines()
        .find(|line| line.contains("privileges"))
        .unwrap();
    assert!(
        line.starts_with("reduced") && line.contains("sudo"),
        "{line}"
    );
}
