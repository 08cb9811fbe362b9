//! Colours of middling brightness, which read on dark and on light backgrounds. None is the
//! only sign of anything, so nothing is lost under `NO_COLOR`.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Style};

use crate::table::Tone;

pub const QUIET: Style = Style::new().fg(Color::Indexed(244));
pub const ACCENT: Style = Style::new().fg(Color::Indexed(32));
pub const HOST: Style = Style::new().fg(Color::Indexed(133));
pub const HEADING: Style = Style::new().bold();
pub const KEY: Style = ACCENT.bold();
pub const SELECTED: Style = Style::new().reversed();

pub fn of(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Quiet => QUIET,
        Tone::Accent => ACCENT,
        Tone::Good => Style::new().fg(Color::Indexed(29)).bold(),
        Tone::Warning => Style::new().fg(Color::Indexed(166)),
        Tone::Alarm => Style::new().fg(Color::Indexed(197)).bold(),
    }
}

/// One of a few colours, always the same for a `key`.
pub fn varied(key: u64) -> Style {
    const COLOURS: [u8; 7] = [32, 35, 136, 98, 37, 167, 64];
    Style::new().fg(Color::Indexed(
        COLOURS[(key % COLOURS.len() as u64) as usize],
    ))
}

pub fn remove_colour(buffer: &mut Buffer) {
    buffer.set_style(buffer.area, Style::new().fg(Color::Reset).bg(Color::Reset));
}
