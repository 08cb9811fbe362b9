//! `hsatop serve`, scraped by a real Prometheus that the test starts on loopback.
#![cfg(test)]

use std::io::Write;
use std::net::TcpStream;
use std::{fs, iter};

use e2e::prometheus::{Prometheus, RULES, address_after, exchange, get, tool};
use e2e::{Launch, Machine, Process, Rocm, Value, repository, wait_for, wait_until};

fn serve(machine: &Machine, arguments: &[&str]) -> (Process, String) {
    let mut hsatop = machine.hsatop(["serve", "--listen", "127.0.0.1:0", "-d", "0.1"]);
    let mut hsatop = hsatop.args(arguments).start();
    let address = address_after(&mut hsatop, "serving http://");
    (hsatop, address)
}

fn sample(metrics: &str, name: &str) -> Option<f64> {
    let line = metrics.lines().find(|line| line.starts_with(name))?;
    line.rsplit_once(' ')?.1.parse().ok()
}

#[test]
fn prometheus_gets_exact_counts_fills_the_dashboard_and_alerts_on_a_reset() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    // The name of a process is its own to choose.
    let link = machine.file("a\"b\\c\n\x1b");
    std::os::unix::fs::symlink(machine.program("hsa_basic"), &link).unwrap();
    let mut app = machine.command(link).ready();
    app.step("open");
    let (mut hsatop, address) = serve(&machine, &["--attach", "-p", &app.pid_text()]);
    let prometheus = Prometheus::scraping(&machine, &[&address], &repository().join(RULES));
    app.step("single n=500 ns=5000 kernel=1 sync=1");
    app.step("hang behind=3 wait=0");

    prometheus.query("up == 1");
    let kernel = prometheus.query("hsatop_kernel_dispatches_total == 500");
    assert_eq!(kernel[0]["metric"]["pid"], app.pid_text());
    assert_eq!(kernel[0]["metric"]["comm"], r#"a"b\c\n\u{1b}"#);
    prometheus
        .query("hsatop_process_queue_stalled_seconds > 0 and hsatop_process_pending_packets == 4");
    machine.emit_smi(0, "3 1 HWS hang");
    prometheus.query(r#"ALERTS{alertname="GpuFaultOrReset", alertstate="firing", gpu="0"}"#);

    let dashboard = fs::read_to_string(repository().join("packaging/grafana/hsatop.json")).unwrap();
    let dashboard = dashboard
        .replace("$instance", ".+")
        .replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let query = panel["targets"][0]["expr"].as_str().unwrap();
        // Nothing is lost here and the job hangs, so those queries can only be shown to be valid.
        let or_none = if query.contains("lost_total") || query.contains("step_seconds") {
            " or vector(0)"
        } else {
            ""
        };
        prometheus.query(&format!("{query}{or_none}"));
    }

    let metrics = get(&address, "/metrics");
    fs::write(machine.file("metrics"), &metrics).unwrap();
    let lint = tool("promtool")
        .args(["check", "metrics"])
        .stdin(fs::File::open(machine.file("metrics")).unwrap())
        .output()
        .unwrap();
    assert!(
        lint.status.success(),
        "{}",
        String::from_utf8_lossy(&lint.stderr)
    );
    let manual = fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    for line in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE hsatop_"))
    {
        let name = line.split(' ').next().unwrap();
        assert!(
            manual.contains(&format!("`{name}`")),
            "{name} is not in the manual"
        );
    }
    hsatop.interrupt().success();
}

#[test]
fn the_alert_rules_pass_their_own_tests() {
    tool("promtool")
        .args(["check", "rules", RULES])
        .run()
        .success();
    let tests = RULES.replace(".yml", ".test.yml");
    tool("promtool")
        .args(["test", "rules", &tests])
        .run()
        .success();
}

#[test]
fn idle_and_malformed_requests_hold_up_neither_tracing_nor_a_scrape() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let (mut hsatop, address) = serve(&machine, &["--attach", "-p", &app.pid_text()]);
    let descriptors = || {
        fs::read_dir(format!("/proc/{}/fd", hsatop.pid()))
            .unwrap()
            .count()
    };
    let before = descriptors();

    let half_sent = || {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost:").unwrap();
        stream
    };
    let _held: Vec<_> = iter::repeat_with(half_sent).take(300).collect();
    assert!(exchange(&address, b"\x00\xff not http\r\n\r\n").starts_with("HTTP/1.1 400"));
    assert!(exchange(&address, b"POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert_eq!(get(&address, "/elsewhere"), "hsatop serves /metrics\n");
    let huge = format!(
        "GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n",
        "x".repeat(1 << 20)
    );
    assert!(!exchange(&address, huge.as_bytes()).contains("hsatop_"));
    assert!(
        descriptors() < before + 64,
        "{before} became {}",
        descriptors()
    );

    app.step("single n=700 ns=1000");
    wait_until("every dispatch to be counted", || {
        sample(
            &get(&address, "/metrics"),
            "hsatop_process_dispatches_total",
        ) == Some(700.0)
    });
    hsatop.interrupt().success();
}

#[test]
fn an_alarm_about_a_stall_ends_with_its_process() {
    for rocm in Rocm::RECENT {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let (mut app, other) = (machine.start("hsa_basic"), machine.start("hsa_basic"));
        app.step("hang wait=0");
        let pids = format!("{},{}", app.pid(), other.pid());
        let (_hsatop, address) = serve(&machine, &["--stall-after", "0.3", "-p", &pids]);
        let is_stalled = |metrics: &str| metrics.contains(r#"kind="stalled""#);
        wait_until("the alarm", || is_stalled(&get(&address, "/metrics")));
        app.signal(libc::SIGKILL);
        let metrics = wait_for("its end", || {
            Some(get(&address, "/metrics")).filter(|it| it.contains("process_exit_signal"))
        });
        assert!(!is_stalled(&metrics), "{metrics}");
    }
}

/// As an option of setpriv's.
fn bounding_set_of_the_service() -> String {
    let unit = fs::read_to_string(repository().join("packaging/hsatop.service")).unwrap();
    let set = (unit.lines()).find_map(|it| it.strip_prefix("CapabilityBoundingSet="));
    let names = set.unwrap().replace("CAP_", ",+").replace(' ', "");
    format!("--bounding-set=-all{}", names.to_lowercase())
}

#[test]
fn a_sampling_service_gives_the_top_kernels_and_the_step_time_of_a_job_that_comes_later() {
    e2e::isolated(|| {
        let machine = Machine::new(Rocm::V7, &["gfx90a"]);
        let serve = "serve --listen 127.0.0.1:0 -d 0.1 --attach --timing sampled";
        let confined = ["setpriv", "--no-new-privs", &bounding_set_of_the_service()];
        let mut hsatop = machine.hsatop(serve.split(' ')).under(&confined).start();
        let address = address_after(&mut hsatop, "serving http://");
        let mut app = machine.workload("hip_basic").unprivileged().ready();
        // A step is 30 kernels of 100 µs, and begins each 10 ms.
        app.send("graph n=-1 size=30 ns=100000 every=10000000");
        let metrics = wait_for("the step time", || {
            let has_it = |it: &String| sample(it, "hsatop_process_step_seconds") >= Some(0.003);
            Some(get(&address, "/metrics")).filter(has_it)
        });
        let value = |name| sample(&metrics, name).unwrap();
        assert_eq!(value("hsatop_process_dispatches_estimated"), 1.0);
        for kernel in ["scale", "reduce", "gemm"] {
            let is_its =
                |it: &str| it.starts_with("hsatop_kernel_dispatches") && it.contains(kernel);
            assert!(metrics.lines().any(is_its), "{metrics}");
        }
        hsatop.interrupt().success();
        app.stop();
        app.finish().success();
    });
}
