//! One value: how it reads and how it sorts.

use serde::Serialize;

use hsatop_event::text::{self, UNKNOWN, printable};
use hsatop_model::snapshot::Rates;

const ESTIMATE: char = '~';
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Quiet,
    Accent,
    Good,
    Warning,
    Alarm,
}

/// `None` makes a dash, which means unknown. A blank cell means that there is nothing to say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub(crate) text: String,
    pub(crate) value: Option<f64>,
    pub(crate) tone: Tone,
    /// The width that such values usually need, so that columns hold still as they change.
    pub(crate) room: usize,
}

impl Cell {
    pub fn blank() -> Self {
        Self::default()
    }

    pub fn unknown() -> Self {
        Self::text(UNKNOWN).tone(Tone::Quiet)
    }

    pub fn text(text: impl AsRef<str>) -> Self {
        Self {
            text: printable(text.as_ref()).into_owned(),
            ..Self::default()
        }
    }

    pub fn or_unknown(text: Option<impl AsRef<str>>) -> Self {
        text.map_or_else(Self::unknown, Self::text)
    }

    pub fn or_blank(text: Option<impl AsRef<str>>) -> Self {
        text.map_or_else(Self::blank, Self::text)
    }

    pub fn list(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> Self {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        Self::text(items.join(separator))
    }

    /// A unit variant, by its name in JSON.
    pub fn variant(variant: impl Serialize) -> Self {
        Self::text(text::in_words(variant))
    }

    /// A number that `show` words.
    pub fn number(value: Option<f64>, room: usize, show: impl Fn(f64) -> String) -> Self {
        let value = value.filter(|value| value.is_finite());
        Self {
            value,
            room,
            ..value.map_or_else(Self::unknown, |value| Self::text(show(value)))
        }
    }

    fn integer(value: Option<u64>, room: usize, show: impl Fn(u64) -> String) -> Self {
        Self {
            value: value.map(|value| value as f64),
            room,
            ..Self::or_unknown(value.map(show))
        }
    }

    /// With all its digits.
    pub fn exact(value: impl Into<Option<u64>>) -> Self {
        Self::integer(value.into(), 0, |value| value.to_string())
    }

    /// A pid, an index or the like, which sorts from the smallest.
    pub fn id(value: impl Into<Option<u32>>) -> Self {
        let cell = Self::exact(value.into().map(u64::from));
        Self {
            value: cell.value.map(|value| -value),
            ..cell
        }
    }

    pub fn address(value: impl Into<Option<u64>>) -> Self {
        Self::integer(value.into(), 0, |value| format!("{value:#x}"))
    }

    pub fn duration(ns: impl Into<Option<u64>>) -> Self {
        Self::integer(ns.into(), 7, text::duration)
    }

    pub fn bytes(bytes: impl Into<Option<u64>>) -> Self {
        Self::integer(bytes.into(), 9, text::bytes)
    }

    /// To three digits.
    pub fn rate(value: impl Into<Option<f64>>) -> Self {
        Self::number(value.into(), 5, text::count)
    }

    /// From 0 to 1.
    pub fn share(share: impl Into<Option<f64>>) -> Self {
        Self::number(share.into(), 4, text::percent)
    }

    /// A bar for a share from 0 to 1.
    pub fn meter(share: Option<f64>, width: usize) -> Self {
        let bar = |share: f64| {
            let full = (share.clamp(0.0, 1.0) * width as f64).round() as usize;
            // Lower than the line, so that the bars of two rows do not merge.
            "▆".repeat(full) + &"▁".repeat(width - full)
        };
        Self::or_blank(share.map(bar)).tone(Tone::Accent)
    }

    /// The last `width` shares, with a dot for each unknown one.
    pub fn trend(shares: impl DoubleEndedIterator<Item = Option<f64>>, width: usize) -> Self {
        let last: Vec<_> = shares.rev().take(width).collect();
        if last.iter().all(Option::is_none) {
            return Self::blank();
        }
        let short_of_the_line =
            |share: Option<f64>| Self::level(share.map(|share| share.min(1.0) * 0.85));
        let levels: String = last.into_iter().rev().map(short_of_the_line).collect();
        Self::text(format!("{levels:>width$}")).tone(Tone::Accent)
    }

    pub(crate) fn level(share: Option<f64>) -> char {
        share.map_or('·', |share| {
            LEVELS[(share.clamp(0.0, 1.0) * 7.0).ceil() as usize]
        })
    }

    pub fn tone(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    /// Draws the eye to a number above zero.
    pub fn warn_if_positive(self) -> Self {
        match self.value {
            Some(value) if value > 0.0 => self.tone(Tone::Warning),
            _ => self,
        }
    }

    pub fn estimated(self, estimated: bool) -> Self {
        self.marked(estimated, ESTIMATE)
    }

    /// A share of busy time, marked if it is an estimate or only an upper bound.
    pub fn busy(rates: &Rates) -> Self {
        let mark = if rates.busy_is_upper_bound {
            '≤'
        } else {
            ESTIMATE
        };
        Self::share(rates.busy).marked(rates.busy_estimated, mark)
    }

    pub fn at_least(self, is_lower_bound: bool) -> Self {
        self.marked(is_lower_bound, '≥')
    }

    fn marked(mut self, marked: bool, mark: char) -> Self {
        if marked && self.is_known() {
            self.text.insert(0, mark);
            self.room += 1;
        }
        self
    }

    pub fn is_blank(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_known(&self) -> bool {
        !self.is_blank() && self.text != UNKNOWN
    }
}

impl std::fmt::Display for Cell {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(&self.text)
    }
}
