//! Paints a table, scrolled so that its cursor is in view.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Scrollbar, ScrollbarOrientation, ScrollbarState, StatefulWidget, Widget};

use crate::table::fit::{Fit, wrap};
use crate::table::{Format, Row, Table};
use crate::tui::pane::Cursor;
use crate::tui::theme;

/// Returns the row on each line below the headings. `always_marked` shows the cursor even
/// without the focus.
pub fn draw(
    table: &Table,
    cursor: &mut Cursor,
    has_focus: bool,
    always_marked: bool,
    area: Rect,
    buffer: &mut Buffer,
) -> Vec<usize> {
    let mut free = area.rows();
    if table.rows.is_empty() {
        for (text, line) in wrap(&table.when_empty, area.width.into())
            .into_iter()
            .zip(free)
        {
            Line::styled(text, theme::QUIET).render(line, buffer);
        }
        return Vec::new();
    }
    let fit = Fit::within(table, area.width.into(), cursor.sort.as_deref());
    if table.has_headings()
        && let Some(line) = free.next()
    {
        headings(table, &fit, cursor, has_focus).render(line, buffer);
    }
    let room = usize::from(area.height).saturating_sub(table.has_headings().into());
    scroll(table, &fit, cursor, room);

    let first = cursor.first_shown;
    let shown = &table.rows[first..table.rows.len().min(first + room)];
    let lines = (first..).zip(shown.iter().zip(fit.lines(shown)));
    let lines = lines
        .flat_map(|(index, (row, lines))| lines.into_iter().map(move |texts| (index, row, texts)));
    let mut rows = Vec::new();
    for ((index, row, texts), line) in lines.zip(free) {
        let mark = (index == cursor.index).then_some(match has_focus {
            true => theme::SELECTED,
            false if always_marked => Style::new().underlined(),
            false => Style::new(),
        });
        styled(&fit, row, texts, mark == Some(theme::SELECTED))
            .style(mark.unwrap_or_default())
            .render(line, buffer);
        rows.push(index);
    }
    rows
}

/// Every line of a table without headings.
pub fn all_lines(table: &Table, width: u16) -> Vec<Line<'static>> {
    let fit = Fit::within(table, width.into(), None);
    let rows = table.rows.iter().zip(fit.lines(&table.rows));
    rows.flat_map(|(row, lines)| {
        lines
            .into_iter()
            .map(|texts| styled(&fit, row, texts, false))
    })
    .collect()
}

fn styled(fit: &Fit, row: &Row, texts: Vec<String>, is_plain: bool) -> Line<'static> {
    let spans = fit.slots.iter().zip(texts).flat_map(|(slot, text)| {
        let style = match slot.format {
            // Reversed, a bar would read as its opposite.
            Format::Picture => theme::of(row.cells[slot.column].tone).not_reversed(),
            _ if is_plain => Style::new(),
            _ => theme::of(row.cells[slot.column].tone),
        };
        [Span::styled(text, style), Span::raw(" ".repeat(fit.gap))]
    });
    spans.collect()
}

fn headings(table: &Table, fit: &Fit, cursor: &Cursor, has_focus: bool) -> Line<'static> {
    let spans = fit.slots.iter().flat_map(|slot| {
        let heading = &table.columns[slot.column].heading;
        let arrow = match cursor.sort.as_ref() == Some(heading) {
            true if cursor.reversed => "▲",
            true => "▼",
            false => " ",
        };
        [
            Span::raw(slot.pad(heading)),
            Span::raw(format!("{arrow:0$}", fit.gap)),
        ]
    });
    let style = if has_focus {
        theme::KEY
    } else {
        theme::HEADING
    };
    spans.collect::<Line>().style(style.underlined())
}

/// Moves as little as brings the cursor's row into view, and leaves no room unused at the end.
fn scroll(table: &Table, fit: &Fit, cursor: &mut Cursor, room: usize) {
    let first_to_show = |last: usize| {
        let mut used = 0;
        let fitting = (0..=last).rev().take_while(|&index| {
            used += fit.height(&table.rows[index]);
            used <= room
        });
        fitting.last().unwrap_or(last)
    };
    let latest = cursor.index.min(first_to_show(table.rows.len() - 1));
    cursor.first_shown = cursor
        .first_shown
        .min(latest)
        .max(first_to_show(cursor.index));
}

/// At the right edge of `outer`, if some rows are out of view.
pub fn scrollbar(table: &Table, rows: &[usize], outer: Rect, inner: Rect, buffer: &mut Buffer) {
    let Some((&first, &last)) = rows.first().zip(rows.last()) else {
        return;
    };
    let shown = last - first + 1;
    let last_lines = rows.iter().filter(|&&row| row == last).count();
    let is_cut =
        Fit::within(table, inner.width.into(), None).height(&table.rows[last]) > last_lines;
    if shown < table.rows.len() || is_cut {
        let positions = table.rows.len() - shown + 1;
        let mut state = ScrollbarState::new(positions)
            .position(first)
            .viewport_content_length(shown);
        Scrollbar::new(ScrollbarOrientation::VerticalRight)
            .begin_symbol(None)
            .end_symbol((is_cut || last + 1 < table.rows.len()).then_some("↓"))
            .track_symbol(Some("│"))
            .thumb_symbol("┃")
            .style(theme::QUIET)
            .render(
                Rect {
                    y: inner.y,
                    height: inner.height,
                    ..outer
                },
                buffer,
                &mut state,
            );
    }
}
