//! `report`, `diff` and `export` on made-up recordings, for what one machine cannot stage: other
//! nodes' clocks, colliding pids and exact times.

mod diff_sides;
mod many_gaps;
mod narrowing;
mod sampled;
mod windows;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Arc;

use hsatop_event::*;
use hsatop_model::Model;
use hsatop_store::{Options, Recorder};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::synthetic::{PID, START_NS, SyntheticStream};

const US: u64 = 1000;
const MS: u64 = 1000 * US;

/// One process on one machine. Its events are added by the time since the recording began.
struct Node {
    events: Vec<Event>,
    start_ns: u64,
    next_ns: u64,
    /// Of the launches that `run` makes.
    origin: Origin,
    directory: TempDir,
}

impl Node {
    /// Each node's recording begins at the same wall-clock time.
    fn new(hostname: &str, uptime_ns: u64) -> Self {
        let mut events = SyntheticStream::opening();
        for event in &mut events {
            event.time_ns = uptime_ns;
            match &mut event.kind {
                Kind::Host(host) => hostname.clone_into(&mut host.hostname),
                Kind::Clocks(clocks) => clocks.realtime.boottime_ns = uptime_ns,
                _ => {}
            }
        }
        let directory = tempfile::tempdir().expect("there is room");
        Self {
            events,
            start_ns: uptime_ns,
            next_ns: 0,
            origin: Origin::default(),
            directory,
        }
    }

    fn add(&mut self, after_ns: u64, kind: Kind) -> &mut Self {
        self.events
            .push(Event::of_process(self.start_ns + after_ns, PID, kind));
        self
    }

    /// Launches the kernels in turn, `steps` times, each as soon as the gap after the last is over.
    fn run(&mut self, steps: u64, kernels: &[(&str, u64)], gap_ns: u64) -> &mut Self {
        for &(name, ns) in (0..steps).flat_map(|_| kernels) {
            let start_ns = self.start_ns + self.next_ns;
            let dispatch = Dispatch {
                kernel: Arc::new(Kernel::from_symbol(name, None)),
                index: self.events.len() as u64,
                submit_ns: start_ns,
                start_ns: Some(start_ns),
                end_ns: Some(start_ns + ns),
                origin: self.origin.clone(),
                ..Dispatch::default()
            };
            self.add(self.next_ns + ns, Kind::Dispatch(dispatch));
            self.next_ns += ns + gap_ns;
        }
        self
    }

    /// Launches a kernel of 1 µs from a site, once the GPU has been idle for `gap_ns`.
    fn launch_after(&mut self, gap_ns: u64, name: &str, site: u64) {
        self.next_ns += gap_ns;
        self.origin.site = SiteId::new(site);
        self.run(1, &[(name, US)], 0);
    }

    fn dispatches(&mut self) -> impl Iterator<Item = &mut Dispatch> {
        self.events.iter_mut().filter_map(|it| match &mut it.kind {
            Kind::Dispatch(dispatch) => Some(dispatch),
            _ => None,
        })
    }

    fn exit(&mut self, after_ns: u64, exit: Exit) -> &mut Self {
        self.add(
            after_ns,
            Kind::ProcessExit(ProcessExit { status: Some(exit) }),
        )
    }

    fn save(&self) -> PathBuf {
        let path = self.directory.path().join("run");
        let options = Options {
            max_bytes: None,
            overwrite: true,
        };
        let mut recorder = Recorder::create(&path, options).expect("the directory is ours");
        recorder
            .write(&self.events)
            .and_then(|()| recorder.finish())
            .expect("there is room");
        path
    }
}

fn hsatop(command: &str, nodes: &[&Node], options: &[&str]) -> Output {
    let mut hsatop = Command::new(env!("CARGO_BIN_EXE_hsatop"));
    hsatop
        .env("TZ", "UTC")
        .arg(command)
        .args(nodes.iter().map(|node| node.save()))
        .args(options);
    hsatop.output().expect("it is built")
}

fn json(command: &str, nodes: &[&Node], options: &[&str]) -> Value {
    let output = hsatop(command, nodes, &[options, &["--json"]].concat());
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn text(command: &str, nodes: &[&Node], options: &[&str]) -> String {
    String::from_utf8_lossy(&hsatop(command, nodes, options).stdout).into_owned()
}

/// The first in its report.
fn process(node: &Node, options: &[&str]) -> Value {
    json("report", &[node], options)["processes"][0].clone()
}

/// One field of each item.
fn each(list: &Value, field: &str) -> Value {
    let items = list.as_array().expect("it is a list");
    items.iter().map(|item| item[field].clone()).collect()
}

#[test]
fn nodes_merge_on_wall_clock_time_although_their_pids_collide() {
    let mut young = Node::new("young", 50 * SECOND_NS);
    young
        .run(1, &[("step", 100 * MS), ("all_reduce", 900 * MS)], 0)
        .exit(2000 * MS, Exit::Code(1));
    let mut old = Node::new("old", 90_000 * SECOND_NS);
    old.run(2, &[("step", 100 * MS)], 0)
        .exit(500 * MS, Exit::Signal(9));

    let report = json("report", &[&young, &old], &[]);
    assert_eq!(each(&report["processes"], "host"), json!(["young", "old"]));
    assert_eq!(each(&report["processes"], "dispatches"), json!([2, 2]));
    let verdict = &report["verdict"];
    assert_eq!(each(&verdict["processes"], "host"), json!(["old", "young"]));
    assert_eq!(verdict["first_failure"]["time"], "2027-01-15T08:00:00.5Z");
    let waiting = &verdict["processes"][1]["in_flight"][0];
    assert_eq!(
        (&waiting["kernel"], &waiting["state"]),
        (&json!("all_reduce"), &json!("running"))
    );

    let windowed = json(
        "report",
        &[&young, &old],
        &["--from", "150ms", "--to", "1.5"],
    );
    assert_eq!(each(&windowed["processes"], "dispatches"), json!([1, 1]));
    assert_eq!(
        each(&windowed["processes"], "exit"),
        json!([null, {"signal": 9}])
    );
    let text = String::from_utf8(hsatop("report", &[&young, &old], &[]).stdout).unwrap();
    assert!(
        text.starts_with("Verdict: Process 4242 (train) on old failed first"),
        "{text}"
    );
}

#[test]
fn a_window_is_given_in_any_of_several_ways() {
    let mut node = Node::new("node", START_NS);
    node.run(100, &[("step", SECOND_NS)], 0);
    for from in [
        "90",
        "1m30s",
        " 90S ",
        "-10s",
        "-10",
        "08:01:30",
        "2027-01-15 08:01:30",
        "2027-01-15T09:01:30+01:00",
        "@1090000000000",
    ] {
        let report = json("report", &[&node], &["--from", from]);
        assert_eq!(report["processes"][0]["dispatches"], 11, "{from}");
        assert_eq!(report["start_ns"], START_NS + 90 * SECOND_NS);
    }
    for (options, status, words) in [
        (&["--from", "soon"][..], 2, "after the start"),
        (&["--from", "nan"], 2, "after the start"),
        (&["--from", "2h"], 1, "outside the recording"),
        (&["--from", "20", "--to", "10"], 1, "ends before it begins"),
    ] {
        let output = hsatop("report", &[&node], options);
        assert_eq!(output.status.code(), Some(status));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(words),
            "{output:?}"
        );
    }
}

#[test]
fn what_the_evidence_does_not_give_is_unknown() {
    let mut node = Node::new("node", START_NS);
    node.events.pop();
    let fault = DriverEvent {
        event: DriverEventKind::VmFault,
        ..DriverEvent::default()
    };
    node.add(MS, Kind::Driver(fault))
        .exit(2 * MS, Exit::Signal(6));
    let ending = &json("report", &[&node], &[])["verdict"]["processes"][0];
    assert_eq!(ending["outcome"], "faulted");
    for field in [
        "/fault/address",
        "/fault/reason",
        "/fault/kernel",
        "/fault/allocations",
        "/in_flight",
    ] {
        assert_eq!(ending.pointer(field), Some(&Value::Null), "{field}");
    }
    let text = String::from_utf8(hsatop("report", &[&node], &[]).stdout).unwrap();
    assert!(
        text.lines()
            .any(|line| line.split_whitespace().eq(["Address", "unknown"])),
        "{text}"
    );
}

#[test]
fn a_fault_names_a_buffer_that_was_freed_long_before_however_much_came_between() {
    const BUFFER: u64 = 1 << 40;
    let change = |op, address| {
        Kind::Memory(Box::new(MemoryChange {
            op,
            address,
            bytes: Some(4096),
            ..MemoryChange::default()
        }))
    };
    let fault = Fault {
        address: Some(BUFFER),
        ..Fault::default()
    };
    for (others, options) in [(0, &[][..]), (0, &["--from", "-5s"]), (35_000, &[])] {
        let mut node = Node::new("node", START_NS);
        node.add(MS, change(MemoryOp::Acquire, BUFFER))
            .add(2 * MS, change(MemoryOp::Release, BUFFER));
        for _ in 0..others {
            node.add(3 * MS, change(MemoryOp::Acquire, 4096))
                .add(3 * MS, change(MemoryOp::Release, 4096));
        }
        node.run(100, &[("step", SECOND_NS)], 0)
            .add(101 * SECOND_NS, Kind::Fault(Box::new(fault.clone())));
        let ending = &json("report", &[&node], options)["verdict"]["processes"][0];
        let near = &ending["fault"]["allocations"];
        assert_eq!(each(near, "allocated_ns"), json!([START_NS + MS]));
        assert_eq!(each(near, "freed_ns"), json!([START_NS + 2 * MS]));
        assert_eq!(ending["last_dispatches"].as_array().unwrap().len(), 32);
    }
}

#[test]
fn a_fault_is_the_same_sentence_live_and_in_a_report() {
    const BUFFER: u64 = 1 << 40;
    let change = |op| {
        Kind::Memory(Box::new(MemoryChange {
            op,
            address: BUFFER,
            bytes: Some(8192),
            ..MemoryChange::default()
        }))
    };
    let unfinished = |name, queue| {
        Kind::Dispatch(Dispatch {
            kernel: Arc::new(Kernel::from_symbol(name, None)),
            queue,
            submit_ns: START_NS + 20 * MS + queue,
            timing: Timing::Unfinished,
            ..Dispatch::default()
        })
    };
    let fault = Kind::Fault(Box::new(Fault {
        gpu: Some(0),
        address: Some(BUFFER + 4096),
        ..Fault::default()
    }));
    // Sources are not in step, so the fault can come before or after the rest.
    for place_of_fault in 0..4 {
        let mut late = vec![
            (15 * MS, change(MemoryOp::Release)),
            (20 * MS, unfinished("earlier", 1)),
            (20 * MS, unfinished("later", 2)),
        ];
        late.insert(place_of_fault, (25 * MS, fault.clone()));
        let mut node = Node::new("node", START_NS);
        node.add(0, change(MemoryOp::Acquire))
            .run(10, &[("step", MS)], 0);
        for (after_ns, kind) in late {
            node.add(after_ns, kind);
        }
        node.exit(30 * MS, Exit::Signal(6));

        let mut live = Model::default();
        node.events.iter().for_each(|it| live.fold(it.clone()));
        let sentence = &live.snapshot().processes[0].findings[0].text;
        assert_eq!(
            sentence,
            "A memory fault occurred on GPU 0 at address 0x10000001000 probably in kernel later, \
             4.0 KiB into the allocation of 8.0 KiB at 0x10000000000 that was freed 10.0 ms earlier."
        );
        for options in [&[][..], &["--from", "18ms"]] {
            let report = json("report", &[&node], options);
            assert_eq!(report["processes"][0]["findings"][0]["text"], *sentence);
        }
    }
}

#[test]
fn a_report_finds_a_freed_buffer_that_the_live_model_had_no_room_for() {
    const BUFFER: u64 = 1 << 40;
    let mut node = Node::new("node", START_NS);
    for (after_ns, address) in (0..).zip([BUFFER].into_iter().chain(1..10_000)) {
        for op in [MemoryOp::Acquire, MemoryOp::Release] {
            let change = MemoryChange {
                op,
                address,
                bytes: Some(1),
                ..MemoryChange::default()
            };
            node.add(after_ns, Kind::Memory(Box::new(change)));
        }
    }
    let fault = Fault {
        address: Some(BUFFER),
        ..Fault::default()
    };
    node.add(60 * SECOND_NS, Kind::Fault(Box::new(fault)));
    let ending = &json("report", &[&node], &[])["verdict"]["processes"][0];
    assert_eq!(
        each(&ending["fault"]["allocations"], "address"),
        json!([BUFFER])
    );
}

#[test]
fn a_failed_call_is_an_alarm_only_until_the_program_has_run_on() {
    let alarms = |runs_on_seconds: u64| {
        let counts = |failures| {
            Kind::CallCounts(Box::new(CallCounts {
                function: "hsa_amd_memory_pool_allocate".into(),
                count: 5,
                failures,
                ..CallCounts::default()
            }))
        };
        let end_ns = (1 + runs_on_seconds) * SECOND_NS;
        let mut node = Node::new("node", START_NS);
        node.add(SECOND_NS, counts(vec![(0x1008, 1)]))
            .add(end_ns, counts(Vec::new()))
            .exit(end_ns, Exit::Code(1));
        let late = Event::of_machine(START_NS + 600 * SECOND_NS, Kind::Tick(Tick::default()));
        node.events.push(late);
        let process = &json("report", &[&node], &[])["processes"][0];
        let stats = &process["calls"]["hsa_amd_memory_pool_allocate"];
        assert_eq!(stats["failures"], json!({"4104": 1}));
        assert_eq!(stats["last_failure_ns"], START_NS + SECOND_NS);
        each(&process["findings"], "kind")
    };
    assert_eq!(alarms(59), json!(["failing-calls"]));
    assert_eq!(alarms(61), json!([]));
}

#[test]
fn diff_tells_slower_kernels_from_wider_gaps_and_from_more_work() {
    let node = |steps, small_ns, gap_ns| {
        let mut node = Node::new("node", START_NS);
        node.run(steps, &[("large", 5 * MS), ("small", small_ns)], gap_ns);
        node
    };
    let base = node(100, MS, MS);
    let slower = json("diff", &[&base, &node(100, 3 * MS, MS)], &[]);
    assert_eq!(
        (&slower["grew"], &slower["kernels"][0]["name"]),
        (&json!("kernels"), &json!("small"))
    );
    assert_eq!(
        (&slower["kernels"][0]["added_ns"], &slower["gaps_added_ns"]),
        (&json!(200 * MS), &json!(0))
    );

    let starved = json("diff", &[&base, &node(100, MS, 2 * MS)], &[]);
    assert_eq!(
        (&starved["grew"], &starved["gaps_added_ns"]),
        (&json!("gaps"), &json!(199 * MS))
    );

    let longer = json("diff", &[&base, &node(300, MS, MS)], &[]);
    assert_eq!(
        (&longer["grew"], &longer["work_ratio"]),
        (&json!("neither"), &json!(3.0))
    );
}

#[test]
fn diff_opens_with_the_speed_up_a_step_however_long_each_run_is() {
    let (mut before, mut fused) = (Node::new("node", START_NS), Node::new("node", START_NS));
    before.run(100, &[("gemm", 5 * MS), ("bias", MS), ("relu", 2 * MS)], 0);
    fused.run(250, &[("gemm", 5 * MS), ("bias_relu", MS)], 0);
    let diff = json("diff", &[&before, &fused], &[]);
    let text = diff["text"].as_str().unwrap();
    let opening =
        "B is 33% faster than A: a step takes 6.00 ms, against 8.00 ms. The kernels shrank";
    assert!(
        text.starts_with(opening) && text.contains("Most was saved by relu"),
        "{text}"
    );
    assert_eq!(
        (&diff["shrank"], &diff["b"]["steps"]["count"]),
        (&json!("kernels"), &json!(250))
    );
    let slower = json("diff", &[&fused, &before], &[]);
    assert!(
        slower["text"]
            .as_str()
            .unwrap()
            .starts_with("B takes 33% longer than A")
    );
}

#[test]
fn report_and_diff_narrow_to_a_process_a_gpu_and_kernels() {
    let mut node = alternating();
    for event in &mut node.events {
        if let Kind::Dispatch(dispatch) = &mut event.kind {
            dispatch.gpu = Some((dispatch.kernel.name == "small").into());
        }
    }
    let exit = Kind::ProcessExit(ProcessExit {
        status: Some(Exit::Code(1)),
    });
    node.events
        .push(Event::of_process(START_NS + SECOND_NS, 7, exit));

    let one = json("report", &[&node], &["-p", "4242"]);
    assert_eq!(
        (
            each(&one["processes"], "pid"),
            &one["verdict"]["first_failure"]
        ),
        (json!([PID]), &Value::Null)
    );
    let on_gpu = &json("report", &[&node], &["--gpu", "1"])["processes"][0];
    assert_eq!(each(&on_gpu["kernels"], "name"), json!(["small"]));
    assert_eq!(
        (&on_gpu["dispatches"], &on_gpu["busy_ns"]),
        (&json!(100), &json!(100 * MS))
    );
    assert_eq!(on_gpu["gaps"][0]["cause"], "other_gpu");
    let named = &json("report", &[&node], &["--kernels", "^sm"])["processes"][0];
    assert_eq!(
        (each(&named["kernels"], "name"), &named["busy_ns"]),
        (json!(["small"]), &json!(600 * MS))
    );
    let diff = json("diff", &[&node, &node], &["--gpu", "0"]);
    assert_eq!(each(&diff["kernels"], "name"), json!(["large"]));

    for choice in [["-p", "8"], ["--gpu", "5"], ["--kernels", "none"]] {
        let output = hsatop("report", &[&node], &choice);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(choice[0]),
            "{said}"
        );
    }
}

#[test]
fn an_exports_name_says_its_format() {
    let node = alternating();
    let run = |name: &str| {
        let out = node.directory.path().join(name);
        let output = hsatop("export", &[&node], &["-o", &out.to_string_lossy()]);
        (output, fs::read(out).unwrap_or_default())
    };
    for (name, start) in [
        ("a.PARQUET", "PAR1"),
        ("a.db", "SQLite"),
        ("a_results.json", "{\"rocprofiler"),
    ] {
        assert!(run(name).1.starts_with(start.as_bytes()), "{name}");
    }
    let (refusal, _) = run("a.txt");
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("give --format"));
}

#[test]
fn diff_compares_two_windows_of_one_recording() {
    let mut node = Node::new("node", START_NS);
    node.run(100, &[("steady", 5 * MS), ("slows", 5 * MS)], 0)
        .run(50, &[("steady", 5 * MS), ("slows", 15 * MS)], 0);
    let diff = json("diff", &[&node], &["--a-to", "1.001", "--b-from", "1.001"]);
    assert_eq!(
        (&diff["grew"], &diff["kernels"][0]["name"]),
        (&json!("kernels"), &json!("slows"))
    );
    assert_eq!(
        (
            &diff["kernels"][0]["added_ns"],
            &diff["kernels"][1]["added_ns"]
        ),
        (&json!(500 * MS), &json!(0))
    );
    assert!(!diff["text"].to_string().contains("overlap"), "{diff}");
    let twice = json("diff", &[&node], &["--a-to", "60s", "--b-from", "-60s"]);
    assert!(
        twice["text"].to_string().contains("overlap for 2.00 s"),
        "{twice}"
    );
    assert_eq!(hsatop("diff", &[&node], &[]).status.code(), Some(2));
}

#[test]
fn a_kernel_that_hung_before_the_window_is_still_in_flight_at_the_kill() {
    let mut node = Node::new("node", START_NS);
    let hung = Dispatch {
        kernel: Arc::new(Kernel::from_symbol("all_reduce", None)),
        queue: 7,
        submit_ns: START_NS + MS,
        timing: Timing::Unfinished,
        ..Dispatch::default()
    };
    node.run(100, &[("step", SECOND_NS)], 0)
        .exit(101 * SECOND_NS, Exit::Signal(9))
        .add(MS, Kind::Dispatch(hung));
    let ending = &json("report", &[&node], &["--from", "-5s"])["verdict"]["processes"][0];
    assert_eq!(ending["in_flight"][0]["kernel"], "all_reduce");
}

#[test]
fn a_process_that_dies_after_the_window_outlived_only_the_window() {
    let mut node = Node::new("node", START_NS);
    node.run(10, &[("step", SECOND_NS)], 0)
        .exit(11 * SECOND_NS, Exit::Signal(9));
    assert_eq!(
        json("report", &[&node], &["--to", "5"])["verdict"]["text"],
        "Process 4242 (train) was still running when the window ended. It is GPU-bound: its \
         kernels keep the GPU busy 100% of 4.00 s, at 1 kernels a second."
    );
}

fn alternating() -> Node {
    let mut node = Node::new("node", START_NS);
    node.run(100, &[("large", 5 * MS), ("small", MS)], 0);
    node
}

#[test]
fn diff_does_not_take_an_untimed_kernel_for_an_instant_one() {
    let mut untimed = alternating();
    for event in &mut untimed.events {
        if let Kind::Dispatch(dispatch) = &mut event.kind
            && dispatch.kernel.name == "large"
        {
            (dispatch.start_ns, dispatch.end_ns) = (None, None);
            dispatch.timing = Timing::Untimed;
        }
    }
    let timed = alternating();
    for sides in [[&untimed, &timed], [&timed, &untimed]] {
        let diff = json("diff", &sides, &[]);
        assert_eq!(each(&diff["kernels"], "added_ns"), json!([0, 0]));
    }
}

#[test]
fn diff_says_when_its_gaps_may_hold_unseen_kernels() {
    let doubts = |other: &Node| {
        let diff = json("diff", &[&alternating(), other], &[]);
        diff["text"]
            .as_str()
            .unwrap()
            .contains("gaps need not be idle time")
    };
    let filtered = Attach {
        attached: true,
        filtered: true,
        ..Attach::default()
    };
    assert!(!doubts(&alternating()));
    assert!(doubts(alternating().add(SECOND_NS, Kind::Attach(filtered))));
    assert!(doubts(
        alternating().add(SECOND_NS, Kind::Loss(Loss::new(Loss::DISPATCHES, 1)))
    ));
}

/// To `out`, beside the recording. Gives whether it succeeded, and what it said.
fn export(node: &Node, format: &str, options: &[&str]) -> (bool, String) {
    let out = node.directory.path().join("out").display().to_string();
    let options = [&["--format", format, "-o", &out], options].concat();
    let output = hsatop("export", &[node], &options);
    (
        output.status.success(),
        String::from_utf8_lossy(&output.stderr).into_owned(),
    )
}

#[test]
fn an_export_of_an_unknown_process_leaves_the_earlier_one_alone() {
    let node = alternating();
    let out = node.directory.path().join("out");
    fs::write(&out, "earlier").unwrap();
    let (succeeded, said) = export(&node, "jsonl", &["--force", "-p", "7"]);
    assert!(!succeeded && said.contains("no process 7"), "{said}");
    assert_eq!(fs::read_to_string(out).unwrap(), "earlier");
}

#[test]
fn a_csv_export_that_fails_leaves_none_of_its_files() {
    let node = alternating();
    let out = node.directory.path().join("out");
    let in_the_way = out.join(format!("{PID}_agent_info.csv"));
    fs::create_dir(&out).unwrap();
    fs::write(&in_the_way, "earlier").unwrap();
    let (succeeded, said) = export(&node, "rocprofv3-csv", &[]);
    assert!(!succeeded && said.contains("--force"), "{said}");
    assert_eq!(fs::read_dir(out).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(in_the_way).unwrap(), "earlier");
}

#[test]
fn a_csv_export_leaves_no_sheet_of_the_one_that_it_replaces() {
    let node = alternating();
    let out = node.directory.path().join("out");
    let stale = out.join(format!("{PID}_memory_copy_trace.csv"));
    fs::create_dir(&out).unwrap();
    fs::write(&stale, "earlier").unwrap();
    let (succeeded, said) = export(&node, "rocprofv3-csv", &[]);
    assert!(
        !succeeded && said.contains("--force") && stale.exists(),
        "{said}"
    );
    let (succeeded, said) = export(&node, "rocprofv3-csv", &["--force"]);
    assert!(succeeded && !stale.exists(), "{said}");
}

#[test]
fn a_database_is_written_through_a_linked_directory() {
    let node = alternating();
    let [real, link] = ["real", "link"].map(|name| node.directory.path().join(name));
    fs::create_dir(&real).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let out = link.join("run.db").display().to_string();
    let output = hsatop("export", &[&node], &["--format", "rocpd", "-o", &out]);
    assert!(output.status.success(), "{output:?}");
    assert!(
        fs::read(real.join("run.db"))
            .unwrap()
            .starts_with(b"SQLite")
    );
}

#[test]
fn an_export_warns_of_counters_whose_doubts_it_cannot_mark() {
    let mut node = Node::new("node", START_NS);
    let first = node.events.len() as u64;
    node.run(3, &[("step", MS)], 0);
    let marks = [(false, None), (true, None), (false, Some(Suspicion::Zero))];
    for (index, (overlapped, suspect)) in (first..).zip(marks) {
        let counters = KernelCounters {
            index,
            dispatches: 1,
            overlapped,
            reading: CounterReading {
                suspect,
                ..CounterReading::default()
            },
            ..KernelCounters::default()
        };
        node.add(4 * MS, Kind::KernelCounters(Box::new(counters)));
    }
    let (succeeded, said) = export(&node, "rocprofv3-json", &[]);
    assert!(
        succeeded && said.contains("2 counter readings overlapped"),
        "{said}"
    );
}

#[test]
fn a_secret_in_an_older_recording_is_masked_wherever_it_is_read() {
    let mut node = Node::new("node", SECOND_NS);
    let identity = Identity {
        command: ["serve", "--api-key", "hunter2", "--max-tokens=7"]
            .map(String::from)
            .into(),
        ..Identity::default()
    };
    node.add(0, Kind::ProcessStart(ProcessStart { identity }.into()));
    node.run(1, &[("step", MS)], 0);
    for (command, options) in [
        ("report", &["--json"][..]),
        ("dump", &["--json"]),
        ("export", &["--format", "jsonl", "-o", "-"]),
        ("export", &["--format", "rocprofv3-json", "-o", "-"]),
    ] {
        let printed = String::from_utf8(hsatop(command, &[&node], options).stdout).unwrap();
        assert!(
            printed.contains("--max-tokens=7") && !printed.contains("hunter2"),
            "{printed}"
        );
    }
}

#[test]
fn the_dispatches_of_a_trimmed_recording_are_a_lower_bound() {
    let mut node = Node::new("node", SECOND_NS);
    for number in 0..20_000_u64 {
        let name = format!("kernel_{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        node.run(1, &[(&name, MS)], 0);
    }
    let report = report_on(&node.events, Some(32_000));
    assert_eq!(report["processes"][0]["dispatches_is_lower_bound"], true);
}

/// The report on processes that end in turn, each as `(exit, has_faulted)`, after a GPU's reset.
fn report_on_endings(endings: &[(Exit, bool)], max_bytes: Option<u64>) -> Value {
    let mut events = SyntheticStream::opening();
    let reset = json!({"type": "driver", "time_ns": START_NS + MS, "gpu": 0, "event": "reset"});
    events.push(serde_json::from_value(reset).expect("it is an event"));
    for (number, &(exit, has_faulted)) in (1..).zip(endings) {
        let time_ns = START_NS + u64::from(number) * SECOND_NS;
        let noise =
            |word: u64| format!("{:x}", (time_ns + word).wrapping_mul(time_ns).swap_bytes());
        let identity = Identity {
            command: (0..20).map(noise).collect(),
            ..Identity::default()
        };
        let start = Kind::ProcessStart(ProcessStart { identity }.into());
        let fault = has_faulted.then(|| Kind::Fault(Box::default()));
        let exit = Kind::ProcessExit(ProcessExit { status: Some(exit) });
        let kinds = [start].into_iter().chain(fault).chain([exit]);
        events.extend(kinds.map(|kind| Event::of_process(time_ns, 100_000 + number, kind)));
    }
    let end_ns = START_NS + (endings.len() as u64 + 9) * SECOND_NS;
    events.push(Event::of_machine(end_ns, Kind::Tick(Tick::default())));
    report_on(&events, max_bytes)
}

fn report_on(events: &[Event], max_bytes: Option<u64>) -> Value {
    let directory = tempfile::tempdir().expect("there is room");
    let path = directory.path().join("run");
    let options = Options {
        max_bytes,
        overwrite: false,
    };
    let mut recorder = Recorder::create(&path, options).expect("the directory is ours");
    recorder
        .write(events)
        .and_then(|()| recorder.finish())
        .expect("there is room");
    let mut report = Command::new(env!("CARGO_BIN_EXE_hsatop"));
    let output = report.args(["report", "--json"]).arg(path).output();
    serde_json::from_slice(&output.expect("it is built").stdout).expect("it is JSON")
}

#[test]
fn no_cap_keeps_a_success_in_place_of_a_failure() {
    let (well, badly) = ((Exit::Code(0), false), (Exit::Code(1), false));
    for max_bytes in [None, Some(32_000), Some(100_000)] {
        // A program can survive its fault, and exit with status 0.
        let mut endings = vec![well; 1300];
        (endings[300], endings[310]) = (badly, (Exit::Code(0), true));
        let report = report_on_endings(&endings, max_bytes);
        let outcomes = each(&report["verdict"]["processes"], "outcome");
        assert_eq!(
            [&outcomes[0], &outcomes[1]],
            ["failed", "faulted"],
            "{max_bytes:?}"
        );
        let forgotten = report["losses"]["ended_processes"].as_u64().unwrap();
        let kept = outcomes
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| *it != "running");
        assert_eq!(kept.count() as u64 + forgotten, 1300);
        let text = report["verdict"]["text"].as_str().unwrap();
        assert!(text.starts_with("GPU 0 was reset"), "{text}");
        assert!(
            text.contains("of those, none is known to have failed"),
            "{text}"
        );

        let mut endings = vec![badly; 1300];
        endings[10] = (Exit::Signal(6), true);
        let report = report_on_endings(&endings, max_bytes);
        let pids = each(&report["verdict"]["processes"], "pid");
        assert_eq!(pids[0], 100_001);
        assert!(pids.as_array().unwrap().contains(&json!(100_011)));
        let failed = &report["losses"]["failed_processes"];
        let text = report["verdict"]["text"].as_str().unwrap();
        assert!(
            text.contains(&format!("of those, {failed} had failed")),
            "{text}"
        );
    }
}
