//! The ranges and marks with which an application labels its own time, through roctx.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Pid, text};
use crate::description::{
    Activity, Described, Description, EventRow, Lasts, NumberColumn, Occurrence, Packed,
    PackedKind, Shown, TextColumn, TraceArgument, Track,
};

/// What stands for the name of a range that was opened before the attach.
pub const UNNAMED_RANGE: &str = "(opened earlier)";

/// Its event comes when it ends, or when hsatop stops following it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoctxRange {
    pub id: u64,
    /// `None`, as `start_ns` is, if its beginning was not seen.
    pub name: Option<Arc<str>>,
    /// The thread that opened it, if that was seen, and else the one that closed it.
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    /// It is on its thread's stack. Otherwise it was started, and any thread may stop it.
    pub pushed: bool,
    pub parent: Option<u64>,
    pub start_ns: Option<u64>,
    /// `None` if its end was not seen.
    pub end_ns: Option<u64>,
}

impl RoctxRange {
    pub const CATEGORY: &str = "range";

    pub fn span(&self) -> Option<(u64, u64)> {
        self.start_ns.zip(self.end_ns)
    }

    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or(UNNAMED_RANGE)
    }

    fn begin_ns(&self) -> u64 {
        self.start_ns.or(self.end_ns).unwrap_or(0)
    }

    fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Range {
                name: self.name.clone(),
                pushed: self.pushed,
                has_start: self.start_ns.is_some(),
                operands: 0,
            },
            tid: self.tid,
            index: self.id,
            link: self.parent,
            begin_ns: self.begin_ns(),
            start_ns: self.end_ns.map(|_| self.begin_ns()),
            end_ns: self.end_ns,
            ..Packed::default()
        }
    }

    fn fill(&self, row: &mut dyn EventRow) {
        row.number(NumberColumn::Range, self.id);
        row.times(self.tid, None, self.start_ns, self.end_ns);
        row.optional(NumberColumn::Parent, self.parent);
        if let Some(name) = &self.name {
            row.text(TextColumn::RangeName, name);
        }
    }

    fn line(&self) -> String {
        let took = text::elapsed(self.start_ns, self.end_ns);
        format!("tid={} id={} <{took}> {}", self.tid, self.id, self.title())
    }
}

impl Described for RoctxRange {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it))
            .packed(Self::pack)
            .columns(Self::fill)
            .line(Self::line);
}

impl Activity for RoctxRange {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            // A started range need not nest with its thread's calls.
            track: match self.pushed {
                true => Track::Thread(self.tid),
                false => Track::Events,
            },
            begin_ns: self.begin_ns(),
            span: self.span(),
            submitter: None,
        }
    }

    fn category(&self) -> &'static str {
        Self::CATEGORY
    }

    fn name(&self) -> Cow<'_, str> {
        self.title().into()
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        vec![("range", TraceArgument::Number(self.id))]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoctxMark {
    pub name: Arc<str>,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub at_ns: u64,
}

impl RoctxMark {
    fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Mark {
                name: self.name.clone(),
                operands: 0,
            },
            tid: self.tid,
            begin_ns: self.at_ns,
            ..Packed::default()
        }
    }

    fn fill(&self, row: &mut dyn EventRow) {
        row.times(self.tid, None, None, None);
        row.text(TextColumn::RangeName, &self.name);
    }
}

impl Described for RoctxMark {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it))
            .packed(Self::pack)
            .columns(Self::fill)
            .line(|it| format!("tid={} {}", it.tid, it.name));
}

impl Activity for RoctxMark {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            track: Track::Thread(self.tid),
            begin_ns: self.at_ns,
            span: None,
            submitter: None,
        }
    }

    fn category(&self) -> &'static str {
        "mark"
    }

    fn name(&self) -> Cow<'_, str> {
        Cow::from(&*self.name)
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        Vec::new()
    }
}
