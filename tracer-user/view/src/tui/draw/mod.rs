//! Paints a screen: the lines around it, its panes, and any page over them.

mod bars;
mod chart;
mod table;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Borders, Clear, Widget};

use super::app::{App, Overlay};
use super::layout::{Frame, Placed};
use super::pane::Content;
use super::screens::{DISPATCHES, LINES, PROCESSES, Screen};
use super::theme;
use crate::table::Table;

pub fn all(app: &mut App, buffer: &mut Buffer) {
    let area = buffer.area;
    if area.width < 30 || area.height < 8 {
        return Line::from("Too small: q quits.").render(area, buffer);
    }
    let footer = bars::footer(app, area.width);
    let heights = [1, 1, 0, footer.len() as u16];
    let constraints = heights.map(|lines| {
        if lines == 0 {
            Constraint::Fill(1)
        } else {
            Constraint::Length(lines)
        }
    });
    let [header, tabs, body, bottom] = Layout::vertical(constraints).areas(area);
    app.body = body;
    app.arrange();

    bars::header(app, header, buffer);
    bars::tabs(app, tabs, buffer);
    for index in 0..app.placed.len() {
        pane(app, index, buffer);
    }
    if let Some(Overlay::Page {
        table,
        histogram,
        scroll,
    }) = &mut app.overlay
    {
        page(table, histogram, scroll, body, buffer);
    }
    for (line, area) in bars::footer(app, area.width).into_iter().zip(bottom.rows()) {
        line.render(area, buffer);
    }
    if !app.colour {
        theme::remove_colour(buffer);
    }
}

fn pane(app: &mut App, index: usize, buffer: &mut Buffer) {
    let name = app.placed[index].pane.name;
    let has_focus = app.focus() == name;
    let mut cursor = app.cursor(name).clone();
    let placed = &app.placed[index];
    if placed.area.is_empty() {
        return;
    }
    let inner = placed.frame.inner(placed.area);
    let mut note = String::new();
    let mut rows = Vec::new();
    match &placed.pane.content {
        Content::Table(content) => {
            rows = table::draw(
                content,
                &mut cursor,
                has_focus,
                name == PROCESSES,
                inner,
                buffer,
            );
            if rows.first() != Some(&0)
                || rows.last().map(|last| last + 1) != Some(content.rows.len())
            {
                note = rows.first().map_or(note, |_| {
                    format!("{} of {}", cursor.index + 1, content.rows.len())
                });
            }
        }
        Content::Histogram(of) => {
            chart::histogram(app.row(of).map_or(&[], |row| &row.histogram), inner, buffer);
        }
        Content::Graph(graph) => note = chart::graph(graph, inner, buffer),
        Content::Flame(graph) => graph.draw(app.chosen_row(LINES), inner, buffer),
        Content::Timeline(timeline) => {
            let selected = app
                .row(DISPATCHES)
                .filter(|_| app.screen == Screen::Timeline);
            timeline.draw(selected.map(|row| row.id), inner, buffer);
        }
    }
    frame(placed, has_focus, &note, buffer);
    if let Some(content) = placed.pane.as_table() {
        table::scrollbar(content, &rows, placed.area, inner, buffer);
    }
    app.placed[index].rows = rows;
    *app.cursor(name) = cursor;
}

fn frame(placed: &Placed, has_focus: bool, note: &str, buffer: &mut Buffer) {
    let borders = match placed.frame {
        Frame::Bare => return,
        Frame::Title => Borders::TOP,
        Frame::Box => Borders::ALL,
    };
    let (line, words) = if has_focus {
        (theme::ACCENT, theme::KEY)
    } else {
        (theme::QUIET, theme::HEADING)
    };
    let title = Span::styled(
        format!(" {} ", placed.pane.title),
        ratatui::style::Style::reset().patch(words),
    );
    let mut block = Block::new()
        .borders(borders)
        .border_type(BorderType::Rounded)
        .border_style(line);
    if !note.is_empty() && title.width() + note.len() + 4 <= placed.area.width.into() {
        block = block.title(Line::from(format!(" {note} ─")).right_aligned());
    }
    block
        .title(Line::from_iter([Span::raw("─"), title]))
        .render(placed.area, buffer);
}

fn page(content: &Table, histogram: &[u64], scroll: &mut usize, body: Rect, buffer: &mut Buffer) {
    let width = body.width.min(120);
    let chart_lines = if histogram.is_empty() {
        0
    } else {
        (body.height / 4).min(6)
    };
    let lines = table::all_lines(content, width - 4);
    let height = (lines.len() + 2 + usize::from(chart_lines)).min(body.height.into()) as u16;
    let area = body.centered(Constraint::Length(width), Constraint::Length(height));
    let parts = Layout::vertical([Constraint::Fill(1), Constraint::Length(chart_lines)]);
    let [text, chart] = parts.areas(area.inner(Margin::new(2, 1)));
    let hidden = lines.len().saturating_sub(text.height.into());
    *scroll = hidden.min(*scroll);

    Clear.render(area, buffer);
    let hint = if *scroll < hidden {
        " ↓ more   Esc closes "
    } else {
        " Esc closes "
    };
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(theme::ACCENT)
        .title(Span::styled(format!(" {} ", content.title), theme::KEY))
        .title_bottom(Line::from(hint).right_aligned())
        .render(area, buffer);
    for (line, area) in lines.into_iter().skip(*scroll).zip(text.rows()) {
        line.render(area, buffer);
    }
    chart::histogram(histogram, chart, buffer);
}
