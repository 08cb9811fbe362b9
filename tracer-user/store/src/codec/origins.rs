//! The origins of dispatches, copies and calls, in columns that follow those of the first release.
//!
//! What repeats from launch to launch is a [`Pattern`], which is defined once a chunk. So is the
//! name of a range. The ids that count up are kept as differences.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::columns::{CodecColumn, Coder, ColumnReader, ColumnWriter};
use hsatop_event::{Origin, SiteBasis};

const BASES: [Option<SiteBasis>; 4] = [
    None,
    Some(SiteBasis::Walked),
    Some(SiteBasis::Inferred),
    Some(SiteBasis::OtherThread),
];

/// The columns of the ids that count up. A pattern's flags have a bit for each that is present,
/// then one for a range's name, then the place of the basis in [`BASES`].
const COUNTING: [CodecColumn; 3] = [
    CodecColumn::HipCorrelation,
    CodecColumn::GraphNode,
    CodecColumn::Range,
];
const HAS_NAME: u64 = 1 << COUNTING.len();
const BASIS_SHIFT: usize = COUNTING.len() + 1;
/// Sixteen bits of the flags each.
const WEIGHT_SHIFT: usize = 8;
const PERIOD_SHIFT: usize = 24;

/// Flags, site, stream and graph.
type Pattern = [u64; 4];

/// The last of each id that counts up, among the events of one form.
#[derive(Default)]
pub struct LatestIds([u64; COUNTING.len()]);

impl LatestIds {
    #[inline(always)]
    fn code(&mut self, coder: &mut impl Coder, flags: u64, ids: [u64; 3]) -> [Option<u64>; 3] {
        std::array::from_fn(|it| {
            (flags >> it & 1 != 0).then(|| coder.follow(COUNTING[it], &mut self.0[it], ids[it]))
        })
    }
}

#[derive(Default)]
pub struct OriginEncoder {
    patterns: FxHashMap<Pattern, u64>,
    names: FxHashMap<Arc<str>, u64>,
    /// It spares most events the hashing of their name.
    latest_name: Option<(Arc<str>, u64)>,
}

impl OriginEncoder {
    pub fn push(&mut self, sink: &mut ColumnWriter, latest: &mut LatestIds, origin: &Origin) {
        let ids = [
            origin.hip_correlation.map(NonZeroU64::get),
            origin.graph_node.map(u64::from),
            origin.range.map(NonZeroU64::get),
        ];
        let present = (0..)
            .zip(ids)
            .map(|(bit, id)| u64::from(id.is_some()) << bit);
        let basis = BASES.iter().position(|&it| it == origin.site_basis);
        let flags = present.sum::<u64>()
            | origin.range_name.as_ref().map_or(0, |_| HAS_NAME)
            | (basis.unwrap_or(0) as u64) << BASIS_SHIFT
            | u64::from(origin.weight.map_or(0, NonZeroU16::get)) << WEIGHT_SHIFT
            | u64::from(origin.whole_period.map_or(0, NonZeroU16::get)) << PERIOD_SHIFT;
        let pattern = [
            flags,
            origin.site.map_or(0, NonZeroU64::get),
            origin.stream.map_or(0, NonZeroU32::get).into(),
            origin.graph.map_or(0, NonZeroU32::get).into(),
        ];
        let next_id = self.patterns.len() as u64;
        let id = *self.patterns.entry(pattern).or_insert_with(|| {
            define(sink, pattern);
            next_id
        });
        sink.number(CodecColumn::Origin, id);
        latest.code(sink, flags, ids.map(Option::unwrap_or_default));
        if let Some(name) = &origin.range_name {
            let id = self.name_id(sink, name);
            sink.number(CodecColumn::RangeName, id);
        }
    }

    fn name_id(&mut self, sink: &mut ColumnWriter, name: &Arc<str>) -> u64 {
        if let Some((_, id)) = (self.latest_name.as_ref()).filter(|it| Arc::ptr_eq(&it.0, name)) {
            return *id;
        }
        let next_id = self.names.len() as u64;
        let id = *self.names.entry(name.clone()).or_insert_with(|| {
            let line = serde_json::to_vec(&**name).unwrap_or_default();
            sink.line(CodecColumn::RangeNameDefinitions, &line);
            next_id
        });
        self.latest_name = Some((name.clone(), id));
        id
    }
}

fn define(coder: &mut impl Coder, pattern: Pattern) -> Pattern {
    pattern.map(|number| coder.number(CodecColumn::OriginDefinitions, number))
}

#[derive(Default)]
pub struct OriginDecoder {
    patterns: Vec<Pattern>,
    names: Vec<Arc<str>>,
}

impl OriginDecoder {
    pub fn next(&mut self, source: &mut ColumnReader, latest: &mut LatestIds) -> Option<Origin> {
        let id = source.number(CodecColumn::Origin, 0) as usize;
        if id == self.patterns.len() {
            self.patterns.push(define(source, Pattern::default()));
        }
        let [flags, site, stream, graph] = *self.patterns.get(id)?;
        let [hip_correlation, graph_node, range] = latest.code(source, flags, [0; 3]);
        Some(Origin {
            site: NonZeroU64::new(site),
            site_basis: BASES[(flags >> BASIS_SHIFT) as usize % BASES.len()],
            hip_correlation: hip_correlation.and_then(NonZeroU64::new),
            stream: NonZeroU32::new(stream as u32),
            graph: NonZeroU32::new(graph as u32),
            graph_node: graph_node.map(|node| node as u32),
            range: range.and_then(NonZeroU64::new),
            weight: NonZeroU16::new((flags >> WEIGHT_SHIFT) as u16),
            whole_period: NonZeroU16::new((flags >> PERIOD_SHIFT) as u16),
            range_name: match flags & HAS_NAME {
                0 => None,
                _ => Some(self.name(source)?),
            },
        })
    }

    fn name(&mut self, source: &mut ColumnReader) -> Option<Arc<str>> {
        let id = source.number(CodecColumn::RangeName, 0) as usize;
        if id == self.names.len() {
            let line = source.line(CodecColumn::RangeNameDefinitions)?;
            self.names.push(serde_json::from_slice(line).ok()?);
        }
        self.names.get(id).cloned()
    }
}
