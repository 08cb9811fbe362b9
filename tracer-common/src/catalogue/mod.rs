//! Every function of HSA, HIP and RCCL, once. Probes, hooks, filters and argument printing derive from this list.
//!
//! An HSA table starts with a 16-byte version, whose first word is the major version and whose
//! second is the table's size in bytes. Function pointers follow.

mod functions;
pub mod hip;
mod hip_functions;
pub mod rccl;
mod status;

use self::{functions::HSA, hip_functions::HIP, rccl::RCCL};
pub use status::{is_failure, status_name};

/// Every known function, indexed by [`FunctionId`]. HSA's come first, then HIP's, then RCCL's.
pub const FUNCTIONS: &[Function] = &{
    let mut all = [HSA[0]; HSA.len() + HIP.len() + RCCL.len()];
    let mut index = 0;
    while index < all.len() {
        all[index] = match index.checked_sub(HSA.len()) {
            None => HSA[index],
            Some(place) if place < HIP.len() => HIP[place],
            Some(place) => RCCL[place - HIP.len()],
        };
        all[index].id = FunctionId(index as u16);
        index += 1;
    }
    all
};

/// How many functions the catalogue lists.
pub const COUNT: usize = FUNCTIONS.len();

pub const HSA_COUNT: usize = HSA.len();

/// Those of the libraries above the runtime, which have dispatch tables.
pub const LIBRARY_FUNCTIONS: &[Function] = FUNCTIONS.split_at(HSA_COUNT).1;

/// The most arguments that a function of HSA takes.
pub const MAX_ARGUMENTS: usize = 10;

/// The bytes of an API table that precede its first slot.
pub const TABLE_HEADER_BYTES: usize = 16;

/// A function's position in [`FUNCTIONS`]. It holds within one build of hsatop: files store names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct FunctionId(pub u16);

impl FunctionId {
    /// The function, or `None` for an id from outside the catalogue.
    pub const fn function(self) -> Option<&'static Function> {
        if (self.0 as usize) < COUNT {
            Some(&FUNCTIONS[self.0 as usize])
        } else {
            None
        }
    }

    #[inline(always)]
    pub const fn is_hip(self) -> bool {
        HSA_COUNT <= self.0 as usize && (self.0 as usize) < HSA_COUNT + HIP.len()
    }

    #[inline(always)]
    pub const fn is_rccl(self) -> bool {
        HSA_COUNT + HIP.len() <= self.0 as usize && (self.0 as usize) < COUNT
    }

    /// Whether this status of the function's reports a failure.
    #[inline(always)]
    pub const fn fails_with(self, status: u32) -> bool {
        match self.is_hip() {
            true => status != 0 && status != hip::NOT_READY,
            false if self.is_rccl() => status != 0 && status != rccl::IN_PROGRESS,
            false => is_failure(status),
        }
    }
}

/// The API table that holds a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ApiTable {
    Core,
    Amd,
    Image,
    Finalizer,
    PcSampling,
    /// Exported, but in none of the tables that tools are given, or in a slot on which the newest
    /// headers disagree: those of the AMD table from 92 on.
    Unlisted,
    /// HIP's dispatch table: see [`hip`].
    Hip,
    /// See [`rccl`].
    Rccl,
}

impl ApiTable {
    /// Whether the slots of a table with this major version and size are known.
    pub const fn is_known(self, major: u32, size_bytes: u32) -> bool {
        let slots = slot_count(size_bytes);
        match (self, major) {
            (Self::Amd, 1) => matches!(slots, 48 | 51 | 55),
            (Self::Amd, 2) => slots >= 55,
            (Self::Core, 1 | 2) => slots >= 125,
            (Self::Image | Self::Finalizer, 1 | 2) | (Self::PcSampling, 1) => true,
            _ => false,
        }
    }
}

const fn slot_count(size_bytes: u32) -> usize {
    (size_bytes as usize).saturating_sub(TABLE_HEADER_BYTES) / 8
}

/// What a function is for, which decides how closely it is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// Starts or ends the runtime, a queue or an executable.
    Lifecycle,
    /// Allocates, pins, maps or frees memory.
    Memory,
    /// May be called for every launch or copy.
    Hot,
    /// Blocks until the GPU has done something. It may also be called for every launch.
    Wait,
    /// Asks HIP a question, to which a failure is an answer. It is as frequent as a hot one.
    Query,
    Other,
}

/// The type of an argument or result. All but `Opaque` travel in one integer register or stack
/// word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ValueKind {
    Void,
    Status,
    /// A status of HIP's that an earlier call gave.
    LastError,
    Bool,
    U8,
    U16,
    /// Enumerations too.
    U32,
    /// In the upper half of the word of the argument before it, as the `y` of a `dim3` is.
    HighU32,
    I32,
    U64,
    I64,
    Size,
    Pointer,
    /// A pointer to a C string, or null.
    Text,
    Callback,
    Agent,
    Signal,
    /// A pointer to an `hsa_queue_t`.
    Queue,
    /// A `hipStream_t`.
    Stream,
    /// A pointer to the shape and the stream of a launch.
    LaunchConfig,
    /// Any other 64-bit handle.
    Handle,
    /// A structure passed by value, or an argument list that is not known.
    Opaque,
}

impl ValueKind {
    /// The value in a raw register, whose bits above the type's width are undefined.
    /// `I32` is sign-extended.
    pub const fn value(self, register: u64) -> u64 {
        match self {
            Self::Void | Self::Opaque => 0,
            Self::Bool | Self::U8 => register as u8 as u64,
            Self::U16 => register as u16 as u64,
            Self::Status | Self::LastError | Self::U32 | Self::HighU32 => register as u32 as u64,
            Self::I32 => register as i32 as u64,
            _ => register,
        }
    }
}

/// A parameter, named as in the headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: &'static str,
    pub kind: ValueKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub id: FunctionId,
    pub name: &'static str,
    pub table: ApiTable,
    newest_slot: u16,
    pub class: Class,
    pub arguments: &'static [Argument],
    pub returns: ValueKind,
}

impl Function {
    /// The function's slot in a table with this major version and size. Slot `i` is at byte
    /// `TABLE_HEADER_BYTES + 8 * i`. `None` if that table lacks it, or its layout is unknown.
    pub const fn slot(&self, major: u32, size_bytes: u32) -> Option<usize> {
        if !self.table.is_known(major, size_bytes) {
            return None;
        }
        let slots = slot_count(size_bytes);
        // ROCr 5.5 and 5.6 inserted slots into the AMD table without changing its version.
        let slot = match (self.table, slots, self.newest_slot as usize) {
            (ApiTable::Amd, 48 | 51, 16..=17) | (ApiTable::Amd, 48, 49..=51) => return None,
            (ApiTable::Amd, 48, slot @ 52..) => slot - 5,
            (ApiTable::Amd, 48 | 51, slot @ 18..) => slot - 2,
            (_, _, slot) => slot,
        };
        if slot < slots { Some(slot) } else { None }
    }

    /// Where its slot is in HIP's or RCCL's table, in bytes.
    pub const fn table_offset(&self) -> usize {
        8 + 8 * self.newest_slot as usize
    }

    /// Whether it may be called for every launch, so that following each call is costly.
    pub const fn is_hot(&self) -> bool {
        matches!(self.class, Class::Hot | Class::Wait | Class::Query)
    }

    /// How many registers and stack words its first `arguments` arguments take.
    pub const fn words_of(&self, mut arguments: usize) -> usize {
        let mut words = 0;
        while arguments > 0 {
            arguments -= 1;
            words += !matches!(self.arguments[arguments].kind, ValueKind::HighU32) as usize;
        }
        words
    }

    /// Its arguments, as far as the words that it was passed go.
    pub fn values<'a>(&self, words: &'a [u64]) -> impl Iterator<Item = u64> + use<'a> {
        let (mut words, mut word) = (words.iter(), 0);
        self.arguments.iter().map_while(move |argument| {
            word = match argument.kind {
                ValueKind::HighU32 => word >> 32,
                _ => *words.next()?,
            };
            Some(argument.kind.value(word))
        })
    }

    /// Whether it is given a function to call, through which an exception may unwind.
    pub const fn takes_callback(&self) -> bool {
        self.takes(ValueKind::Callback)
    }

    /// Whether a wrapper that forwards `arguments.len()` words passes on all that it takes.
    pub const fn is_wrappable(&self) -> bool {
        !self.takes(ValueKind::Opaque)
    }

    const fn takes(&self, kind: ValueKind) -> bool {
        let mut index = 0;
        while index < self.arguments.len() {
            if self.arguments[index].kind as u8 == kind as u8 {
                return true;
            }
            index += 1;
        }
        false
    }
}

/// The function with this name. The HSA 1.0 spellings (`_acquire`, `_release`, `_acq_rel`) are
/// further symbols on the same code, and are not listed.
pub const fn find(name: &str) -> Option<&'static Function> {
    let mut index = 0;
    while index < COUNT {
        if same_bytes(FUNCTIONS[index].name.as_bytes(), name.as_bytes()) {
            return Some(&FUNCTIONS[index]);
        }
        index += 1;
    }
    None
}

/// [`find`] for constants, where a wrong name fails the build.
///
/// # Panics
/// If the catalogue has no such function.
pub const fn named(name: &str) -> &'static Function {
    find(name).expect("no such function")
}

const fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    if left.len() != right.len() {
        return false;
    }
    let mut index = 0;
    while index < left.len() && left[index] == right[index] {
        index += 1;
    }
    index == left.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amd_slot(name: &str, major: u32, slots: u32) -> Option<usize> {
        named(name).slot(major, 16 + 8 * slots)
    }

    #[test]
    fn every_function_is_found_by_its_name_and_id() {
        for function in FUNCTIONS {
            assert_eq!(find(function.name), Some(function));
            assert_eq!(function.id.function(), Some(function));
            assert!(function.id.is_hip() || function.arguments.len() <= MAX_ARGUMENTS);
        }
        assert_eq!(FunctionId(COUNT as u16).function(), None);
    }

    #[test]
    fn a_dim3_is_three_arguments_in_two_words() {
        let launch = named("hipLaunchKernel");
        let words = [
            0x10,
            2 << 32 | 1,
            !0 << 32 | 3,
            5 << 32 | 4,
            6,
            0x20,
            7,
            0x30,
        ];
        assert_eq!(launch.words_of(launch.arguments.len()), words.len());
        let values = Vec::from_iter(launch.values(&words));
        assert_eq!(values, [0x10, 1, 2, 3, 4, 5, 6, 0x20, 7, 0x30]);
    }

    #[test]
    fn each_known_amd_layout_fills_its_slots_once() {
        for (major, slots) in [(1, 48), (1, 51), (1, 55), (2, 67), (2, 71), (2, 92)] {
            let taken: Vec<usize> = FUNCTIONS
                .iter()
                .filter(|function| function.table == ApiTable::Amd)
                .filter_map(|function| amd_slot(function.name, major, slots))
                .collect();
            assert_eq!(taken, (0..slots as usize).collect::<Vec<_>>());
        }
    }

    #[test]
    fn amd_slots_follow_the_insertions() {
        assert_eq!(amd_slot("hsa_amd_queue_cu_get_mask", 1, 48), Some(47));
        assert_eq!(amd_slot("hsa_amd_queue_cu_get_mask", 1, 51), Some(50));
        assert_eq!(amd_slot("hsa_amd_queue_cu_get_mask", 1, 55), Some(52));
        assert_eq!(amd_slot("hsa_amd_queue_intercept_create", 1, 51), Some(35));
        assert_eq!(amd_slot("hsa_amd_queue_create", 2, 71), None);
        assert_eq!(amd_slot("hsa_amd_queue_create", 2, 200), Some(86));
    }

    #[test]
    fn no_function_is_taken_for_a_slot_that_headers_disagree_on() {
        let slots = FUNCTIONS
            .iter()
            .filter_map(|it| amd_slot(it.name, 2, 200).zip(Some(it.table)));
        assert_eq!(
            slots
                .filter(|it| it.1 == ApiTable::Amd)
                .map(|it| it.0)
                .max(),
            Some(91)
        );
        assert_eq!(amd_slot("hsa_amd_signal_batch_create", 2, 200), None);
    }

    #[test]
    fn an_unknown_layout_has_no_slots() {
        assert_eq!(amd_slot("hsa_amd_memory_pool_free", 1, 50), None);
        assert_eq!(amd_slot("hsa_amd_memory_pool_free", 3, 92), None);
    }
}
