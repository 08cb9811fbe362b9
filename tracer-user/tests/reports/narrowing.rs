//! `--kernels` and `--gpu` leave no figure set against one that they did not narrow.

use test_support::synthetic::START_NS;

use super::{MS, Node, US, alternating, each, json, process, text};

#[test]
fn a_chosen_kernel_keeps_its_share_of_all_and_the_advice_stays() {
    let (node, choice) = (alternating(), ["--kernels", "small"]);
    let report = text("report", &[&node], &choice);
    let is_row = |line: &&str| line.ends_with("small") && line.contains(" 100 ms ");
    let row = report.lines().find(is_row).expect(&report);
    assert_eq!(row.split_whitespace().next(), Some("17%"), "{report}");
    let advice = |options| json("report", &[&node], options)["verdict"]["next"].clone();
    assert!(advice(&[]).to_string().contains("Speed up large"));
    assert_eq!(advice(&choice), advice(&[]));
}

#[test]
fn a_chosen_kernel_is_no_measure_of_the_work_that_a_side_did() {
    let node = |copies| {
        let mut node = Node::new("node", START_NS);
        node.run(1, &[("a", 90 * MS), ("b", 90 * MS)], 0);
        node.run(copies, &[("copy", 10 * MS)], 0);
        node
    };
    let sides = [&node(1), &node(2)];
    let (all, chosen) = (
        json("diff", &sides, &[]),
        json("diff", &sides, &["--kernels", "copy"]),
    );
    assert_eq!(each(&chosen["kernels"], "added_ns"), json!([10 * MS]));
    for field in ["text", "speedup", "work_ratio"] {
        assert_eq!(chosen[field], all[field]);
    }
    let mut fused = Node::new("node", START_NS);
    fused.run(1, &[("fused", 100 * MS)], 0);
    let new = json("diff", &[sides[0], &fused], &["--kernels", "fused"]);
    assert_eq!(each(&new["kernels"], "added_ns"), json!([100 * MS]));
}

#[test]
fn the_counts_and_the_lines_of_a_chosen_gpu_are_its_own() {
    let mut node = Node::new("node", START_NS);
    (0..300).for_each(|number| node.launch_after(US, "k", 1 + number % 3));
    (node.dispatches().zip((0..3).cycle())).for_each(|(it, gpu)| it.gpu = Some(gpu));
    let one = process(&node, &["--gpu", "1"]);
    let counts = [&one["dispatches"], &one["gpu_time"]["short_kernels"]];
    assert_eq!(counts, [100, 100]);
    assert_eq!(each(&one["sites"], "id"), json!([2]));
    assert_eq!(each(&one["sites"], "total_ns"), json!([100 * US]));
    assert_eq!(one["notices"], json!([]));

    let two = ["--gpu", "0", "--gpu", "1"];
    assert_eq!(process(&node, &two)["gpu_time"]["short_kernels"], 200);
    for said in [
        json("report", &[&node], &two),
        json("diff", &[&node, &node], &two),
    ] {
        assert!(said.to_string().contains("those of all a process's GPUs"));
    }
}
