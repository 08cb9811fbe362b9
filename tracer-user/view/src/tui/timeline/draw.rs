//! Paints the lanes.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::lanes::{Bar, Lane, Look};
use super::{LABEL_WIDTH, Timeline, rounded_up};
use crate::table::fit::{truncate, width_of};
use crate::table::{Cell, names};
use crate::tui::theme;
use hsatop_event::text;

const LEGEND: &str = "▼ submit  ▁▄█ share of the cell  ? untimed  · unknown  ◆ selected";

impl Timeline {
    /// `selected` is the dispatch to point out.
    pub fn draw(&self, selected: Option<u64>, area: Rect, buffer: &mut Buffer) {
        if area.width <= LABEL_WIDTH || area.height < 2 {
            return;
        }
        let has_legend = !self.is_summary && usize::from(area.height) >= self.height();
        let room = usize::from(area.height) - 1 - usize::from(has_legend);
        let lanes = self.lanes_within(room);
        let mut lines = area.rows();
        for (lane, line) in lanes.iter().zip(&mut lines) {
            let label = truncate(&lane.label, usize::from(LABEL_WIDTH) - 1);
            buffer.set_string(line.x, line.y, label, Style::new());
            self.draw_lane(lane, selected, track(line), buffer);
        }
        if let Some(line) = lines.next() {
            self.draw_axis(track(line), buffer);
            if lanes.len() < self.lanes.len() {
                let hidden = format!("+{} lanes", self.lanes.len() - lanes.len());
                buffer.set_stringn(line.x, line.y, hidden, LABEL_WIDTH.into(), theme::QUIET);
            }
        }
        if let Some(line) = lines.next().filter(|_| has_legend).map(track) {
            buffer.set_stringn(line.x, line.y, LEGEND, line.width.into(), theme::QUIET);
        }
    }

    /// Short of room, the host and the GPU get half each.
    fn lanes_within(&self, room: usize) -> Vec<&Lane> {
        let (mut gpu, mut host): (Vec<_>, Vec<_>) = self.lanes.iter().partition(|lane| lane.is_gpu);
        host.truncate((room / 2).max(room.saturating_sub(gpu.len())));
        gpu.truncate(room - host.len());
        host.extend(gpu);
        host
    }

    /// Where a bar starts and ends, in columns and their fractions.
    fn columns(&self, bar: &Bar, width: u16) -> (f64, f64) {
        let column = |time_ns| self.window.place(time_ns).clamp(0.0, 1.0) * f64::from(width);
        let start = column(bar.start_ns).min(f64::from(width) - 0.001);
        (
            start,
            column(bar.end_ns).max(start + 0.001).min(width.into()),
        )
    }

    fn draw_lane(&self, lane: &Lane, selected: Option<u64>, track: Rect, buffer: &mut Buffer) {
        let mut put = |x: usize, text: &str, style: Style| {
            let room = usize::from(track.width).saturating_sub(x);
            buffer.set_stringn(
                track.x + x as u16,
                track.y,
                text,
                room,
                Style::reset().patch(style),
            );
        };
        let column = |time_ns| {
            (self.window.place(time_ns).clamp(0.0, 1.0) * f64::from(track.width)) as usize
        };
        let known = column(lane.known.start)..=column(lane.known.end);
        for x in (0..track.width.into()).filter(|x| lane.known.is_empty() || !known.contains(x)) {
            put(x, "·", theme::QUIET);
        }

        let in_view = || {
            lane.bars
                .iter()
                .filter(|bar| self.window.overlaps(bar.start_ns, bar.end_ns))
        };
        // Each cell's height is the share of its time that bars cover.
        let mut covered = vec![0.0; track.width.into()];
        for bar in in_view() {
            let (start, end) = self.columns(bar, track.width);
            let level = match bar.look {
                Look::Named(_) => 1.0,
                Look::Level(Some(level)) => level,
                Look::Level(None) | Look::Mark(_) => continue,
            };
            for (x, share) in covered
                .iter_mut()
                .enumerate()
                .take(end.ceil() as usize)
                .skip(start as usize)
            {
                let part = end.min(x as f64 + 1.0) - start.max(x as f64);
                *share += level * part;
                let is_idle = *share == 0.0;
                put(
                    x,
                    &if is_idle {
                        ' '
                    } else {
                        Cell::level(Some(*share))
                    }
                    .to_string(),
                    bar.style,
                );
            }
        }
        for bar in in_view() {
            let (start, end) = self.columns(bar, track.width);
            let (first, whole) = (
                start.round() as usize,
                (end.round() - start.round()) as usize,
            );
            match &bar.look {
                Look::Named(name) if whole >= 3 => {
                    let name = names::shorten(&[name], whole - 1).concat();
                    let padding = " ".repeat(whole - 1 - width_of(&name));
                    put(first, &format!("▏{name}{padding}"), bar.style.reversed());
                }
                Look::Mark(mark) => put(start as usize, &mark.to_string(), bar.style),
                _ => {}
            }
        }
        for bar in in_view().filter(|bar| bar.id.is_some() && bar.id == selected) {
            let (start, end) = self.columns(bar, track.width);
            let x = if end - start >= 3.0 {
                start.round()
            } else {
                start
            };
            put(x as usize, "◆", theme::HEADING);
        }
    }

    /// Ticks at round times before the right edge.
    fn draw_axis(&self, track: Rect, buffer: &mut Buffer) {
        const COLUMNS_PER_TICK: u64 = 12;
        let width = usize::from(track.width);
        buffer.set_string(track.x, track.y, "─".repeat(width - 1) + "┤", theme::QUIET);
        let span_ns = self.window.span_ns;
        let step_ns = rounded_up(span_ns.saturating_mul(COLUMNS_PER_TICK) / width as u64);
        for before_ns in (1..=span_ns / step_ns).map(|ticks| ticks * step_ns) {
            let x = ((1.0 - before_ns as f64 / span_ns as f64) * width as f64) as usize;
            let label = format!("┴ -{} ", text::duration(before_ns));
            buffer.set_stringn(
                track.x + x as u16,
                track.y,
                label,
                width.saturating_sub(x + 1),
                theme::QUIET,
            );
        }
    }
}

fn track(line: Rect) -> Rect {
    Rect {
        x: line.x + LABEL_WIDTH,
        width: line.width - LABEL_WIDTH,
        ..line
    }
}
