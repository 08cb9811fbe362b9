//! A sample names its queue by a doorbell, and its packet by a slot, which a ring soon uses again.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tracer_common::record::DoorbellRecord;

const MAX_DOORBELLS: usize = 4096;
/// Of each: far more than are sent between two deliveries of samples.
const MAX_READINGS: usize = 256;

#[derive(Clone, Copy)]
pub struct ShortPacket {
    pub doorbell: u64,
    pub slot: u64,
}

/// By agent and doorbell, the queue's indices at each time, oldest first.
#[derive(Default)]
pub struct Doorbells(FxHashMap<(u64, u64), VecDeque<(u64, DoorbellRecord)>>);

impl Doorbells {
    pub fn note(&mut self, record: DoorbellRecord, time_ns: u64) {
        let key = (record.agent, record.doorbell);
        if record.slots.is_power_of_two()
            && (self.0.len() < MAX_DOORBELLS || self.0.contains_key(&key))
        {
            let readings = self.0.entry(key).or_default();
            readings.drain(..readings.len().saturating_sub(MAX_READINGS));
            readings.push_back((time_ns, record));
        }
    }

    /// The queue and the index, as far as they are certain.
    pub fn dispatch_of(
        &self,
        agent: u64,
        packet: ShortPacket,
        at_ns: u64,
    ) -> (Option<u64>, Option<u64>) {
        let around = self.0.get(&(agent, packet.doorbell)).and_then(|readings| {
            let later = readings.partition_point(|it| it.0 <= at_ns);
            let before = readings.get(later.saturating_sub(1))?.1;
            Some((before, readings.get(later).map_or(before, |it| it.1)))
        });
        let Some((before, after)) = around.filter(|(before, after)| before.queue == after.queue)
        else {
            return (None, None);
        };
        // The read index passes a packet before its waves have ended.
        let lowest = before.read_index.saturating_sub(before.slots / 8);
        let index = lowest.saturating_add(packet.slot.wrapping_sub(lowest) & (before.slots - 1));
        let is_certain = index < after.write_index && after.write_index - index <= before.slots;
        (Some(before.queue), is_certain.then_some(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_given_only_where_one_lap_of_the_ring_fits() {
        let mut doorbells = Doorbells::default();
        for (time_ns, read_index, write_index) in
            [(10, 1000, 1010), (20, 1020, 1030), (30, 1200, 1210)]
        {
            let record = DoorbellRecord {
                queue: 7,
                slots: 64,
                read_index,
                write_index,
                ..Default::default()
            };
            doorbells.note(record, time_ns);
        }
        let find = |doorbell, index: u64, at_ns| {
            doorbells.dispatch_of(
                0,
                ShortPacket {
                    doorbell,
                    slot: index % 64,
                },
                at_ns,
            )
        };
        assert_eq!(find(0, 999, 15), (Some(7), Some(999)));
        assert_eq!(find(0, 1205, 99), (Some(7), Some(1205)));
        assert_eq!(find(0, 1100, 25), (Some(7), None));
        assert_eq!(find(0, 1215, 99), (Some(7), None));
        assert_eq!(find(1, 999, 15), (None, None));
    }
}
