//! A flame graph that zooms and searches in a browser. Its script reads names only as text.

use std::io::{self, Write};

use html_escape::encode_text;

use crate::flame::{self, FlameBox};
use crate::table::row_id;
use hsatop_event::text;
use hsatop_model::profile::{Weight, WeightedStack};

const WIDTH: f64 = 1200.0;
const ROW_HEIGHT: usize = 18;
const HEADER_HEIGHT: usize = 62;
/// Of a character of the labels.
const CHARACTER_WIDTH: f64 = 7.3;
/// Narrower boxes are left out, as a browser slows down with each. Their callers keep their weight.
const LEAST_SHARE: f64 = 1e-5;
const LONGEST_LABEL_CHARS: usize = 300;

const STYLE: &str = "text { font: 12px monospace; fill: #111 } .box { cursor: pointer } \
    .box text { pointer-events: none } .box rect { stroke: white } .found rect { fill: #e070e0 } \
    .hidden { display: none } input { font: 12px monospace; width: 280px }";

pub(super) fn write(
    out: &mut impl Write,
    stacks: &[WeightedStack],
    weight: Weight,
) -> io::Result<()> {
    let with_root = |stack: &WeightedStack| {
        let labels = ["all".to_owned()].into_iter().chain(super::labels(stack));
        (labels.collect(), stack.weight)
    };
    let mut boxes = flame::layout(stacks.iter().map(with_root).collect());
    let total = boxes.first().map_or(1, |root| root.weight);
    boxes.retain(|it| it.weight as f64 >= LEAST_SHARE * total as f64);
    let rows = boxes.iter().map(|it| it.depth + 1).max().unwrap_or(0);
    let height = HEADER_HEIGHT + rows * ROW_HEIGHT;
    let (title, amount): (_, fn(u64) -> String) = match weight {
        Weight::Gpu => ("GPU time", text::duration),
        Weight::Blocked => ("Time blocked on the GPU", text::duration),
        Weight::Idle => ("Time in which the GPU waited for the host", text::duration),
        Weight::Memory => ("Live GPU memory", text::bytes),
    };
    let caveat = match stacks.iter().any(|stack| stack.estimated) {
        true => ", divided among lines by sampled stacks",
        false => "",
    };
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" data-total="{total}" data-character="{CHARACTER_WIDTH}">
<style>{STYLE}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="4" y="18">{title}: {}{caveat}. Click a box to zoom in, and the top one to zoom out.</text>
<foreignObject x="4" y="28" width="300" height="26"><input xmlns="http://www.w3.org/1999/xhtml" id="search" placeholder="Search"/></foreignObject>
<text id="matched" x="312" y="45"></text>"#,
        amount(total),
    )?;
    for it in &boxes {
        write_box(
            out,
            it,
            total,
            &amount(it.weight),
            weight == Weight::Gpu && it.is_leaf,
        )?;
    }
    writeln!(
        out,
        "<script><![CDATA[\n{}]]></script>\n</svg>",
        include_str!("flamegraph.js")
    )
}

fn write_box(
    out: &mut impl Write,
    it: &FlameBox,
    total: u64,
    amount: &str,
    is_kernel: bool,
) -> io::Result<()> {
    let FlameBox {
        depth,
        start,
        weight,
        ..
    } = *it;
    let share = |part: u64| part as f64 / total as f64;
    let (x, y, width) = (
        share(start) * WIDTH,
        HEADER_HEIGHT + depth * ROW_HEIGHT,
        share(weight) * WIDTH,
    );
    let label = text::short_name(&it.label, |form| {
        !is_kernel || form.chars().count() <= LONGEST_LABEL_CHARS
    });
    let shown: String = label
        .chars()
        .take((width / CHARACTER_WIDTH - 1.0) as usize)
        .collect();
    let hue = row_id(&label) % 40 + if is_kernel { 180 } else { 15 };
    writeln!(
        out,
        r#"<g class="box" data-start="{start}" data-weight="{weight}"><title>{} ({amount}, {})</title><desc>{0}</desc><rect x="{x:.2}" y="{y}" width="{width:.2}" height="{ROW_HEIGHT}" fill="hsl({hue} 75% 72%)"/><text x="{:.2}" y="{}">{}</text></g>"#,
        encode_text(&label),
        text::percent(share(weight)),
        x + 3.0,
        y + 13,
        encode_text(&shown),
    )
}
