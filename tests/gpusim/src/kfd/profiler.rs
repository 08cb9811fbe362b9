//! `AMDKFD_IOC_PROFILER`, which gives one process at a time the counters of a GPU.

use std::fs::File;
use std::io;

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
            let gpu = driver.gpu(*gpu_id)?.index;
            let file = File::create(machine().join(format!("profiler-{gpu}")))?;
            let processor = &mut driver.lock().shared.processors[gpu];
            match (*lock, &processor.lock) {
                (0, _) => processor.lock = None,
                (_, Some(_)) => return Err(errno(libc::EALREADY)),
                (_, None) => {
                    file.try_lock().map_err(|_| errno(libc::EBUSY))?;
                    processor.lock = Some(file);
                }
            }
            processor.counts_all_queues = *all_queues != 0;
        }
        _ => return Err(errno(libc::EINVAL)),
    }
    Ok(())
}
