//! Buffers, and the page tables through which the GPUs reach them.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;

use gpusim_machine::gpu::Gpu;
use gpusim_machine::status::Mapping;

use crate::device_files::{self, DeviceFiles, GPU_ID_SHIFT, RENDER_NODE_BYTES};
use crate::driver::errno;

const PAGE_BYTES: u64 = 4096;
const DOORBELL_BYTES: u64 = 8192;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    Vram,
    Gtt,
    /// The process's own memory, at this address.
    User(u64),
    Doorbells,
    Registers,
    /// The pages of the buffer with this handle.
    Imported(u64),
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub backing: Backing,
    pub gpu: Gpu,
    /// Where the GPUs see it, once mapped; the runtime chooses.
    pub address: u64,
    pub size: u64,
    pub mmap_offset: u64,
    /// No GPU may keep it in its cache.
    pub is_uncached: bool,
    /// Where the simulator sees it: the process's own mapping of VRAM may be inaccessible.
    host: u64,
}

/// A range of GPU addresses.
pub struct Range {
    pub start: u64,
    pub end: u64,
    pub host: u64,
    handle: u64,
    /// A bit for each GPU that may access it.
    gpus: u32,
}

pub struct Memory {
    file: File,
    view: Mapping,
    /// For each GPU, its doorbells and then a page of registers.
    apertures: Vec<Mapping>,
    used_bytes: u64,
    free_offsets_by_size: HashMap<u64, Vec<u64>>,
    last_handle: u64,
    buffers: HashMap<u64, Buffer>,
    ranges: BTreeMap<u64, Range>,
}

pub fn doorbell_offset(gpu: Gpu) -> u64 {
    u64::from(gpu.id()) << GPU_ID_SHIFT
}

impl Memory {
    pub fn new(files: &DeviceFiles, gpus: &[Gpu]) -> io::Result<Self> {
        let file = files
            .render_nodes
            .first()
            .ok_or_else(|| errno(libc::ENODEV))?
            .try_clone()?;
        let aperture = |gpu: &Gpu| {
            Mapping::new(
                &files.kfd,
                doorbell_offset(*gpu),
                (DOORBELL_BYTES + PAGE_BYTES) as usize,
            )
        };
        Ok(Self {
            view: Mapping::new(&file, 0, RENDER_NODE_BYTES as usize)?,
            file,
            apertures: gpus.iter().map(aperture).collect::<io::Result<_>>()?,
            // The runtime takes an offset of zero for none.
            used_bytes: PAGE_BYTES,
            free_offsets_by_size: HashMap::new(),
            last_handle: 0,
            buffers: HashMap::new(),
            ranges: BTreeMap::new(),
        })
    }

    /// Where the simulator sees a GPU's doorbells.
    pub fn doorbells(&self, gpu: usize) -> u64 {
        self.apertures[gpu].address() as u64
    }

    /// Returns the handle.
    pub fn allocate(
        &mut self,
        backing: Backing,
        gpu: Gpu,
        address: u64,
        size: u64,
    ) -> io::Result<u64> {
        let size = size.next_multiple_of(PAGE_BYTES);
        let in_aperture = |offset| {
            (
                doorbell_offset(gpu) + offset,
                self.doorbells(gpu.index) + offset,
            )
        };
        let (mmap_offset, host) = match backing {
            Backing::User(host) => (host, host),
            Backing::Doorbells => in_aperture(0),
            Backing::Registers => in_aperture(DOORBELL_BYTES),
            Backing::Imported(handle) => self.buffer(handle).map(|of| (of.mmap_offset, of.host))?,
            Backing::Vram | Backing::Gtt => {
                let offset = self.take_pages(size)?;
                (offset, self.view.address() as u64 + offset)
            }
        };
        self.last_handle += 1;
        let buffer = Buffer {
            backing,
            gpu,
            address,
            size,
            mmap_offset,
            is_uncached: false,
            host,
        };
        self.buffers.insert(self.last_handle, buffer);
        Ok(self.last_handle)
    }

    pub fn set_uncached(&mut self, handle: u64) {
        self.buffers
            .entry(handle)
            .and_modify(|it| it.is_uncached = true);
    }

    /// Whether an address is in the process's own pages, and they were pinned as cacheable.
    pub fn is_cacheable(&self, address: u64, gpu: usize) -> bool {
        let buffer = self
            .range_at(address, gpu)
            .and_then(|it| self.buffers.get(&it.handle));
        buffer.is_some_and(|it| matches!(it.backing, Backing::User(_)) && !it.is_uncached)
    }

    fn take_pages(&mut self, size: u64) -> io::Result<u64> {
        if let Some(offset) = self.free_offsets_by_size.get_mut(&size).and_then(Vec::pop) {
            return Ok(offset);
        }
        if size > RENDER_NODE_BYTES - self.used_bytes {
            return Err(errno(libc::ENOMEM));
        }
        self.used_bytes += size;
        Ok(self.used_bytes - size)
    }

    pub fn free(&mut self, handle: u64) -> io::Result<Buffer> {
        let buffer = self
            .buffers
            .remove(&handle)
            .ok_or_else(|| errno(libc::EINVAL))?;
        if self
            .ranges
            .get(&buffer.address)
            .is_some_and(|range| range.handle == handle)
        {
            self.ranges.remove(&buffer.address);
        }
        if matches!(buffer.backing, Backing::Vram | Backing::Gtt) {
            device_files::discard(&self.file, buffer.mmap_offset, buffer.size);
            self.free_offsets_by_size
                .entry(buffer.size)
                .or_default()
                .push(buffer.mmap_offset);
        }
        Ok(buffer)
    }

    pub fn buffer(&self, handle: u64) -> io::Result<Buffer> {
        self.buffers
            .get(&handle)
            .copied()
            .ok_or_else(|| errno(libc::EINVAL))
    }

    /// Lets a GPU see part of a buffer at `address`.
    pub fn map(
        &mut self,
        handle: u64,
        offset: u64,
        size: u64,
        address: u64,
        gpu: usize,
    ) -> io::Result<()> {
        let host = self.buffer(handle)?.host + offset;
        let same = self
            .ranges
            .get(&address)
            .filter(|range| range.handle == handle);
        let gpus = same.map_or(0, |range| range.gpus) | 1 << gpu;
        self.ranges.insert(
            address,
            Range {
                start: address,
                end: address + size,
                host,
                handle,
                gpus,
            },
        );
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, gpu: usize) {
        if let Some(range) = self.ranges.get_mut(&address) {
            range.gpus &= !(1 << gpu);
            if range.gpus == 0 {
                self.ranges.remove(&address);
            }
        }
    }

    pub fn range_at(&self, address: u64, gpu: usize) -> Option<&Range> {
        let (_, range) = self.ranges.range(..=address).next_back()?;
        (address < range.end && range.gpus & 1 << gpu != 0).then_some(range)
    }
}
