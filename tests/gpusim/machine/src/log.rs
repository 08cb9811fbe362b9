//! The true start and end of every packet, for tests to hold hsatop's times against.
//!
//! `packets` is an array of records, eight little-endian u64 each; `names` holds the kernels'
//! symbols, each ended by a zero byte. A record is written through a shared mapping before its
//! packet's signal fires, so whatever the application has seen finish survives a SIGKILL.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::status::{Mapping, Status};

const RECORD_BYTES: usize = 64;
/// Only this much is mapped at a time, so that a long log adds nothing to the process's memory.
const WINDOW_BYTES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A dispatch of the application's.
    Kernel,
    /// A dispatch by which ROCr or HIP copies or fills memory.
    CopyKernel,
    Barrier,
    Vendor,
    /// A copy or fill by an SDMA engine.
    Sdma,
}

impl Kind {
    const ALL: [Self; 5] = [
        Self::Kernel,
        Self::CopyKernel,
        Self::Barrier,
        Self::Vendor,
        Self::Sdma,
    ];
}

/// `Name` is the kernel's symbol without `.kd`, or its number while in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet<Name = Arc<str>> {
    pub kind: Kind,
    pub gpu: usize,
    /// `hsa_queue_t::id`; for SDMA, the driver's queue id.
    pub queue: u64,
    pub index: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// Empty for other packets, and for ROCr's own kernels.
    pub symbol: Name,
    /// The completion signal, as the GPU fetched it.
    pub signal: u64,
    /// Copied or filled.
    pub bytes: u64,
}

/// A symbol's place in `names`. The default is the empty name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NameId(u64);

pub struct Writer {
    packets: File,
    window: Option<Mapping>,
    names: File,
    name_count: u64,
}

impl Writer {
    pub fn create(process: &Path) -> io::Result<Self> {
        Ok(Self {
            packets: File::create_new(process.join("packets"))?,
            window: None,
            names: File::create_new(process.join("names"))?,
            name_count: 0,
        })
    }

    pub fn add_name(&mut self, symbol: &[u8]) -> io::Result<NameId> {
        self.names.write_all(&[symbol, b"\0"].concat())?;
        self.name_count += 1;
        Ok(NameId(self.name_count))
    }

    #[expect(unsafe_code, reason = "writes to a mapping")]
    pub fn append(&mut self, status: &Status, packet: &Packet<NameId>) -> io::Result<()> {
        let count = status.logged.load(Relaxed);
        let offset = count * RECORD_BYTES as u64;
        let within = offset as usize % WINDOW_BYTES;
        let window = match &mut self.window {
            Some(window) if within != 0 => window,
            window => {
                self.packets.set_len(offset + WINDOW_BYTES as u64)?;
                window.insert(Mapping::new(&self.packets, offset, WINDOW_BYTES)?)
            }
        };
        let Packet {
            kind,
            gpu,
            queue,
            index,
            start_ns,
            end_ns,
            symbol,
            signal,
            bytes,
        } = *packet;
        let head = kind as u64 | (gpu as u64) << 32;
        let record = [
            head, queue, index, start_ns, end_ns, symbol.0, signal, bytes,
        ];
        // SAFETY: `within` is a multiple of the record's size, below the window's.
        unsafe {
            window
                .address()
                .add(within)
                .cast::<[u64; 8]>()
                .write(record)
        };
        status.logged.store(count + 1, Release);
        Ok(())
    }
}

/// Every packet that has finished so far, in the order of finishing.
pub fn read(process: &Path, status: &Status) -> io::Result<Vec<Packet>> {
    let count = status.logged.load(Acquire) as usize;
    let names = fs::read(process.join("names"))?;
    let names = [&[][..]].into_iter().chain(names.split(|byte| *byte == 0));
    let names: Vec<Arc<str>> = names
        .map(|name| String::from_utf8_lossy(name).into())
        .collect();
    let packets = fs::read(process.join("packets"))?;
    let decode = |record: &[u8; RECORD_BYTES]| {
        let word = |index: usize| u64::from_le_bytes(record.as_chunks().0[index]);
        Packet {
            kind: Kind::ALL[word(0) as u32 as usize],
            gpu: (word(0) >> 32) as usize,
            queue: word(1),
            index: word(2),
            start_ns: word(3),
            end_ns: word(4),
            symbol: names[word(5) as usize].clone(),
            signal: word(6),
            bytes: word(7),
        }
    };
    Ok(packets.as_chunks().0[..count].iter().map(decode).collect())
}
