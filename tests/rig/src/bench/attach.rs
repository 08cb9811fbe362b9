//! The pause and the delay of attaching.

use e2e::{Launch, now_ns};

use super::bed::{Bed, figure};
use super::table::{Target, row};

pub fn pause_and_delay(bed: &Bed) {
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("bench_hsa").ready();
        app.step("dispatches ms=50 every=2000000");
        app.send("pauses");
        let typed_ns = now_ns();
        bed.record(&app, &["--attach", "--duration", "0.3"])
            .wait()
            .success();
        let longest_pause_ns = figure(&app.stop()["longest_pause_ns"]);
        let events = e2e::hsatop(["dump", "--json", &bed.recording(&app)])
            .run()
            .json_lines();
        let starts = events
            .iter()
            .filter(|event| event["type"] == "dispatch")
            .filter_map(|event| event["start_ns"].as_u64());
        (
            longest_pause_ns,
            (starts.min().expect("a kernel was timed") - typed_ns) as f64,
        )
    });
    row(
        "Attaching: longest pause of a thread",
        " ms",
        Target::AtMost(5.0),
        &rounds,
        |round| round.0 / 1e6,
    );
    row(
        "… from hsatop's start to the first timed kernel",
        " ms",
        Target::AtMost(100.0),
        &rounds,
        |round| round.1 / 1e6,
    );
}
