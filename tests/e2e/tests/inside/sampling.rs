use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use e2e::{Launch, Process, Recording, Value, json, number};

use crate::{Job, SAMPLING, items, kernel_in};

const REASONS: [&str; 3] = ["no_instruction", "alu_dependency", "waitcnt"];

/// How many samples there are of each offset and state, and the sum of their lanes by offset.
type Counts = (BTreeMap<(u64, String), u64>, BTreeMap<u64, u64>);

fn true_counts(job: &Job, has_states: bool) -> Counts {
    let mut counts = Counts::default();
    for line in job
        .truth("samples")
        .lines()
        .filter(|it| it.starts_with("iterate ") && !it.contains("invalid"))
    {
        let words: Vec<_> = line.split(' ').collect();
        let state = words[2]
            .parse()
            .map_or("issued", |reason: usize| REASONS[reason]);
        let offset = words[1].parse().unwrap();
        *counts
            .0
            .entry((offset, if has_states { state } else { "" }.to_owned()))
            .or_default() += 1;
        *counts.1.entry(offset).or_default() += words[3].parse::<u64>().unwrap();
    }
    counts
}

fn reported_counts(samples: &Value) -> Counts {
    let mut counts = Counts::default();
    for it in items(&samples["instructions"]) {
        let (offset, all) = (number(&it["offset"]), number(&it["samples"]));
        let mut states = it["stalls"].as_object().cloned().unwrap_or_default();
        match it["issued"].is_null() {
            true => states.insert(String::new(), all.into()),
            false => states.insert("issued".to_owned(), it["issued"].clone()),
        };
        let states = states
            .into_iter()
            .map(|(state, count)| ((offset, state), number(&count)));
        counts.0.extend(states.filter(|it| it.1 > 0));
        counts.1.insert(
            offset,
            (it["active_lanes"].as_f64().unwrap() * all as f64).round() as u64,
        );
    }
    counts
}

pub fn sample(job: &mut Job, options: &str, step: &str) -> Recording {
    let recorder = job.record(options);
    e2e::wait_until("sampling to start", || job.has_recorded("pc_sampling"));
    job.app.step(step);
    job.stop(recorder)
}

#[test]
fn samples_equal_the_simulators_by_instruction_and_reason_with_each_method() {
    for (gfx, options, method, interval) in [
        ("gfx942", SAMPLING, "stochastic", 1 << 22),
        ("gfx950", "--pc-sampling=stochastic", "stochastic", 1 << 22),
        ("gfx90a", "--pc-sampling --pc-interval 20", "host-trap", 20),
        ("gfx1201", "--pc-sampling=HOST-TRAP", "host-trap", 1000),
    ] {
        let mut job = Job::on(gfx, "invalid-samples=50");
        let recording = sample(&mut job, options, "run n=100");
        let (truth, samples) = (
            job.truth("samples"),
            &kernel_in(recording.snapshot())["pc_samples"],
        );
        assert_eq!(
            reported_counts(samples),
            true_counts(&job, method == "stochastic"),
            "{gfx}"
        );
        assert_eq!(samples["stalls"].is_null(), method == "host-trap");
        assert!(number(&samples["samples"]) >= 90, "{gfx}: {samples}");

        let process = recording.report(job.app.pid());
        let totals = [
            "method",
            "interval",
            "samples",
            "invalid",
            "unattributed",
            "lost",
        ]
        .map(|it| &process["pc_sampling"][0][it]);
        assert_eq!(
            json!(totals),
            json!([
                method,
                interval,
                truth.lines().count(),
                truth.matches("invalid").count(),
                0,
                0
            ])
        );
        assert_eq!([&process["dispatches"], &process["untimed"]], [100, 0]);

        for (sample, line) in recording
            .of_type("pc_sample")
            .into_iter()
            .zip(truth.lines())
        {
            let index: u64 = line.rsplit(' ').next().unwrap().parse().unwrap();
            assert!(
                sample["index"] == index || sample["index"].is_null(),
                "{sample} is not {line}"
            );
            assert_eq!(
                ["slot", "simd", "cu", "engine"].map(|it| &sample[it]),
                [5, 1, 2, 3]
            );
        }
        job.finish();
    }
}

#[test]
fn text_and_lines_agree_with_objdump_and_addr2line() {
    let mut job = Job::on("gfx942", "");
    let recording = sample(
        &mut job,
        "--pc-sampling --pc-interval 2097152",
        "run n=2 ns=50000000",
    );
    let instructions = items(&kernel_in(recording.snapshot())["pc_samples"]["instructions"]);
    instructions
        .iter()
        .for_each(|it| job.kernel.assert_agrees_with(it));
    assert!(
        instructions
            .iter()
            .any(|it| it["file"].as_str().is_some_and(|it| it.ends_with("work.h")))
    );
    // One that comes before its queue's indices do has none.
    let mut samples = recording.of_type("pc_sample");
    samples.retain(|it| it["index"].is_u64());
    assert!(!samples.is_empty());
    let in_time = |it: &&&Value| {
        let mut dispatches = recording.dispatches().into_iter();
        dispatches.any(|own| {
            own["index"] == it["index"]
                && number(&own["start_ns"]).abs_diff(number(&it["time_ns"])) < 51_000_000
        })
    };
    assert_eq!(samples.iter().filter(in_time).count(), samples.len());
}

#[test]
fn skipped_dispatches_have_no_samples() {
    let mut job = Job::on("gfx942", "");
    let recording = sample(&mut job, "--pc-sampling --skip 3", "run n=5 ns=100000000");
    let indices = |events: Vec<&Value>| {
        BTreeSet::from_iter(events.iter().filter_map(|it| it["index"].as_u64()))
    };
    let dispatches = indices(recording.dispatches());
    let sampled = indices(recording.of_type("pc_sample"));
    assert_eq!(dispatches.len(), 2);
    assert!(
        !sampled.is_empty() && sampled.is_subset(&dispatches),
        "{sampled:?}"
    );
}

#[test]
fn counted_dispatches_are_sampled_however_far_the_host_is_ahead() {
    let mut job = Job::on("gfx942", "");
    let mut recorder = job.record("--pc-sampling --count 3");
    e2e::wait_until("sampling to start", || job.has_recorded("pc_sampling"));
    job.app.step("run n=5 ns=300000000 sync=0");
    let recording = Recording::left_by(recorder.wait(), job.path());
    let indices = |events: Vec<&Value>| {
        BTreeSet::from_iter(events.iter().filter_map(|it| it["index"].as_u64()))
    };
    let dispatches = indices(recording.dispatches());
    assert_eq!(dispatches.len(), 3);
    assert_eq!(indices(recording.of_type("pc_sample")), dispatches);
}

#[test]
fn samples_that_name_no_dispatch_are_chosen_by_their_times() {
    let mut job = Job::on("gfx942", "");
    job.app.step("intercept");
    for (options, count) in [("--skip 2", 4), ("--skip 2 --count 3", 3)] {
        let mut recorder = job.record(&format!("{SAMPLING} {options}"));
        job.await_capture();
        job.app.step("run n=6 ns=100000000 sync=0 signals=1");
        let recording = Recording::left_by(recorder.interrupt(), job.path());
        let times =
            |field| Vec::from_iter(recording.dispatches().iter().map(|it| number(&it[field])));
        let (starts, ends) = (times("start_ns"), times("end_ns"));
        assert_eq!(starts.len(), count);
        // The last is followed by no kernel, or by one that is not chosen.
        let dispatch_of = |sample: &&Value| {
            let at_ns = number(&sample["at_ns"]);
            (starts[0]..ends[count - 1] + 1_000_000)
                .contains(&at_ns)
                .then(|| starts.partition_point(|&it| it <= at_ns))
        };
        let sampled = BTreeSet::from_iter(recording.of_type("pc_sample").iter().map(dispatch_of));
        assert_eq!(sampled, (1..=count).map(Some).collect());
    }

    // Without signals of their own, kernels on such a queue have no times.
    let recording = sample(
        &mut job,
        "--pc-sampling --count 100",
        "run n=2 ns=100000000",
    );
    assert!(recording.stderr.contains("choose with --kernels"));
    let totals = &recording.report(job.app.pid())["pc_sampling"][0];
    assert!(
        totals["samples"] == 0 && number(&totals["lost"]) > 0,
        "{totals}"
    );
}

#[test]
fn samples_that_a_killed_jobs_last_kernel_might_own_count_as_lost() {
    let mut job = Job::on("gfx942", "");
    job.app.step("intercept");
    let recorder = job.record("--pc-sampling --count 100");
    job.await_capture();
    job.app.step("hang signals=1");
    let process = kill_while_sampled(&mut job, recorder);
    assert!(number(&process["pc_sampling"][0]["lost"]) > 0);
}

#[test]
fn the_samples_that_die_with_a_job_make_its_loss_a_lower_bound() {
    let mut job = Job::on("gfx942", "");
    let recorder = job.record("--pc-sampling");
    job.await_capture();
    job.app.step("hang");
    let process = kill_while_sampled(&mut job, recorder);
    let totals = &process["pc_sampling"][0];
    assert!(
        number(&totals["samples"]) > 0 && totals["lost_is_lower_bound"] == true,
        "{totals}"
    );
}

#[test]
fn a_detach_or_an_exit_loses_no_sample() {
    for exits in [false, true] {
        let mut job = Job::on("gfx942", "");
        let mut recorder = job.record(SAMPLING);
        e2e::wait_until("sampling to start", || job.has_recorded("pc_sampling"));
        job.app.step("run n=20");
        let recording = if exits {
            job.app.finish().success();
            Recording::left_by(recorder.wait(), job.path())
        } else {
            job.stop(recorder)
        };
        let taken = job.truth("samples").lines().count();
        let totals = &recording.report(job.app.pid())["pc_sampling"][0];
        assert_eq!(
            json!([totals["samples"], totals["lost_is_lower_bound"]]),
            json!([taken, false]),
            "{exits}"
        );
    }
}

/// Kills the job once some of its samples have reached hsatop, and gives its report.
fn kill_while_sampled(job: &mut Job, mut recorder: Process) -> Value {
    // The runtime has handed over one half of its buffer before it goes back to that half.
    let swaps = || (job.machine).status(job.app.pid(), |it| it.gpus[0].sample_swaps.load(Relaxed));
    e2e::wait_until("its samples", || swaps() >= 4);
    job.app.signal(libc::SIGKILL);
    Recording::left_by(recorder.wait(), job.path()).report(job.app.pid())
}

#[test]
fn an_overflow_is_a_loss_and_displaces_no_dispatch() {
    let mut job = Job::on("gfx942", "no-log");
    let recording = sample(
        &mut job,
        "--pc-sampling --pc-interval 256",
        "run n=3 ns=60000000",
    );
    let [stored, dropped] = job.machine.status(job.app.pid(), |it| {
        [&it.gpus[0].samples, &it.gpus[0].dropped_samples].map(|it| it.load(Relaxed))
    });
    let process = recording.report(job.app.pid());
    let totals = &process["pc_sampling"][0];
    assert!(recording.stderr.contains("make --pc-interval larger"));
    assert!(
        dropped > 0 && number(&totals["lost"]) > 0 && totals["lost_is_lower_bound"] == true,
        "{totals}"
    );
    assert!(
        (stored + 1..=stored + dropped)
            .contains(&(number(&totals["samples"]) + number(&totals["lost"]))),
        "{totals}"
    );
    assert_eq!(
        json!([
            process["dispatches"],
            process["lost"],
            process["losses"]["pc_samples"]
        ]),
        json!([3, 0, totals["lost"]])
    );
    job.finish();
}

#[test]
fn a_kernel_that_hung_before_the_attach_has_its_instruction_and_line_named() {
    let mut job = Job::on("gfx942", "");
    job.app.step("hang");
    let mut hsatop = job
        .hsatop(&format!(
            "--json -d 0.2 --stall-after 0.5 -p {} {SAMPLING}",
            job.app.pid()
        ))
        .start();
    let sentence = format!("Its waves sit on {} in ", job.kernel.hottest());
    hsatop.process_until(job.app.pid(), "its instruction", |it| {
        it["findings"].to_string().contains(&sentence)
    });
    hsatop.interrupt().success();
    e2e::wait_until("sampling to end", || !job.is_capturing());

    // It has samples and no dispatch, which no view may trip over.
    let recorder = job.record("--pc-sampling --stall-after 0.5");
    e2e::wait_until("the report to name it", || {
        job.hsatop(&format!("report {}", job.path()))
            .run()
            .stdout
            .contains(&sentence)
    });
    let recording = job.stop(recorder);
    assert_eq!(kernel_in(recording.snapshot())["count"], 0);
    for command in ["export FILE -o FILE.pftrace", "annotate FILE"] {
        job.hsatop(&command.replace("FILE", &job.path()))
            .run()
            .success();
    }
}
