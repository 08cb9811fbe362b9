//! The life of the .deb's service under systemd. It installs the package and watches the whole
//! machine, so it runs only in the guest of `cargo xtask service`.
#![cfg(test)]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use e2e::{Launch, Machine, Process, Rocm, json, process_in, wait_until};

const FLIGHT: &str = "/var/lib/hsatop/flight.hsatop";
const PREVIOUS: &str = "/var/lib/hsatop/previous.hsatop";
const ALLOCATE: &str = "hsa_amd_memory_pool_allocate";

#[track_caller]
fn shell(script: &str) -> String {
    println!("$ {script}");
    let ran = Command::new("sh").args(["-ec", script]).run().success();
    ran.stdout.trim().to_owned()
}

fn property(name: &str) -> String {
    shell(&format!("systemctl show --value --property={name} hsatop"))
}

/// Shows what the service said, however the test ends.
struct Journal;

impl Drop for Journal {
    fn drop(&mut self) {
        println!("{}", shell("journalctl --unit=hsatop --output=cat"));
    }
}

fn scrape() -> Option<String> {
    let mut stream = TcpStream::connect("127.0.0.1:9489").ok()?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some(reply)
}

/// The value of the series that has this name and these parts of labels.
fn sample(name: &str, labels: &[&str]) -> Option<f64> {
    let metrics = scrape()?;
    let line = metrics.lines().find(|line| {
        line.starts_with(&format!("hsatop_{name}"))
            && labels.iter().all(|label| line.contains(label))
    })?;
    line.rsplit_once(' ')?.1.parse().ok()
}

fn wait_for_metrics() {
    wait_until("the service to answer", || {
        sample("gpu_info", &["gfx90a"]).is_some()
    });
}

/// A job of `nobody`'s, whose runtime lies in a directory that only that user may enter.
fn start_private_job(machine: &Machine, directory: &str) -> Process {
    let (runtime, libraries) = (machine.runtime(), machine.root().join("lib"));
    shell(&format!(
        "install -d -m 700 -o nobody {directory}; install -m 600 -o nobody {} {directory}",
        runtime.display()
    ));
    let mut job = machine.workload("hsa_basic");
    let path = format!("{directory}:{}", libraries.display());
    let job = job.env("LD_LIBRARY_PATH", path).unprivileged().ready();
    let mapped = fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
    assert!(mapped.contains(&format!("{directory}/libhsa-runtime64")));
    job
}

#[track_caller]
fn assert_served(job: &mut Process) {
    let pid = format!(r#"pid="{}""#, job.pid());
    println!("waiting for the metrics of {pid}");
    wait_until("the job", || sample("process_running", &[&pid]) == Some(1.));
    // A job is listed a moment before its probes are in place.
    wait_until("its calls", || {
        job.step("copies n=1 bytes=4096");
        sample("calls_total", &[&pid, ALLOCATE]) > Some(0.)
    });
    job.step("hang behind=3 wait=0");
    wait_until("its queue", || {
        sample("process_pending_packets", &[&pid]) == Some(4.)
    });
    wait_until("the driver's account of it", || {
        sample("process_gpu_memory_bytes", &[&pid, "vram"]).is_some()
    });
}

/// The recording is whole, and has each job's calls and the kernel in which it hangs.
#[track_caller]
fn assert_recorded(file: &str, jobs: &[Process]) -> e2e::Value {
    let ran = e2e::hsatop(["report", "--json", file]).run();
    let report = ran.json();
    assert_eq!(report["recordings"][0]["missing"], json!([]));
    for job in jobs {
        let process = process_in(&report, job.pid()).expect("the job is recorded");
        let queues = process["queues"].as_array().unwrap();
        let is_named = queues.iter().any(|queue| queue["head_kernel"].is_string());
        assert!(is_named, "{process}");
        assert_eq!(process["coverage"]["calls"], true, "{process}");
    }
    assert_eq!(report["host"]["title"], "node7");
    // The stand-in for /dev/kfd opens, and knows no ioctl. Nothing else is reduced by the unit.
    for notice in report["notices"].as_array().unwrap() {
        let text = notice["text"].as_str().unwrap();
        let is_of_old_kernel = text.contains("only lifecycle and memory calls");
        assert!(is_of_old_kernel || text.contains("ioctl"), "{notice}");
    }
    report
}

#[test]
#[ignore = "`cargo xtask service` runs it, in a virtual machine"]
fn the_service_watches_records_rotates_stops_and_is_removed() {
    let deb = env::var("HSATOP_DEB").expect("this is the guest of `cargo xtask service`");
    let _journal = Journal;
    // The root of 7.2.4 has neither the guest's /home nor its /srv.
    let machine = Machine::new(Rocm::V6, &["gfx90a"]);
    let sysfs = machine.root().join("sys");
    let settings = format!(
        "HSATOP_SYSFS_ROOT={}\nHSATOP_OPTIONS=--title node7\n",
        sysfs.display()
    );
    fs::write("/etc/default/hsatop", settings).unwrap();
    // A harmless device that only the unit's DeviceAllow= opens to the service.
    shell("cp -a /dev/cpu_dma_latency /dev/kfd");
    shell(&format!("dpkg --no-triggers --install '{deb}'"));
    assert_eq!(property("ActiveState"), "inactive");

    let mut earlier = start_private_job(&machine, "/home/owner");
    earlier.step("open");
    shell("systemctl enable --now hsatop");
    wait_for_metrics();
    let status = shell(&format!("cat /proc/{}/status", property("MainPID")));
    assert!(status.contains("Seccomp:\t2") && status.contains("NoNewPrivs:\t1"));
    // Linux asks the control group before it looks for a driver, of which the guest has none.
    let opened = shell(&format!(
        "mknod /dev/render c 226 128; echo $$ > /sys/fs/cgroup{}/cgroup.procs; (: <>/dev/render) 2>&1 || true",
        property("ControlGroup")
    ));
    assert!(opened.contains("No such device"), "{opened}");
    let mut jobs = [
        earlier,
        start_private_job(&machine, "/tmp/owner"),
        machine.start("hsa_basic"),
    ];
    for job in &mut jobs[1..] {
        job.step("open");
    }
    jobs.iter_mut().for_each(assert_served);
    let pid = format!(r#"pid="{}""#, jobs[2].pid());
    jobs[2].signal(libc::SIGKILL);
    wait_until("how the job ended", || {
        sample("process_exit_signal", &[&pid]) == Some(9.)
    });
    assert!(!Path::new(PREVIOUS).exists());

    shell("systemctl restart hsatop");
    wait_for_metrics();
    let report = assert_recorded(PREVIOUS, &jobs[..2]);
    let killed = process_in(&report, jobs[2].pid()).unwrap();
    assert_eq!(killed["exit"], json!({"signal": 9}));
    for job in &jobs[..2] {
        let pid = format!(r#"pid="{}""#, job.pid());
        wait_until("the hang, found again", || {
            sample("findings", &[&pid, "stalled"]).is_some()
        });
    }

    shell("systemctl stop hsatop");
    assert_eq!(property("Result"), "success");
    let report = assert_recorded(FLIGHT, &jobs[..2]);
    assert!(process_in(&report, jobs[2].pid()).is_none());
    assert_eq!(shell(&format!("stat -c %a {FLIGHT}")), "600");

    shell("echo HSATOP_OPTIONS=--timing sampled >> /etc/default/hsatop; systemctl start hsatop");
    wait_for_metrics();
    let mut timed = start_private_job(&machine, "/tmp/timed");
    let pid = format!(r#"pid="{}""#, timed.pid());
    wait_until("its kernels' times", || {
        timed.step("single n=10");
        sample("kernel_seconds_total", &[&pid]) > Some(0.)
    });

    let (confined, harmless) = (machine.program("confined"), libc::SYS_acct.to_string());
    let wrapper = [confined.to_str().unwrap(), &harmless, "--"];
    let mut filtered = machine.workload("hsa_basic").under(&wrapper).ready();
    filtered.step("open");
    wait_until("the refusal", || {
        shell("journalctl --unit=hsatop --output=cat").contains("attach.conf")
    });
    shell(
        "install -D -t /run/systemd/system/hsatop.service.d /usr/share/hsatop/systemd/attach.conf
        systemctl daemon-reload; systemctl restart hsatop",
    );
    let pid = format!(r#"pid="{}""#, filtered.pid());
    wait_until("the times of a job under seccomp", || {
        filtered.step("single n=10");
        sample("kernel_seconds_total", &[&pid]) > Some(0.)
    });
    shell("dpkg --no-triggers --remove hsatop");
    assert!(scrape().is_none() && Path::new(FLIGHT).exists());
    assert_eq!(shell("find /etc/systemd -name 'hsatop*'"), "");
    shell("dpkg --no-triggers --purge hsatop");
    assert!(!Path::new(FLIGHT).exists());
    assert!(jobs[..2].iter_mut().all(Process::is_running));
    timed.finish().success();
}
