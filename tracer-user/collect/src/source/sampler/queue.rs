//! Reading one queue: its indices and the packets at its head.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tracer_common::hsa::packet::{self, Packet, PacketKind};
use tracer_common::hsa::queue::{self, QueueFields};
use tracer_common::hsa::signal::{self, SignalFields};

use super::gpu::gpu_of;
use hsatop_event::{
    AwaitedSignal, GpuIndex, GpuInfo, Kernel, PendingPacket, SECOND_NS, is_rccl_kernel,
};
use hsatop_target::{Mapping, ProcessMemory};

/// The size of the runtime's own queues.
const SMALLEST_SLOTS: u32 = 64;
/// The id of a queue that the driver does not have yet.
const NO_ID: u64 = u64::MAX;
/// The head and the packets behind it that a detailed reading lists.
const LISTED_PACKETS: u64 = 4;
/// A head that this many readings have found in place is worth a search of the rings.
const STILL_READINGS: u32 = 8;
/// How many packets of all queues are searched for the signals that barriers wait for.
const SEARCHED_PACKETS: u64 = 1 << 16;

/// How many packets of a queue are searched for RCCL's kernels.
const PACKETS_SEARCHED_FOR_RCCL: u64 = 2048;

/// Names the kernel whose descriptor is at an address.
pub(super) type Namer<'a> = dyn FnMut(u64) -> Option<Arc<Kernel>> + 'a;

pub(super) struct FoundQueue {
    pub(super) address: u64,
    /// The start of the mapping that holds its doorbell. Queues of one GPU share it.
    pub(super) doorbell_mapping: u64,
    pub(super) internal: bool,
    gpu: Option<GpuIndex>,
    /// As last read.
    queue: QueueFields,
    /// How many readings in a row have found the same read index.
    unmoved: u32,
}

pub(super) struct QueueReading {
    pub(super) address: u64,
    pub(super) id: u64,
    pub(super) gpu: Option<GpuIndex>,
    pub(super) slots: u32,
    pub(super) internal: bool,
    pub(super) read_index: u64,
    pub(super) write_index: u64,
    /// From the head on.
    pub(super) pending: Vec<Pending>,
}

#[derive(Clone)]
pub(super) struct Pending {
    /// One of the kinds of [`PendingPacket`].
    pub(super) kind: &'static str,
    pub(super) kernel: Option<Arc<Kernel>>,
    pub(super) waits_for: Vec<AwaitedSignal>,
}

fn read_array<const N: usize>(memory: &ProcessMemory, address: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    memory.read(address, &mut bytes).map(|()| bytes)
}

fn read_signal(memory: &ProcessMemory, handle: u64) -> io::Result<SignalFields> {
    read_array(memory, handle).map(|bytes| SignalFields::from_bytes(&bytes))
}

impl FoundQueue {
    /// The queue at `address`, if there is one.
    pub(super) fn at(
        memory: &ProcessMemory,
        address: u64,
        mappings: &[Mapping],
        gpus: &[GpuInfo],
    ) -> Option<Self> {
        let queue = QueueFields::from_bytes(&read_array(memory, address).ok()?)?;
        let doorbell = read_signal(memory, queue.doorbell).ok()?;
        if queue.id == NO_ID || !doorbell.is_doorbell_of(address) {
            return None;
        }
        let doorbells = Mapping::at(mappings, doorbell.value as u64)?;
        Some(Self {
            address,
            doorbell_mapping: doorbells.start,
            internal: false,
            gpu: gpu_of(memory, queue.doorbell, doorbells, gpus),
            queue,
            unmoved: 0,
        })
    }

    pub(super) fn id(&self) -> u64 {
        self.queue.id
    }

    pub(super) fn is_smallest(&self) -> bool {
        self.queue.slots == SMALLEST_SLOTS
    }

    /// Fails once the queue is gone.
    pub(super) fn read(
        &mut self,
        memory: &ProcessMemory,
        detailed: bool,
        name: &mut Namer,
    ) -> io::Result<QueueReading> {
        let queue = QueueFields::from_bytes(&read_array(memory, self.address)?);
        let queue = queue
            .filter(|queue| queue.id == self.id())
            .ok_or(io::ErrorKind::NotFound)?;
        if detailed && !read_signal(memory, queue.doorbell)?.is_doorbell_of(self.address) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let has_moved = queue.read_index != self.queue.read_index;
        self.unmoved = if has_moved {
            0
        } else {
            self.unmoved.saturating_add(1)
        };
        self.queue = queue;
        // The write index is copied first, so the read index may have passed it.
        let write_index = queue.write_index.max(queue.read_index);
        let count = (write_index - queue.read_index).min(if detailed { LISTED_PACKETS } else { 1 });
        let indices = queue.read_index..queue.read_index + count;
        Ok(QueueReading {
            address: self.address,
            id: queue.id,
            gpu: self.gpu,
            slots: queue.slots,
            internal: self.internal,
            read_index: queue.read_index,
            write_index,
            pending: indices
                .map(|index| self.pending(memory, index, name))
                .collect(),
        })
    }

    fn pending(&self, memory: &ProcessMemory, index: u64, name: &mut Namer) -> Pending {
        let plain = |kind| Pending {
            kind,
            kernel: None,
            waits_for: Vec::new(),
        };
        let Ok(bytes) = read_array(memory, self.queue.slot_address(index)) else {
            return plain(PendingPacket::UNREADABLE);
        };
        let packet = Packet::from_bytes(&bytes);
        let dispatch = |kernel| Pending {
            kernel,
            ..plain(PendingPacket::DISPATCH)
        };
        match packet.kind() {
            PacketKind::Dispatch | PacketKind::ExtendedDispatch => {
                dispatch(name(packet.kernel_object()))
            }
            PacketKind::BarrierAnd | PacketKind::BarrierOr | PacketKind::BarrierValue => Pending {
                waits_for: packet
                    .awaited_signals()
                    .map(|handle| awaited(memory, handle))
                    .collect(),
                ..plain(PendingPacket::BARRIER)
            },
            PacketKind::Pm4 | PacketKind::Unknown => plain(PendingPacket::VENDOR),
            // A short kernel often ends between our two reads. Only its header changes then.
            PacketKind::Invalid if self.has_passed(memory, index) => {
                match name(packet.kernel_object()) {
                    Some(kernel) => dispatch(Some(kernel)),
                    None => plain(PendingPacket::UNWRITTEN),
                }
            }
            PacketKind::Invalid => plain(PendingPacket::UNWRITTEN),
        }
    }

    fn has_passed(&self, memory: &ProcessMemory, index: u64) -> bool {
        let read_index = memory.u64(self.address + queue::READ_INDEX as u64);
        read_index.is_ok_and(|read_index| read_index > index)
    }

    /// Up to `limit` pending packets, from the head on. False if there are more, or some are unreadable.
    fn packets(&self, memory: &ProcessMemory, limit: u64) -> (Vec<Packet>, bool) {
        let slots = u64::from(self.queue.slots);
        let (mut index, mut packets) = (self.queue.read_index, Vec::new());
        let depth = self.queue.write_index.saturating_sub(index).min(slots);
        let mut left = depth.min(limit);
        while left != 0 {
            let run = left.min(slots - index % slots);
            let Ok(bytes) =
                memory.bytes(self.queue.slot_address(index), run as usize * packet::BYTES)
            else {
                break;
            };
            packets.extend(bytes.as_chunks().0.iter().map(Packet::from_bytes));
            (index, left) = (index.wrapping_add(run), left - run);
        }
        let is_whole = packets.len() as u64 == depth;
        (packets, is_whole)
    }

    /// The completion signals of up to `limit` pending packets.
    fn completion_signals(&self, memory: &ProcessMemory, limit: u64) -> Vec<u64> {
        let packets = self.packets(memory, limit).0.into_iter();
        let written = packets.filter(|packet| packet.kind() != PacketKind::Invalid);
        written.map(|packet| packet.completion_signal()).collect()
    }
}

/// RCCL's kernels that have been launched and have not ended.
pub(super) struct PendingKernels {
    pub(super) kernels: Vec<PendingKernel>,
    pub(super) is_whole: bool,
}

pub(super) struct PendingKernel {
    pub(super) queue: u64,
    pub(super) is_at_head: bool,
    pub(super) first_argument: u64,
}

impl PendingKernels {
    /// Unless `is_thorough`, only those near the heads.
    pub(super) fn in_queues(
        memory: &ProcessMemory,
        queues: &[FoundQueue],
        is_thorough: bool,
        name: &mut Namer,
    ) -> Self {
        let limit = if is_thorough {
            PACKETS_SEARCHED_FOR_RCCL
        } else {
            LISTED_PACKETS
        };
        let (mut kernels, mut is_whole) = (Vec::new(), true);
        let mut named = HashMap::new();
        for found in queues.iter().filter(|it| !it.internal) {
            let (packets, has_all) = found.packets(memory, limit);
            is_whole &= has_all;
            for (place, packet) in packets.iter().enumerate() {
                if !matches!(
                    packet.kind(),
                    PacketKind::Dispatch | PacketKind::ExtendedDispatch
                ) {
                    continue;
                }
                let is_rccl = *(named.entry(packet.kernel_object()))
                    .or_insert_with_key(|&it| name(it).map(|it| is_rccl_kernel(&it.name)));
                if is_rccl == Some(false) {
                    continue;
                }
                match is_rccl.and_then(|_| memory.u64(packet.kernarg()).ok()) {
                    Some(first_argument) => kernels.push(PendingKernel {
                        queue: found.id(),
                        is_at_head: place == 0,
                        first_argument,
                    }),
                    None => is_whole = false,
                }
            }
        }
        Self { kernels, is_whole }
    }
}

fn awaited(memory: &ProcessMemory, handle: u64) -> AwaitedSignal {
    let signal = read_signal(memory, handle).ok();
    AwaitedSignal {
        signal: handle,
        value: signal
            .filter(|signal| signal.kind == signal::KIND_USER)
            .map(|signal| signal.value),
        owed_by_queue: None,
    }
}

/// Which queues will signal what the barriers at still heads are waiting for.
#[derive(Default)]
pub(super) struct SignalOwners {
    /// For each signal that was searched for, the queue that holds its packet.
    owners: HashMap<u64, Option<u64>>,
    stale_ns: u64,
}

impl SignalOwners {
    /// `readings` are those of `queues`, in their order.
    pub(super) fn note(
        &mut self,
        memory: &ProcessMemory,
        queues: &[FoundQueue],
        readings: &mut [QueueReading],
        now_ns: u64,
    ) {
        let still = readings
            .iter_mut()
            .zip(queues)
            .filter(|(_, found)| found.unmoved >= STILL_READINGS);
        let heads = still.filter_map(|(reading, _)| reading.pending.first_mut());
        let awaited: Vec<_> = heads.flat_map(|head| &mut head.waits_for).collect();
        let is_known = |awaited: &&mut AwaitedSignal| {
            now_ns < self.stale_ns && self.owners.contains_key(&awaited.signal)
        };
        if !awaited.iter().all(is_known) {
            self.owners = awaited
                .iter()
                .map(|awaited| (awaited.signal, None))
                .collect();
            self.stale_ns = now_ns + SECOND_NS;
            self.search(memory, queues);
        }
        for awaited in awaited {
            awaited.owed_by_queue = self.owners.get(&awaited.signal).copied().flatten();
        }
    }

    fn search(&mut self, memory: &ProcessMemory, queues: &[FoundQueue]) {
        let busy = || {
            queues
                .iter()
                .filter(|found| found.queue.write_index > found.queue.read_index)
        };
        let limit = SEARCHED_PACKETS / busy().count().max(1) as u64;
        for found in busy() {
            for signal in found.completion_signals(memory, limit) {
                self.owners
                    .entry(signal)
                    .and_modify(|owner| *owner = Some(found.id()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use proptest::prelude::*;

    use super::*;
    use hsatop_target::Target;
    use test_support::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_indices_size_and_ring_give_a_bounded_reading(
            slots_log in 0..32_u32,
            read_index in prop_oneof![0..99_u64, any::<u64>(), Just(u64::MAX - 1)],
            depth in prop_oneof![0..99_u64, any::<u64>()],
            ring in prop::collection::vec(prop_oneof![0..6_u64, any::<u64>()], 512),
        ) {
            let (mut words, mut doorbell) = (Box::new([0_u64; 24]), Box::new([0_u64; 8]));
            let address = words.as_ptr() as u64;
            *doorbell = [u64::MAX, address, 0, 0, 0, 0, address, 0];
            for (offset, value) in [
                (queue::RING, ring.as_ptr() as u64),
                (queue::DOORBELL, doorbell.as_ptr() as u64),
                (queue::SLOTS, 1 << slots_log),
                (queue::WRITE_INDEX, read_index.wrapping_add(depth)),
                (queue::READ_INDEX, read_index),
                (queue::READ_INDEX_OFFSET, queue::READ_INDEX as u64),
            ] {
                words[offset / 8] = value;
            }
            black_box((&words, &doorbell));
            let target = Target::open(std::process::id()).unwrap();
            let memory = target.memory().unwrap();
            let mut found = FoundQueue::at(&memory, address, &target.mappings().unwrap(), &[]).unwrap();
            found.unmoved = STILL_READINGS;
            let reading = found.read(&memory, true, &mut |_| None).unwrap();
            let depth = reading.write_index - reading.read_index;
            prop_assert_eq!(reading.pending.len() as u64, depth.min(LISTED_PACKETS));
            let mut signal_owners = SignalOwners::default();
            signal_owners.note(&memory, &[found], &mut [reading], 0);
            prop_assert!(signal_owners.owners.len() <= 5);
        }
    }
}
