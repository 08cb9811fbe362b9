//! The default watch: what it costs, and how good its sampled counts are.

use e2e::{Launch, Process};

use super::bed::{Bed, Cost, Twin, figure};
use super::table::{Target, row};

pub fn slowdown(bed: &Bed) {
    let loads = [
        ("launch-bound HIP loop", "bench_hip", "launches"),
        ("300-node graph", "bench_hip", "graph"),
        ("nothing but calls", "bench_hsa", "calls"),
    ];
    for (name, workload, step) in loads {
        let mut app = bed.workload(workload).ready();
        let mut twin = Twin::start(bed, workload, step);
        let mut cost = |app: &mut Process, ms: u32| twin.cost_of(app, ms);
        cost(&mut app, 200);
        // Each watched run lies between two bare ones.
        let mut before = cost(&mut app, 1000);
        let rounds = bed.each_round(|_| {
            let (watched, _) = bed.observe(&mut app, &[], |app| cost(app, 2000));
            let after = cost(&mut app, 1000);
            let bare = Cost {
                each_ns: f64::midpoint(before.each_ns, after.each_ns),
                ..after
            };
            before = after;
            watched.percent_over(bare)
        });
        row(
            &format!("Watched, {name}: slowdown"),
            "%",
            Target::AtMost(1.0),
            &rounds,
            |percent| *percent,
        );
    }
}

pub fn sampled_counts(bed: &Bed) {
    const HOT: [&str; 3] = [
        "hsa_queue_add_write_index_screlease",
        "hsa_queue_load_read_index_scacquire",
        "hsa_signal_store_screlease",
    ];
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("hsa_basic").ready();
        app.step("open");
        // 100,000 dispatches a second, for three seconds.
        let (_, process) = bed.observe(&mut app, &[], |app| {
            app.step("single n=300000 ns=1000 every=10000")
        });
        let truth = app.step("calls");
        let error = |function: &&str| {
            let counted = process["calls"][function]["count"].as_f64().unwrap_or(0.0);
            (counted / figure(&truth["calls"][function]) - 1.0).abs()
        };
        100.0 * HOT.iter().map(error).fold(0.0, f64::max)
    });
    row(
        "Sampled call counts, steady load: worst error",
        "%",
        Target::AtMost(5.0),
        &rounds,
        |percent| *percent,
    );
}
