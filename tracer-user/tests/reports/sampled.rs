//! Under sampled timing, totals are of all the time and gaps only of the whole periods.

use std::fs;
use std::num::NonZeroU16;

use hsatop_event::{Attach, Collective, Communicator, Communicators, Kind, Operation, Origin};
use serde_json::Value;
use test_support::synthetic::START_NS;

use super::{MS, Node, US, export, json};

const STEP_NS: u64 = 4 * MS;

impl Node {
    /// Steps of two kernels of 1 ms, each with a gap of 1 ms after it. One in `weight` is seen.
    fn step(&mut self, steps: u64, weight: u16) -> &mut Self {
        self.origin.weight = NonZeroU16::new(weight).filter(|_| weight > 1);
        for _ in 0..steps / u64::from(weight) {
            self.run(1, &[("a", MS), ("b", MS)], MS);
            self.next_ns += u64::from(weight - 1) * STEP_NS;
        }
        self
    }
}

/// Forty seconds, of which the first `whole_steps` were all timed.
fn job(hostname: &str, whole_steps: u64) -> Node {
    let mut node = Node::new(hostname, START_NS);
    node.step(whole_steps, 1).step(10_000 - whole_steps, 10);
    node
}

#[track_caller]
fn assert_near(found: &Value, truth: f64) {
    let is_near = found
        .as_f64()
        .is_some_and(|it| (it / truth - 1.0).abs() < 0.01);
    assert!(is_near, "{found} for {truth}");
}

#[test]
fn the_same_job_is_as_fast_however_much_of_it_was_timed_whole() {
    for whole_steps in [[500, 100], [500, 0], [0, 0]] {
        let [a, b] = whole_steps.map(|steps| job("node", steps));
        let diff = json("diff", &[&a, &b], &[]);
        assert_near(&diff["speedup"], 1.0);
        assert_near(&diff["b"]["gap_ns"], 20e9);
        let verdict = json!([diff["work_ratio"], diff["grew"], diff["shrank"]]);
        assert_eq!(verdict, json!([1.0, "neither", "neither"]));
        if whole_steps[1] > 0 {
            assert_near(&diff["gaps"][0]["b_total_ns"], 10e9);
            assert_eq!(diff["gaps"][0]["estimated"], true);
        } else {
            assert_eq!(
                json!([diff["gaps"], diff["b"]["starved_ns"]]),
                json!([[], null])
            );
        }
    }
}

#[test]
fn the_span_holds_neither_a_pause_in_capturing_nor_a_gpu_that_is_not_chosen() {
    let mut node = job("node", 500);
    node.dispatches().for_each(|it| it.gpu = Some(0));
    for attached in [false, true] {
        node.next_ns += 50_000 * MS;
        let attach = Attach {
            attached,
            ..Attach::default()
        };
        node.add(node.next_ns, Kind::Attach(attach));
    }
    node.step(2500, 10);
    node.dispatches().for_each(|it| it.gpu = it.gpu.or(Some(1)));
    let span = |choice| json("diff", &[&node, &node], choice)["a"]["span_ns"].clone();
    assert_near(&span(&[]), 50e9);
    assert_near(&span(&["--gpu", "1"]), 10e9);
}

#[test]
fn the_flame_graph_of_idle_time_is_of_all_the_time() {
    let node = job("node", 500);
    let (has_succeeded, said) = export(&node, "folded", &["--weight", "idle"]);
    assert!(has_succeeded && said.contains("estimate"), "{said}");
    let folded = fs::read_to_string(node.directory.path().join("out")).unwrap();
    assert_near(
        &folded.split_whitespace().last().unwrap().parse().unwrap(),
        20e9,
    );
}

#[test]
fn a_late_rank_costs_its_share_of_all_the_time() {
    let rank = |rank, all_reduce_ns| {
        let mut node = job(&format!("node{rank}"), 500);
        let communicator = Communicator {
            id: "5ab2fbaa01234567".into(),
            rank,
            size: 2,
            ..Communicator::default()
        };
        let id = communicator.id.clone();
        node.add(
            0,
            Kind::Communicators(Communicators {
                communicators: Some(vec![communicator]),
                searched_ns: START_NS,
            }),
        );
        for step in (0..10_000).step_by(10) {
            let start_ns = START_NS + step * STEP_NS;
            let collective = Collective {
                communicator: Some(id.clone()),
                operation: Operation::AllReduce,
                sequence: Some(step + 1),
                submit_ns: start_ns,
                start_ns: Some(start_ns),
                end_ns: Some(start_ns + all_reduce_ns),
                origin: Origin {
                    weight: NonZeroU16::new(10),
                    ..Origin::default()
                },
                ..Collective::default()
            };
            node.add(step * STEP_NS, Kind::Collective(collective.into()));
        }
        node
    };
    let report = |late_ns| json("report", &[&rank(0, US + late_ns), &rank(1, US)], &[]).to_string();
    assert!(!report(20 * US).contains("late-rank"));
    assert!(report(800 * US).contains("about 800 µs in each, or 20% of the time"));
}
