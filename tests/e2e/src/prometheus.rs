//! A real Prometheus on loopback, and just enough HTTP to ask it and `hsatop serve`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use crate::{Launch, Machine, PATIENCE, Process, Value, json, repository, wait_for};

pub const RULES: &str = "packaging/alerts/hsatop.rules.yml";

pub fn tool(name: &str) -> Command {
    let path = repository().join(".cache/prometheus/usr/bin").join(name);
    assert!(path.exists(), "{name} is missing: run `cargo xtask setup`");
    let mut command = Command::new(path);
    command.current_dir(repository());
    command
}

/// Waits for a server to say where on loopback it listens.
pub fn address_after(server: &mut Process, words: &str) -> String {
    wait_for("the server's address", || {
        let said = server.stderr();
        let (_, rest) = said.split_once(&format!("{words}127.0.0.1:"))?;
        let (port, _) = rest.split_once(|c: char| !c.is_ascii_digit())?;
        Some(format!("127.0.0.1:{port}"))
    })
}

/// What comes back before the server closes or resets the connection.
pub fn exchange(address: &str, request: &[u8]) -> String {
    let mut stream = TcpStream::connect(address).expect("the server listens");
    stream
        .set_read_timeout(Some(PATIENCE))
        .expect("the timeout is not zero");
    let mut reply = Vec::new();
    let _ = stream.write_all(request);
    let _ = stream.read_to_end(&mut reply);
    String::from_utf8_lossy(&reply).into_owned()
}

pub fn get(address: &str, path: &str) -> String {
    let reply = exchange(address, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes());
    reply
        .split_once("\r\n\r\n")
        .unwrap_or_default()
        .1
        .to_owned()
}

pub struct Prometheus {
    _server: Process,
    address: String,
}

impl Prometheus {
    pub fn scraping(machine: &Machine, targets: &[&str], rules: &Path) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "hsatop", "static_configs": [{"targets": targets}]}],
        });
        fs::write(machine.file("prometheus.yml"), config.to_string())
            .expect("the machine's directory is writable");
        let mut server = tool("prometheus")
            .args(["--config.file", &machine.file("prometheus.yml")])
            .args(["--storage.tsdb.path", &machine.file("tsdb")])
            .arg("--web.listen-address=127.0.0.1:0")
            .start();
        let address = address_after(&mut server, "\"Listening on\" address=");
        Self {
            _server: server,
            address,
        }
    }

    /// The series of a query, once it has some.
    pub fn query(&self, query: &str) -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        wait_for(query, || {
            let reply = get(&self.address, &format!("/api/v1/query?query={encoded}"));
            let reply: Value = serde_json::from_str(&reply).ok()?;
            assert_eq!(reply["status"], "success", "{query}: {reply}");
            Some(reply["data"]["result"].as_array()?.clone()).filter(|series| !series.is_empty())
        })
    }
}
