//! The records of roctx's ranges and marks.

use tracer_common::record::{
    MarkRecord, NONE, RangeBeginRecord, RangePopRecord, RangeStopRecord, RangesInterruptedRecord,
};

use super::super::wording;
use super::{WorkDecoder, text};
use hsatop_event::{Event, Kind, Notice, RoctxMark, RoctxRange};

/// The library cuts names well before this.
const MAX_NAME_BYTES: usize = 1024;

fn name(words: &[u64]) -> Option<String> {
    text(words).filter(|name| name.len() <= MAX_NAME_BYTES)
}

impl WorkDecoder {
    pub(super) fn range_begin(&mut self, words: &[u64], out: &mut Vec<Event>) -> Option<()> {
        let (record, tail) = RangeBeginRecord::parse(words)?;
        let context = &mut self.context;
        let (tid, start_ns) = (context.tid(record.tid as u32), context.host_ns(record.time));
        let was_awaited = context.awaits_range();
        let given_up = context.ranges.begin(&record, &name(tail)?, tid, start_ns);
        self.report_ranges(given_up, out);
        if was_awaited && !self.context.awaits_range() {
            self.post(Notice::new(wording::NO_RANGE, ""), out);
        }
        Some(())
    }

    pub(super) fn range_pop(&mut self, record: RangePopRecord, out: &mut Vec<Event>) {
        let end_ns = self.context.host_ns(record.time);
        let range = self.context.ranges.end(record.id, record.time, end_ns);
        self.report_ranges(range, out);
    }

    pub(super) fn range_stop(&mut self, record: RangeStopRecord, out: &mut Vec<Event>) {
        let unseen = RoctxRange {
            id: record.spare_id,
            tid: self.context.tid(record.tid as u32),
            pushed: record.handle == NONE,
            end_ns: Some(self.context.host_ns(record.time)),
            ..RoctxRange::default()
        };
        let range = self.context.ranges.stop(record.handle, record.time, unseen);
        self.report_ranges(range, out);
    }

    pub(super) fn mark(&mut self, words: &[u64], out: &mut Vec<Event>) -> Option<()> {
        let (record, tail) = MarkRecord::parse(words)?;
        if let Some(name) = self.context.ranges.mark(&name(tail)?, record.time) {
            let tid = self.context.tid(record.tid as u32);
            let at_ns = self.context.host_ns(record.time);
            out.push(self.event(at_ns, Kind::Mark(RoctxMark { name, tid, at_ns })));
        }
        Some(())
    }

    pub(super) fn give_up_ranges(&mut self, record: RangesInterruptedRecord, out: &mut Vec<Event>) {
        let open = self.context.ranges.give_up(usize::MAX, record.time);
        self.report_ranges(open, out);
    }

    fn report_ranges(&self, ranges: impl IntoIterator<Item = RoctxRange>, out: &mut Vec<Event>) {
        for range in ranges {
            out.push(self.event(range.end_ns.unwrap_or(self.now_ns), Kind::Range(range)));
        }
    }
}
