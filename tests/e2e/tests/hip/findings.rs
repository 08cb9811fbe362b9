//! What is concluded from HIP's calls, watched and attached.

use super::*;

const DEPTHS: [&[&str]; 2] = [&[], &["--attach"]];

fn finding<'a>(process: &'a Value, kind: &str) -> Option<&'a str> {
    let mut findings = list(&process["findings"]).iter();
    findings.find(|it| it["kind"] == kind)?["text"].as_str()
}

/// The line of the workload that has this comment, as a finding gives it.
fn line_with(comment: &str) -> String {
    let source = include_str!("../../../workloads/hip_api.hip");
    let place = source.lines().position(|line| line.ends_with(comment));
    format!(" at hip_api.hip:{} in ", place.unwrap() + 1)
}

/// Only an attach takes the stack of a call.
fn line_if_attached(options: &[&str], comment: &str) -> String {
    match options {
        [] => String::new(),
        _ => line_with(comment),
    }
}

fn await_finding(live: &mut Process, app: &Process, kind: &str, words: &str) -> Value {
    live.process_until(app.pid(), &format!("{kind}: {words}"), |process| {
        finding(process, kind).is_some_and(|text| text.contains(words))
    })
}

#[test]
fn a_loop_that_frees_a_buffer_after_each_kernel_is_sync_bound() {
    for options in DEPTHS {
        let (machine, mut app) = start(Rocm::V7);
        let mut live = live(&machine, &app, options);
        app.send("allocate n=-1 launch=1");
        let line = line_if_attached(options, "The wait in a loop.");
        await_finding(
            &mut live,
            &app,
            "sync-bound",
            &format!("mostly in hipFree{line}"),
        );
    }
}

#[test]
fn a_lack_of_memory_is_an_alarm_until_an_allocation_succeeds() {
    for options in DEPTHS {
        let (machine, mut app) = start(Rocm::V7);
        let mut live = live(&machine, &app, options);
        app.step("exhaust");
        let words = "hipMalloc failed with hipErrorOutOfMemory in 1 of 1 call";
        await_finding(&mut live, &app, "failing-calls", words);
        let line = line_if_attached(options, "Too much memory.");
        await_finding(&mut live, &app, "failing-calls", &line);
        let process = await_finding(&mut live, &app, "out-of-memory", &line);
        let note = finding(&process, "out-of-memory").unwrap_or_default();
        assert!(note.contains("it was refused 1.0 TiB"), "{note}");
        app.step("allocate");
        let process = live.process_until(app.pid(), "the end of the alarm", |it| {
            finding(it, "failing-calls").is_none()
        });
        assert!(finding(&process, "out-of-memory").is_some());
    }
}

#[test]
fn a_bad_launch_is_an_alarm_and_a_question_is_not() {
    let (machine, mut app) = start(Rocm::V7);
    let report = record(&machine, &mut app, &["--calls", "all"], &["ask"]).report(app.pid());
    assert_eq!(report["findings"], json!([]));
    let report = record(&machine, &mut app, &[], &["misshapen"]).report(app.pid());
    let text = finding(&report, "failing-calls").unwrap_or_default();
    assert!(
        text.starts_with("hipLaunchKernel failed with hipErrorInvalidConfiguration in 1 of 1 call"),
        "{text}"
    );
    assert!(text.contains(&line_with("Too large a block.")), "{text}");
}
