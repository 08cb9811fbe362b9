//! Each export, read back by a reader that is not ours.
//!
//! `tests/fixtures/version-1.hsatop` holds the events of `version-1.jsonl`: one of each type, with
//! nested and overlapping kernels, untimed ones, counters and hostile names.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use e2e::{Launch, Machine, Rocm, Value, json, number, repository};
use tempfile::TempDir;

const FORMATS: [&str; 7] = [
    "perfetto",
    "chrome",
    "rocprofv3-csv",
    "rocprofv3-json",
    "rocpd",
    "parquet",
    "jsonl",
];

/// For each kernel's name, how many timed dispatches it has and how long they took.
type Totals = BTreeMap<String, (u64, u64)>;

fn fixture(extension: &str) -> String {
    format!(
        "{}/tests/fixtures/version-1.{extension}",
        repository().display()
    )
}

struct Export {
    path: String,
    warnings: String,
    _directory: TempDir,
}

fn export(recording: &str, format: &str, options: &[&str]) -> Export {
    let directory = tempfile::tempdir().expect("there is room");
    let path = format!("{}/out", directory.path().display());
    let end = e2e::hsatop(["export", recording, "--format", format, "-o", &path])
        .args(options)
        .run();
    Export {
        path,
        warnings: end.success().stderr,
        _directory: directory,
    }
}

fn rows(mut command: Command) -> Vec<Value> {
    let printed = command.run().json_lines().pop();
    printed
        .and_then(|rows| rows.as_array().cloned())
        .unwrap_or_default()
}

fn duckdb(query: &str) -> Vec<Value> {
    let mut command = Command::new(repository().join(".cache/readers/duckdb_cli/duckdb"));
    command.args(["-json", "-c", query]);
    rows(command)
}

fn sqlite(path: &str, query: &str) -> Vec<Value> {
    let mut command = Command::new("sqlite3");
    command.args(["-json", "-readonly", path, query]);
    rows(command)
}

/// The packets, as Perfetto's own schema reads them. A field that it does not know fails.
fn perfetto(path: &str) -> Vec<Value> {
    let script = "import sys, json; from google.protobuf.json_format import MessageToDict; \
        from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace; \
        trace = Trace.FromString(open(sys.argv[1], 'rb').read()); size = trace.ByteSize(); \
        trace.DiscardUnknownFields(); assert trace.ByteSize() == size; \
        print(json.dumps(MessageToDict(trace)['packet']))";
    let mut command = Command::new("python3");
    command
        .env("PYTHONPATH", repository().join(".cache/readers"))
        .args(["-c", script, path]);
    let (mut packets, mut categories) = (rows(command), BTreeMap::new());
    // As a viewer does, in the order of the file.
    for packet in &mut packets {
        let interned = packet["internedData"]["eventCategories"].as_array();
        for category in interned.into_iter().flatten() {
            categories.insert(wide(&category["iid"]), category["name"].clone());
        }
        if let Some(id) = packet["trackEvent"]["categoryIids"].get(0).map(wide) {
            packet["trackEvent"]["categories"] = json!([categories[&id]]);
        }
    }
    packets
}

/// Protobuf's JSON has 64-bit numbers as strings.
fn wide(value: &Value) -> u64 {
    value
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or_else(|| number(value))
}

/// The kernels as `name`, `start`, `ns` and `track`. Slices are matched as a viewer would: in
/// time order, with a stack for each track.
fn perfetto_kernels(packets: &[Value]) -> Vec<Value> {
    let interned = packets
        .iter()
        .filter_map(|packet| packet["internedData"]["eventNames"].as_array());
    let names: BTreeMap<_, _> = interned
        .flatten()
        .map(|name| (wide(&name["iid"]), &name["name"]))
        .collect();
    let mut events: Vec<_> = packets
        .iter()
        .filter(|packet| packet["trackEvent"].is_object())
        .collect();
    events.sort_by_key(|packet| wide(&packet["timestamp"]));
    let (mut stacks, mut kernels) = (BTreeMap::<u64, Vec<_>>::new(), Vec::new());
    for packet in events {
        let (time, event) = (wide(&packet["timestamp"]), &packet["trackEvent"]);
        let stack = stacks.entry(wide(&event["trackUuid"])).or_default();
        if event["type"] == "TYPE_SLICE_BEGIN" {
            stack.push((time, event));
        } else if event["type"] == "TYPE_SLICE_END" {
            let (start, begin) = stack.pop().expect("a slice is open");
            if begin["categories"][0] == "kernel" {
                let name = names[&wide(&begin["nameIid"])];
                kernels.push(json!({"name": name, "start": start, "ns": time - start, "track": event["trackUuid"]}));
            }
        }
    }
    assert!(stacks.values().all(Vec::is_empty));
    kernels
}

/// The timed kernels of an export, as `name` and `ns`.
fn kernels(format: &str, path: &str) -> Vec<Value> {
    let dispatches = "SELECT kernel AS name, end_ns - start_ns AS ns FROM events WHERE type = 'dispatch' AND end_ns IS NOT NULL";
    let document = format!("(SELECT content::JSON AS j FROM read_text('{path}'))");
    match format {
        "perfetto" => perfetto_kernels(&perfetto(path)),
        // The shell of SQLite 3.46 garbles control characters in the JSON that it makes itself.
        "rocpd" => sqlite(path, "SELECT json_object('name', name, 'ns', duration) AS kernel FROM kernels")
            .iter()
            .map(|row| row["kernel"].as_str().expect("it is text").parse().expect("it is JSON"))
            .collect(),
        "parquet" => duckdb(&format!("WITH events AS (FROM read_parquet('{path}')) {dispatches}")),
        "jsonl" => duckdb(&format!(
            "WITH events AS (FROM read_ndjson('{path}', columns = {{type: TEXT, kernel: TEXT, start_ns: BIGINT, end_ns: BIGINT}})) {dispatches}"
        )),
        "chrome" => duckdb(&format!(
            "SELECT e->>'name' AS name, ((e->>'dur')::DECIMAL(18, 3) * 1000)::BIGINT AS ns
             FROM (SELECT unnest(j->'$.traceEvents[*]') AS e FROM {document}) WHERE (e->>'cat') = 'kernel'"
        )),
        // The quote before a formula is the one change that a name undergoes.
        "rocprofv3-csv" => duckdb(&format!(
            "SELECT regexp_replace(Kernel_Name, '^''=', '=') AS name, End_Timestamp - Start_Timestamp AS ns
             FROM read_csv('{path}/*_kernel_trace.csv', quote = '\"', escape = '\"')"
        )),
        _ => duckdb(&format!(
            "WITH tool AS (SELECT j->'rocprofiler-sdk-tool'->0 AS t FROM {document})
             SELECT s->>'formatted_kernel_name' AS name, (d->>'end_timestamp')::BIGINT - (d->>'start_timestamp')::BIGINT AS ns
             FROM (SELECT unnest(t->'$.buffer_records.kernel_dispatch[*]') AS d FROM tool)
             JOIN (SELECT unnest(t->'$.kernel_symbols[*]') AS s FROM tool) ON (s->>'kernel_id') = (d->>'$.dispatch_info.kernel_id')"
        )),
    }
}

fn add(totals: &mut Totals, name: &Value, count: u64, ns: u64) {
    if count > 0 {
        let total = totals
            .entry(name.as_str().expect("a name is text").to_owned())
            .or_default();
        *total = (total.0 + count, total.1 + ns);
    }
}

/// Returns how many timed dispatches there are.
fn assert_each_format_agrees_with_the_report(recording: &str, window: &[&str]) -> u64 {
    let report = e2e::hsatop(["report", "--json", recording])
        .args(window)
        .run()
        .json();
    let mut expected = Totals::new();
    let processes = report["processes"].as_array().into_iter().flatten();
    for kernel in processes
        .filter_map(|process| process["kernels"].as_array())
        .flatten()
    {
        let timed = number(&kernel["count"]) - number(&kernel["untimed"]);
        add(
            &mut expected,
            &kernel["name"],
            timed,
            kernel["total_ns"].as_u64().unwrap_or(0),
        );
    }
    for format in FORMATS {
        let mut found = Totals::new();
        for kernel in kernels(format, &export(recording, format, window).path) {
            add(&mut found, &kernel["name"], 1, wide(&kernel["ns"]));
        }
        assert_eq!(found, expected, "{format}");
    }
    expected.values().map(|total| total.0).sum()
}

/// Later versions may add fields.
fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(name, part)| whole.get(name).is_some_and(|whole| holds(whole, part))),
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len()
                && whole
                    .iter()
                    .zip(part)
                    .all(|(whole, part)| holds(whole, part))
        }
        _ => whole == part,
    }
}

#[test]
fn a_recording_of_version_1_still_reads() {
    let end = e2e::hsatop(["dump", "--json", &fixture("hsatop")]).run();
    assert_eq!(end.stderr, "");
    let (events, expected) = (
        end.json_lines(),
        fs::read_to_string(fixture("jsonl")).unwrap(),
    );
    assert_eq!(events.len(), expected.lines().count());
    for (event, line) in events.iter().zip(expected.lines()) {
        assert!(
            holds(event, &serde_json::from_str(line).unwrap()),
            "{event} is not {line}"
        );
    }
}

#[test]
fn every_format_gives_the_kernels_of_the_report_with_hostile_names_as_text() {
    assert_eq!(
        assert_each_format_agrees_with_the_report(&fixture("hsatop"), &[]),
        7
    );
}

#[test]
fn every_format_takes_the_window_that_the_report_does() {
    let window = ["--from", "10us", "--to", "16us"];
    assert_eq!(
        assert_each_format_agrees_with_the_report(&fixture("hsatop"), &window),
        3
    );
}

#[test]
fn every_format_gives_the_kernels_of_two_real_programs() {
    let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx90a"]);
    let file = machine.file("run");
    let script = r#""$0" 'threads threads=2 n=150' copies && "$1" 'graph gpu=1 n=5 size=20'"#;
    let mut command = machine.hsatop([
        "record", "-o", &file, "--attach", "--calls", "all", "--", "sh", "-c", script,
    ]);
    command
        .args(["hsa_basic", "hip_basic"].map(|name| machine.program(name)))
        .run()
        .success();
    assert!(assert_each_format_agrees_with_the_report(&file, &[]) >= 390);
}

#[test]
fn text_output_has_no_control_characters() {
    let file = fixture("hsatop");
    for arguments in [
        &["dump", &file][..],
        &["report", &file],
        &["diff", &file, &file],
    ] {
        let text = e2e::hsatop(arguments).run().success().stdout;
        assert!(
            text.contains(r"\u{1b}[2J") && !text.contains('\x1b'),
            "{text}"
        );
    }
}

#[test]
fn overlapping_kernels_keep_their_times_on_further_lanes_with_arrows_and_counters() {
    let packets = perfetto(&export(&fixture("hsatop"), "perfetto", &[]).path);
    let kernels = perfetto_kernels(&packets);
    let [inner, outer, overlapping] = [0, 1, 2].map(|place| &kernels[place]);
    let since_start =
        |kernel: &Value| (number(&kernel["start"]) % 1_000_000, number(&kernel["ns"]));
    assert_eq!(
        [inner, outer, overlapping].map(since_start),
        [(3000, 1001), (2000, 7000), (8000, 4000)]
    );
    assert!(outer["track"] != inner["track"] && outer["track"] != overlapping["track"]);

    let track = |event: &Value| {
        let mut tracks = packets.iter().map(|packet| &packet["trackDescriptor"]);
        tracks
            .find(|track| track["uuid"] == event["trackUuid"])
            .expect("each track is declared")
    };
    let events = || packets.iter().map(|packet| &packet["trackEvent"]);
    for kernel in events().filter(|event| event["categories"][0] == "kernel") {
        let launch = events().find(|event| {
            event["flowIds"].is_array() && event["flowIds"] == kernel["terminatingFlowIds"]
        });
        assert_eq!(wide(&track(launch.unwrap())["thread"]["tid"]), 701);
    }
    assert_eq!(
        events()
            .filter(|event| event["categories"][0] == "untimed_kernel")
            .count(),
        2
    );
    let values = |name| {
        let on_track = events()
            .filter(|event| event["type"] == "TYPE_COUNTER" && track(event)["name"] == name);
        on_track
            .map(|event| event["doubleCounterValue"].as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(values("queue 1 SQ_WAVES"), [32.0, 8.0]);
    assert_eq!(values("GPU 0 GRBM_COUNT"), [1.7e9]);
    assert_eq!(values("GPU 0 power (W)"), [212.5]);
}

#[test]
fn rocpd_has_the_views_that_scripts_query() {
    let out = export(&fixture("hsatop"), "rocpd", &[]);
    assert!(
        out.warnings.contains("2 dispatches have no GPU times"),
        "{}",
        out.warnings
    );
    let one = |query| sqlite(&out.path, query).remove(0);
    assert_eq!(
        one("SELECT value FROM rocpd_metadata WHERE tag = 'schema_version'"),
        json!({"value": "3.0.0"})
    );
    assert_eq!(
        one("SELECT total_calls, total_duration FROM top_kernels"),
        json!({"total_calls": 1, "total_duration": 7.0})
    );
    assert_eq!(
        one("SELECT name, duration, tid FROM regions"),
        json!({"name": "hsa_signal_store_screlease", "duration": 300, "tid": 701})
    );
    assert_eq!(
        one("SELECT name, size, src_agent_type, dst_device FROM memory_copies"),
        json!({"name": "MEMORY_COPY_HOST_TO_DEVICE", "size": 8192, "src_agent_type": "CPU", "dst_device": "gfx90a"})
    );
    assert_eq!(
        one("SELECT kernel_name, counter_name, grid_size FROM counters_collection WHERE value = 8"),
        json!({"kernel_name": "inner", "counter_name": "SQ_WAVES", "grid_size": 2048})
    );
    assert_eq!(
        one("SELECT count(*) AS n FROM hsatop_untimed_dispatch"),
        json!({"n": 2})
    );
    let violations = sqlite(&out.path, "PRAGMA foreign_key_check");
    assert!(violations.is_empty(), "{violations:?}");
    assert_eq!(
        one(
            "SELECT count(*) AS n FROM sqlite_schema, pragma_foreign_key_list(name) WHERE type = 'table'"
        ),
        json!({"n": 59})
    );
    let agent = one("SELECT absolute_index, extdata FROM rocpd_info_agent WHERE name = 'gfx90a'");
    let described: Value = agent["extdata"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        json!([described["name"], described["type"], described["node_id"]]),
        json!(["gfx90a", 2, agent["absolute_index"]])
    );
    // AMD's converters demand each of these fields, and have `gpu_index` beside them.
    assert_eq!(described.as_object().unwrap().len(), 58 + 1);
    for view in sqlite(
        &out.path,
        "SELECT name FROM sqlite_schema WHERE type = 'view'",
    ) {
        let name = view["name"].as_str().unwrap();
        let is_unused = name.contains("sample") && name != "regions_and_samples"
            || ["rocpd_track", "hip_api_summary", "marker_summary"].contains(&name);
        assert_eq!(
            sqlite(&out.path, &format!("SELECT * FROM {name}")).is_empty(),
            is_unused,
            "{name}"
        );
    }
}

#[test]
fn csv_files_have_the_columns_of_rocprofv3() {
    let out = export(&fixture("hsatop"), "rocprofv3-csv", &[]);
    let sheet = |name| fs::read_to_string(format!("{}/700_{name}.csv", out.path)).unwrap();
    assert!(sheet("kernel_trace").starts_with(
        r#""Kind","Agent_Id","Queue_Id","Stream_Id","Thread_Id","Dispatch_Id","Kernel_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp","LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count","SGPR_Count","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z","Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 2",1,0,701,1,1,"inner",1,5000000003000,5000000004001,512,16,32,4,48,256,1,1,1024,2,1
"#
    ));
    assert!(sheet("kernel_trace").contains(r#","'=cmd|"#));
    assert!(sheet("kernel_stats").contains("\n\"inner\",2,2001,1000.500000,"));
    assert!(
        sheet("hsa_api_trace")
            .contains("\n\"HSA_CORE_API\",\"hsa_signal_store_screlease\",700,701,1,")
    );
    assert!(
        sheet("memory_copy_trace")
            .contains("\"MEMORY_COPY_HOST_TO_DEVICE\",0,\"Agent 0\",\"Agent 2\",")
    );
    assert_eq!(sheet("untimed_dispatches").lines().count(), 3);
    let counters = duckdb(&format!(
        "SELECT Dispatch_Id, Counter_Value FROM '{}/700_counter_collection.csv'",
        out.path
    ));
    assert_eq!(
        counters,
        [
            json!({"Dispatch_Id": 2, "Counter_Value": 32}),
            json!({"Dispatch_Id": 4, "Counter_Value": 8})
        ]
    );
}

/// Five steps, each with seven kernels, two ranges and a mark.
fn training() -> (Machine, e2e::Recording) {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("hip_api");
    app.step("roctx libroctx64.so.4");
    let recorder = e2e::Recorder::attach(&machine, &app, &["--calls", "hip*"]);
    app.step("train n=5");
    (machine, recorder.stop())
}

#[test]
fn in_perfetto_each_kernel_is_on_its_stream_with_an_arrow_from_within_its_hip_call() {
    let (_machine, recording) = training();
    let packets = perfetto(&export(&recording.path, "perfetto", &[]).path);
    let mut events = Vec::from_iter(packets.iter().filter(|it| it["trackEvent"].is_object()));
    events.sort_by_key(|packet| wide(&packet["timestamp"]));
    let (mut open, mut launches) = (BTreeMap::<u64, Vec<&str>>::new(), Vec::new());
    for event in events.iter().map(|packet| &packet["trackEvent"]) {
        let open = open.entry(wide(&event["trackUuid"])).or_default();
        if event["flowIds"].is_array() {
            launches.push((&event["flowIds"], open.join(" ")));
        }
        match event["type"].as_str() {
            Some("TYPE_SLICE_BEGIN") => open.push(event["categories"][0].as_str().unwrap()),
            Some("TYPE_SLICE_END") => drop(open.pop().expect("a slice is open")),
            _ => {}
        }
    }
    let mut within = BTreeMap::<_, u64>::new();
    let events = events.iter().map(|packet| &packet["trackEvent"]);
    for kernel in events.filter(|event| event["categories"][0] == "kernel") {
        let mut tracks = packets.iter().map(|packet| &packet["trackDescriptor"]);
        let track = tracks.find(|track| track["uuid"] == kernel["trackUuid"]);
        assert!(
            track.unwrap()["name"]
                .to_string()
                .contains("GPU 0 stream 1")
        );
        let launch = (launches.iter()).find(|it| *it.0 == kernel["terminatingFlowIds"]);
        *within.entry(&launch.unwrap().1).or_default() += 1;
    }
    assert_eq!(
        json!(within),
        json!({"hip": 20, "range hip": 5, "range range hip": 10})
    );
}

#[test]
fn rocprofv3_s_formats_link_each_kernel_to_its_hip_call_and_have_streams_and_markers() {
    let (_machine, recording) = training();
    let launches = [json!({"name": "hipLaunchKernel", "stream": 1, "n": 35})];
    let markers = ["forward", "loss", "step"].map(|name| json!({"name": name, "n": 5}));

    let out = export(&recording.path, "rocprofv3-csv", &[]);
    let sheet = |name| format!("'{}/*_{name}_trace.csv'", out.path);
    let (kernels, calls, marks) = (sheet("kernel"), sheet("hip_api"), sheet("marker_api"));
    let query = format!(
        "SELECT Function AS name, Stream_Id AS stream, count(*) AS n FROM {kernels} \
         JOIN {calls} USING (Correlation_Id, Thread_Id) GROUP BY ALL"
    );
    assert_eq!(duckdb(&query), launches);
    let query =
        format!("SELECT Function AS name, count(*) AS n FROM {marks} GROUP BY 1 ORDER BY 1");
    assert_eq!(duckdb(&query), markers);

    let out = export(&recording.path, "rocprofv3-json", &[]);
    let document: Value = fs::read_to_string(&out.path).unwrap().parse().unwrap();
    let tool = &document["rocprofiler-sdk-tool"][0];
    let records = |kind| tool["buffer_records"][kind].as_array().unwrap().iter();
    for kernel in records("kernel_dispatch") {
        let call = records("hip_api").find(|it| it["correlation_id"] == kernel["correlation_id"]);
        let [kind, operation] = ["kind", "operation"].map(|it| number(&call.unwrap()[it]) as usize);
        let function = &tool["strings"]["buffer_records"][kind]["operations"][operation];
        assert_eq!(
            json!([function, kernel["stream_id"]["handle"]]),
            json!(["hipLaunchKernel", 1])
        );
    }
    let messages = tool["strings"]["marker_api"].as_array().unwrap();
    let keys = records("marker_api").map(|it| &it["correlation_id"]["internal"]);
    assert!(messages.len() == 15 && keys.eq(messages.iter().map(|it| &it["key"])));

    let out = export(&recording.path, "rocpd", &[]);
    let query = "SELECT r.name, k.stream_id AS stream, count(*) AS n FROM kernels k \
        JOIN regions r ON r.corr_id = k.corr_id AND r.category LIKE 'HIP%' GROUP BY 1, 2";
    assert_eq!(sqlite(&out.path, query), launches);
    let query = "SELECT name, calls AS n FROM marker_summary ORDER BY 1";
    assert_eq!(sqlite(&out.path, query), markers);
    let query =
        "SELECT count(*) AS n FROM kernels WHERE region = 'forward' AND stream = 'Stream 1'";
    assert_eq!(sqlite(&out.path, query), [json!({"n": 10})]);
}

#[test]
fn parquet_carries_the_host_the_wall_clock_and_the_counters() {
    let out = export(&fixture("hsatop"), "parquet", &[]);
    let query = format!(
        "SELECT host, rank, epoch(min(realtime))::BIGINT AS since, sum((details->>'$.counters.SQ_WAVES')::DOUBLE) AS waves
         FROM read_parquet('{}') WHERE pid = 700 GROUP BY ALL",
        out.path
    );
    assert_eq!(
        duckdb(&query),
        [json!({"host": "node1", "rank": 3, "since": 1_800_000_000, "waves": 40.0})]
    );
}

#[test]
fn an_export_replaces_nothing_unasked_and_never_its_recording() {
    let out = export(&fixture("hsatop"), "jsonl", &[]);
    let copy = format!("{}.hsatop", out.path);
    fs::copy(fixture("hsatop"), &copy).unwrap();
    let attempt = |to: &str, more: &[&str]| {
        e2e::hsatop(["export", &copy, "--format", "chrome", "-o", to])
            .args(more)
            .run()
    };
    let before = fs::read(&out.path).unwrap();
    assert!(attempt(&out.path, &[]).stderr.contains("--force"));
    assert_eq!(fs::read(&out.path).unwrap(), before);
    assert!(
        attempt(&copy, &["--force"])
            .stderr
            .contains("the recording itself")
    );
    attempt(&out.path, &["--force"]).success();
}

#[test]
fn a_full_disk_is_named_once() {
    for format in ["chrome", "perfetto", "parquet", "jsonl", "rocprofv3-json"] {
        let mut hsatop = e2e::hsatop(["export", &fixture("hsatop"), "--format", format]);
        let failed = hsatop.args(["-o", "/dev/full"]).run();
        assert_eq!(failed.code(), Some(1));
        let causes = failed.stderr.matches("No space left").count();
        assert_eq!(causes, 1, "{}", failed.stderr);
    }
}

#[test]
fn extract_gives_back_the_code_object_that_was_loaded() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let (file, directory, program) = (
        machine.file("run"),
        machine.file("objects"),
        machine.program("hsa_basic"),
    );
    let mut command = machine.hsatop(["record", "-o", &file, "--attach", "--code-objects", "--"]);
    command.arg(&program).arg("single n=1").run().success();
    let listing = e2e::hsatop(["extract", &file, "-o", &directory])
        .run()
        .success()
        .stdout;
    let line = listing
        .lines()
        .find(|line| line.contains("basic.gfx90a.hsaco"))
        .unwrap();
    let extracted = fs::read(line.split('\t').next().unwrap()).unwrap();
    assert!(extracted == fs::read(program.with_file_name("basic.gfx90a.hsaco")).unwrap());
}
