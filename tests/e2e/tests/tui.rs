//! The TUI in tmux, on real workloads.

use std::fs;
use std::process::Command;

use e2e::{Launch, Machine, Process, Rocm, Terminal, wait_for, wait_until};

/// The end of the name of the kernel that `hang` never finishes.
const HUNG_KERNEL: &str = "128>(work)";

fn machine_with(workload: &str) -> (Machine, Process) {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start(workload);
    app.step("open");
    (machine, app)
}

fn watching(machine: &Machine, app: &Process) -> Command {
    let mut hsatop = machine.hsatop(["-d", "0.2", "-p", &app.pid_text()]);
    hsatop.current_dir(machine.file(""));
    hsatop
}

fn open(machine: &Machine, app: &Process) -> Terminal {
    let terminal = Terminal::open(&watching(machine, app), 80, 24);
    terminal.wait_for("a attach");
    terminal
}

/// Waits for a line that has all these words, each whole.
#[track_caller]
fn wait_for_row(terminal: &Terminal, words: &[&str]) {
    let has_all = |line: &str| {
        words
            .iter()
            .all(|word| line.split(' ').any(|found| found == *word))
    };
    terminal.wait_until(&format!("a row with {words:?}"), |screen| {
        screen.lines().any(has_all)
    });
}

fn saved_file(machine: &Machine, is_text: bool) -> String {
    wait_for("the saved file", || {
        let mut names = fs::read_dir(machine.file(""))
            .ok()?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.find(|name| name.starts_with("hsatop-") && name.ends_with(".txt") == is_text)
    })
}

#[test]
fn one_key_attaches_and_others_pause_save_and_detach() {
    let (machine, mut app) = machine_with("hip_basic");
    let terminal = open(&machine, &app);
    terminal.press(&["a"]);
    terminal.wait_for("●");
    app.step("single n=300 ns=20000 kernel=2 sync=1");
    terminal.press(&["3"]);
    wait_for_row(&terminal, &["100%", "300"]);
    terminal.press(&["Enter"]);
    terminal.wait_for("void blas::gemm<float, 128>(work)");
    terminal.press(&["Escape", "1", "p"]);
    terminal.wait_for("○");
    terminal.press(&["p"]);
    terminal.wait_for("●");

    terminal.press(&["s"]);
    let recording = saved_file(&machine, false);
    terminal.wait_for(&recording);
    let report = e2e::hsatop(["report", "--json", &machine.file(&recording)])
        .run()
        .json();
    assert_eq!(report["processes"][0]["dispatches"], 300);

    terminal.press(&["d"]);
    terminal.wait_until("the detach", |screen| !screen.contains('●'));
    terminal.press(&["q"]);
    assert_eq!(terminal.wait_for_exit(), 0);
    app.step("single n=10");
    app.finish().success();
}

#[test]
fn a_hang_from_before_is_on_the_first_screen_and_one_key_saves_its_evidence() {
    let (machine, mut app) = machine_with("hsa_basic");
    app.step("hang behind=32 wait=0");
    let terminal = open(&machine, &app);
    terminal.wait_for("stalled");
    terminal.press(&["f", "Enter"]);
    wait_for_row(&terminal, &["33", HUNG_KERNEL]);
    terminal.press(&["w"]);
    terminal.wait_for("Wrote hsatop-");
    let text = fs::read_to_string(machine.file(&saved_file(&machine, true))).unwrap();
    for part in ["stalled", "READ  WRITE", HUNG_KERNEL, "Threads"] {
        assert!(text.contains(part), "no {part} in\n{text}");
    }
}

#[test]
fn the_call_log_shows_arguments_once_asked_for() {
    let (machine, mut app) = machine_with("hsa_basic");
    let terminal = open(&machine, &app);
    terminal.resize(160, 40);
    terminal.press(&["6", "l"]);
    app.send("single n=-1 every=20000000");
    terminal.wait_for("LOGGING");
    terminal.wait_for("hsa_signal_store_screlease(signal=0x");
}

/// hsatop as a job of an interactive shell, and its pid.
fn in_a_shell(machine: &Machine, app: &Process) -> (Terminal, i32) {
    let mut shell = Command::new("bash");
    shell.args(["--norc", "--noediting"]).envs(machine.roots());
    shell
        .env("HSATOP", e2e::hsatop_path())
        .env("HISTFILE", "/dev/null");
    let terminal = Terminal::open(&shell, 80, 24);
    terminal.type_text(&format!("echo; stty -g; $HSATOP -p {}\n", app.pid()));
    terminal.wait_for("a attach");
    let children = fs::read_to_string(format!(
        "/proc/{0}/task/{0}/children",
        terminal.variable("pane_pid")
    ));
    let pid = children.expect("the shell lives").trim().parse();
    (terminal, pid.expect("the shell has one child"))
}

fn kill(signal: &str, pid: i32) {
    Command::new("sh")
        .args(["-c", &format!("kill -s {signal} {pid}")])
        .run()
        .success();
}

/// `Z` for a process that is gone.
fn state(pid: i32) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ")
        .and_then(|(_, rest)| rest.chars().next())
        .unwrap_or('Z')
}

#[track_caller]
fn assert_restored(terminal: &Terminal) {
    wait_until("the normal screen, the cursor and no mouse reports", || {
        ["alternate_on", "cursor_flag", "mouse_any_flag"].map(|name| terminal.variable(name))
            == ["0", "1", "0"]
    });
}

#[test]
fn the_terminal_is_restored_however_hsatop_ends() {
    let (machine, app) = machine_with("hsa_basic");
    for way in ["q", "C-c", "TERM", "HUP", "INT"] {
        let (terminal, pid) = in_a_shell(&machine, &app);
        match way {
            "q" | "C-c" => terminal.press(&[way]),
            signal => kill(signal, pid),
        }
        wait_until("hsatop to end", || state(pid) == 'Z');
        assert_restored(&terminal);
        terminal.type_text("echo status $?; stty -g; echo ended $?\n");
        let screen = terminal.wait_for("ended 0");
        assert!(screen.contains("status 0"), "{way}:\n{screen}");
        let settings: Vec<_> = screen
            .lines()
            .filter(|line| line.matches(':').count() > 20)
            .collect();
        assert_eq!(settings[0], settings[1], "{way}");
    }
}

#[test]
fn suspending_gives_the_terminal_to_the_shell_and_fg_takes_it_back() {
    let (machine, app) = machine_with("hsa_basic");
    let (terminal, pid) = in_a_shell(&machine, &app);
    for by_key in [true, false] {
        match by_key {
            true => terminal.press(&["C-z"]),
            false => kill("TSTP", pid),
        }
        wait_until("hsatop to stop", || state(pid) == 'T');
        assert_restored(&terminal);
        terminal.type_text("fg\n");
        terminal.wait_for("a attach");
    }
    terminal.press(&["q"]);
    wait_until("hsatop to end", || state(pid) == 'Z');
}

#[test]
fn hsatop_ends_when_its_terminal_does() {
    let (machine, app) = machine_with("hsa_basic");
    let terminal = open(&machine, &app);
    let pid = terminal.variable("pane_pid").parse().unwrap();
    terminal.tmux(&["respawn-pane", "-k", "true"]);
    wait_until("hsatop to end", || state(pid) == 'Z');
}

#[test]
fn no_color_keeps_the_selection_visible_and_resizing_redraws() {
    let (machine, app) = machine_with("hsa_basic");
    let terminal = Terminal::open(watching(&machine, &app).env("NO_COLOR", "1"), 80, 24);
    terminal.wait_for("a attach");
    let styled = terminal.styled_screen();
    assert!(
        styled.contains("7m1Top") && !styled.contains("38;5;"),
        "{styled:?}"
    );
    terminal.resize(20, 5);
    terminal.wait_for("Too small");
    terminal.resize(200, 50);
    terminal.wait_for("╭─ Processes");
}

#[test]
fn replay_seeks_and_zooms_to_one_dispatch_without_root() {
    let (machine, mut app) = machine_with("hsa_basic");
    let file = machine.file("recording");
    let mut recorder = machine
        .hsatop(["record", "-o", &file, "--attach", "-p", &app.pid_text()])
        .start();
    recorder.wait_for_stderr("recording");
    app.step("single n=400 ns=30000 kernel=1 every=2000000 sync=1");
    recorder.interrupt().success();
    Command::new("chmod").args(["a+r", &file]).run().success();

    let terminal = Terminal::open(&e2e::hsatop(["replay", &file]).unprivileged(), 80, 24);
    terminal.wait_for("1×");
    terminal.press(&["}", "3"]);
    terminal.wait_for("paused 2×");
    wait_for_row(&terminal, &["400", "reduce(work)"]);
    terminal.press(&["^"]);
    terminal.wait_until("the start", |screen| {
        screen.contains("0 ns of") && !screen.contains("reduce")
    });
    terminal.type_text("g100%\r");
    wait_for_row(&terminal, &["400", "reduce(work)"]);
    terminal.press(&["4", "Down"]);
    terminal.type_text(&"+".repeat(9));
    terminal.wait_for("◆reduce(work)");
    terminal.press(&["q"]);
    assert_eq!(terminal.wait_for_exit(), 0);
}

#[test]
fn batch_prints_the_same_tables_as_text() {
    let (machine, mut app) = machine_with("hsa_basic");
    app.step("hang behind=2 wait=0");
    let mut batch = watching(&machine, &app).arg("--batch").start();
    let row = wait_for("the queue", || {
        Some(batch.line()).filter(|line| line.contains(HUNG_KERNEL) && line.contains('≥'))
    });
    assert_eq!(
        row.split_whitespace().skip(1).take(4).collect::<Vec<_>>(),
        ["0", "0", "3", "3"],
        "{row}"
    );
}
