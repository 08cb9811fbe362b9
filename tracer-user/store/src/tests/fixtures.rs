//! Recordings that earlier releases wrote. `tests/e2e` reads `version-1.hsatop`.

use serde_json::json;

use super::*;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");

#[test]
fn some_fixture_has_each_type_of_event() {
    let mut lacking = KindId::ALL.to_vec();
    for entry in fs::read_dir(DIRECTORY).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|it| it == "hsatop") {
            let (events, _) = read(&Recording::open(&path).unwrap(), Window::ALL);
            lacking.retain(|&kind| events.iter().all(|it| it.kind.id() != kind));
        }
    }
    assert_eq!(lacking, []);
}

#[test]
fn the_launches_of_version_1_are_read_whole() {
    let launch = |index: u64, span: Option<(u64, u64)>| {
        let dispatch = Dispatch {
            index,
            kernel: Arc::new(Kernel::from_symbol("scale", None)),
            submit_ns: 100 * index,
            start_ns: span.map(|span| span.0),
            end_ns: span.map(|span| span.1),
            timing: span.map_or(Timing::Untimed, |_| Timing::Timed),
            ..Dispatch::default()
        };
        let event = Event::of_process(1000 * index, PID, Kind::Dispatch(dispatch));
        [own_submit(&event).unwrap(), event].into_iter().rev()
    };
    let spans = [
        Some((400, 1000)),
        Some((1200, 2000)),
        None,
        Some((3500, 4000)),
    ];
    let events: Vec<Event> = (1..)
        .zip(spans)
        .flat_map(|(index, span)| launch(index, span))
        .collect();
    assert_fixture_holds("launches", events);
}

#[test]
fn the_sites_of_version_1_are_read_whole() {
    let id = NonZero::new(1 << 51).unwrap();
    let native = StackFrame {
        function: "launch".into(),
        library: Some("/ops.so".into()),
        guessed: true,
        ..StackFrame::default()
    };
    let python = StackFrame {
        language: Language::Python,
        function: "step".into(),
        file: Some("/train.py".into()),
        line: Some(88),
        ..StackFrame::default()
    };
    let kinds = [
        Kind::Site(Site::new(id, vec![native, python], true).into()),
        Kind::SiteWaits(SiteWaits {
            site: id,
            count: 2,
            blocked_ns: 300,
        }),
        Kind::HostSample(HostSample {
            tid: PID,
            site: Some(id),
            activity: "sleeping".into(),
        }),
    ];
    let event = |(place, kind): (u64, _)| Event::of_process(1000 * place, PID, kind);
    let events: Vec<_> = (1..).zip(kinds).map(event).collect();
    assert_fixture_holds("sites", events);
}

#[test]
fn the_stacks_that_a_context_of_version_1_shares_are_read_whole() {
    let site = |(pid, lines): (Pid, [u32; 2])| {
        let frames = lines.map(|line| StackFrame {
            function: "step".into(),
            line: Some(line),
            ..StackFrame::default()
        });
        let site = Site::new(NonZero::new(lines[0].into()).unwrap(), frames.into(), false);
        Event::of_process(1000, pid, Kind::Site(site.into()))
    };
    let events = [(7, [1, 9]), (7, [2, 9]), (8, [1, 9])].map(site);
    let path = Path::new(DIRECTORY).join("version-1-stacks.hsatop");
    let recording = Recording::open(&path).unwrap();
    let context = recording.context(recording.chunks().len() - 1).unwrap();
    assert!(context.entries().into_iter().map(|it| &it.1).eq(&events));
}

#[test]
fn the_sampled_launches_of_version_1_are_read_whole() {
    let launch = |(index, (weight, period)): (u64, _)| {
        let dispatch = Dispatch {
            index,
            kernel: Arc::new(Kernel::from_symbol("scale", None)),
            origin: Origin {
                weight: NonZero::new(weight),
                whole_period: NonZero::new(period),
                ..Origin::default()
            },
            ..Dispatch::default()
        };
        Event::of_process(1000 * index, PID, Kind::Dispatch(dispatch))
    };
    let marks = [(0, 0), (37, 0), (10_000, 0), (0, 1), (0, u16::MAX)];
    assert_fixture_holds("sampled", (1..).zip(marks).map(launch).collect());
}

fn assert_fixture_holds(name: &str, events: Vec<Event>) {
    let bytes = fs::read(format!("{DIRECTORY}/version-1-{name}.hsatop")).unwrap();
    let (read, missing) = read_bytes(&bytes).unwrap();
    assert_eq!((read, missing.len()), (events, 0));
}

#[test]
fn the_ranges_and_marks_of_version_1_are_read_whole() {
    let range = |id, start_ns: Option<u64>, end_ns| {
        Kind::Range(RoctxRange {
            id,
            name: start_ns.map(|_| "step".into()),
            tid: PID,
            pushed: id > 1,
            parent: (id == 3).then_some(4),
            start_ns,
            end_ns,
        })
    };
    let mark = RoctxMark {
        name: "loss".into(),
        tid: PID,
        at_ns: 3500,
    };
    let kinds = [
        range(1, Some(400), Some(1000)),
        range(2, None, Some(2000)),
        range(3, Some(2500), Some(3000)),
        Kind::Mark(mark),
        range(4, Some(2200), None),
    ];
    let event = |(place, kind): (u64, _)| Event::of_process(1000 * place, PID, kind);
    assert_fixture_holds("ranges", (1..).zip(kinds).map(event).collect());
}

#[test]
fn the_sites_and_origins_of_version_1_are_read_whole() {
    let frames = json!([
        {"language": "native", "function": "launch", "file": "ops.cpp", "line": 7, "library": "ops.so", "guessed": true},
        {"language": "python", "function": "step", "file": "train.py", "line": 57},
    ]);
    let wait = json!({"tid": 7, "function": "hipFree", "since_ns": 900, "site": 5, "site_basis": "walked"});
    let copy = json!({"direction": "host_to_device", "bytes": 64, "destination_gpu": 1, "submit_ns": 800, "signal": 64});
    let described = [
        json!({"type": "hooked", "hip": true, "ranges": false}),
        json!({"type": "site", "id": 5, "text": "train.py:57 in step", "truncated": true, "frames": frames}),
        json!({"type": "site_waits", "site": 5, "count": 2, "blocked_ns": 300}),
        json!({"type": "host_sample", "tid": 7, "site": 5, "activity": "sleeping"}),
        json!({"type": "hip_waits", "waits": [wait]}),
        json!({"type": "unfinished_copies", "copies": [copy]}),
        json!({"type": "refused_allocation", "bytes": 4096, "pool": "vram", "gpu": 1, "stack": ["grow"], "site": 5}),
    ];
    let origin = Origin {
        site: NonZero::new(5),
        site_basis: Some(SiteBasis::Inferred),
        hip_correlation: NonZero::new(11),
        stream: NonZero::new(2),
        graph: NonZero::new(3),
        graph_node: Some(0),
        range: NonZero::new(4),
        range_name: Some("forward".into()),
        ..Origin::default()
    };
    let launched = [
        Kind::Dispatch(Dispatch {
            kernel: Arc::new(Kernel::from_symbol("scale", None)),
            origin: origin.clone(),
            ..Dispatch::default()
        }),
        Kind::Copy(MemoryCopy {
            origin: origin.clone(),
            ..serde_json::from_value(
                json!({"direction": "device_to_host", "bytes": 8, "tid": 7, "submit_ns": 700}),
            )
            .unwrap()
        }),
    ];
    let kinds = described
        .map(|it| serde_json::from_value(it).unwrap())
        .into_iter()
        .chain(launched);
    let event = |(place, kind): (u64, _)| Event::of_process(1000 * place, PID, kind);
    assert_fixture_holds("origins", (1..).zip(kinds).map(event).collect());
}

#[test]
fn the_collectives_of_version_1_are_read_whole() {
    let waiting = json!({"operation": "all_reduce", "sequence": 42, "queue": 3, "at_head": true, "stalled_ns": 900});
    let communicator = json!({
        "id": "7101073d2617a4e1", "rank": 5, "size": 8, "gpu": 1, "local_ranks": [4, 5],
        "launched": {"all_reduce": 42, "broadcast": 1}, "in_flight": 1, "waiting": waiting,
    });
    let described = [
        json!({"type": "clock_offset", "reference": "login", "offset_ns": -1200, "error_ns": 80}),
        json!({"type": "communicators", "communicators": [communicator], "searched_ns": 5}),
        json!({
            "type": "collective", "communicator": "7101073d2617a4e1", "operation": "all_reduce",
            "sequence": 41, "count": 1024, "datatype": "float32", "group_size": 1, "gpu": 1,
            "tid": 7, "submit_ns": 700, "start_ns": 800, "end_ns": 1800, "site": 5,
        }),
        json!({"type": "collective", "operation": "send", "peer": 4, "group_size": 2, "tid": 7, "submit_ns": 900}),
    ];
    let event = |(place, kind): (u64, _)| match serde_json::from_value(kind).unwrap() {
        Kind::ClockOffset(offset) => Event::of_machine(1000 * place, Kind::ClockOffset(offset)),
        Kind::Collective(it) => Event::of_process(
            1000 * place,
            PID,
            Kind::Collective(Arc::unwrap_or_clone(it).with_sizes().into()),
        ),
        kind => Event::of_process(1000 * place, PID, kind),
    };
    let events: Vec<_> = (1..).zip(described).map(event).collect();
    assert_fixture_holds("collectives", events);
}

#[test]
fn the_insides_of_kernels_of_version_1_are_read_whole() {
    let line = json!({"file": "scale.hip", "line": 9, "source": "x *= 2;"});
    let described = [
        json!({"type": "pc_sampling", "gpu": 1, "method": "stochastic", "interval": 256, "running": true, "lost": 3}),
        json!({
            "type": "code_listing", "code_object": "ab12", "address": 256, "bytes": 8, "function": "scale", "symbol": "scale",
            "code": 7, "gfx": "gfx942", "instructions": [{"offset": 4, "text": "s_endpgm", "line": 0}], "lines": [line],
        }),
        json!({
            "type": "pc_sample", "at_ns": 3000, "gpu": 1, "method": "stochastic", "queue": 2, "index": 40, "pc": 4356,
            "code_object": "ab12", "address": 260, "exec_mask": u64::MAX, "workgroup": [1, 2, 3], "wave_in_group": 4, "xcc": 7,
            "engine": 3, "array": 1, "cu": 9, "simd": 2, "slot": 5, "valid": true, "issued": false, "stall_reason": "waitcnt", "waves_on_cu": 0,
        }),
        json!({"type": "pc_sample", "at_ns": 4000, "method": "host-trap", "pc": 64, "valid": true}),
        json!({"type": "wave", "queue": 2, "index": 41, "engine": 1, "cycles": 80, "start_ns": 4900, "end_ns": 5000}),
        json!({"type": "thread_trace", "queue": 2, "index": 41, "engine": 1, "truncated": true, "name": "1-2-41-1"}),
        json!({
            "type": "trace_profile", "queue": 2, "index": 41, "waves": 1, "traced_waves": 1, "decoder": "hsatop", "kernel": "scale", "symbol": "scale",
            "gfx": "gfx942", "code_object": "ab12", "code_object_id": 1, "instructions": [{"address": 260, "hits": 1, "cycles": 80, "stall_cycles": 76}],
        }),
        json!({
            "type": "counter_stream", "gpu": 1, "xcc": 2, "burst": 5, "interval_cycles": 4096, "times_ns": [7000, 8000],
            "counters": {"SQ_WAVES": [3, 4]}, "gaps": 1, "may_wrap": ["SQ_WAVES"],
        }),
    ];
    let event = |(place, kind): (u64, _)| {
        Event::of_process(1000 * place, PID, serde_json::from_value(kind).unwrap())
    };
    let events: Vec<_> = (1..).zip(described).map(event).collect();
    assert_fixture_holds("inside", events);
}
