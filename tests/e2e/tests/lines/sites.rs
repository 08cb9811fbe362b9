//! The sites of launches, against what the job knows of itself.

use super::*;

fn assert_sites_agree_with_traceback(machine: &Machine, mut job: Process, name: &str) {
    let recorder = Recorder::attach(machine, &job, &UNSAMPLED);
    let reply = job.step("shapes");
    let (recording, expected) = (recorder.stop(), items(&reply["expected"]));
    let sites = sites_of_dispatches(&recording);
    assert!(
        expected.len() > 300 && sites.len() == expected.len(),
        "{name}"
    );
    let launch = e2e::line_with("lines_library.hip", "void launch(uint64_t");
    for (site, expected) in sites.into_iter().zip(expected) {
        assert_eq!(python_frames(site), *expected, "{name}");
        assert_eq!(site["truncated"], false);
        let mut frames = items(&site["frames"]).iter();
        let native = frames.find(|it| it["function"] == "launch").unwrap();
        let place = format!("{}:{}", native["file"].as_str().unwrap(), native["line"]);
        assert!(place.ends_with(&launch), "{name}: {site}");
    }
    assert!(
        recording
            .dispatches()
            .iter()
            .all(|it| it["site_basis"] == "walked")
    );
    job.finish().success();
}

#[test]
fn sites_agree_with_traceback_on_every_release() {
    let machine = machine();
    for release in RELEASES {
        assert_sites_agree_with_traceback(&machine, job_on(&machine, release).ready(), release);
    }
}

#[test]
fn sites_agree_with_traceback_in_a_program_that_embeds_python() {
    let (machine, prefix) = (machine(), prefix("3.12"));
    let mut job = job_run_by(&machine, machine.program("embedder"));
    job.env("LIBPYTHON", prefix.join("lib/libpython3.12.so.1.0"));
    assert_sites_agree_with_traceback(&machine, job.env("PYTHONHOME", prefix).ready(), "embedded");
}

#[test]
fn a_job_that_hsatop_starts_has_sites_and_so_has_a_second_attach() {
    let machine = machine();
    let job = job(&machine);
    let words = [job.get_program()].into_iter().chain(job.get_args());
    let words: Vec<_> = words.map(|it| it.to_str().unwrap()).collect();
    let mut recorder = Recorder::launch(&machine, &[], &words);
    recorder.process.json();
    recorder.process.step("three_to_one 1");
    let recording = recorder.stop();
    assert_eq!(
        sites_of_dispatches(&recording).pop().unwrap()["frames"]
            .as_array()
            .map(|it| it.is_empty()),
        Some(false)
    );

    let mut job = super::job(&machine).ready();
    for (kinds, languages) in [
        ("all", &["native", "python"][..]),
        ("python", &["python"]),
        ("native", &["native"]),
        ("all", &["native", "python"]),
    ] {
        let recorder = Recorder::attach(&machine, &job, &["--stacks", kinds]);
        job.step("three_to_one 1");
        let recording = recorder.stop();
        let frames = items(&sites_of_dispatches(&recording)[0]["frames"]).iter();
        let mut found: Vec<_> = frames.map(|it| it["language"].as_str().unwrap()).collect();
        found.dedup();
        assert_eq!(found, languages);
    }
    let recorder = Recorder::attach(&machine, &job, &["--stacks", "none"]);
    job.step("three_to_one 1");
    let report = recorder.stop().report(job.pid());
    assert_eq!(
        (&report["dispatches"], &report["sites"]),
        (&json!(4), &json!([]))
    );
}

/// Of the sites that pass through the line with this comment.
fn sum_through(process: &Value, comment: &str, field: &str) -> u64 {
    let wanted = line(comment, "three_to_one");
    let is_it = |it: &Value| wanted.contains(&format!(":{} in three_to_one", it["line"]));
    let sites = items(&process["sites"]).iter();
    let through = sites.filter(|site| items(&site["frames"]).iter().any(is_it));
    through.map(|site| number(&site[field])).sum()
}

/// Both lines call one helper, so only a walk tells them apart. The rarer has the longer kernels.
fn assert_three_to_one(process: &Value, tolerance: f64) {
    let [launches, gpu_ns] = ["dispatches", "total_ns"]
        .map(|field| ["often", "seldom"].map(|line| sum_through(process, line, field)));
    let kernel = &process["kernels"][0];
    assert_eq!(launches[0] + launches[1], number(&kernel["count"]));
    assert_eq!(gpu_ns[0] + gpu_ns[1], number(&kernel["total_ns"]));
    let share = |[often, seldom]: [u64; 2]| often as f64 / (often + seldom) as f64;
    println!(
        "{} of the launches, {} of the time",
        share(launches),
        share(gpu_ns)
    );
    assert!((share(launches) - 0.75).abs() <= tolerance);
    assert!((share(gpu_ns) - 0.5).abs() <= 0.02);
}

#[test]
fn two_lines_that_share_a_kernel_three_to_one_come_out_so_sampled_or_not() {
    // With this many walks, an error of 2% is over five standard deviations.
    const WALKS: u64 = 40_000;
    let machine = machine();
    let mut job = job(&machine).gpu_options("no-log").ready();
    let recorder = Recorder::attach(&machine, &job, &UNSAMPLED);
    job.step("three_to_one 1000");
    let report = recorder.stop().report(job.pid());
    assert!(
        items(&report["sites"])
            .iter()
            .all(|it| it["estimated"] == false)
    );
    assert_three_to_one(&report, 0.0);

    let mut hsatop = watch(&machine, &job, &["--attach", "--budget", "0.7"]);
    let mut launched = 0;
    let process = e2e::wait_for("enough of both kinds of launch", || {
        job.step("three_to_one 10000");
        launched += 40_000;
        let process = hsatop.process_until(job.pid(), "every launch", |it| {
            // One that the GPU took before its doorbell may be reported a lap later.
            number(&it["dispatches"]) + 100 >= launched
                && items(&it["sites"]).iter().all(|it| it["text"].is_string())
        });
        let kernels = items(&process["sites"])
            .iter()
            .flat_map(|it| items(&it["kernels"]));
        let inferred: u64 = kernels.map(|it| number(&it["inferred"])).sum();
        println!("{inferred} of {launched} were passed over");
        (inferred >= WALKS && launched - inferred >= WALKS).then_some(process)
    });
    assert_eq!(process["sites"][0]["estimated"], true);
    assert_three_to_one(&process, 0.02);
}

#[test]
fn native_lines_are_told_apart_and_inlined_ones_are_found_on_every_rocm() {
    let place = |comment: &str| e2e::line_with("lines_native.hip", &format!("// {comment}"));
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("lines_native");
        let recorder = Recorder::attach(&machine, &app, &UNSAMPLED);
        app.step("two_lines n=5");
        let recording = recorder.stop();
        let sites = sites_of_dispatches(&recording);
        assert_eq!(sites.len(), 15);
        for (site, comment) in sites
            .iter()
            .zip(["first", "second", "inlined"].iter().cycle())
        {
            assert_says(
                site["text"].as_str().unwrap(),
                &format!("{} in ", place(comment)),
            );
            assert_eq!(site["truncated"], false);
        }
        let is_caller = |it: &Value| place("caller").ends_with(&format!(":{}", it["line"]));
        assert!(
            items(&sites[2]["frames"]).iter().any(is_caller),
            "{}",
            sites[2]
        );
    }
}
