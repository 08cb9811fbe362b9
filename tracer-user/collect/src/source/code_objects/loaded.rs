//! Which binary held an address at a time. Addresses are used again, and samples come late.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Stored;
use super::reader::hash;
use hsatop_code::CodeFile;
use hsatop_event::{CodeObject, CodeObjectBinary, SECOND_NS};
use hsatop_target::Target;

/// Of binaries that nothing has hit yet. Beyond this, one is read again when it is hit.
const MAX_HELD_BYTES: usize = 256 << 20;
const MAX_OBJECTS: usize = 1 << 17;
/// No sample comes later than this.
const LATEST_SAMPLE_NS: u64 = 10 * SECOND_NS;

pub struct CodeMap {
    target: Target,
    /// By base.
    live: BTreeMap<u64, CodeObject>,
    /// Each with when it was unloaded, in that order.
    unloaded: Vec<(u64, CodeObject)>,
    /// By hash.
    held: HashMap<String, Arc<CodeObjectBinary>>,
    held_bytes: usize,
}

impl CodeMap {
    pub fn new(target: &Target) -> Self {
        Self {
            target: target.clone(),
            live: BTreeMap::new(),
            unloaded: Vec::new(),
            held: HashMap::new(),
            held_bytes: 0,
        }
    }

    pub fn hold(&mut self, binary: &Arc<CodeObjectBinary>) {
        if self.held_bytes + binary.bytes.len() <= MAX_HELD_BYTES {
            self.held_bytes += binary.bytes.len();
            self.held.insert(binary.hash.clone(), Arc::clone(binary));
        }
    }

    pub fn note(&mut self, time_ns: u64, object: &CodeObject) {
        if object.unloaded {
            let is_old = |it: &(u64, _)| it.0.saturating_add(LATEST_SAMPLE_NS) < time_ns;
            self.unloaded.drain(..self.unloaded.partition_point(is_old));
            (self.unloaded).extend(self.live.remove(&object.load_base).map(|it| (time_ns, it)));
        } else if self.live.len() + self.unloaded.len() < MAX_OBJECTS {
            self.live.insert(object.load_base, object.clone());
        }
    }

    pub fn at(&self, address: u64, time_ns: u64) -> Option<&CodeObject> {
        let holds = |it: &&CodeObject| address.wrapping_sub(it.load_base) < it.load_bytes;
        let since = &self.unloaded[self.unloaded.partition_point(|it| it.0 < time_ns)..];
        let live = || {
            self.live
                .range(..=address)
                .next_back()
                .map(|it| it.1)
                .filter(holds)
        };
        since.iter().map(|it| &it.1).find(holds).or_else(live)
    }

    /// It is asked once for each hash.
    pub fn open(&mut self, object: &CodeObject) -> Option<CodeFile> {
        let wanted = object.hash.clone()?;
        let held = self
            .held
            .remove(&wanted)
            .inspect(|it| self.held_bytes -= it.bytes.len());
        let read_again = || {
            let bytes = Stored::open(&self.target, &object.uri)
                .ok()?
                .read_all()
                .ok()?;
            (hash(&bytes) == wanted).then(|| {
                CodeObjectBinary {
                    hash: wanted,
                    bytes,
                }
                .into()
            })
        };
        held.or_else(read_again).map(CodeFile::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_was_used_again_belongs_to_the_object_of_its_time() {
        let mut code = CodeMap::new(&Target::open(std::process::id()).unwrap());
        for (time_ns, uri, unloaded) in [(1, "old", false), (5, "old", true), (6, "new", false)] {
            let object = CodeObject {
                uri: uri.into(),
                unloaded,
                load_base: 0x1000,
                load_bytes: 0x100,
                ..Default::default()
            };
            code.note(time_ns, &object);
        }
        let uri = |address, time_ns| code.at(address, time_ns).map(|it| &*it.uri);
        assert_eq!(
            [uri(0x1010, 4), uri(0x1010, 7), uri(0x1100, 7)],
            [Some("old"), Some("new"), None]
        );
    }
}
