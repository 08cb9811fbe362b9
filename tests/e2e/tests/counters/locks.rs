//! Two processes never program one GPU's counters, and partitions of a card are GPUs of their own.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use e2e::{Launch, Machine, Process, wait_until};

use crate::{ANY_QUEUE, Measured, await_samples, machine, record, running, sampled};

/// The second GPU becomes function 1 of the first one's device.
fn partitioned() -> Machine {
    let machine = machine(&["gfx942", "gfx942"]);
    let node = machine.kfd_file("topology/nodes/2/properties");
    let properties =
        fs::read_to_string(machine.root().join("sys").join(&node)).expect("the node exists");
    let location = |gpu: usize, function| {
        format!(
            "location_id {}",
            machine.gpus[gpu].pci_bus() << 8 | function
        )
    };
    machine.set_file(node, properties.replace(&location(1, 0), &location(0, 1)));
    machine.set_file(machine.device_file(0, "current_compute_partition"), "DPX\n");
    machine
}

fn readings(machine: &Machine, app: &mut Process, step: &str) -> usize {
    let recorder = record(machine, app, ANY_QUEUE);
    app.step(step);
    recorder.stop().of_type("kernel_counters").len()
}

#[test]
fn a_second_process_is_kept_out_until_the_first_lets_go_with_or_without_the_drivers_lock() {
    for options in ["", "no-profiler-lock"] {
        let machine = machine(&["gfx90a"]);
        let [first, mut second] = ["hsa_basic"; 2].map(|name| {
            let mut app = machine.workload(name).gpu_options(options).ready();
            app.step("open");
            app
        });
        let holder = record(&machine, &first, "--device-counters");
        let queues = machine.queue_count(second.pid());
        wait_until("the sampling queue", || {
            machine.queue_count(first.pid()) > queues
        });

        let mut refused = record(&machine, &second, ANY_QUEUE);
        second.step("single n=9");
        refused.process.wait_for_stderr("another profiler holds");
        let refused = refused.stop();
        let counts = ["dispatch", "kernel_counters"].map(|kind| refused.of_type(kind).len());
        assert_eq!(counts, [9, 0]);

        holder.stop();
        let mut recorder = record(&machine, &second, ANY_QUEUE);
        second.step("single n=9");
        recorder
            .process
            .wait_for_stderr("Another process has queues on a GPU");
        assert_eq!(recorder.stop().of_type("kernel_counters").len(), 9);
    }
}

#[test]
fn another_profilers_lock_on_a_whole_card_is_respected() {
    let machine = machine(&["gfx942"]);
    let card = machine.gpus[0].pci_bus() << 5;
    let lock = fs::File::create(machine.root().join(format!("profiler-{card}"))).unwrap();
    lock.lock().unwrap();
    let mut app = running(&machine, "hsa_basic");
    assert_eq!(readings(&machine, &mut app, "single n=9"), 0);
}

#[test]
fn one_process_has_counters_on_two_partitions_of_a_card() {
    let machine = partitioned();
    let mut app = running(&machine, "hip_basic");
    app.step("open gpu=1");
    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    app.step("single n=4 kernel=0 gpu=0");
    app.step("single n=5 kernel=0 gpu=1");
    assert_eq!(recorder.stop().kernel("scale")["counters"]["SQ_WAVES"], 9.0);

    // The driver has the queues counted only on the partition that took its lock.
    let recorder = record(&machine, &app, "--device-counters --counters SQ_WAVES");
    for steps in [["n=1 gpu=0", "n=1 gpu=1"], ["n=40 gpu=0", "n=50 gpu=1"]] {
        for options in steps {
            app.step(&format!("single {options}"));
        }
        for _ in &machine.gpus {
            await_samples(&machine, &app);
        }
    }
    let recording = recorder.stop();
    // The first kernel may come before the first sample, or in one that is left out.
    let tens = |gpu| sampled(&recording, gpu, "SQ_WAVES").map(|waves| waves as u64 / 10);
    assert_eq!([0, 1].map(tens), [Some(4), Some(5)]);
}

#[test]
fn one_process_is_sampled_on_two_partitions_of_a_card() {
    let machine = partitioned();
    let mut app = running(&machine, "hip_basic");
    app.step("open gpu=1");
    let recorder = record(&machine, &app, "--pc-sampling");
    wait_until("sampling on both", || {
        machine.status(app.pid(), |it| {
            it.gpus[..2]
                .iter()
                .all(|gpu| gpu.is_capturing.load(Relaxed))
        })
    });
    assert!(!recorder.stop().stderr.contains("another process"));
}

#[test]
fn ranks_on_different_partitions_of_a_card_each_have_counters() {
    let machine = partitioned();
    let [mut first, mut second] = ["hsa_basic"; 2].map(|name| running(&machine, name));
    let holder = record(&machine, &first, ANY_QUEUE);
    first.step("single n=1 gpu=0");
    assert_eq!(readings(&machine, &mut second, "single n=9 gpu=1"), 9);
    assert_eq!(readings(&machine, &mut second, "single n=9 gpu=0"), 0);
    assert_eq!(holder.stop().of_type("kernel_counters").len(), 1);
}
