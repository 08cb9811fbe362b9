//! Allocations and faults.

use e2e::{Recording, json};

use super::*;

#[test]
fn a_live_allocation_has_its_pool_gpu_and_caller() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a", "gfx90a"]);
        let mut app = machine.start("host_calls");
        let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
        app.step("allocate gpu=1 bytes=3000000");
        let traced = hsatop.process_until(app.pid(), "two allocations", |entry| {
            entry["live_bytes"] == 3_008_192
        });
        let [device, host] = [0, 1].map(|index| &traced["memory"]["groups"][index]);
        assert_eq!(
            (&device["pool"], &device["gpu"]),
            (&json!("device"), &json!(1)),
            "{rocm:?}"
        );
        assert_eq!(
            (&host["pool"], &host["gpu"]),
            (&json!("host kernarg"), &Value::Null)
        );
        let stack = device["stack"].as_array().unwrap();
        assert!(
            stack.contains(&json!("cache::grow(int, unsigned long) (host_calls)")),
            "{stack:?}"
        );
        assert!(stack.contains(&json!("main (host_calls)")), "{stack:?}");
    }
}

#[test]
fn a_stack_is_unwound_through_hip() {
    let machine = machine();
    let mut app = machine.start("hip_basic");
    app.step("open");
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("copies bytes=5000000");
    let recording = recorder.stop();
    let changes = recording.of_type("memory");
    let stacks = changes
        .iter()
        .filter(|change| change["op"] == "acquire")
        .map(|change| change["stack"].to_string());
    let through_hip =
        |stack: &String| stack.starts_with("[\"libamdhip64") && stack.contains("(hip_basic)");
    assert!(
        stacks.clone().any(|stack| through_hip(&stack)),
        "{:?}",
        stacks.collect::<Vec<_>>()
    );
}

#[test]
fn the_virtual_memory_calls_are_followed() {
    let machine = machine();
    let mut app = machine.start("driver_features");
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("vmem");
    let recording = recorder.stop();
    let mut changes = recording.of_type("memory");
    changes.retain(|change| change["space"] != "allocated");
    let steps: Vec<Value> = changes
        .iter()
        .map(|change| json!([change["op"], change["space"], change["bytes"]]))
        .collect();
    let bytes = 2 << 20;
    let expected = json!([
        ["acquire", "reserved", bytes],
        ["acquire", "handle", bytes],
        ["acquire", "mapped", bytes],
        ["release", "mapped", bytes],
        ["release", "handle", null],
        ["release", "reserved", bytes],
    ]);
    assert_eq!(json!(steps), expected);
    for (acquire, release) in changes.iter().zip(changes.iter().rev()) {
        assert_eq!(acquire["address"], release["address"]);
    }
}

#[test]
fn a_fault_has_its_address_and_reason_without_attaching() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("driver_features");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        app.send("fault address=0x123456000");
        assert!(app.wait().stderr.contains("Memory access fault"));
        let recording = recorder.wait();
        let traced = recording.report(app.pid());
        assert_eq!(traced["exit"], json!({"signal": libc::SIGABRT}));
        let faults = recording.of_type("fault");
        let fault = faults
            .iter()
            .find(|fault| fault["address"] == 0x1_2345_6000_u64)
            .expect("the address");
        assert_eq!(
            (&fault["gpu"], &fault["reason"]),
            (
                &json!(0),
                &json!("Page not present or supervisor privilege")
            )
        );
    }
}

#[test]
fn a_hardware_exception_is_seen_without_attaching() {
    let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx90a"]);
    let app = machine.start("driver_features");
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    machine.reset_gpu(1);
    let fault = &recorder.wait().report(app.pid())["faults"][0];
    assert_eq!(
        (&fault["fault"], &fault["gpu"]),
        (&json!("hardware_exception"), &json!(1)),
        "{fault}"
    );
}

/// The pool and GPU of the allocation at `address`.
#[track_caller]
fn origin(recording: &Recording, address: &Value) -> Value {
    let changes = recording.of_type("memory");
    let change = changes.iter().find(|change| change["address"] == *address);
    let change = change.expect("the allocation was seen");
    json!([change["pool"], change["gpu"]])
}

#[test]
fn every_pool_is_named_as_its_runtime_describes_it_also_in_a_container_with_one_gpu() {
    let labels = [
        ("host 2", "host fine-grained"),
        ("host 3", "host kernarg"),
        ("host 4", "host coarse-grained"),
        ("host 8", "host extended fine-grained"),
        ("device 2", "device fine-grained"),
        ("device 4", "device"),
        ("device 8", "device extended fine-grained"),
    ];
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"; 3]);
        let mut command = machine.workload("pools");
        command.env("HSA_FORCE_FINE_GRAIN_PCIE", "1");
        let mut app = command.gpu_options("only-gpu=2").ready();
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        let addresses = app.step("allocate");
        let recording = recorder.stop();
        let pools = labels.iter().filter(|(key, _)| addresses[key].is_u64());
        for (key, label) in pools.clone() {
            let gpu = key.starts_with("device").then_some(2);
            let origin = origin(&recording, &addresses[key]);
            assert_eq!(origin, json!([label, gpu]), "{rocm:?} {key}");
        }
        assert_eq!(pools.count(), recording.of_type("memory").len());
        assert!(addresses["device 4"].is_u64(), "{addresses}");
        let notices = recording.report(app.pid())["notices"].to_string();
        assert!(!notices.contains("no pool"), "{notices}");
    }
}

#[test]
fn objects_in_an_unknown_layout_give_null_and_a_notice() {
    for step in ["move_flags", "move_ids"] {
        let machine = Machine::new(Rocm::V7, &["gfx90a"; 2]);
        let mut app = machine.start("pools");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        let address = &app.step(&format!("{step} gpu=1"))["address"];
        let recording = recorder.stop();
        assert_eq!(origin(&recording, address), json!([null, null]), "{step}");
        let notices = recording.report(app.pid())["notices"].to_string();
        assert!(notices.contains("no pool or GPU"), "{notices}");
    }
}

#[test]
fn without_the_drivers_files_a_gpu_is_numbered_as_its_runtime_does_or_is_unknown() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"; 3]);
        let mut app = machine.start("pools");
        app.step("queue gpu=1");
        app.step("queue gpu=2");
        app.step("move_ids gpu=2");
        let nowhere = machine.file("");
        let arguments = ["--sysfs-root", &nowhere, "-p", &app.pid_text()];
        let process = live(&machine, &arguments).process_until(app.pid(), "a notice", |it| {
            it["notices"].to_string().contains("some of its queues")
        });
        let queues = process["queues"].as_array().unwrap().iter();
        let own = queues.filter(|queue| queue["internal"] == false);
        let gpus: Vec<_> = own.map(|queue| &queue["gpu"]).collect();
        assert_eq!(json!(gpus), json!([1, null]), "{rocm:?}");
    }
}

#[test]
fn a_fault_is_seen_once_on_the_hosts_gpu_whether_or_not_hip_takes_it() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"; 3]);
        let mut app = machine
            .workload("hip_errors")
            .gpu_options("only-gpu=2")
            .ready();
        app.step("open");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        app.send("fault address=0x123456000");
        let is_printed = app.wait().stderr.contains("Memory access fault by GPU");
        assert_eq!(is_printed, rocm != Rocm::V7);
        let recording = recorder.wait();
        let [fault] = recording.of_type("fault")[..] else {
            panic!("{rocm:?}: {:?}", recording.of_type("fault"))
        };
        assert_eq!(
            json!([fault["fault"], fault["address"], fault["gpu"]]),
            json!(["memory", 0x1_2345_6000_u64, 2])
        );
        assert!(fault["reason"].to_string().contains("not present"));
        let report = recording.text("report");
        assert!(report.contains("0x123456000"), "{report}");
    }
}

#[test]
fn an_error_that_stops_a_hip_queue_is_a_fault_too() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("hip_errors");
        app.step("open");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        app.send("fault address=0x1234000000000000");
        let faults = &recorder.wait().report(app.pid())["faults"];
        let reason = "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION";
        assert_eq!(
            json!([faults[0]["fault"], faults[0]["reason"], faults[1]]),
            json!(["queue_error", reason, null]),
            "{rocm:?}"
        );
    }
}
