//! Shares the screen among panes.

use ratatui::layout::{Constraint, Layout, Margin, Rect};

use super::pane::{Band, Pane};

/// A pane and its place. One that did not fit has no area, and Tab brings it in.
pub struct Placed {
    pub pane: Pane,
    pub area: Rect,
    pub frame: Frame,
    /// The row of a table on each line of its content, as last drawn.
    pub rows: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Frame {
    Bare,
    Title,
    Box,
}

impl Frame {
    fn of(pane: &Pane, body: Rect) -> Self {
        let is_bare = pane.is_obvious && pane.as_table().is_none_or(|table| !table.rows.is_empty());
        match is_roomy(body) {
            true => Self::Box,
            false if is_bare => Self::Bare,
            false => Self::Title,
        }
    }

    fn lines(self) -> u16 {
        self as u16
    }

    /// The rightmost column is left for a scrollbar.
    pub fn inner(self, area: Rect) -> Rect {
        match self {
            Self::Box => area.inner(Margin::new(2, 1)),
            _ => Rect {
                y: area.y + self.lines().min(area.height),
                height: area.height.saturating_sub(self.lines()),
                width: area.width.saturating_sub(1),
                ..area
            },
        }
    }
}

pub fn is_roomy(body: Rect) -> bool {
    body.height >= 36 && body.width >= 100
}

fn side_by_side(area: Rect, count: usize) -> Vec<Rect> {
    let columns = Layout::horizontal(vec![Constraint::Fill(1); count]);
    columns
        .spacing(u16::from(area.width < 100))
        .split(area)
        .to_vec()
}

/// The least and the most lines that a band has use for.
fn needs(band: &Band, body: Rect) -> (u16, u16) {
    let panes = band.panes.iter().zip(side_by_side(body, band.panes.len()));
    let each = panes.map(|(pane, area)| {
        let frame = Frame::of(pane, body);
        let wanted = pane.wanted_height(frame.inner(area).width);
        (
            wanted.min(band.least) + frame.lines(),
            wanted + frame.lines(),
        )
    });
    each.fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)))
}

fn heights(bands: &[Band], body: Rect, focus: &str) -> Vec<u16> {
    let needs: Vec<_> = bands.iter().map(|band| needs(band, body)).collect();
    let has_focus = |band: usize| bands[band].panes.iter().any(|pane| pane.name == focus);
    let mut order: Vec<usize> = (0..bands.len()).collect();
    order.sort_by_key(|&band| (!has_focus(band), bands[band].rank));

    let mut heights = vec![0; bands.len()];
    let mut left = body.height;
    order.retain(|&band| {
        let least = needs[band].0.min(body.height);
        let fits = least <= left;
        if fits {
            heights[band] = least;
            left -= least;
        }
        fits
    });
    // In turn, with two turns for the band in focus.
    let turns = order.first().into_iter().chain(&order).cycle();
    for &band in turns.take(usize::from(left) * (order.len() + 1)) {
        if left > 0 && heights[band] < needs[band].1 {
            heights[band] += 1;
            left -= 1;
        }
    }
    let fillers: Vec<usize> = order
        .into_iter()
        .filter(|&band| bands[band].fills)
        .collect();
    for &band in fillers.iter().cycle().take(left.into()) {
        heights[band] += 1;
    }
    heights
}

/// With `zoomed`, the pane in focus takes the whole body.
pub fn place(bands: Vec<Band>, body: Rect, focus: &str, zoomed: bool) -> Vec<Placed> {
    let heights = heights(&bands, body, focus);
    let mut placed = Vec::new();
    let mut y = body.y;
    for (band, height) in bands.into_iter().zip(heights) {
        let areas = side_by_side(Rect { y, height, ..body }, band.panes.len());
        y += height;
        placed.extend(
            band.panes
                .into_iter()
                .zip(areas)
                .map(|(pane, area)| Placed {
                    area: match zoomed {
                        true if pane.name == focus => body,
                        true => Rect::ZERO,
                        false => area,
                    },
                    frame: Frame::of(&pane, body),
                    rows: Vec::new(),
                    pane,
                }),
        );
    }
    placed
}
