use std::collections::BTreeMap;

use e2e::{Recording, json, number};

use crate::{Job, STREAM, items};

const EVENTS: [(&str, &str); 3] = [
    ("SQ_CYCLES", "2"),
    ("SQ_WAVES", "4"),
    ("SQ_INSTS_VALU", "26"),
];

pub fn stream(job: &mut Job, options: &str) -> Recording {
    let recorder = job.record(options);
    e2e::wait_until("the burst to end", || {
        job.app.step("run n=2 ns=200000000");
        !job.is_capturing() && !job.truth("streamed").is_empty()
    });
    job.stop(recorder)
}

#[test]
fn each_series_is_what_the_programmed_tables_give() {
    for gfx in ["gfx942", "gfx950"] {
        let mut job = Job::on(gfx, "");
        let recording = stream(&mut job, &format!("{STREAM} --stream-for 50ms"));
        let truth = job.truth("streamed");
        let mut expected = BTreeMap::<_, Vec<_>>::new();
        for words in truth.lines().map(|line| Vec::from_iter(line.split(' '))) {
            let sums: BTreeMap<_, _> = words[2..]
                .iter()
                .filter_map(|it| it.split_once('='))
                .collect();
            let sample = (
                words[1].parse::<u64>().unwrap(),
                EVENTS.map(|it| sums[it.1].parse::<u64>().unwrap()),
            );
            expected
                .entry(words[0].parse::<u64>().unwrap())
                .or_default()
                .push(sample);
        }
        let mut seen = BTreeMap::<_, Vec<_>>::new();
        for part in recording.of_type("counter_stream") {
            let sample = |(at, time)| {
                (
                    number(time),
                    EVENTS.map(|it| number(&part["counters"][it.0][at])),
                )
            };
            seen.entry(number(&part["xcc"]))
                .or_default()
                .extend(items(&part["times_ns"]).iter().enumerate().map(sample));
        }
        assert_eq!(seen.len(), 8);
        for (xcc, expected) in &expected {
            assert_eq!(seen[xcc].len(), expected.len());
            for (seen, expected) in seen[xcc].iter().zip(expected) {
                assert!(
                    seen.0.abs_diff(expected.0) < 2000 && seen.1 == expected.1,
                    "{seen:?} is not {expected:?}"
                );
            }
        }
        let burst = &recording.snapshot()["gpus"][0]["counter_streams"][0];
        let waves: u64 = expected.values().flatten().map(|it| it.1[1]).sum();
        let summary = [
            &burst["samples"],
            &burst["gaps"],
            &burst["interval_cycles"],
            &burst["counters"]["SQ_WAVES"],
        ];
        assert_eq!(
            json!(summary),
            json!([truth.lines().count(), 0, 65504, waves])
        );
        assert!(
            burst["suspect"]
                .as_str()
                .unwrap()
                .starts_with("SQ_INSTS_VALU can pass the 16 bits")
        );
        job.finish();
    }
}

#[test]
fn the_burst_waits_for_skipped_launches() {
    let mut job = Job::on("gfx942", "");
    let recorder = job.record(&format!("{STREAM} --stream-for 50ms --skip 4"));
    job.app.step("run n=4 ns=200000000");
    assert_eq!(job.truth("streamed"), "");
    e2e::wait_until("the burst", || {
        job.app.step("run ns=200000000");
        !job.truth("streamed").is_empty()
    });
    assert!(!job.stop(recorder).of_type("counter_stream").is_empty());
}
