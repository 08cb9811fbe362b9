//! Types each line of the user pages' `sh` blocks into the demo's shell, as a reader would.
//!
//! A line must end with status 0, unless it is listed here. A TUI is left with `q`.
#![cfg(test)]

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{fs, thread};

use e2e::{Launch, Terminal, repository};

const WALK_THROUGH: &str = "docs/walkthrough.md";
const MAX_ATTEMPTS: usize = 3;

/// The lines that are not typed, as they build, install or need a cluster.
const NOT_RUN: &[&str] = &[
    "cargo xtask ",
    "cargo install ",
    "HSATOP_TOOLS=$PWD/.cache cargo install ",
    "sudo install ",
    "sudo apt install ",
    "sudo dnf install ",
    "sudo tar -xf ",
    "tar -tf ",
    "sudo systemctl ",
    "journalctl ",
    "sbatch ",
    "pods=$(kubectl ",
];

/// The lines that end with status 1, and what they then say. Wrong usage would give
/// 2. The shell has no ssh, Slurm or kubectl, so it reaches no other host.
const FAILING: &[(&str, &str)] = &[
    ("hsatop diagnose --slurm-job ", "squeue"),
    ("hsatop record --slurm-job ", "squeue"),
    ("hsatop diagnose --hosts 'node[01-64]'", "ssh"),
    ("hsatop diagnose --hosts \"$pods\" ", "kubectl"),
    (
        "sudo hsatop report /var/lib/hsatop/flight.hsatop ",
        "No such file",
    ),
    (
        "sudo hsatop record -o night.hsatop ",
        "hipErrorIllegalAddress",
    ),
];

/// The lines that end with status 1 if the machine is too busy. Other tests hold their verdicts.
const JUDGING: &[&str] = &["sudo hsatop doctor --self-test "];

/// In place of what the shell lacks.
const STAND_INS: &[&str] = &[
    "pods=first,second",
    "curl() { no_proxy='*' python -c 'import sys, urllib.request as web; \
     print(web.urlopen(sys.argv[-1]).read().decode())' \"$@\"; }",
];

/// What a page takes to be running already.
const JOBS: &[(&str, &str)] = &[("README.md", "python train.py &")];

/// A page, a line of it, the keys to press, and phrases that both the page and the
/// real output must have.
#[rustfmt::skip]
const OUTPUTS: &[(&str, &str, &[&str], &[&str])] = &[
    (WALK_THROUGH, "sudo hsatop", &[], &["PID GPU USER BUSY PKT/s", "0 root"]),
    (WALK_THROUGH, "sudo hsatop", &["a", "3"], &["It is host-bound", "ms (median; p99", "LATELY"]),
    (WALK_THROUGH, "sudo hsatop", &["F"], &["train.py:15 in forward", "train.py:35 in <module>"]),
    (WALK_THROUGH, "hsatop report ", &[], &[
        "was still running when the recording ended. It is host-bound",
        "WENT TO SHARE TOTAL GAIN WHEN",
        "idle: the host had not launched the next kernel",
        "at train.py:10 in next_batch. Shorten that, or move it to another thread.",
    ]),
    (WALK_THROUGH, "hsatop diff ", &[], &["a step takes", "WENT TO A B"]),
    ("docs/install.md", "sudo hsatop doctor ", &[], &["ok test detaching the workload runs on"]),
    ("docs/tasks/slow.md", "hsatop diff ", &[], &["ADDED COUNT A COUNT B", "flash_attention"]),
    ("docs/tasks/launch-bound.md", "hsatop report ", &[], &["nothing submitted", "Largest gaps"]),
    ("docs/tasks/hung.md", "sudo hsatop diagnose", &[], &["ring_all_reduce<8>(work) is still running"]),
    ("docs/tasks/hung.md", "sudo hsatop stacks ", &[], &["/hang.py:9 in average_gradients"]),
    ("docs/tasks/hung-job.md", "hsatop diagnose", &[], &["Rank 1 has not entered all-reduce 4"]),
    ("docs/tasks/fault.md", "hsatop report ", &[], &[
        "in model::embedding_lookup(work)", "launched at crash.py:9 in step", "crash.py:15 in <module>",
    ]),
    ("docs/tasks/leak.md", "sudo hsatop", &["5"], &["UNTRACED", "serve.py:7 in grow_cache"]),
    ("docs/tasks/line.md", "hsatop report ", &[], &["train.py:15 in forward", "ON GPU RANGE"]),
    ("docs/tasks/kernel.md", "hsatop report ", &[], &["What limits each kernel"]),
    ("docs/tasks/kernel.md", "hsatop annotate samples.hsatop ", &[], &["limited by waiting for memory"]),
];

fn user_pages() -> Vec<String> {
    let mut pages = vec!["README.md".to_owned()];
    for folder in ["docs", "docs/tasks"] {
        let files = fs::read_dir(repository().join(folder)).unwrap();
        let names = files.map(|it| it.unwrap().file_name().into_string().unwrap());
        pages.extend((names.filter(|it| it.ends_with(".md"))).map(|it| format!("{folder}/{it}")));
    }
    pages
}

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(repository().join(page)).unwrap()
}

/// Without their comments.
fn commands(page: &str) -> Vec<String> {
    let mut commands = Vec::new();
    for block in read(page).split("```").skip(1).step_by(2) {
        let (language, lines) = block.split_once('\n').unwrap();
        match language {
            "sh" => commands.extend(lines.lines().filter(|it| !it.is_empty()).map(|line| {
                let command = line.split_once(" # ").map_or(line, |it| it.0);
                command.trim_end().to_owned()
            })),
            "text" | "yaml" => {}
            _ => panic!("{page} has a block of {language:?}, in which a command could hide"),
        }
    }
    commands
}

/// A pattern that ends in a space stands for each line that starts with it.
fn is_like(command: &str, pattern: &str) -> bool {
    command == pattern || pattern.ends_with(' ') && command.starts_with(pattern)
}

fn is_typed(command: &str) -> bool {
    !NOT_RUN.iter().any(|pattern| is_like(command, pattern))
}

/// Whatever the wrapping of lines and the width of columns.
fn has_phrase(text: &str, phrase: &str) -> bool {
    Vec::from_iter(text.split_whitespace())
        .join(" ")
        .contains(phrase)
}

struct Shell {
    terminal: Terminal,
    /// The prompt has this number, and the status of the last line.
    lines_typed: usize,
}

impl Shell {
    /// In a network of its own, where the manual's port is free.
    fn open() -> Self {
        let mut demo = Command::new(env!("CARGO_BIN_EXE_rig"));
        demo.args(["demo", "--shell"])
            .env("HSATOP_BIN", e2e::hsatop_path());
        let with_loopback = r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$@""#;
        let demo = demo.under(&["unshare", "--net", "sh", "-c", with_loopback, "sh"]);
        let terminal = Terminal::open(&demo, 100, 40);
        terminal.wait_for("demo$");
        let mut shell = Self {
            terminal,
            lines_typed: 0,
        };
        for line in ["PS1='<$((++n)):$?> '"].iter().chain(STAND_INS) {
            shell.enter(line);
            shell.await_status();
        }
        shell
    }

    fn enter(&mut self, line: &str) {
        self.terminal.type_text(line);
        self.terminal.press(&["Enter"]);
        self.lines_typed += 1;
    }

    /// All that has been printed since the last line was typed.
    fn output(&self) -> String {
        let all = self.terminal.tmux(&["capture-pane", "-p", "-J", "-S", "-"]);
        let prompt = format!("<{}:", self.lines_typed - 1);
        all[all.find(&prompt).unwrap_or(0)..].to_owned()
    }

    fn status(&self) -> Option<i32> {
        let output = self.output();
        let (_, rest) = output.split_once(&format!("<{}:", self.lines_typed))?;
        rest.split_once('>')?.0.parse().ok()
    }

    fn await_status(&self) -> i32 {
        self.terminal
            .wait_until("its prompt", |_| self.status().is_some());
        self.status().unwrap()
    }

    fn is_in_tui(&self) -> bool {
        self.terminal.variable("alternate_on") == "1"
    }

    /// An error is a phrase that a command did not print. All else that goes wrong panics.
    fn run(&mut self, page: &str, command: &str) -> Result<(), String> {
        let failure = FAILING.iter().find(|it| is_like(command, it.0));
        let outputs = OUTPUTS
            .iter()
            .filter(|it| it.0 == page && is_like(command, it.1));
        self.enter(command);
        self.terminal.wait_until("a TUI or its prompt", |_| {
            self.is_in_tui() || self.status().is_some()
        });
        if self.is_in_tui() {
            self.terminal.wait_for("q quit");
            for (.., keys, phrases) in outputs {
                keys.iter().for_each(|key| self.terminal.press(&[key]));
                let has_all = |screen: &str| phrases.iter().all(|it| has_phrase(screen, it));
                self.terminal.wait_until(&format!("{phrases:?}"), has_all);
            }
            self.terminal.press(&["q"]);
        } else {
            let output = self.output();
            for phrase in outputs.flat_map(|it| it.3).chain(failure.map(|it| &it.1)) {
                if !has_phrase(&output, phrase) {
                    return Err(format!("{page}: no {phrase:?} in\n{output}"));
                }
            }
        }
        let (status, expected) = (self.await_status(), i32::from(failure.is_some()));
        let is_verdict = status == 1 && JUDGING.iter().any(|it| is_like(command, it));
        assert!(
            status == expected || is_verdict,
            "{page}:\n{}",
            self.output()
        );
        if command.split(' ').any(|word| word == "&") {
            let has_started =
                |output: String| output.contains("running") || output.contains("serving");
            self.terminal
                .wait_until("the job's start", |_| has_started(self.output()));
        }
        Ok(())
    }
}

/// A recording of a few seconds can lack its evidence if the machine stalled meanwhile.
fn follow(page: &str) {
    let mut attempts = (0..MAX_ATTEMPTS).map(|_| try_to_follow(page));
    let has_passed = attempts.any(|it| it.inspect_err(|error| eprintln!("{error}")).is_ok());
    assert!(has_passed, "{page} shows what its commands do not print");
}

fn try_to_follow(page: &str) -> Result<(), String> {
    let mut commands = commands(page);
    commands.retain(|it| is_typed(it));
    if commands.is_empty() {
        return Ok(());
    }
    let mut shell = Shell::open();
    let jobs = JOBS.iter().filter(|it| it.0 == page).map(|it| it.1);
    let mut lines = jobs.chain(commands.iter().map(String::as_str));
    let outcome = lines.try_for_each(|command| shell.run(page, command));
    shell.enter("exit 0");
    assert_eq!(shell.terminal.wait_for_exit(), 0);
    outcome
}

#[test]
fn the_walk_through_gives_what_it_shows() {
    assert_eq!(commands(WALK_THROUGH)[0], "cargo xtask demo --shell");
    follow(WALK_THROUGH);
}

#[test]
fn the_commands_of_every_other_page_work() {
    let mut pages = user_pages();
    pages.retain(|page| page != WALK_THROUGH);
    // The last is taken first, and RCCL is slow to start.
    pages.sort_by_key(|page| page.ends_with("hung-job.md"));
    let pages = Mutex::new(pages);
    let next = || pages.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| std::iter::from_fn(next).for_each(|page| follow(&page)));
        }
    });
}

#[test]
fn all_that_is_listed_here_is_in_the_manual() {
    let all: Vec<_> = user_pages()
        .iter()
        .flat_map(|page| commands(page))
        .collect();
    for pattern in NOT_RUN
        .iter()
        .chain(JUDGING)
        .chain(FAILING.iter().map(|it| &it.0))
    {
        assert!(
            all.iter().any(|it| is_like(it, pattern)),
            "no line is like {pattern:?}"
        );
    }
    for (page, pattern, _, phrases) in OUTPUTS {
        let has_line = commands(page).iter().any(|it| is_like(it, pattern));
        assert!(has_line, "no line of {page} is like {pattern:?}");
        for phrase in *phrases {
            assert!(has_phrase(&read(page), phrase), "{page} lacks {phrase:?}");
        }
    }
}
