//! Prints figures as the rows of a Markdown table.

use std::fs;

use super::bed::Bed;

#[derive(Clone, Copy)]
pub enum Target {
    /// The figure only explains another.
    None,
    AtMost(f64),
    AtLeast(f64),
    Between(f64, f64),
    /// No cost that the rounds can tell from zero.
    Nothing,
}

impl Target {
    /// For the overhead that hsatop shows, as a multiple of that measured.
    pub const SHOWN: Self = Self::Between(0.5, 2.0);
}

pub fn heading(bed: &Bed) {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cpus: Vec<_> = cpuinfo
        .lines()
        .filter_map(|line| line.strip_prefix("model name\t: "))
        .collect();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    println!(
        "{} × {}, Linux {}, ROCr and HIP {}, {} {}; {} rounds\n",
        cpus.len(),
        cpus.first().unwrap_or(&"CPU"),
        kernel.trim(),
        bed.machine.rocm.version(),
        if bed.is_hardware { "real" } else { "simulated" },
        bed.machine.gpus[0].model.gfx,
        bed.rounds,
    );
    println!("| Measure | Median | Range | Target | Met |\n|---|--:|--:|---|---|");
}

/// One row, from a figure of each round.
pub fn row<T>(name: &str, unit: &str, target: Target, rounds: &[T], figure: impl Fn(&T) -> f64) {
    let figures: Vec<f64> = rounds.iter().map(figure).collect();
    let [least, most] =
        [f64::min, f64::max].map(|pick| figures.iter().copied().fold(f64::NAN, pick));
    let median = median(figures);
    let (wanted, is_met) = match target {
        Target::None => (String::new(), None),
        Target::AtMost(limit) => (format!("≤ {limit}{unit}"), Some(median <= limit)),
        Target::AtLeast(limit) => (format!("≥ {limit}{unit}"), Some(median >= limit)),
        Target::Between(low, high) => (
            format!("{low} to {high}{unit}"),
            Some((low..=high).contains(&median)),
        ),
        Target::Nothing => ("range reaches 0".to_owned(), Some(least <= 0.0)),
    };
    let verdict = is_met.map_or("", |is_met| if is_met { "yes" } else { "**no**" });
    let [median, least, most] = [median, least, most].map(rounded);
    println!("| {name} | {median}{unit} | {least} to {most} | {wanted} | {verdict} |");
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    f64::midpoint(figures[(figures.len() - 1) / 2], figures[figures.len() / 2])
}

/// To about three digits.
fn rounded(figure: f64) -> String {
    if figure == 0.0 {
        return "0".to_owned();
    }
    let decimals = [100.0, 10.0, 0.1]
        .iter()
        .filter(|limit| figure.abs() < **limit)
        .count();
    format!("{figure:.decimals$}")
}
