//! Jobs with more kinds of gap, and more lines in one, than a report lists or keeps.

use hsatop_event::{Attach, Kind, Site, SiteId, StackFrame};
use serde_json::Value;
use test_support::synthetic::START_NS;

use super::{Node, US, each, json, process, text};

/// Kernels `k0`, `k1` and so on, each after a gap of its own length and from one of three sites.
fn chain(kernels: u64, steps: u64, gap_ns: impl Fn(u64) -> u64) -> Node {
    let mut node = Node::new("node", START_NS);
    for number in (0..steps).flat_map(|_| 0..kernels) {
        node.launch_after(gap_ns(number), &format!("k{number}"), 1 + number % 3);
    }
    node
}

fn before<'a>(gaps: &'a Value, kernel: &str) -> Option<&'a Value> {
    gaps.as_array()?.iter().find(|it| it["after"] == kernel)
}

#[test]
fn diff_knows_a_gap_that_only_one_side_lists() {
    // The gap before k1 is the shortest of 80 in A, and among the 50 longest in B.
    let gap_ns = |number| (100 + number) * US;
    let a = chain(80, 10, gap_ns);
    let b = chain(80, 10, |it| if it == 1 { 160 * US } else { gap_ns(it) });
    let diff = json("diff", &[&a, &b], &[]);
    assert_eq!(before(&diff["a"]["gaps"], "k1"), None);
    let expected = json!({
        "before": "k0", "after": "k1", "cause": "nothing_submitted", "estimated": false,
        "a_total_ns": 1010 * US, "b_total_ns": 1600 * US, "added_ns": 590 * US,
    });
    assert_eq!(diff["gaps"][0], expected);
    let others = &diff["gaps"].as_array().unwrap()[1..];
    assert!(others.len() == 79 && others.iter().all(|it| it["added_ns"] == 0));
}

#[test]
fn diff_compares_no_gaps_with_a_side_that_has_none_known() {
    let mut filtered = chain(3, 10, |_| US);
    let attach = Attach {
        attached: true,
        filtered: true,
        ..Attach::default()
    };
    filtered.add(filtered.next_ns, Kind::Attach(attach));
    let diff = json("diff", &[&filtered, &chain(3, 10, |_| US)], &[]);
    assert_eq!(diff["gaps"], json!([]));
}

#[test]
fn the_gaps_beside_a_chosen_kernel_are_listed_although_others_are_longer() {
    let node = chain(80, 10, |number| (100 + number) * US);
    assert_eq!(process(&node, &[])["gaps"].as_array().unwrap().len(), 50);
    let gaps = &process(&node, &["--kernels", "^k1$"])["gaps"];
    assert_eq!(each(gaps, "total_ns"), json!([1020 * US, 1010 * US]));
}

#[test]
fn beyond_the_kinds_that_are_kept_a_total_is_exact_or_marked_and_no_line_loses_time() {
    let gap_ns = |number| if number == 7 { 900 * US } else { US + number };
    let node = chain(6000, 3, gap_ns);
    let seen = process(&node, &[]);
    for gap in seen["gaps"].as_array().unwrap() {
        let number = gap["after"].as_str().unwrap()[1..].parse().unwrap();
        let is_exact = gap["total_ns"] == 3 * gap_ns(number);
        assert!(is_exact || gap["is_lower_bound"] == true, "{gap}");
    }
    assert_eq!(seen["gaps"][0]["is_lower_bound"], false);
    let text = text("report", &[&node], &[]);
    let is_marked = |line: &str| line.contains('≥') && line.contains("k5998 → k5999");
    assert!(text.lines().any(is_marked), "{text}");

    for site in seen["sites"].as_array().unwrap() {
        let launches = (1..18_000).map(|it| it % 6000);
        let own = launches.filter(|number| site["id"] == 1 + number % 3);
        assert_eq!(site["starved_ns"], own.map(gap_ns).sum::<u64>());
    }

    let other = chain(6000, 3, |it| if it == 9 { 500 * US } else { gap_ns(it) });
    let most = &json("diff", &[&node, &other], &[])["gaps"][0];
    let shown = ["after", "estimated", "a_total_ns"].map(|field| &most[field]);
    assert_eq!(json!(shown), json!(["k9", true, null]));
}

#[test]
fn many_lines_that_launch_one_kernel_each_have_their_idle_time() {
    let mut node = Node::new("node", START_NS);
    node.launch_after(0, "add", 1);
    (1..=20).for_each(|site| node.launch_after(500 * US, "add", site));
    for _ in 0..1000 {
        node.launch_after(10 * US, "add", 21);
        (22..=30).for_each(|site| node.launch_after(US, "add", site));
    }
    let seen = process(&node, &[]);
    let sites = seen["sites"].as_array().unwrap();
    assert_eq!(sites.len(), 30);
    for site in sites {
        let idle_us = match site["id"].as_u64().unwrap() {
            ..=20 => 500,
            21 => 10_000,
            _ => 1000,
        };
        assert_eq!(site["starved_ns"], idle_us * US, "{site}");
    }
    assert_eq!(seen["gaps"][0]["host"][0]["site"], 21);
}

#[test]
fn the_smaller_gaps_leave_the_first_screen_when_long_names_would_overfill_it() {
    let gaps_shown = |parameters: usize| {
        let mut node = chain(3, 20, |number| (100 + number) * US);
        for id in (1..=3).filter_map(SiteId::new) {
            let frame = StackFrame {
                function: format!("launch({})", "ggml_tensor*, ".repeat(parameters)).into(),
                library: Some("/app/libmodel.so".into()),
                ..StackFrame::default()
            };
            node.add(
                node.next_ns,
                Kind::Site(Site::new(id, vec![frame], false).into()),
            );
        }
        let text = text("report", &[&node], &[]);
        let opening = text.split("\n====").next().unwrap();
        assert!(opening.lines().count() <= 30, "{opening}");
        opening.matches(" → ").count()
    };
    assert_eq!([gaps_shown(1), gaps_shown(16)], [3, 2]);
}
