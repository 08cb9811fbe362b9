//! A terminal's screen as SVG. Every character is placed in its cell, and blocks are drawn as
//! rectangles, so the picture does not depend on the reader's font.

use std::fmt::{Error, Write};
use std::num::NonZeroU16;

use vt100::{Cell, Color};

const CELL_WIDTH: f32 = 9.0;
const CELL_HEIGHT: f32 = 18.0;
const MARGIN: f32 = 12.0;

struct Theme {
    ink: &'static str,
    paper: &'static str,
}

impl Theme {
    /// A cell's foreground, and its background if that is not the paper.
    fn colours(&self, cell: &Cell) -> (String, Option<String>) {
        let ink = match cell.fgcolor() {
            Color::Idx(index @ 232..) => format!("#{0:02x}{0:02x}{0:02x}", 8 + (index - 232) * 10),
            Color::Idx(index @ 16..) => {
                let level =
                    |step: u8| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / step % 6)];
                format!("#{:02x}{:02x}{:02x}", level(36), level(6), level(1))
            }
            _ => self.ink.to_owned(),
        };
        match cell.inverse() {
            true => (self.paper.to_owned(), Some(ink)),
            false => (ink, None),
        }
    }
}

/// `text` has lines with escape sequences, as `tmux capture-pane -e` prints them.
pub fn picture(
    text: &str,
    columns: NonZeroU16,
    rows: NonZeroU16,
    light: bool,
) -> Result<String, Error> {
    let mut terminal = vt100::Parser::new(rows, columns, 0);
    let (columns, rows) = (columns.get(), rows.get());
    terminal.process(text.replace('\n', "\r\n").as_bytes());
    let theme = match light {
        true => Theme {
            ink: "#1f2328",
            paper: "#ffffff",
        },
        false => Theme {
            ink: "#dcdfe4",
            paper: "#14161b",
        },
    };
    let width = f32::from(columns) * CELL_WIDTH + 2.0 * MARGIN;
    let height = f32::from(rows) * CELL_HEIGHT + 2.0 * MARGIN;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' xml:space='preserve' viewBox='0 0 {width} {height}' \
         font-family='DejaVu Sans Mono,Menlo,Consolas,monospace' font-size='14.95'>\n\
         <rect width='100%' height='100%' rx='8' fill='{}'/>\n",
        theme.paper
    );
    for row in 0..rows {
        let cells: Vec<_> = (0..columns)
            .filter_map(|column| terminal.screen().cell(row, column))
            .collect();
        let look = |cell: &Cell| {
            (
                theme.colours(cell),
                cell.bold(),
                cell.underline(),
                block(cell),
                cell.contents() == " ",
            )
        };
        let mut x = MARGIN;
        for run in cells.chunk_by(|a, b| look(a) == look(b)) {
            write_run(
                &mut svg,
                run,
                &theme,
                x,
                MARGIN + f32::from(row) * CELL_HEIGHT,
            )?;
            x += run.len() as f32 * CELL_WIDTH;
        }
    }
    Ok(svg + "</svg>\n")
}

/// For a block character, the share of the cell that it fills from below.
fn block(cell: &Cell) -> Option<f32> {
    let block = cell
        .contents()
        .chars()
        .next()
        .filter(|c| ('▁'..='█').contains(c))?;
    Some((block as u32 - '▁' as u32 + 1) as f32 / 8.0)
}

/// Cells that look alike.
fn write_run(svg: &mut String, run: &[&Cell], theme: &Theme, x: f32, y: f32) -> Result<(), Error> {
    let (ink, background) = theme.colours(run[0]);
    let width = run.len() as f32 * CELL_WIDTH;
    let mut fill = |share: f32, colour: &str, opacity: f32| {
        let (top, height) = (y + CELL_HEIGHT * (1.0 - share), CELL_HEIGHT * share);
        writeln!(
            svg,
            "<path d='M{x} {top}h{width}v{height}h-{width}z' fill='{colour}' opacity='{opacity}'/>"
        )
    };
    if let Some(background) = background {
        fill(1.0, &background, 1.0)?;
    }
    if run[0].underline() {
        fill(0.0625, &ink, 0.6)?;
    }
    if let Some(share) = block(run[0]) {
        return fill(share, &ink, 1.0);
    }
    let text: String = run.iter().map(|cell| cell.contents()).collect();
    if text.trim().is_empty() {
        return Ok(());
    }
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    let weight = if run[0].bold() {
        " font-weight='bold'"
    } else {
        ""
    };
    writeln!(
        svg,
        "<text x='{x}' y='{}' textLength='{width}' fill='{ink}'{weight}>{text}</text>",
        y + 14.0
    )
}
