//! Every reading, held against what the simulated GPU counted.

use std::collections::BTreeMap;
use std::fs;

use e2e::{Machine, Process, Recording, Rocm, json, number};
use gpusim_machine::counted::{self, Counts, Place};

use crate::{ANY_QUEUE, Measured, install, length, machine, older_aqlprofile, record, running};

const WANTED: &str = "occupancy_pct,valu_busy_pct,l2_hit_pct,fetch_bytes";

fn truth(machine: &Machine, app: &Process) -> BTreeMap<Place, Counts> {
    let processes = fs::read_dir(machine.root().join("processes")).expect("a process has run");
    let mut processes = processes.map(|entry| entry.expect("the folder is readable").path());
    let suffix = format!("-{}", app.pid());
    let process = processes.find(|path| path.to_string_lossy().ends_with(&suffix));
    counted::read(&process.expect("the process has a log"))
        .expect("its counts are readable")
        .into_iter()
        .collect()
}

/// Asserts that each reading is of one kernel, unmarked and exact.
#[track_caller]
fn assert_true(machine: &Machine, app: &Process, recording: &Recording) {
    let truth = truth(machine, app);
    let model = machine.gpus[0].model;
    let mut checked = BTreeMap::new();
    for event in recording.of_type("kernel_counters") {
        let marks = json!([event["dispatches"], event["overlapped"], event["suspect"]]);
        assert_eq!(marks, json!([1, false, null]), "{event}");
        let done = truth[&(number(&event["queue"]), number(&event["index"]))];
        for (name, value) in event["counters"].as_object().expect("it is a reading") {
            let expected = match name.as_str() {
                "SQ_WAVES" => done.waves,
                // Each XCC counts the same cycles.
                "GRBM_GUI_ACTIVE" => done.cycles * u64::from(model.xccs),
                "SQ_WAVE_CYCLES" => done.wave_cycles,
                "SQ_ACTIVE_INST_VALU" | "SQ_INSTS_VALU" => done.vector_work,
                "TCC_HIT" | "GL2C_HIT" => done.l2_hits,
                "TCC_MISS" | "GL2C_MISS" => done.l2_misses,
                "fetch_bytes" => done.read_bytes,
                _ => continue,
            };
            assert_eq!(*value, expected as f64, "{name} on {}: {event}", model.gfx);
            checked.insert(name, expected);
        }
    }
    assert!(
        checked.len() == 7 && checked.values().all(|&value| value > 0),
        "{checked:?} on {}\n{}",
        model.gfx,
        recording.stderr
    );
}

/// `samples` are those of `SQ_WAVES`.
fn check_late_attach(machine: &Machine, samples: usize) {
    let mut app = running(machine, "hip_basic");
    let recorder = record(machine, &app, &format!("--counters SQ_WAVES,{WANTED}"));
    app.step("single n=40 kernel=0 blocks=100 block=256 ns=20000");
    app.step("single n=20 kernel=1 blocks=7 block=128 ns=30000 sync=1");
    let recording = recorder.stop();
    let events = recording.of_type("kernel_counters");
    assert_eq!(events.len(), 60, "{}", recording.stderr);
    assert_true(machine, &app, &recording);
    assert_eq!(length(&events[0]["samples"]["SQ_WAVES"]["values"]), samples);
    for (name, dispatches, vector_pct, hit_pct) in
        [("scale", 40, 90.0, 95.0), ("reduce(work)", 20, 10.0, 20.0)]
    {
        let kernel = recording.kernel(name);
        let metrics = ["valu_busy_pct", "l2_hit_pct"].map(|it| &kernel["counters"][it]);
        assert_eq!(
            metrics.map(|value| value.as_f64().map(f64::round)),
            [Some(vector_pct), Some(hit_pct)]
        );
        let measured = &kernel["counter_details"]["dispatches"];
        assert_eq!(
            json!([measured, kernel["count"], kernel["untimed"]]),
            json!([dispatches, dispatches, 0]),
            "{:?}",
            recording
                .dispatches()
                .iter()
                .find(|it| it["timing"] != "timed")
        );
    }
}

#[test]
fn a_late_attach_reads_what_each_instinct_gpu_counted() {
    for (gfx, samples) in [("gfx908", 8), ("gfx90a", 8), ("gfx942", 32), ("gfx950", 32)] {
        check_late_attach(&machine(&[gfx]), samples);
    }
}

#[test]
fn a_late_attach_reads_what_each_radeon_gpu_counted() {
    for (gfx, samples) in [
        ("gfx1030", 4),
        ("gfx1100", 48),
        ("gfx1151", 20),
        ("gfx1201", 32),
    ] {
        check_late_attach(&machine(&[gfx]), samples);
    }
}

#[test]
fn older_runtimes_give_the_same_values() {
    for (rocm, gfx) in [(Rocm::V6, "gfx942"), (Rocm::V5, "gfx1030")] {
        let machine = Machine::new(rocm, &[gfx]);
        let mut app = running(&machine, "hsa_basic");
        let recorder = record(&machine, &app, &format!("{ANY_QUEUE} --counters {WANTED}"));
        app.step("single n=20 ns=20000");
        let recording = recorder.stop();
        assert_eq!(recording.of_type("kernel_counters").len(), 20);
        assert_true(&machine, &app, &recording);
    }
}

#[test]
fn the_older_interface_gives_the_same_values() {
    for (gfx, samples) in [("gfx90a", 8), ("gfx942", 32), ("gfx1100", 48)] {
        let machine = machine(&[gfx]);
        install(&older_aqlprofile(), &machine.root().join("lib"));
        check_late_attach(&machine, samples);
    }
}

#[test]
fn each_cut_down_card_is_read_on_its_own_live_wgps() {
    let machine = machine(&["gfx1101", "gfx1101"]);
    check_late_attach(&machine, 30);
    let mut app = running(&machine, "hip_basic");
    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    for gpu in 0..2 {
        // One wave for each WGP.
        app.step(&format!("single n=1 kernel=0 blocks=24 block=32 gpu={gpu}"));
    }
    let recording = recorder.stop();
    let first_array = |gpu: u64| {
        let mut events = recording.of_type("kernel_counters").into_iter();
        let event = events
            .find(|it| it["gpu"] == gpu && it["kernel"] == "scale")
            .unwrap();
        assert_eq!(event["counters"]["SQ_WAVES"], 24.0);
        json!(event["samples"]["SQ_WAVES"]["values"].as_array().unwrap()[..5])
    };
    assert_eq!(
        [0, 1].map(first_array),
        [json!([0, 1, 1, 1, 1]), json!([1, 0, 1, 1, 1])]
    );
}
