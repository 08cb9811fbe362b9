//! `hsatop doctor` and its self-test.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use e2e::{Launch, Machine, Rocm, Value, json};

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
    fs::write(machine.root().join("lib/libamdhip64.so.7"), "").unwrap();
    let ran = machine.hsatop(["doctor", "--self-test"]).run();
    assert_eq!(ran.code(), Some(1));
    let line = ran.stdout.lines().last().unwrap();
    assert!(line.starts_with("FAILED   test HIP"), "{line}");
    assert!(line.contains("libamdhip64.so.7: file too short"), "{line}");
    assert!(ran.stderr.contains("add `--report FILE`"), "{ran:?}");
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

#[test]
fn without_root_a_healthy_machine_passes_the_self_test() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let doctor = machine.hsatop(["doctor", "--self-test", "--json"]);
    let summary = doctor.unprivileged().run().success().json();
    assert_eq!(check(&summary, "test watching")["status"], "reduced");
    assert_eq!(check(&summary, "test timing")["status"], "ok");
}

#[test]
fn the_report_has_the_releases_the_models_and_every_check() {
    let machine = Machine::new(Rocm::V7, &["gfx942", "gfx1100"]);
    for (path, text) in [
        ("sys/module/amdgpu/version", "6.16.13\n"),
        ("sys/module/amdgpu/parameters/noretry", "-1\n"),
        (".info/version", "7.2.4\n"),
    ] {
        let path = machine.root().join(path);
        fs::create_dir_all(path.with_file_name("")).unwrap();
        fs::write(path, text).unwrap();
    }
    let file = machine.file("report.json");
    let mut doctor = machine.hsatop(["doctor", "--self-test", "--json", "--report", &file]);
    let ran = doctor.env("SUDO_UID", "65534").run().success();
    assert!(ran.stderr.contains(&format!("wrote {file}")), "{ran:?}");
    let written = fs::metadata(&file).unwrap();
    assert!(
        written.uid() == 65534 && written.len() < 8000,
        "{written:?}"
    );

    let (printed, report) = (ran.json(), fs::read_to_string(file).unwrap());
    let report: Value = report.parse().unwrap();
    assert_eq!(report["hsatop_version"], env!("CARGO_PKG_VERSION"));
    assert!(report["kernel_release"].is_string() && report["distribution"].is_string());
    let driver = json!({"version": "6.16.13", "parameters": {"noretry": -1}});
    assert_eq!(report["driver"], driver);
    let runtime = json!({"path": "***/libhsa-runtime64.so.1", "rocm": "7.2.4"});
    assert_eq!(report["runtimes"][0], runtime);
    assert_eq!(report["gpus"][1]["gfx"], "gfx1100");
    assert_eq!(report["gpus"][1]["properties"]["fw_version"], 600);
    for printed in printed["checks"].as_array().unwrap() {
        let reported = check(&report, printed["name"].as_str().unwrap());
        assert_eq!(reported["status"], printed["status"]);
    }
    let timing = check(&report, "test timing")["detail"].to_string();
    assert!(timing.contains("64 reported, 64 named"), "{timing}");
}

/// A HIP that says all that it knows as it is loaded, and gives up.
const TALKATIVE_HIP: &str = r#"
    #include <stdlib.h>
    #include <unistd.h>
    __attribute__((constructor)) static void talk(void) {
        execl("/bin/sh", "sh", "-c", "exec >&2; echo no firmware for $SUDO_USER on $(uname -n);"
            "echo $JOB_TOKEN $HOME/models/llm.bin $ROCR_VISIBLE_DEVICES;"
            "echo held by pid 3141592 at 10.17.0.9; exit 3", NULL);
    }"#;

#[test]
fn the_report_of_a_failure_has_its_reason_and_nothing_private() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let (home, file) = (machine.file("Ada Lovelace"), machine.file("report.json"));
    let source = machine.file("hip.c");
    fs::write(&source, TALKATIVE_HIP).unwrap();
    fs::create_dir(&home).unwrap();
    fs::copy(machine.runtime(), format!("{home}/libhsa-runtime64.so.1")).unwrap();
    let mut gcc = std::process::Command::new("gcc");
    gcc.args(["-shared", "-fPIC", &source, "-o"]);
    gcc.arg(format!("{home}/libamdhip64.so.7")).run().success();
    let serial = 0x51de_0000_0000_0000 + u64::from(machine.gpus[0].id());
    let mut doctor = machine.hsatop(["doctor", "--self-test", "--report", &file]);
    doctor.envs([
        ("HOME", &*home),
        ("LD_LIBRARY_PATH", &home),
        ("SUDO_USER", "countess"),
        ("JOB_TOKEN", "open-sesame"),
        ("ROCR_VISIBLE_DEVICES", &format!("GPU-{serial:x}")),
    ]);
    let rename = r#"hostname babbage.engine.example && exec "$@""#;
    let ran = doctor
        .under(&["unshare", "--uts", "sh", "-ec", rename, "sh"])
        .run();
    assert_eq!(ran.code(), Some(1));

    let report = fs::read_to_string(&file).unwrap();
    let planted = format!(
        "Ada Lovelace gpusim- countess babbage engine.example open-sesame llm.bin 3141592 \
         10.17.0.9 {serial:x}"
    );
    for private in planted.split(' ') {
        assert!(ran.stdout.contains(private), "{private} in {ran:?}");
        assert!(!report.contains(private), "{private} in {report}");
    }
    assert!(!report.contains(&serial.to_string()), "{report}");
    let report = report.parse().unwrap();
    let hip = check(&report, "test HIP");
    assert_eq!(hip["status"], "failed");
    let reason = "libamdhip64.so.7: the workload ended (exit status: 3): no firmware for *** on";
    assert!(hip["detail"].to_string().contains(reason), "{hip}");
}

#[test]
fn a_report_replaces_a_file_only_when_forced_and_never_through_a_link() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let (file, other) = (machine.file("report.json"), machine.file("other"));
    fs::write(&other, "kept").unwrap();
    symlink(&other, &file).unwrap();
    let mut doctor = machine.hsatop(["doctor", "--report", &file]);
    let refused = doctor.run();
    assert_eq!((refused.code(), &*refused.stdout), (Some(1), ""));
    assert!(refused.stderr.contains("--force"), "{refused:?}");
    doctor.arg("--force").run().success();
    assert!(fs::read_to_string(file).unwrap().contains("gfx90a"));
    assert_eq!(fs::read_to_string(other).unwrap(), "kept");
}
