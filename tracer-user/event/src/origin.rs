//! What in the application a dispatch, a copy or a call came from.

use std::fmt::Write;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::description::{EventRow, NumberColumn, TextColumn, TraceArgument};

/// Ids hold within one process. None is zero, which keeps a batch of dispatches compact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The stack that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site_basis: Option<SiteBasis>,
    /// The `correlation` of the outermost HIP call that its thread was in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hip_correlation: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<NonZeroU32>,
    /// The executable graph whose launch it was part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<NonZeroU32>,
    /// Its place among the dispatches of that launch, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph_node: Option<u32>,
    /// The innermost range that was open on its thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<NonZeroU64>,
    /// Here too, as a range's own event comes only when it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range_name: Option<Arc<str>>,
    /// It is part of a sample, and stands for so many. The work beside it may have been passed over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<NonZeroU16>,
    /// It is in a period in which all work was timed, after some had been passed over. It wraps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole_period: Option<NonZeroU16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SiteBasis {
    /// Its own thread's stack was read.
    Walked,
    /// It was passed over to save time, and has the site of the last launch that was like it.
    Inferred,
    /// The stack is that of the thread on whose behalf it was made.
    OtherThread,
}

impl From<crate::FromSite> for Origin {
    fn from(from: crate::FromSite) -> Self {
        Self {
            site: from.site,
            site_basis: from.site_basis,
            ..Self::default()
        }
    }
}

impl Origin {
    /// `None` if nothing is known.
    #[inline]
    pub fn known(&self) -> Option<&Self> {
        (*self != Self::default()).then_some(self)
    }

    /// How many like it a total is to count.
    #[inline]
    pub fn stands_for(&self) -> u64 {
        self.weight.map_or(1, |weight| weight.get().into())
    }

    fn numbers(&self) -> [(NumberColumn, Option<u64>); 7] {
        let (long, short) = (NonZeroU64::get, |id: NonZeroU32| id.get().into());
        [
            (NumberColumn::Site, self.site.map(long)),
            (NumberColumn::HipCorrelation, self.hip_correlation.map(long)),
            (NumberColumn::Stream, self.stream.map(short)),
            (NumberColumn::Graph, self.graph.map(short)),
            (NumberColumn::GraphNode, self.graph_node.map(u64::from)),
            (NumberColumn::Range, self.range.map(long)),
            (NumberColumn::Weight, self.weight.map(|it| it.get().into())),
        ]
    }

    pub(crate) fn fill(&self, row: &mut dyn EventRow) {
        for (column, value) in self.numbers() {
            row.optional(column, value);
        }
        if let Some(basis) = self.site_basis {
            let name = match basis {
                SiteBasis::Walked => "walked",
                SiteBasis::Inferred => "inferred",
                SiteBasis::OtherThread => "other_thread",
            };
            row.text(TextColumn::SiteBasis, name);
        }
        if let Some(name) = &self.range_name {
            row.text(TextColumn::RangeName, name);
        }
    }

    /// Those of its fields that are known, for a trace viewer.
    pub fn arguments(&self) -> impl Iterator<Item = (&'static str, TraceArgument)> {
        let numbers = self.numbers().into_iter().filter_map(|(column, value)| {
            Some((
                NumberColumn::NAMES[column as usize],
                TraceArgument::Number(value?),
            ))
        });
        let name = self.range_name.as_deref().map(str::to_owned);
        numbers.chain(name.map(|name| ("range_name", TraceArgument::Text(name))))
    }

    /// ` stream=2 range=7`, for `dump`.
    pub(crate) fn line(&self) -> String {
        let mut line = String::new();
        for (column, value) in self.numbers() {
            if let Some(value) = value {
                let _ = write!(line, " {}={value}", NumberColumn::NAMES[column as usize]);
            }
        }
        line
    }
}
