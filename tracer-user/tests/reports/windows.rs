//! A part of a recording tells of what came before it, and takes no credit for that.

use std::fs;

use hsatop_event::*;
use test_support::synthetic::{PID, START_NS};

use super::{MS, Node, export, json, process};

/// A second of it has 1,000 packets and calls, which are reported at its end.
fn watched(seconds: u64) -> Node {
    let mut node = Node::new("node", START_NS);
    node.events.retain(|it| !matches!(it.kind, Kind::Attach(_)));
    let coverage = Coverage {
        calls: true,
        ..Coverage::default()
    };
    node.add(0, Kind::Coverage(coverage));
    for after_ns in (1..=seconds).map(|it| it * SECOND_NS) {
        let queues = Queues {
            queues: vec![QueueState {
                new_packets: 1000,
                ..QueueState::default()
            }],
            ..Queues::default()
        };
        let calls = CallCounts {
            function: "hsa_signal_store_screlease".into(),
            count: 1000,
            ..CallCounts::default()
        };
        node.add(after_ns, Kind::Queues(queues))
            .add(after_ns, Kind::CallCounts(calls.into()));
        let tick = Event::of_machine(START_NS + after_ns, Kind::Tick(Tick::default()));
        node.events.push(tick);
    }
    node
}

#[test]
fn an_interval_that_began_before_the_window_gives_no_rates() {
    let node = watched(5);
    let rates = |to| {
        let rates = &process(&node, &["--from", "1.9", "--to", to])["rates"];
        json!([rates["packets_per_second"], rates["calls_per_second"]])
    };
    assert_eq!(rates("2.5"), json!([null, null]));
    assert_eq!(rates("3.5"), json!([1000.0, 1000.0]));
}

#[test]
fn a_failure_before_the_window_is_pointed_to() {
    let mut node = watched(5);
    let status = Some(Exit::Signal(6));
    let death = [
        Kind::ProcessStart(Box::default()),
        Kind::ProcessExit(ProcessExit { status }),
    ];
    node.events
        .extend(death.map(|kind| Event::of_process(START_NS + 2500 * MS, 7, kind)));
    node.events.sort_by_key(|it| it.time_ns);
    let is_told = |from| {
        let report = json("report", &[&node], &["--from", from]);
        report["notices"]
            .to_string()
            .contains("failed before this part")
    };
    assert_eq!(["2", "3"].map(is_told), [false, true]);
}

#[test]
fn an_export_of_the_end_has_the_kernel_that_hung_long_before() {
    let mut node = watched(60);
    let hung = Dispatch {
        kernel: Kernel::from_symbol("all_reduce", None).into(),
        submit_ns: START_NS + MS,
        timing: Timing::Unfinished,
        ..Dispatch::default()
    };
    node.add(MS, Kind::Dispatch(hung));
    for format in ["jsonl", "chrome"] {
        assert!(export(&node, format, &["--from", "-5s", "--force"]).0);
        let exported = fs::read_to_string(node.directory.path().join("out")).unwrap();
        assert!(exported.contains("all_reduce"), "{format}");
    }
}

#[test]
fn an_export_says_whose_kernels_were_not_captured() {
    let said = |attach: Option<Attach>| {
        let mut node = watched(2);
        node.events
            .extend(attach.map(|it| Event::of_process(START_NS, PID, Kind::Attach(it))));
        export(&node, "parquet", &[]).1
    };
    let attach = |submits_only| Attach {
        attached: true,
        submits_only,
        ..Attach::default()
    };
    assert!(said(None).contains("has no kernels of process 4242"));
    assert!(said(Some(attach(true))).contains("lacks kernels of process 4242"));
    assert_eq!(said(Some(attach(false))), "");
}

#[test]
fn a_process_in_a_database_lasts_as_long_as_it_was_seen() {
    let mut node = watched(5);
    let late = Event::of_process(START_NS + SECOND_NS, 7, Kind::ProcessStart(Box::default()));
    node.events.push(late);
    node.exit(2 * SECOND_NS, Exit::Code(0));
    assert!(export(&node, "rocpd", &[]).0);
    let database = rusqlite::Connection::open(node.directory.path().join("out")).unwrap();
    let lifetime = |pid: Pid| {
        let query = "select end - start from processes where pid = ?";
        database
            .query_row(query, [pid], |row| row.get::<_, i64>(0))
            .unwrap() as u64
    };
    assert_eq!([PID, 7].map(lifetime), [2 * SECOND_NS, 4 * SECOND_NS]);
}
