//! How each kind of event is stored, restated and shown.
//!
//! Every kind has one [`Description`], beside its type. The store, the timelines and the exports
//! ask it, and so need not know the kind.

mod activity;
mod columns;
mod packed;
mod state;

pub use self::activity::{Activity, Gauges, Occurrence, TraceArgument, Track};
pub use self::columns::{EventRow, NumberColumn, TextColumn};
pub use self::packed::{Packed, PackedKind};
pub use self::state::{LastingState, StateKey, StateRole};

pub trait Described: Sized {
    const DESCRIPTION: Description<Self>;
}

pub struct Description<T> {
    pub(crate) lasts: Lasts<T>,
    pub(crate) shown: Shown<T>,
    pub(crate) storage: Storage<T>,
    pub(crate) columns: Option<fn(&T, &mut dyn EventRow)>,
    pub(crate) line: Option<fn(&T) -> String>,
}

/// Whether an event still matters to a reader who begins later, after a seek or in a trimmed file.
pub enum Lasts<T> {
    No,
    As(fn(&T) -> Option<LastingState>),
}

/// How an event appears on a timeline.
pub enum Shown<T> {
    Nowhere,
    /// As a bar on a track.
    Activity(fn(&T) -> &dyn Activity),
    /// As an instant with this name and all the event's fields.
    Incident(fn(&T) -> String),
    /// As points on graphs.
    Gauges(fn(&T) -> Gauges),
}

pub(crate) enum Storage<T> {
    Json,
    Packed(fn(&T) -> Packed<'_>),
    Bulk(fn(&T) -> Bulk<'_>),
}

impl<T> Description<T> {
    /// These two have no default, as a wrong one would lose events silently. The rest do: the
    /// event is JSON in recordings and tables, and its fields are listed in `dump`.
    pub const fn new(lasts: Lasts<T>, shown: Shown<T>) -> Self {
        Self {
            lasts,
            shown,
            storage: Storage::Json,
            columns: None,
            line: None,
        }
    }

    /// For a frequent kind, which recordings then keep as columns of numbers.
    pub const fn packed(self, pack: fn(&T) -> Packed<'_>) -> Self {
        Self {
            storage: Storage::Packed(pack),
            ..self
        }
    }

    /// For a kind that carries many bytes, which recordings then keep in chunks of their own.
    pub const fn bulk(self, bulk: fn(&T) -> Bulk<'_>) -> Self {
        Self {
            storage: Storage::Bulk(bulk),
            ..self
        }
    }

    /// Gives it columns in a table of all events.
    pub const fn columns(self, fill: fn(&T, &mut dyn EventRow)) -> Self {
        Self {
            columns: Some(fill),
            ..self
        }
    }

    /// Words it for `dump`, after its type.
    pub const fn line(self, line: fn(&T) -> String) -> Self {
        Self {
            line: Some(line),
            ..self
        }
    }
}

/// One event's [`Shown`].
pub enum Appearance<'a> {
    Nowhere,
    Activity(&'a dyn Activity),
    Incident(String),
    Gauges(Gauges),
}

/// How a recording keeps one event.
pub enum StoredAs<'a> {
    Json,
    Packed(Packed<'a>),
    /// As JSON, with the bytes apart.
    Bulk(Bulk<'a>),
}

pub struct Bulk<'a> {
    pub kind: BulkKind,
    /// What ties the bytes to their event.
    pub name: &'a str,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct BulkKind {
    /// The content number of its chunks, from 3. A reader skips those that it does not know.
    pub content: u16,
    /// The loss under which one is counted that the recording has no room for.
    pub loss: &'static str,
}
