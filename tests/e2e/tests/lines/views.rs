//! GPU time by line: in `report`, `diff`, the TUI and the exports of stacks.

use e2e::Terminal;

use super::*;

/// The two lines of `three_to_one` have half of its GPU time each.
fn record(machine: &Machine, job: &mut Process, steps: &[&str]) -> Recording {
    let recorder = Recorder::attach(machine, job, &UNSAMPLED);
    steps.iter().for_each(|step| drop(job.step(step)));
    recorder.stop()
}

fn run(arguments: &[&str]) -> String {
    e2e::hsatop(arguments).run().success().stdout
}

/// The file's name chooses the format.
fn export(machine: &Machine, recording: &Recording, name: &str, options: &[&str]) -> String {
    let file = machine.file(name);
    run(&[&["export", &recording.path, "-o", &file], options].concat());
    file
}

fn folded(machine: &Machine, recording: &Recording, weight: &str) -> Vec<(String, u64)> {
    let file = export(
        machine,
        recording,
        &format!("{weight}.folded"),
        &["--weight", weight],
    );
    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.lines().map(|it| it.rsplit_once(' ').unwrap());
    lines
        .map(|(stack, weight)| (stack.to_owned(), weight.parse().unwrap()))
        .collect()
}

fn weight_through(stacks: &[(String, u64)], frame: &str) -> u64 {
    stacks
        .iter()
        .filter(|it| it.0.contains(frame))
        .map(|it| it.1)
        .sum()
}

fn row<'a>(text: &'a str, words: &str) -> &'a str {
    let row = text.lines().rfind(|it| it.contains(words));
    row.unwrap_or_else(|| panic!("{words:?} is not in {text}"))
}

#[test]
fn folded_stacks_and_pprof_have_the_total_of_report() {
    let machine = machine();
    let mut job = job(&machine).ready();
    let recording = record(&machine, &mut job, &["three_to_one 100", "grow", "hostile"]);
    let report = recording.report(job.pid());
    let total: u64 = items(&report["kernels"])
        .iter()
        .map(|it| number(&it["total_ns"]))
        .sum();

    let stacks = folded(&machine, &recording, "gpu");
    assert_eq!(
        (stacks.len(), weight_through(&stacks, "")),
        (3, total),
        "{stacks:?}"
    );
    let [often, seldom] =
        ["often", "seldom"].map(|it| weight_through(&stacks, &line(it, "three_to_one")));
    assert!(
        often.abs_diff(300_000) < 6000 && seldom.abs_diff(300_000) < 6000,
        "{stacks:?}"
    );
    assert!(stacks.iter().all(|it| !it.0.contains(char::is_control)));
    let held = folded(&machine, &recording, "memory");
    assert!(
        weight_through(&held, &line("leaks", "grow")) >= 1 << 20,
        "{held:?}"
    );
    assert_eq!(
        weight_through(&folded(&machine, &recording, "idle"), ""),
        report["gpu_time"]["starved_ns"]
    );

    let tools = ".cache/pprof/usr/lib/go-1.19/pkg/tool/linux_amd64";
    let top = Command::new(repository().join(tools).join("pprof"))
        .args(["-top", "-lines", "-cum", "-unit=ns", "-symbolize=none"])
        .arg(export(&machine, &recording, "gpu.pprof", &[]))
        .run()
        .success()
        .stdout;
    assert_says(&top, &format!("100% of {total}ns total"));
    assert_says(
        row(&top, &e2e::line_with(JOB, "# often")),
        &format!(" {often}ns "),
    );
}

/// Types into the search box and clicks a box, as a user would, and leaves what it then sees.
const USER: &str = r#"<script>
const named = (words) => [...document.querySelectorAll(".box")].find((it) => it.textContent.includes(words));
const width = (words) => named(words).getBoundingClientRect().width / named("all").getBoundingClientRect().width;
const click = (words) => named(words).dispatchEvent(new MouseEvent("click"));
const input = document.getElementById("search");
input.value = "THREE_TO_ONE";
input.dispatchEvent(new Event("input"));
const seen = { matched: document.getElementById("matched").textContent, found: document.querySelectorAll(".found").length };
seen.before = width("OFTEN");
click("OFTEN");
seen.zoomed = [width("OFTEN"), width("SELDOM")];
click("all");
seen.after = width("OFTEN");
seen.hostile = named("documentElement").querySelector("desc").textContent;
seen.scripts = document.querySelectorAll("script").length;
document.documentElement.replaceChildren(`SEEN${JSON.stringify(seen)}SEEN`);
</script></svg>"#;

#[test]
fn the_flame_graph_zooms_and_searches_in_chromium_and_names_stay_text() {
    let machine = machine();
    let mut job = job(&machine).ready();
    // 3 ms, and 1 ms.
    let recording = record(&machine, &mut job, &["three_to_one 500", "hostile"]);
    let file = export(&machine, &recording, "flame.svg", &[]);
    let svg = std::fs::read_to_string(&file).unwrap();
    let total = &recording.report(job.pid())["kernels"][0]["total_ns"];
    assert_says(&svg, &format!(r#"data-total="{total}""#));

    let user = USER
        .replace("OFTEN", &line("often", "three_to_one"))
        .replace("SELDOM", &line("seldom", "three_to_one"));
    std::fs::write(
        &file,
        svg.trim_end().strip_suffix("</svg>").unwrap().to_owned() + &user,
    )
    .unwrap();
    // It has no network. Its sandbox does not start as root.
    let root = repository().join(".cache/chromium").canonicalize();
    let page = Command::new("unshare")
        .in_root(Some(&root.expect("run `cargo xtask setup`")))
        .args([
            "--net",
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--no-first-run",
            "--dump-dom",
        ])
        .arg(format!("--user-data-dir={}", machine.file("chromium")))
        .arg(format!("file://{file}"))
        .env("HOME", machine.file("home"))
        .run()
        .success()
        .stdout;
    let seen: Value = page
        .split("SEEN")
        .nth(1)
        .and_then(|it| it.parse().ok())
        .unwrap_or_else(|| panic!("{page}"));
    let is_near = |share: &Value, expected: f64| (share.as_f64().unwrap() - expected).abs() < 0.02;
    assert!(
        is_near(&seen["before"], 0.375) && is_near(&seen["after"], 0.375),
        "{seen}"
    );
    assert!(
        is_near(&seen["zoomed"][0], 1.0) && seen["zoomed"][1] == 0,
        "{seen}"
    );
    assert_eq!(seen["found"], 2);
    assert_says(seen["matched"].as_str().unwrap(), "Matched: 75.");
    assert_says(
        seen["hostile"].as_str().unwrap(),
        "script&gt;document.documentElement.id='run'",
    );
    assert_eq!(seen["scripts"], 2, "the graph's own and the user's");
}

#[test]
fn report_diff_and_the_tui_give_the_time_of_each_line() {
    let machine = machine();
    let mut job = job(&machine).ready();
    let before = record(&machine, &mut job, &["three_to_one 100"]);
    let after = record(&machine, &mut job, &["three_to_one 100", "hostile"]);
    let helper = line("launches", "layer");

    let report = run(&["report", &after.path, "--by", "site"]);
    println!("{report}");
    assert_says(row(&report, &helper), " 400 ");
    assert!(!report.contains('\x1b'));

    let diff = run(&["diff", &before.path, &after.path, "--by", "site", "--json"]);
    let groups = &diff.parse::<Value>().unwrap()["groups"];
    assert!(
        number(&groups[0]["added_ns"]).abs_diff(1_000_000) < 1000,
        "{groups}"
    );
    assert_eq!(
        (&groups[1]["name"], &groups[1]["b"]["count"]),
        (&json!(helper), &json!(400))
    );
    let diff = run(&["diff", &before.path, &after.path, "--by", "site"]);
    println!("{diff}");
    assert_says(row(&diff, &helper), " 400 ");

    let refusal = e2e::hsatop(["report", &after.path, "--by", "range"]).run();
    assert_eq!(refusal.code(), Some(1));
    assert_says(&refusal.stderr, "a job that opens roctx ranges");

    let terminal = Terminal::open(&e2e::hsatop(["replay", "--end", &after.path]), 160, 30);
    terminal.wait_for("Flame");
    terminal.press(&["F"]);
    let often = format!("▏{}", e2e::line_with(JOB, "# often"));
    println!("{}", terminal.wait_for(&often));
    // The first line is the other one.
    terminal.press(&["Down"]);
    terminal.wait_until("the zoom", |it| {
        it.contains("the chosen line") && !it.contains(&often)
    });
    terminal.press(&["Home"]);
    terminal.wait_for(&often);
}
