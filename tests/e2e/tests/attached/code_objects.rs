//! Loads and unloads of code objects, with their hashes and binaries.

use std::process::Command;

use super::*;

fn sha256(path: impl AsRef<std::ffi::OsStr>) -> String {
    Command::new("sha256sum").arg(path).run().success().stdout[..64].to_owned()
}

#[test]
fn each_load_and_unload_has_the_binarys_hash_and_the_binary_is_kept_once() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let hash = sha256(
            machine
                .program("awkward")
                .with_file_name("basic.gfx90a.hsaco"),
        );
        let recorder = Recorder::attach(machine, &app, &["--code-objects"]);
        app.step("reload n=3");
        let recording = recorder.stop();

        let objects = recording.of_type("code_object");
        let summary: Vec<_> = (objects.iter())
            .map(|object| {
                assert_eq!(
                    (&object["hash"], &object["gpu"]),
                    (&hash.as_str().into(), &0.into())
                );
                let scheme = object["uri"].as_str().unwrap().split(':').next().unwrap();
                (scheme, object["unloaded"] == true)
            })
            .collect();
        assert_eq!(summary[0], ("file", false));
        assert_eq!(
            summary[1..],
            [("memory", false), ("memory", true)].repeat(3)
        );
        assert_eq!(recording.of_type("code_object_binary").len(), 1);

        let directory = machine.file("extracted");
        e2e::hsatop(["extract", &recording.path, "-o", &directory])
            .run()
            .success();
        let files = fs::read_dir(directory).unwrap();
        let hashes: Vec<_> = files.map(|file| sha256(file.unwrap().path())).collect();
        assert_eq!(hashes, [hash]);
    });
}

#[test]
fn code_inside_a_hip_program_is_hashed_and_not_kept_unless_asked_for() {
    on_every_runtime(|machine| {
        let mut app = machine.start("hip_basic");
        app.step("open");
        let recorder = Recorder::attach(machine, &app, &[]);
        let recording = recorder.stop();
        let built = e2e::repository().join("target/workloads/hip/hip_basic.gfx90a.hsaco");
        let objects = recording.of_type("code_object");
        let own = objects
            .iter()
            .find(|object| object["hash"] == sha256(&built));
        let uri = own.map(|object| object["uri"].as_str().unwrap());
        assert!(
            uri.is_some_and(|uri| uri.contains("hip_basic#offset=")),
            "{objects:?}"
        );
        assert_eq!(recording.of_type("code_object_binary").len(), 0);
    });
}
