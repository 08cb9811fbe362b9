//! A process's descriptor for `/dev/kfd`, which the runtime opens early in `hsa_init`.

#![expect(unsafe_code, reason = "rustix lacks kcmp")]

use procfs::process::StatFlags;

use super::Target;

/// Of `enum kcmp_type`.
const KCMP_FILE: libc::c_long = 0;

impl Target {
    /// `None` if that cannot be told, as once it has ended.
    pub fn has_driver_open(&self) -> Option<bool> {
        Some(self.driver_descriptor()?.is_some())
    }

    /// Whether it still runs the program that it was forked from.
    pub fn is_forked_copy(&self) -> bool {
        let no_exec = StatFlags::PF_FORKNOEXEC.bits();
        self.stat().is_some_and(|stat| stat.flags & no_exec != 0)
    }

    /// Whether it was forked after its parent had opened the driver. Such a child cannot use a
    /// GPU: `kfd_ioctl` refuses every process but the opener, and ROCr does not open it again.
    pub fn has_inherited_driver(&self) -> bool {
        let is_parents = || {
            self.is_forked_copy().then_some(())?;
            let (parent, fd) = (self.stat()?.ppid, self.driver_descriptor()??);
            let [pid, parent, fd] = [self.pid(), parent as u32, fd].map(libc::c_long::from);
            // SAFETY: it takes only numbers.
            Some(unsafe { libc::syscall(libc::SYS_kcmp, pid, parent, KCMP_FILE, fd, fd) } == 0)
        };
        is_parents() == Some(true)
    }

    fn driver_descriptor(&self) -> Option<Option<u32>> {
        let mut descriptors = self.descriptors().ok()?.into_iter();
        Some(descriptors.find_map(|(fd, path)| path.ends_with("dev/kfd").then_some(fd)))
    }
}
