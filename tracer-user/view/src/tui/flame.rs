//! A flame graph of GPU time, with the callers at the top and the kernels at the bottom.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::theme;
use crate::flame;
use crate::table::{names, row_id};
use hsatop_event::text::printable;
use hsatop_event::{StackFrame, user_frame};
use hsatop_model::profile::{self, Weight};
use hsatop_model::snapshot::Process;

pub struct FlameGraph(Vec<(Vec<String>, u64)>);

impl FlameGraph {
    /// A terminal has few rows, so each stack ends at the user's line.
    pub fn of(process: &Process) -> Self {
        let stacks = profile::stacks(process, Weight::Gpu)
            .into_iter()
            .map(|mut stack| {
                stack.frames.reverse();
                let own = user_frame(&stack.frames);
                let is_inner = |it: &&StackFrame| own.is_some_and(|own| !std::ptr::eq(*it, own));
                let frames = stack
                    .frames
                    .iter()
                    .skip_while(is_inner)
                    .map(ToString::to_string);
                let labels = stack.kernel.into_iter().chain(frames);
                let mut labels: Vec<_> = labels.map(|it| printable(&it).into_owned()).collect();
                labels.reverse();
                (labels, stack.weight)
            });
        Self(stacks.collect())
    }

    pub fn height(&self) -> usize {
        self.0.iter().map(|stack| stack.0.len()).max().unwrap_or(0)
    }

    /// With a `chosen` line, only the stacks through it are drawn, over the whole width.
    pub fn draw(&self, chosen: Option<u64>, area: Rect, buffer: &mut Buffer) {
        let passes =
            |labels: &[String]| chosen.is_none_or(|id| labels.iter().any(|it| row_id(it) == id));
        let innermost =
            |labels: &[String]| labels[labels.len().saturating_sub(area.height.into())..].to_vec();
        let stacks = self.0.iter().filter(|stack| passes(&stack.0));
        let stacks: Vec<_> = stacks
            .map(|(labels, weight)| (innermost(labels), *weight))
            .collect();
        let total: f64 = stacks.iter().map(|stack| stack.1 as f64).sum();
        let column = |weight: u64| (weight as f64 / total * f64::from(area.width)).round() as u16;
        for it in flame::layout(stacks) {
            let (left, right) = (column(it.start), column(it.start.saturating_add(it.weight)));
            let Some(room) = usize::from(right.min(area.width)).checked_sub(usize::from(left) + 1)
            else {
                continue;
            };
            let label = match it.is_leaf {
                true => names::shorten(&[&it.label], room).remove(0),
                false => crate::table::fit::truncate(&it.label, room),
            };
            let style = if it.is_leaf {
                theme::varied(row_id(&it.label))
            } else {
                theme::HOST
            };
            let (x, y) = (area.x + left, area.y + it.depth as u16);
            buffer.set_stringn(x, y, format!("▏{label:room$}"), room + 1, style.reversed());
        }
    }
}
