//! Hardware counters.

use crate::table::{Cell, Need, Table, Tone, row_id};
use hsatop_event::Extents;
use hsatop_event::formula::Grid;
use hsatop_event::text;
use hsatop_model::snapshot::{
    CounterDetails, CounterHistoryPoint, CounterValue, Gpu, Process, Snapshot,
};

/// Shown beside the prompt that asks which counters to collect.
pub const CHOICES: &str =
    "limiter, occupancy, memory, cache, compute, or names from `hsatop counters`";

const TREND_WIDTH: usize = 40;

/// A kernel with counters, or all the submits of different kernels.
#[derive(Clone, Copy)]
struct Measured<'a> {
    name: &'a str,
    launched: Option<u64>,
    details: &'a CounterDetails,
}

/// What the counters screen shows of a process, from top to bottom.
pub fn of_process(process: &Process) -> Vec<Table> {
    let kernels = process.kernels.iter().filter_map(|kernel| {
        let details = kernel.counters.counter_details.as_ref()?;
        Some(Measured {
            name: &kernel.name,
            launched: Some(kernel.count),
            details,
        })
    });
    let submits = process.submit_counters.iter();
    let submits = submits.map(|details| Measured {
        name: "(submits of different kernels)",
        launched: None,
        details,
    });
    let measured: Vec<_> = kernels.chain(submits).collect();
    if measured.is_empty() {
        let refusal = process
            .notices
            .iter()
            .find(|notice| notice.topic == "counters");
        let why = refusal.map_or(
            "No counters for each kernel: press C to choose some.",
            |notice| &notice.text,
        );
        return vec![Table::of("Counters", measured).or_else(why)];
    }
    vec![verdicts(&measured), values(&measured)]
}

fn verdicts(measured: &[Measured]) -> Table {
    Table::of("What limits each kernel", measured)
        .id(|row| row_id(row.name))
        .name("KERNEL", |row| Cell::text(row.name))
        .number(
            Need::High,
            "MEASURED",
            "Dispatches with counters, of all that were seen",
            |row| {
                let measured = row.details.dispatches;
                match row.launched {
                    Some(launched) => Cell::text(format!("{measured}/{}", launched.max(measured))),
                    None => Cell::exact(measured),
                }
            },
        )
        .prose("VERDICT", |row| verdict(row.details))
        .or_else("")
}

fn verdict(details: &CounterDetails) -> Cell {
    let mut sentences: Vec<_> = details
        .suspect
        .iter()
        .chain(&details.limit)
        .cloned()
        .collect();
    if details.overlapped > 0 {
        sentences.push(format!(
            "{} overlapped other work, which is counted in.",
            details.overlapped
        ));
    }
    if details.per_submit > 0 {
        sentences.push(format!(
            "{} were measured only per submit.",
            details.per_submit
        ));
    }
    if sentences.is_empty() {
        return Cell::text("None from these counters: the preset `limiter` gives one.")
            .tone(Tone::Quiet);
    }
    let is_sound = details.suspect.is_none() && details.overlapped == 0;
    Cell::text(sentences.join(" ")).tone(if is_sound { Tone::Plain } else { Tone::Warning })
}

fn values(measured: &[Measured]) -> Table {
    let rows = measured.iter().flat_map(|kernel| {
        kernel
            .details
            .values
            .iter()
            .map(move |value| (kernel, value))
    });
    // The metrics of every kernel come before the many counters behind them.
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|(_, value)| value.shape.is_some());
    Table::of("Counters", rows)
        .id(|(kernel, value)| row_id((kernel.name, &value.name)))
        .text(Need::Always, "COUNTER", "", |(_, value)| {
            Cell::text(&value.name)
        })
        .number(
            Need::Always,
            "VALUE",
            "Over the measured dispatches; ~ is scaled up from a share of them, ? is suspect",
            |(kernel, value)| quantity(value.value, value, kernel.details.suspect.is_some()),
        )
        .number(
            Need::Medium,
            "EACH",
            "For one dispatch",
            |(kernel, value)| share_of(value, value.value, kernel.details.dispatches as f64),
        )
        .text(
            Need::Low,
            "SAMPLES",
            "The copies of its block",
            |(_, value)| Cell::or_blank(shape(value)),
        )
        .text(
            Need::Medium,
            "SKEW",
            "The busiest copy against the mean",
            |(_, value)| Cell::or_blank(skew(value)),
        )
        .name("KERNEL", |(kernel, _)| Cell::text(kernel.name))
        .detail("BY COORDINATE", |(_, value)| by_coordinate(value))
        .or_else("")
}

/// What the counters screen shows of whole GPUs.
pub fn of_gpus(snapshot: &Snapshot) -> Vec<Table> {
    let sampled = snapshot
        .gpus
        .iter()
        .filter(|gpu| !gpu.counters.values.is_empty());
    let tables = sampled.flat_map(|gpu| {
        let doubt = gpu
            .counters
            .suspect
            .as_ref()
            .map(|why| [("", Cell::text(why).tone(Tone::Warning))]);
        [of_gpu(gpu)]
            .into_iter()
            .chain(doubt.map(|doubt| Table::facts("", doubt)))
    });
    tables.collect()
}

fn of_gpu(gpu: &Gpu) -> Table {
    let counters = &gpu.counters;
    let title = format!(
        "Counters of GPU {}, over {}",
        gpu.info.index,
        text::duration(counters.sampled_ns)
    );
    Table::of(&title, &counters.values)
        .id(|value| row_id(&value.name))
        .text(Need::Always, "COUNTER", "", |value| Cell::text(&value.name))
        .number(Need::Always, "VALUE", "Over all of that time", |value| {
            quantity(value.value, value, counters.suspect.is_some())
        })
        .number(
            Need::High,
            "NOW",
            "In the last sample; a count is for one second",
            |value| {
                quantity(
                    counters
                        .history
                        .last()
                        .and_then(|moment| level(value, moment)),
                    value,
                    false,
                )
            },
        )
        .picture(Need::High, "TREND", |value| trend(value, &counters.history))
        .text(
            Need::Low,
            "SKEW",
            "The busiest copy against the mean",
            |value| Cell::or_blank(skew(value)),
        )
        .detail("BY COORDINATE", |value| by_coordinate(value))
        .or_else("")
}

/// Whether it grows with the work measured, as a ratio does not.
fn adds_up(value: &CounterValue) -> bool {
    value.shape.is_some() || matches!(value.unit.as_str(), "bytes" | "KiB" | "waves")
}

fn quantity(number: Option<f64>, of: &CounterValue, is_suspect: bool) -> Cell {
    let doubt = if is_suspect { "?" } else { "" };
    let show = |number: f64| match of.unit.as_str() {
        "%" => format!("{number:.1}%{doubt}"),
        _ if number < 0.0 => format!("{number:.1}{doubt}"),
        "bytes" => text::bytes(number as u64) + doubt,
        _ => text::count(number) + doubt,
    };
    Cell::number(number, 7, show).estimated(of.estimated)
}

fn share_of(value: &CounterValue, total: Option<f64>, parts: f64) -> Cell {
    if adds_up(value) {
        quantity(total.map(|total| total / parts), value, false)
    } else {
        Cell::blank()
    }
}

fn level(value: &CounterValue, moment: &CounterHistoryPoint) -> Option<f64> {
    let seconds = if adds_up(value) {
        moment.duration_ns as f64 / 1e9
    } else {
        1.0
    };
    Some(moment.counters.get(&value.name)? / seconds)
}

/// A sparkline, scaled to 100% for a percentage and else to its highest value.
fn trend(value: &CounterValue, history: &[CounterHistoryPoint]) -> Cell {
    let shown = &history[history.len().saturating_sub(TREND_WIDTH)..];
    let levels: Vec<_> = shown.iter().map(|moment| level(value, moment)).collect();
    let floor = if value.unit == "%" {
        100.0
    } else {
        f64::MIN_POSITIVE
    };
    let top = levels.iter().flatten().copied().fold(floor, f64::max);
    Cell::trend(
        levels.into_iter().map(|level| Some(level? / top)),
        TREND_WIDTH,
    )
}

/// For each coordinate that varies, its name and the sums along it.
fn spreads(value: &CounterValue) -> Vec<(&'static str, Vec<f64>)> {
    let grid = value
        .shape
        .and_then(|shape| Grid::new(shape.into(), value.samples.clone()));
    let along = |(dimension, name)| Some((name, grid.as_ref()?.sums_by(dimension)));
    let all = Extents::NAMES.into_iter().enumerate().filter_map(along);
    all.filter(|(_, sums)| sums.len() > 1).collect()
}

/// `8 xcc × 4 se`
fn shape(value: &CounterValue) -> Option<String> {
    let extents: Vec<_> = spreads(value)
        .iter()
        .map(|(name, sums)| format!("{} {name}", sums.len()))
        .collect();
    (!extents.is_empty()).then(|| extents.join(" × "))
}

/// `1.30× se`, along the coordinate that is most uneven.
fn skew(value: &CounterValue) -> Option<String> {
    let total = value.value.filter(|&total| total > 0.0)?;
    let excess = |(name, sums): (_, Vec<f64>)| {
        (
            sums.iter().copied().fold(0.0, f64::max) * sums.len() as f64 / total,
            name,
        )
    };
    let (excess, name) = spreads(value)
        .into_iter()
        .map(excess)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(if excess < 1.005 {
        "even".to_owned()
    } else {
        format!("{excess:.2}× {name}")
    })
}

fn by_coordinate(value: &CounterValue) -> Cell {
    let list = |(name, sums): (_, Vec<f64>)| {
        format!(
            "{name}: {}",
            Cell::list(sums.into_iter().map(text::count), " ")
        )
    };
    Cell::list(spreads(value).into_iter().map(list), "; ")
}
