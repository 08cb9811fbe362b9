//! `annotate`, the TUI and the exports.

use std::fs;

use e2e::{Launch, Recording, Terminal, json};

use crate::sampling::sample;
use crate::streams::stream;
use crate::{Job, SAMPLING, STREAM, TRACE, items, kernel_in};

const SOURCE: &str = "value = value * value + 1.0f;";

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "{parts:?} are not all in\n{text}"
    );
}

#[test]
fn annotate_and_the_tui_show_source_beside_instructions_from_the_recording_alone() {
    let mut job = Job::on("gfx942", "");
    let recording = sample(&mut job, SAMPLING, "run n=100");
    let hottest = job.kernel.hottest();
    let mut annotate = e2e::hsatop(["annotate", &job.path(), "--comgr", "/nowhere"]).unprivileged();
    fs::set_permissions(
        job.path(),
        std::os::unix::fs::PermissionsExt::from_mode(0o644),
    )
    .unwrap();
    let text = annotate.run().success().stdout;
    assert_has(
        &text,
        &[
            "It is limited by waiting for memory",
            &hottest,
            SOURCE,
            "waitcnt 100%",
            "LANES",
        ],
    );
    assert!(!text.contains("comgr"), "{text}");
    assert_has(&recording.text("report"), &["Inside the kernels", &hottest]);
    let unmatched = e2e::hsatop(["annotate", &job.path(), "--kernels", "gemm"]).run();
    assert_has(&unmatched.stderr, &["leave out --kernels"]);

    let tui = Terminal::open(&e2e::hsatop(["replay", &job.path()]), 200, 50);
    tui.wait_for("inspected");
    tui.press(&["$", "I"]);
    assert_has(
        &tui.wait_for("It is limited by waiting for memory"),
        &["Samples by instruction", "s_waitcnt", "annotated.hip:"],
    );

    let directory = job.machine.file("csv/");
    e2e::hsatop(["export", &job.path(), "-o", &directory])
        .run()
        .success();
    let sheet = fs::read_to_string(format!(
        "{directory}{}_pc_sampling_stochastic.csv",
        job.app.pid()
    ))
    .unwrap();
    assert_eq!(
        sheet.lines().count() - 1,
        recording.of_type("pc_sample").len()
    );
    assert_has(
        &sheet,
        &["\"s_waitcnt", "annotated.hip:", "NOT_ISSUED_REASON_WAITCNT"],
    );
}

#[test]
fn without_a_disassembler_there_are_offsets_and_lines_and_annotate_adds_the_rest_later() {
    let mut job = Job::on("gfx942", "");
    sample(&mut job, "--pc-sampling --comgr /nowhere", "run n=20");
    let annotate = |job: &Job, options: &str| {
        job.hsatop(&format!("annotate {} {options}", job.path()))
            .run()
            .success()
    };
    let text = annotate(&job, "--comgr /nowhere").stdout;
    assert_has(
        &text,
        &[
            "Install the comgr of ROCm 7",
            "at offset 0x",
            "annotated.hip:",
        ],
    );
    assert_has(&annotate(&job, "").stdout, &[&job.kernel.hottest(), SOURCE]);

    let sources = job.machine.file("");
    fs::write(
        format!("{sources}/annotated.hip"),
        "edited\x1b[2J\r\n".repeat(20),
    )
    .unwrap();
    let text = annotate(&job, &format!("--source {sources}")).stdout;
    assert!(text.contains("edited") && !text.contains('\x1b'), "{text}");

    let recording = job.trace("--comgr /nowhere", "run groups=1024");
    let recorded = &kernel_in(recording.snapshot())["thread_traces"][0];
    assert_eq!(
        json!([recorded["decoder"], recorded["instructions"]]),
        json!([null, []])
    );
    let annotated = annotate(&job, "--json").json();
    let trace = &kernel_in(&annotated)["thread_traces"][0];
    assert!(
        trace["waves"] == recorded["waves"] && trace["unplaced"] == 0,
        "{trace}"
    );
    job.kernel
        .assert_agrees_with(&items(&trace["instructions"])[0]);
}

fn chrome(job: &Job, recording: &Recording) -> String {
    let mut perfetto = job.hsatop(&format!(
        "export {} --force -o {}.pftrace",
        recording.path, recording.path
    ));
    perfetto.run().success();
    e2e::hsatop(["export", &recording.path, "--format", "chrome", "-o", "-"])
        .run()
        .success()
        .stdout
}

#[test]
fn waves_and_curves_are_on_the_timelines() {
    let mut job = Job::on("gfx942", "");
    let recording = job.trace_with(job.record(&format!("{TRACE} --count 1")), "run groups=1024");
    assert_has(
        &chrome(&job, &recording),
        &["GPU 0 waves on SE 3 SA 0 CU 1", "wave (estimated times)"],
    );

    let recording = stream(&mut job, STREAM);
    assert_has(
        &chrome(&job, &recording),
        &["GPU 0 XCC 7 SQ_WAVES", "SQ_INSTS_VALU (may wrap)"],
    );
    let tui = Terminal::open(&e2e::hsatop(["replay", &job.path()]), 160, 50);
    tui.wait_for("inspected");
    tui.press(&["$", "I"]);
    assert_has(
        &tui.wait_for("SQ_WAVES in 65504 cycles of one XCC"),
        &["(the whole burst)", "iterate", "█"],
    );
}
