//! Finding queues, counting their packets and naming their kernels.

use std::sync::atomic::Ordering::Relaxed;

use super::*;

#[test]
fn packets_written_without_any_call_are_counted_exactly() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("symptoms");
        app.step("run n=7");
        let mut hsatop = watch(&machine, &[app.pid()]);
        hsatop.process_until(app.pid(), "its queue", |process| process["packets"] == 0);
        app.step("direct n=300");
        let process = hsatop.process_until(app.pid(), "the packets", |process| {
            process["packets"].as_u64() >= Some(300)
        });
        assert_eq!(
            (&process["packets"], &process["packets_is_lower_bound"]),
            (&300.into(), &false.into())
        );
        assert!(process["rates"]["packets_per_second"].as_f64() > Some(0.0));
    }
}

fn head_after(step: &str) -> Value {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step(step);
    let (_, process) = await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "stalled");
    assert_eq!(process["rates"]["busy"], 1.0);
    own_queues(&process)[0]["head_kernel"].clone()
}

#[test]
fn a_ring_that_process_vm_readv_cannot_read_is_not_shown_as_idle() {
    assert_eq!(head_after("hide_ring"), "void blas::gemm<float, 128>(work)");
}

#[test]
fn a_kernel_whose_image_is_unreadable_is_named_from_its_file() {
    assert_eq!(
        head_after("hide_image"),
        "void blas::gemm<float, 128>(work)"
    );
}

#[test]
fn a_name_does_not_outlive_its_code_object() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    let mut hsatop = watch(&machine, &[app.pid()]);
    app.send("run n=-1 ns=5000000");
    hsatop.process_until(app.pid(), "a name", |process| {
        process["sampled_kernels"][0]["name"] == "scale"
    });
    app.stop();
    app.step("collective");
    assert_says(
        &await_finding(&mut hsatop, app.pid(), "stalled").0,
        &["all_reduce"],
    );
}

#[test]
fn queues_made_later_count_from_their_first_packet_and_destroyed_ones_leave() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("symptoms");
        let mut hsatop = watch(&machine, &[app.pid()]);
        hsatop.process_until(app.pid(), "a first look", |process| process["packets"] == 0);
        // As small as the runtime's own queue.
        app.step("run n=50 slots=64");
        hsatop.process_until(app.pid(), "the new queue", |process| {
            process["packets"] == 50
        });
        app.step("destroy");
        let process = hsatop.process_until(app.pid(), "its end", |process| {
            own_queues(process).is_empty()
        });
        assert_eq!(
            (&process["packets"], &process["packets_is_lower_bound"]),
            (&50.into(), &true.into())
        );
    }
}

#[test]
fn a_command_is_counted_from_its_start_and_its_count_is_called_a_lower_bound() {
    let machine = one_gpu(Rocm::V7);
    let file = machine.file("short");
    let mut recorder = machine.hsatop(["record", "-o", &file, "--"]);
    recorder
        .arg(machine.program("symptoms"))
        .args(["run n=100", "sleep ms=1000"])
        .run()
        .success();
    let process = &e2e::hsatop(["report", "--json", &file]).run().json()["processes"][0];
    assert_eq!(
        (&process["packets"], &process["packets_is_lower_bound"]),
        (&100.into(), &true.into())
    );
}

#[test]
fn queues_are_found_among_hundreds_of_gigabytes_without_touching_them() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("open queues=3");
    app.step("sprawl gib=400 pages=10000");
    let page_tables = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", app.pid())).unwrap();
        status
            .lines()
            .find(|line| line.starts_with("VmPTE"))
            .unwrap()
            .to_owned()
    };
    let before = page_tables();
    let mut hsatop = machine
        .hsatop(QUICK)
        .args(["--calls", "none", "-p", &app.pid_text()])
        .start();
    hsatop.process_until(app.pid(), "its queues", |process| {
        own_queues(process).len() == 3
    });
    assert_eq!(page_tables(), before);
}

#[test]
fn queues_that_the_driver_lists_and_that_are_not_found_are_flagged() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("open");
    let file = |name| machine.kfd_file(&format!("proc/{}/queues/99/{name}", app.pid()));
    machine.set_file(file("type"), "0");
    machine.set_file(file("gpuid"), machine.gpus[0].id().to_string());
    watch(&machine, &[app.pid()]).process_until(app.pid(), "a notice", |process| {
        process["notices"]
            .to_string()
            .contains("Only 2 of the 3 queues")
    });
}

#[test]
fn queues_without_guard_pages_are_found() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine
        .workload("symptoms")
        .env("HSA_SVM_GUARD_PAGES", "0")
        .ready();
    app.step("open queues=4");
    let mut hsatop = watch(&machine, &[app.pid()]);
    hsatop.process_until(app.pid(), "its queues", |process| {
        own_queues(process).len() == 4
    });
}

#[test]
fn the_queues_of_a_gfx11_gpu_are_found_in_device_memory() {
    let machine = Machine::new(Rocm::V7, &["gfx1100"]);
    let mut app = machine.start("hip_basic");
    app.step("hang wait=0");
    assert_says(
        &await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "stalled").0,
        &["gemm"],
    );
}

#[test]
fn without_the_drivers_files_a_queues_gpu_comes_from_the_runtime() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"; 3]);
        let mut app = machine
            .workload("hsa_basic")
            .env("ROCR_VISIBLE_DEVICES", "2")
            .ready();
        app.step("hang wait=0");
        let mut hsatop = e2e::hsatop(QUICK)
            .args(["--sysfs-root", &machine.file(""), "-p", &app.pid_text()])
            .start();
        let (text, process) = await_finding(&mut hsatop, app.pid(), "stalled");
        assert_says(&text, &["gemm", "on GPU 2"]);
        assert!(process["memory"]["driver_bytes"].is_null());
    }
}

#[test]
fn watching_creates_no_queue() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("open queues=2");
    let created = || -> u64 {
        let pids = machine.pids().into_iter();
        pids.map(|pid| machine.status(pid, |status| status.queues_created.load(Relaxed)))
            .sum()
    };
    let before = created();
    let mut hsatop = watch(&machine, &[app.pid()]);
    hsatop.process_until(app.pid(), "its queues", |process| {
        own_queues(process).len() == 2
    });
    hsatop.interrupt().success();
    assert_eq!(created(), before);
}
