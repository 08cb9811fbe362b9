use std::collections::BTreeMap;
use std::fs;

use e2e::{Launch, Recording, Value, json, number};
use gpusim_machine::path::StepKind;

use crate::{Job, TRACE, items, kernel_in};

const MANY_WAVES: &str = "run groups=1024 ns=100000";

fn trace_in(recording: &Recording) -> &Value {
    &kernel_in(recording.snapshot())["thread_traces"][0]
}

/// Each trace's path, by its engine.
fn export(job: &Job) -> BTreeMap<String, String> {
    let directory = job.machine.file("att");
    job.hsatop(&format!(
        "export {} --format att --force -o {directory}",
        job.path()
    ))
    .run()
    .success();
    let gfx = job.machine.gpus[0].model.gfx;
    let (mut traces, mut binaries) = (BTreeMap::new(), Vec::new());
    for entry in fs::read_dir(&directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let prefix = format!(
            "{}_{}_shader_engine_",
            job.app.pid(),
            job.machine.gpus[0].id()
        );
        match name
            .strip_prefix(&prefix)
            .and_then(|it| it.strip_suffix("_1.att"))
        {
            Some(engine) => drop(traces.insert(engine.to_owned(), format!("{directory}/{name}"))),
            None => binaries.push((name, fs::read(entry.path()).unwrap())),
        }
    }
    assert!(
        binaries
            == [(
                format!("{gfx}_code_object_id_1.out"),
                fs::read(&job.kernel.file).unwrap()
            )]
    );
    traces
}

#[test]
fn on_each_family_the_export_is_the_simulators_bytes_and_each_instruction_has_its_cycles() {
    for gfx in ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"] {
        let mut job = Job::on(gfx, "");
        let recording = job.trace("", MANY_WAVES);
        let (traces, model) = (export(&job), job.machine.gpus[0].model);
        assert_eq!(
            traces.len() as u32,
            model.shader_engines / model.xccs,
            "{gfx}"
        );
        for (engine, path) in &traces {
            let header = if gfx.starts_with("gfx9") { 8 } else { 0 };
            let truth = job
                .machine
                .truth(job.app.pid(), &format!("trace-{engine}-1"))
                .unwrap();
            assert!(
                fs::read(path).unwrap()[header..] == truth,
                "{gfx}, engine {engine}"
            );
        }

        let trace = trace_in(&recording);
        let flags = ["truncated", "corrupt", "unplaced", "decoder"].map(|it| &trace[it]);
        assert_eq!(json!(flags), json!([false, false, 0, "hsatop"]), "{gfx}");
        let waves = number(&trace["traced_waves"]);
        let mut expected = BTreeMap::<_, [u64; 2]>::new();
        for step in &job.kernel.path {
            let [hits, cycles] = expected.entry(step.offset).or_default();
            *hits += waves;
            *cycles += waves
                * 4
                * if step.kind == StepKind::End {
                    1
                } else {
                    step.stalls + 1
                };
        }
        let counts = |it: &Value| {
            (
                number(&it["offset"]),
                ["hits", "cycles"].map(|name| number(&it[name])),
            )
        };
        assert_eq!(
            BTreeMap::from_iter(items(&trace["instructions"]).iter().map(counts)),
            expected,
            "{gfx}"
        );
        job.kernel.assert_agrees_with(&trace["instructions"][3]);
        assert_eq!(trace["waves"], recording.of_type("wave").len());

        // tinygrad has no reader for gfx10, and places no instruction on gfx9.
        if gfx != "gfx1030" {
            let mut tinygrad = job.machine.framework("read_trace.py");
            let theirs = tinygrad
                .arg(gfx)
                .arg(&job.kernel.file)
                .args(traces.values())
                .run()
                .json();
            assert_eq!(theirs["waves"], trace["waves"], "{gfx}");
            if !gfx.starts_with("gfx9") {
                let hits = expected
                    .iter()
                    .map(|(offset, it)| ((job.kernel.address + offset).to_string(), json!(it[0])));
                assert_eq!(theirs["hits"], Value::from_iter(hits), "{gfx}");
            }
        }
        job.finish();
    }
}

#[test]
fn full_and_corrupt_traces_are_flagged() {
    for gfx in ["gfx90a", "gfx1100"] {
        let mut job = Job::on(gfx, "");
        let recording = job.trace(
            "--trace-engines 1 --trace-buffer 512KiB",
            "run groups=200000",
        );
        assert_eq!(trace_in(&recording)["truncated"], true, "{gfx}");
        assert_eq!(recording.of_type("thread_trace")[0]["truncated"], true);
        assert!(
            recording
                .text("annotate")
                .contains("cut short, so make --trace-buffer larger")
        );
        job.finish();

        let mut job = Job::on(gfx, "corrupt-trace");
        let recording = job.trace("", MANY_WAVES);
        assert_eq!(trace_in(&recording)["corrupt"], true, "{gfx}");
        assert!(recording.text("annotate").contains("The trace is corrupt"));
        job.finish();
    }
}

#[test]
fn a_dispatch_that_misses_the_traced_unit_says_so() {
    let mut job = Job::on("gfx90a", "");
    let recording = job.trace("--trace-cu 3", "run");
    assert!(
        recording
            .text("annotate")
            .contains("No wave ran on the traced compute unit: try --trace-cu")
    );
}

#[test]
fn on_hip_only_the_chosen_dispatches_are_traced_and_they_are_timed() {
    let mut job = Job::on("gfx942", "");
    job.app = job.machine.start("hip_basic");
    job.app.step("single n=3");
    let recorder = job.record("--thread-trace --kernels reduce --skip 5 --count 2");
    let recording = job.trace_with(recorder, "single n=6 sync=1");
    let dispatches = recording.dispatches();
    let traced = recording.of_type("trace_profile");
    assert_eq!(traced.len(), 2);
    for trace in traced {
        assert!(
            trace["kernel"] == "reduce(work)"
                && dispatches
                    .iter()
                    .any(|it| it["index"] == trace["index"] && it["end_ns"].is_u64()),
            "{trace}"
        );
    }
    job.finish();
}

#[test]
fn a_recording_without_a_trace_says_why() {
    let job = Job::on("gfx90a", "");
    job.stop(job.record(TRACE));
    let refused = job.hsatop(&format!("annotate {}", job.path())).run();
    assert!(
        refused.code() == Some(1) && refused.stderr.contains("No dispatch has been traced"),
        "{refused:?}"
    );
}
