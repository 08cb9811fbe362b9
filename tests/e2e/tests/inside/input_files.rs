//! What a user of rocprof already has.

use std::fs;

use e2e::{Launch, number};

use crate::{Job, items, kernel_in};

const FILES: [(&str, &str); 3] = [
    (
        "pmc.txt",
        "# cache\r\n\r\npmc: TCC_MISS[0] TCC_MISS_sum\r\npmc: FETCH_SIZE\r\n",
    ),
    (
        "in.yaml",
        "jobs:\n  - pmc: [\"TCC_MISS[0]\", TCC_MISS_sum]\n    kernel_include_regex: iter\n  - pmc:\n      - fetch_size\n",
    ),
    (
        "in.json",
        "\u{feff}{\"jobs\": [\n\t{\"pmc\": [\"TCC_MISS[0]\", \"TCC_MISS_sum\", \"FETCH_SIZE\"], \"output_format\": [\"csv\"]}\n]}",
    ),
];

#[test]
fn rocprofs_files_and_names_need_no_definitions() {
    let mut job = Job::on("gfx90a", "");
    for (name, text) in FILES {
        let path = job.machine.file(name);
        fs::write(&path, text).unwrap();
        let recorder = job.record(&format!("--counter-file {path} --counters-any-queue"));
        job.app.step("run n=4 groups=64");
        let recording = job.stop(recorder);
        assert_eq!(
            recording.stderr.contains("and not: output_format"),
            name == "in.json"
        );
        let kernel = kernel_in(recording.snapshot());
        let misses = items(&kernel["counter_details"]["values"])
            .iter()
            .find(|it| it["name"] == "TCC_MISS")
            .unwrap();
        let values = &kernel["counters"];
        assert_eq!(
            [&values["TCC_MISS[0]"], &values["TCC_MISS_sum"]],
            [&misses["samples"][0], &values["TCC_MISS"]]
        );
        assert!(
            values["FETCH_SIZE"].as_f64() > Some(0.0) && number(&misses["shape"]["instance"]) > 1,
            "{kernel}"
        );
    }
    let path = job.machine.file("bad.txt");
    fs::write(&path, "SQ_WAVES\n").unwrap();
    let refused = job.recorder(&format!("--counter-file {path}")).run();
    assert!(
        refused.code() == Some(2) && refused.stderr.contains("such as `pmc: SQ_WAVES`"),
        "{refused:?}"
    );
}

#[test]
fn advice_on_counters_that_read_zero_fits_the_gpu() {
    for (gfx, is_about_power) in [("gfx90a", false), ("gfx1100", true)] {
        let mut job = Job::on(gfx, "gated-counters");
        let recorder = job.record("--counters SQ_WAVES --counters-any-queue");
        job.app.step("run n=2");
        let recording = job.stop(recorder);
        for said in [
            &recording.stderr,
            &kernel_in(recording.snapshot())["counter_details"]["suspect"].to_string(),
        ] {
            assert!(
                said.contains("stayed at zero") && said.contains("stable_std") == is_about_power,
                "{said}"
            );
        }
    }
}
