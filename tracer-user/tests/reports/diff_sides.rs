//! `diff` of jobs with several ranks, several kinds of step, or work that it knows little of.

use std::num::NonZeroU64;

use hsatop_event::{Event, Timing};
use test_support::synthetic::START_NS;

use super::{MS, Node, US, each, json};

#[test]
fn the_gaps_of_a_rank_that_the_others_wait_for_are_compared() {
    let job = |late_ns| {
        let (mut waiting, mut late) = (Node::new("node", START_NS), Node::new("node", START_NS));
        waiting.run(100, &[("step", 10 * MS), ("all_reduce", MS + late_ns)], 0);
        for _ in 0..100 {
            late.run(1, &[("step", 10 * MS), ("all_reduce", MS)], 0);
            late.next_ns += late_ns;
        }
        let of_rank = |it: Event| {
            Some(Event {
                pid: it.pid.and(Some(7)),
                ..it
            })
            .filter(|it| it.pid.is_some())
        };
        waiting
            .events
            .extend(late.events.into_iter().filter_map(of_rank));
        waiting
    };
    let diff = json("diff", &[&job(0), &job(20 * MS)], &[]);
    assert_eq!(each(&diff["gaps"], "added_ns"), json!([99 * 20 * MS]));
    assert_eq!(diff["gaps_added_ns"], 99 * 20 * MS);
    assert_eq!(diff["b"]["budget"]["parts"][1]["total_ns"], 99 * 20 * MS);
}

#[test]
fn steps_are_counted_on_after_another_kind_of_step() {
    let job = |epochs| {
        let mut node = Node::new("node", START_NS);
        for _ in 0..epochs {
            node.run(33_000, &[("forward", 10 * US), ("backward", 20 * US)], 0);
            node.run(33_000, &[("evaluate", US), ("score", US)], 0);
        }
        node
    };
    let diff = json("diff", &[&job(1), &job(2)], &[]);
    let steps = ["a", "b"].map(|side| &diff[side]["steps"]["count"]);
    assert_eq!(steps, [33_000, 66_000]);
    assert_eq!(
        json!([diff["work_ratio"], diff["grew"]]),
        json!([2.0, "neither"])
    );
}

#[test]
fn a_kernel_that_neither_side_timed_is_unknown_and_is_no_gap() {
    let job = |hidden_ns| {
        let mut node = Node::new("node", START_NS);
        node.run(100, &[("hidden", hidden_ns), ("seen", MS)], 0);
        for it in node.dispatches().filter(|it| it.kernel.name == "hidden") {
            (it.start_ns, it.end_ns, it.timing) = (None, None, Timing::Untimed);
        }
        node
    };
    let diff = json("diff", &[&job(MS), &job(2 * MS)], &[]);
    let hidden = &diff["kernels"][0];
    let shown = json!([hidden["name"], hidden["added_ns"], hidden["b"]["total_ns"]]);
    assert_eq!(shown, json!(["hidden", null, null]));
    assert_eq!(json!([diff["gaps_added_ns"], diff["gaps"]]), json!([0, []]));
    let text = diff["text"].to_string();
    assert!(text.contains("50% of B's have no times"), "{text}");
}

#[test]
fn a_range_that_one_side_had_no_room_for_is_among_the_others_on_both() {
    let job = |evaluation_step| {
        let mut node = Node::new("node", START_NS);
        node.origin.range = NonZeroU64::new(1);
        for step in 0..5000 {
            node.origin.range_name = Some(format!("step {step}").into());
            node.run(1, &[("k", US)], 0);
            if step == evaluation_step {
                node.origin.range_name = Some("evaluation".into());
                node.run(1, &[("k", 100 * MS)], 0);
            }
        }
        node
    };
    let diff = json("diff", &[&job(4900), &job(0)], &["--by", "range"]);
    let groups = diff["groups"].as_array().unwrap();
    assert!(groups.len() == 4096 && groups.iter().all(|it| it["added_ns"] == 0));
}
