//! `hsatop stacks`, and what the watch shows of a job that is not attached.

use super::*;

/// Sorted, as it gives no thread ids for a process in a container.
fn py_spy(job: &Process) -> Vec<Value> {
    let mut py_spy = Command::new(repository().join(".cache/py-spy/bin/py-spy"));
    py_spy.args([
        "dump",
        "--json",
        "--full-filenames",
        "--pid",
        &job.pid_text(),
    ]);
    // From 3.11 it qualifies names, as Python's own tracebacks do not.
    let name = |it: &Value| {
        it["name"]
            .as_str()
            .unwrap()
            .rsplit('.')
            .next()
            .map(str::to_owned)
    };
    let frame = |it: &Value| json!([it["filename"], name(it), it["line"]]);
    let stack = |it: &Value| items(&it["frames"]).iter().map(frame).collect();
    let threads = py_spy.run().json();
    sorted(items(&threads).iter().map(stack))
}

fn sorted(stacks: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut stacks = Vec::from_iter(stacks);
    stacks.sort_by_key(Value::to_string);
    stacks
}

#[test]
fn stacks_agree_with_py_spy_on_every_release() {
    let machine = machine();
    for release in RELEASES {
        let mut job = job_on(&machine, release).ready();
        job.step("park");
        // The threads may still be on their way to sleep.
        let is_asleep = |it: &Value| it["activity"].as_str().unwrap().starts_with("waiting");
        let has_python = |it: &&Value| python_frames(it) != json!([]);
        let threads = |stacks: &Value| {
            let threads = items(&stacks["processes"][0]["threads"]).iter();
            Vec::from_iter(threads.filter(has_python).cloned())
        };
        let at_rest = || stacks_when(&[&job], |it| threads(it).iter().all(is_asleep));
        let ours = |stacks: &Value| sorted(threads(stacks).iter().map(python_frames));
        let (stacks, theirs) = e2e::wait_for("a job at rest", || {
            let (before, theirs, after) = (at_rest(), py_spy(&job), at_rest());
            (ours(&before) == ours(&after)).then_some((after, theirs))
        });
        assert_eq!(ours(&stacks), theirs, "Python {release}");
        assert_eq!(theirs.len(), 10);
        let main = threads(&stacks)
            .into_iter()
            .find(|it| it["tid"] == job.pid());
        assert_eq!(python_frames(&main.unwrap())[0][1], "<module>");
        let version = stacks["processes"][0]["python"].as_str().unwrap();
        assert!(version.starts_with(release), "{version}");
    }
}

#[test]
fn equal_ranks_are_folded_and_the_odd_one_comes_first() {
    let machine = machine();
    let start = |rank: u32| job(&machine).env("RANK", rank.to_string()).start();
    let mut ranks = [0, 1, 2, 3].map(start);
    for (rank, job) in ranks.iter_mut().enumerate() {
        job.json();
        job.send(if rank == 2 { "" } else { "hang" });
    }
    let waiting = line("waits for ever", "hang");
    let stacks = stacks_when(&ranks.each_ref(), |it| {
        it["stacks"][1]["text"] == waiting && items(&it["stacks"][1]["threads"]).len() == 3
    });
    assert_eq!(stacks["stacks"][0]["threads"][0]["rank"], 2);
    let mut command = e2e::hsatop(["stacks"]);
    let text = command
        .args(ranks.iter().map(Process::pid_text))
        .run()
        .success()
        .stdout;
    println!("{text}");
    assert_says(&text, "Ranks 0-1, 3: 3 threads");
    assert_says(&text, "read (libc.so.6)");
    let mut marked = text.lines().filter(|it| it.starts_with("  > "));
    assert!(marked.any(|it| it.ends_with(&waiting)));
    for job in &ranks {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
        assert!(!maps.contains("memfd:hsatop"));
    }
}

#[test]
fn a_hang_that_is_only_watched_gives_the_line_that_waits() {
    let machine = machine();
    let mut job = job(&machine).ready();
    job.send("hang");
    let waiting = line("waits for ever", "hang");
    let process = watch(&machine, &job, &[]).process_until(job.pid(), "its line", |it| {
        finding(it, "stalled").contains(&format!("The process is at {waiting}."))
    });
    assert!(!finding(&process, "stalled").contains("launched"));
    assert!(process["python"].as_str().unwrap().starts_with("3.14."));
    let main = items(&process["threads"])
        .iter()
        .find(|it| it["tid"] == job.pid());
    assert_eq!(python_frames(main.unwrap())[0][1], "hang");
}

#[test]
fn a_job_with_too_many_threads_to_read_often_gives_the_line_that_polls() {
    let machine = machine();
    let mut jobs = [(); 4].map(|()| job(&machine).ready());
    jobs[0].step("idle_threads 1000");
    jobs[0].send("poll");
    let pids = Vec::from_iter(jobs[1..].iter().map(Process::pid_text));
    let others = Vec::from_iter(pids.iter().flat_map(|pid| ["-p", pid]));
    let said = format!("The process is at {}.", line("polls", "poll"));
    watch(&machine, &jobs[0], &others).process_until(jobs[0].pid(), "its line", |it| {
        finding(it, "stalled").contains(&said)
    });
}

#[test]
fn stacks_are_whole_with_more_libraries_than_the_soft_limit_on_open_files() {
    let machine = machine();
    let mut job = job(&machine).ready();
    job.send("hang");
    let waiting = line("waits for ever", "hang");
    let stacks = e2e::hsatop(["stacks", "--json", &job.pid_text()]);
    e2e::wait_until("both kinds of frame", || {
        let stack = &stacks.under(&["prlimit", "--nofile=20:"]).run().json()["stacks"][0];
        stack["text"] == waiting && stack.to_string().contains("libamdhip64")
    });
}

#[test]
fn a_process_that_is_not_there_is_an_error() {
    let finished = e2e::hsatop(["stacks", "4194303"]).run();
    assert_eq!(finished.code(), Some(1));
    assert_says(&finished.stderr, "4194303");
}
