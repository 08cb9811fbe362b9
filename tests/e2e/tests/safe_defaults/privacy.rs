//! Who can read what hsatop writes, and what it leaves out.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use super::*;

const SECRET: &str = "hunter2";
const FORMATS: [&str; 7] = [
    "perfetto",
    "chrome",
    "rocprofv3-json",
    "rocprofv3-csv",
    "rocpd",
    "parquet",
    "jsonl",
];

#[track_caller]
fn assert_private(path: &Path) {
    let mode = path.metadata().unwrap().mode() & 0o777;
    if path.is_dir() {
        assert_eq!(mode, 0o700, "{path:?}");
        let entries: Vec<_> = fs::read_dir(path).unwrap().collect();
        assert!(!entries.is_empty());
        return entries
            .into_iter()
            .for_each(|it| assert_private(&it.unwrap().path()));
    }
    assert_eq!(mode, 0o600, "{path:?}");
    let bytes = match path.extension() {
        Some(kind) if kind == "hsatop" => {
            Command::new("zstdcat").arg(path).output().unwrap().stdout
        }
        _ => fs::read(path).unwrap(),
    };
    assert!(
        !bytes.is_empty() && !String::from_utf8_lossy(&bytes).contains(SECRET),
        "{path:?}"
    );
}

#[test]
fn files_are_for_their_owner_alone_and_hold_no_secret() {
    on_each_runtime(|machine| {
        let run = |arguments: &[&str]| {
            let careless = ["sh", "-c", r#"umask 0; exec "$@""#, "sh"];
            machine.hsatop(arguments).under(&careless).run().success()
        };
        let replaced = |name: &str| {
            let path = machine.file(name);
            fs::write(&path, "old").unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
            path
        };
        // A step ignores the words that it does not know.
        let step = format!(
            "single n=9 --api-key={SECRET} --password {SECRET} HF_TOKEN={SECRET} \
             https://me:{SECRET}@host/a --max-tokens 7 --tokenizer=gpt2"
        );
        let (file, app) = (replaced("run.hsatop"), program(machine, "hsa_basic"));
        run(&[
            "record",
            "-o",
            &file,
            "--force",
            "--code-objects",
            "--",
            &app,
            &step,
        ]);
        assert_private(file.as_ref());
        let report = run(&["report", "--all", "--json", &file]).stdout;
        let shown = "--api-key=*** --password *** HF_TOKEN=*** https://***@host/a \
                     --max-tokens 7 --tokenizer=gpt2";
        assert!(report.contains(shown), "{report}");

        for format in FORMATS {
            let out = match format {
                "rocprofv3-csv" => machine.file(format),
                _ => replaced(format),
            };
            run(&["export", &file, "--format", format, "--force", "-o", &out]);
            assert_private(out.as_ref());
        }
        let objects = machine.file("objects");
        run(&["extract", &file, "-o", &objects]);
        assert_private(objects.as_ref());

        let job = machine.command(&app).args([&step, "-"]).ready();
        for view in ["--json", "--batch"] {
            let frame = run(&[view, "-n", "1", "-p", &job.pid_text()]).stdout;
            assert!(
                frame.contains(&job.pid_text()) && !frame.contains(SECRET),
                "{frame}"
            );
        }
    });
}
