//! `AMDKFD_IOC_PROFILER`, which gives one process at a time the counters of a card.

use std::fs::{self, File};
use std::io;

use gpusim_machine::gpu::Gpu;
use gpusim_machine::sysfs::KFD;

use crate::driver::{Driver, errno, machine};

const PMC: u32 = 0;
const VERSION: u32 = 2;

pub fn control(
    driver: &Driver,
    [operation, gpu_id, lock, all_queues]: &mut [u32; 4],
) -> io::Result<()> {
    match *operation {
        _ if driver.options.no_profiler_lock => return Err(errno(libc::EINVAL)),
        VERSION => *gpu_id = 1,
        PMC => {
            let gpu = driver.gpu(*gpu_id)?;
            let card = card_of(gpu)?;
            let shared = &mut driver.lock().shared;
            match (*lock, shared.profiled_cards.contains_key(&card)) {
                (0, true) => drop(shared.profiled_cards.remove(&card)),
                (0, false) => return Err(errno(libc::EINVAL)),
                (_, true) => return Err(errno(libc::EALREADY)),
                (_, false) => {
                    let file = File::create(machine().join(format!("profiler-{card}")))?;
                    file.try_lock().map_err(|_| errno(libc::EBUSY))?;
                    shared.profiled_cards.insert(card, file);
                }
            }
            // Only on the partition that was named.
            shared.processors[gpu.index].count_all_queues(*all_queues != 0);
        }
        _ => return Err(errno(libc::EINVAL)),
    }
    Ok(())
}

/// Nodes of the topology that differ only in their PCI function are partitions of one card.
fn card_of(gpu: Gpu) -> io::Result<u32> {
    let node = format!("sys/{KFD}/topology/nodes/{}/properties", gpu.node());
    let properties = fs::read_to_string(machine().join(node))?;
    let location = |line: &str| line.strip_prefix("location_id ")?.parse::<u32>().ok();
    let location = properties.lines().find_map(location);
    Ok(location.ok_or_else(|| errno(libc::EIO))? >> 3)
}
