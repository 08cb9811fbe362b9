//! Allocations and faults.

use e2e::json;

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
