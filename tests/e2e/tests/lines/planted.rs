//! What has gone wrong is charged to the line that made it so.

use super::*;

#[test]
fn a_hang_is_charged_to_its_launch_live_and_after_a_sigkill() {
    let machine = machine();
    let mut job = job(&machine).ready();
    let launch = format!("launched at {}", line("hangs", "hang"));
    let waiting = line("waits for ever", "hang");
    let mut hsatop = watch(&machine, &job, &["--attach"]);
    job.send("hang");
    let process = hsatop.process_until(job.pid(), "both lines", |it| {
        finding(it, "stalled").contains(&launch) && finding(it, "stalled").contains(&waiting)
    });
    println!("{}", finding(&process, "stalled"));
    assert_eq!(
        site(&process, &process["waits"][0]["site"])["text"],
        waiting
    );

    let mut job = super::job(&machine).ready();
    let recorder = Recorder::attach(&machine, &job, &[]);
    job.send("hang");
    stacks_when(&[&job], |it| it["stacks"][0]["text"] == waiting);
    job.signal(libc::SIGKILL);
    let recording = recorder.wait();
    let verdict = &recording.snapshot()["verdict"];
    println!("{}", recording.text("report"));
    assert_says(verdict["text"].as_str().unwrap(), &launch);
    let (head, process) = (
        &verdict["processes"][0]["in_flight"][0],
        recording.report(job.pid()),
    );
    assert_eq!(site(&process, &head["site"])["text"], line("hangs", "hang"));
}

#[test]
fn a_fault_is_charged_to_its_launch_after_the_abort() {
    let machine = machine();
    let mut job = job(&machine).ready();
    let recorder = Recorder::attach(&machine, &job, &[]);
    job.send("fault");
    assert_eq!(job.wait().signal(), Some(libc::SIGABRT));
    let (recording, launch) = (recorder.wait(), line("faults", "fault"));
    println!("{}", recording.text("report"));
    let (verdict, process) = (
        &recording.snapshot()["verdict"],
        recording.report(job.pid()),
    );
    assert_says(
        verdict["text"].as_str().unwrap(),
        &format!("launched at {launch}"),
    );
    assert_says(finding(&process, "fault"), &launch);
    let id = &verdict["processes"][0]["fault"]["site"];
    assert_eq!(site(&process, id)["text"], launch);
    assert!(items(&process["faults"]).iter().any(|it| it["site"] == *id));
    assert_says(
        &site(&process, id)["frames"].to_string(),
        "lines_library.hip",
    );
}

#[test]
fn a_leak_is_charged_to_its_line() {
    assert_leak_is_charged(&["--attach"]);
}

#[test]
fn a_leak_is_charged_to_its_line_with_no_attach() {
    assert_leak_is_charged(&[]);
}

#[test]
fn the_probes_copy_the_frames_of_an_allocation_on_every_release_and_a_new_thread() {
    let machine = machine();
    for release in RELEASES {
        let mut job = job_on(&machine, release).ready();
        let mut hsatop = watch(&machine, &job, &[]);
        let expected = job.step("allocate_on_a_thread")["expected"][0].clone();
        hsatop.process_until(job.pid(), "its stack", |it| {
            let mut groups = items(&it["memory"]["groups"]).iter();
            groups.any(|group| python_frames(site(it, &group["site"])) == expected)
        });
    }
}

fn assert_leak_is_charged(options: &[&str]) {
    let machine = machine();
    let mut job = job(&machine).ready();
    let mut hsatop = watch(&machine, &job, options);
    job.send("leak");
    let (leaks, grows) = (line("leaks", "grow"), line("grows", "leak"));
    let process = hsatop.process_until(job.pid(), "the leak", |it| {
        (finding(it, "growing").to_owned() + finding(it, "leak"))
            .contains(&format!("of 1.0 MiB from {leaks} (called from {grows})"))
    });
    // Another line allocates as much, through the same native frames.
    let groups = items(&process["memory"]["groups"]);
    let in_leak = |it: &&Value| python_frames(site(&process, &it["site"]))[0][1] == "leak";
    assert_eq!(site(&process, &groups[0]["site"])["text"], leaks);
    assert!(
        groups
            .iter()
            .filter(in_leak)
            .any(|it| it["each_bytes"] == groups[0]["each_bytes"])
    );
}

/// The process, once its largest gap is mostly the host's sleep.
fn when_found_asleep(machine: &Machine, job: &mut Process, step: &str, place: &str) -> Value {
    let mut hsatop = watch(machine, job, &["--attach"]);
    job.send(step);
    hsatop.process_until(job.pid(), "the sleep", |it| {
        let (gap, host) = (&it["gaps"][0], &it["gaps"][0]["host"][0]);
        host["text"]
            .as_str()
            .is_some_and(|it| it.starts_with(place))
            && host["activity"] == "sleeping"
            && number(&host["total_ns"]) > number(&gap["total_ns"]) / 2
    })
}

#[test]
fn a_sleep_and_a_wait_are_charged_to_their_lines() {
    let machine = machine();
    let mut job = job(&machine).ready();
    let process = when_found_asleep(&machine, &mut job, "doze", &line("asleep", "doze"));
    let host = &process["gaps"][0]["host"][0];
    assert!(number(&site(&process, &host["site"])["starved_ns"]) >= number(&host["total_ns"]));
    let blocked = items(&process["sites"])
        .iter()
        .filter(|it| it["blocked_ns"] != 0);
    assert_eq!(
        Vec::from_iter(blocked.map(|it| &it["text"])),
        [&line("blocked", "doze")]
    );

    let mut app = machine.start("lines_native");
    let place = e2e::line_with("lines_native.hip", "// asleep");
    when_found_asleep(&machine, &mut app, "doze", &place);
}
