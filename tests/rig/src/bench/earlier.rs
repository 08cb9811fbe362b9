//! Writing, reading and exporting a recording, beside an earlier release.

use std::path::Path;
use std::time::Instant;

use e2e::{Launch, Value};

use super::bed::Bed;
use super::table::{Target, row};

const DISPATCHES: f64 = 3e6;

pub fn beside(bed: &Bed, earlier: &Path) {
    let both = [earlier.to_owned(), e2e::hsatop_path()];
    let (file, output) = (
        bed.machine.file("earlier.hsatop"),
        bed.machine.file("export"),
    );
    let example = |hsatop: &Path, arguments: &[&str]| -> Value {
        let mut example = std::process::Command::new(hsatop.with_file_name("examples/recording"));
        example
            .arg(DISPATCHES.to_string())
            .args(arguments)
            .run()
            .json()
    };
    example(earlier, &[&file]);

    let rounds = bed.each_round(|_| both.each_ref().map(|hsatop| example(hsatop, &[])));
    for (name, field) in [
        ("Written", "written_per_second"),
        ("Reported", "reported_per_second"),
    ] {
        let rate = |figures: &Value| figures[field].as_f64().expect("the example prints it") / 1e6;
        let rates = Vec::from_iter(rounds.iter().map(|it| it.each_ref().map(rate)));
        rows(&format!("{name} a second, one core"), 1.5, &rates);
    }

    let rates = |arguments: &[&str]| {
        bed.each_round(|_| {
            both.each_ref().map(|hsatop| {
                let start = Instant::now();
                let mut command = std::process::Command::new(hsatop);
                command.args(arguments).arg(&file).run().success();
                DISPATCHES / 1e6 / start.elapsed().as_secs_f64()
            })
        })
    };
    rows("Reported a second, by the clock", 1.5, &rates(&["report"]));
    for format in ["perfetto", "parquet", "rocpd"] {
        let rates = rates(&["export", "--force", "--format", format, "-o", &output]);
        rows(
            &format!("Exported as {format} a second, by the clock"),
            3.0,
            &rates,
        );
    }
}

fn rows(name: &str, least: f64, rates: &[[f64; 2]]) {
    row(name, " M", Target::None, rates, |[_, now]| *now);
    let target = Target::AtLeast(least);
    row(
        "… of the earlier release's",
        "×",
        target,
        rates,
        |[then, now]| now / then,
    );
}
