//! From the kernel object in a packet to the id of a name that hsatop has been sent.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::record::{KernelRecord, NONE, RecordKind, UNKNOWN_KERNEL};

use crate::ffi::atomics::zeroed_words;
use crate::ffi::rocr::{Alive, KernelSymbol, Rocr};
use crate::guard::UnderLock;
use crate::hash::spread;
use crate::output::Output;

const TABLE_BITS: u32 = 17;
const ID_BITS: u32 = 22;
/// The id in a place whose address has been unloaded.
const FORGOTTEN: u32 = (1 << ID_BITS) - 1;
const MAX_SYMBOL_BYTES: usize = 250_000;

pub struct KernelNames {
    /// Open-addressed, and read by hooks without a lock. A descriptor is 64-byte aligned and a GPU
    /// address has 48 bits, so an address and an id fit in one word.
    table: Box<[AtomicU64; 1 << TABLE_BITS]>,
    learnt: UnderLock<Learnt>,
}

#[derive(Default)]
struct Learnt {
    /// By a hash of the record, so that a kernel that is loaded again keeps its id.
    ids: BTreeMap<u64, u32>,
    /// The addresses in the table at which the loader knew no kernel.
    unknown: Vec<u64>,
    places_used: usize,
}

impl KernelNames {
    pub fn new() -> Self {
        Self {
            table: zeroed_words(),
            learnt: UnderLock::default(),
        }
    }

    /// `None` unless [`Self::id`] has seen it.
    #[inline(always)]
    pub fn known_id(&self, object: u64) -> Option<u32> {
        let entry = is_descriptor(object).then(|| self.place(object).1)?;
        Some(entry as u32 & FORGOTTEN).filter(|&id| entry != 0 && id != FORGOTTEN)
    }

    /// At the first sight of a kernel, this takes the lock and sends the name.
    #[inline]
    pub fn id(&self, output: &Output, alive: Alive, object: u64) -> u32 {
        if !is_descriptor(object) {
            return UNKNOWN_KERNEL;
        }
        (self.known_id(object)).unwrap_or_else(|| self.first_sight(output, alive, object))
    }

    #[cold]
    fn first_sight(&self, output: &Output, alive: Alive, object: u64) -> u32 {
        let id =
            alive.locked(|rocr| self.learn(output, rocr, object, rocr.loader.kernel_at(object)));
        id.flatten().unwrap_or(UNKNOWN_KERNEL)
    }

    /// `None` if the name could not be sent, in which case it is tried again next time.
    pub fn learn(
        &self,
        output: &Output,
        rocr: &Rocr,
        object: u64,
        symbol: Option<KernelSymbol>,
    ) -> Option<u32> {
        let mut learnt = self.learnt.get();
        let id = match symbol {
            Some(symbol) => learnt.send_name(output, rocr, symbol)?,
            None => {
                learnt.unknown.push(object);
                UNKNOWN_KERNEL
            }
        };
        learnt.places_used += usize::from(self.set(object, id));
        if learnt.places_used >= 1 << (TABLE_BITS - 1) {
            self.clear_table();
            learnt.unknown.clear();
            learnt.places_used = 0;
        }
        Some(id)
    }

    /// After a load: an address that meant nothing may now be a kernel.
    pub fn forget_unknown(&self, rocr: &Rocr) {
        let unknown = std::mem::take(&mut self.learnt.get().unknown);
        self.forget(rocr, &unknown);
    }

    /// Before an unload, as these addresses will recur.
    pub fn forget(&self, _: &Rocr, objects: &[u64]) {
        for &object in objects.iter().filter(|&&it| self.known_id(it).is_some()) {
            self.set(object, FORGOTTEN);
        }
    }

    /// For a new attach, whose hsatop has been sent no name.
    pub fn forget_all(&self, _: &Rocr) {
        *self.learnt.get() = Learnt::default();
        self.clear_table();
    }

    /// Where `object` is or would go, and what is there. The table is never more than half full.
    #[inline(always)]
    fn place(&self, object: u64) -> (&AtomicU64, u64) {
        let mut index = spread(object, TABLE_BITS);
        loop {
            let place = &self.table[index % (1 << TABLE_BITS)];
            let entry = place.load(Acquire);
            if entry == 0 || entry >> ID_BITS == object >> 6 {
                return (place, entry);
            }
            index += 1;
        }
    }

    /// Whether that took a new place.
    fn set(&self, object: u64, id: u32) -> bool {
        let (place, entry) = self.place(object);
        place.store(object >> 6 << ID_BITS | u64::from(id), Release);
        entry == 0
    }

    fn clear_table(&self) {
        for place in self.table.iter().filter(|place| place.load(Relaxed) != 0) {
            place.store(0, Relaxed);
        }
    }
}

#[inline(always)]
fn is_descriptor(object: u64) -> bool {
    object != 0 && object & !((1 << 48) - 64) == 0
}

impl Learnt {
    fn send_name(&mut self, output: &Output, rocr: &Rocr, symbol: KernelSymbol) -> Option<u32> {
        let word = |index: usize| symbol.descriptor.map_or(0, |words| words[index].into());
        let agent = symbol.agent.and_then(|agent| rocr.agent_number(agent));
        let mut fields = KernelRecord {
            id: 0,
            has_descriptor: symbol.descriptor.is_some().into(),
            resources1: word(12),
            resources3: word(11),
            properties: word(14) & 0xffff,
            agent: agent.map_or(NONE, |agent| agent as u64),
            code: symbol.fingerprint.map_or(NONE, u64::from),
        };
        let mut name = symbol.name?;
        name.truncate(MAX_SYMBOL_BYTES);
        let mut hasher = DefaultHasher::new();
        (&name, fields.words()).hash(&mut hasher);
        if let Some(&id) = self.ids.get(&hasher.finish()) {
            return Some(id);
        }
        let id = Some(self.ids.len() as u32 + 1).filter(|&id| id < FORGOTTEN)?;
        fields.id = id.into();
        (output.send_with_text(RecordKind::Kernel, &fields.words(), &name)).then(|| {
            self.ids.insert(hasher.finish(), id);
            id
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::ffi::rocr::fake::runtime;

    pub fn symbol(name: &str) -> Option<KernelSymbol> {
        Some(KernelSymbol {
            name: Some(name.into()),
            agent: None,
            descriptor: None,
            fingerprint: None,
        })
    }

    #[test]
    fn an_unloaded_address_is_forgotten_and_its_kernel_keeps_its_id() {
        let (names, output, rocr) = (KernelNames::new(), Output::for_test(), runtime());
        assert_eq!(names.learn(output, rocr, 0x1000, symbol("a")), Some(1));
        names.forget(rocr, &[0x1000]);
        assert_eq!(names.known_id(0x1000), None);
        assert_eq!(names.learn(output, rocr, 0x1000, symbol("b")), Some(2));
        assert_eq!(names.learn(output, rocr, 0x2000, symbol("a")), Some(1));
        assert_eq!(output.take_records(RecordKind::Kernel).len(), 2);
    }

    #[test]
    fn an_address_that_meant_nothing_is_asked_about_again_after_a_load() {
        let (names, output, rocr) = (KernelNames::new(), Output::for_test(), runtime());
        names.learn(output, rocr, 0x1000, None);
        assert_eq!(names.known_id(0x1000), Some(UNKNOWN_KERNEL));
        names.forget_unknown(rocr);
        assert_eq!(names.known_id(0x1000), None);
    }

    #[test]
    fn more_addresses_than_the_table_has_places_do_not_fill_it() {
        let (names, output, rocr) = (KernelNames::new(), Output::for_test(), runtime());
        let last = 64 * ((1 << TABLE_BITS) + 10);
        for object in (64..=last).step_by(64) {
            names.learn(output, rocr, object, None);
        }
        assert_eq!([64, last].map(|it| names.known_id(it)), [None, Some(0)]);
    }
}
