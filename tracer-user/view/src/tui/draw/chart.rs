//! Paints history graphs and histograms.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::{Sparkline, Widget};

use crate::table::Cell;
use crate::tui::pane::Graph;
use crate::tui::theme;
use hsatop_event::text;

/// Columns of shares from 0 to 1, with a dot for each unknown one.
fn columns(shares: &[Option<f64>], zero: &str, area: Rect, buffer: &mut Buffer) {
    let steps = u64::from(area.height) * 8;
    let heights = shares
        .iter()
        .map(|share| (share.unwrap_or(0.0) * steps as f64).ceil() as u64);
    Sparkline::default()
        .data(heights)
        .max(steps)
        .style(theme::ACCENT)
        .render(area, buffer);
    for (share, column) in shares.iter().zip(area.columns()) {
        let mark = match share {
            None => "·",
            Some(0.0) => zero,
            Some(_) => continue,
        };
        if !area.is_empty() {
            buffer.set_string(column.x, column.bottom() - 1, mark, theme::QUIET);
        }
    }
}

/// One column an interval, the newest at the right. Returns the latest value and the scale.
pub fn graph(graph: &Graph, area: Rect, buffer: &mut Buffer) -> String {
    let width = usize::from(area.width);
    let shown = &graph.values[graph.values.len().saturating_sub(width)..];
    let top = shown
        .iter()
        .flatten()
        .copied()
        .fold(graph.least_top, f64::max);
    let mut shares = vec![None; width - shown.len()];
    shares.extend(shown.iter().map(|value| value.map(|value| value / top)));
    columns(&shares, "_", area, buffer);
    let latest = Cell::number(shown.last().copied().flatten(), 0, graph.show);
    match width {
        32.. if latest.is_known() => format!("{latest}, top {}", (graph.show)(top)),
        _ => latest.to_string(),
    }
}

/// Entry `i` counts times from 2^i to 2^(i+1) ns. Each bar's label is its lower edge.
pub fn histogram(counts: &[u64], area: Rect, buffer: &mut Buffer) {
    const WIDEST_BAR: usize = 14;
    const LABEL_WIDTH: usize = 9;
    let counts = &counts[..counts.len().min(64)];
    let is_used = |count: &u64| *count > 0;
    let Some((first, last)) = counts
        .iter()
        .position(is_used)
        .zip(counts.iter().rposition(is_used))
    else {
        return;
    };
    if area.height < 2 {
        return;
    }
    // Empty buckets on both sides keep a narrow distribution from looking wide.
    let margin = 5usize.saturating_sub(last - first) / 2;
    let first = first.saturating_sub(margin);
    let used: Vec<u64> = (first..=(last + margin).min(63))
        .map(|bucket| counts.get(bucket).copied().unwrap_or(0))
        .collect();
    let each = (usize::from(area.width) / used.len()).clamp(1, WIDEST_BAR);
    let most = used.iter().copied().max().unwrap_or(1) as f64;
    let bar = |&count: &u64| {
        (0..each).map(move |x| {
            Some(if x + 1 == each && x > 0 {
                0.0
            } else {
                count as f64 / most
            })
        })
    };
    let shares: Vec<_> = used.iter().flat_map(bar).collect();
    columns(
        &shares,
        " ",
        Rect {
            height: area.height - 1,
            ..area
        },
        buffer,
    );

    let all: f64 = used.iter().map(|&count| count as f64).sum();
    for (place, &count) in used.iter().enumerate().step_by(LABEL_WIDTH.div_ceil(each)) {
        let mut label = format!("▏{}", text::duration(1 << (first + place)));
        if each == WIDEST_BAR {
            label = format!("{label} {}", text::percent(count as f64 / all));
        }
        let room = usize::from(area.width).saturating_sub(place * each);
        if room >= LABEL_WIDTH - 1 {
            buffer.set_stringn(
                area.x + (place * each) as u16,
                area.bottom() - 1,
                label,
                room,
                theme::QUIET,
            );
        }
    }
}
