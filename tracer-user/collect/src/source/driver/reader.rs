//! One reading of all the driver's files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::accounts::{self, DriverAccount};
use super::device::Device;
use super::evictions::User;
use super::fdinfo::{Client, RenderNodes};
use super::files::{self, Roots};
use hsatop_event::{GpuIndex, GpuInfo, GpuSample, GpuUse, Pid, VramHolder};
use hsatop_system::clock;
use hsatop_target::Target;

/// The inode of the first pid namespace: Linux's `PROC_PID_INIT_INO`.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// A runtime keeps a little GTT on GPUs that it only enumerates.
const IDLE_CLIENT_BYTES: u64 = 16 << 20;

const MAX_HOLDERS: usize = 4;
const LEAST_HELD_BYTES: u64 = 256 << 20;

/// A pid, and the start time that tells its process from a later one.
pub(super) type PidAndStart = (Pid, u64);

#[derive(Default)]
pub(super) struct DriverReading {
    pub(super) gpus: Vec<GpuSample>,
    pub(super) uses: Vec<(Pid, Vec<GpuUse>)>,
    /// From the driver's pids to ours, where that is certain.
    pub(super) pids: BTreeMap<u32, Pid>,
    pub(super) users: Vec<User>,
    /// The driver has accounts, and they cannot be matched with our processes.
    pub(super) foreign_pids: bool,
    /// Sentences about the GPUs' figures.
    pub(super) caveats: BTreeSet<String>,
}

pub(super) struct Reader {
    roots: Roots,
    gpus: Vec<GpuInfo>,
    devices: Vec<Device>,
    /// By the driver's pid.
    accounts: BTreeMap<u32, DriverAccount>,
    render_nodes: HashMap<PidAndStart, RenderNodes>,
    /// The driver numbers processes as we do.
    same_pids: bool,
}

impl Reader {
    pub(super) fn new(roots: &Roots, gpus: &[GpuInfo]) -> Self {
        let namespace = std::fs::metadata("/proc/self/ns/pid");
        let mut reader = Self {
            roots: roots.clone(),
            gpus: gpus.to_vec(),
            devices: Device::all(roots, gpus),
            accounts: BTreeMap::new(),
            render_nodes: HashMap::new(),
            same_pids: namespace.is_ok_and(|namespace| namespace.ino() == FIRST_PID_NAMESPACE),
        };
        reader.list_accounts();
        reader
    }

    /// The pids that need no further evidence to be matched.
    pub(super) fn unambiguous_pids(&self) -> BTreeMap<u32, Pid> {
        let pids = self
            .accounts
            .keys()
            .filter(|&&pid| self.same_pids && is_alive(pid));
        pids.map(|&pid| (pid, pid)).collect()
    }

    pub(super) fn read(&mut self, watched: &[PidAndStart]) -> DriverReading {
        let has_accounts = self.list_accounts();
        let mut gpus: Vec<_> = self.devices.iter_mut().map(Device::sample).collect();
        for account in self.accounts.values_mut() {
            account.read_vram(&self.gpus);
        }
        for (gpu, device) in gpus.iter_mut().zip(&self.devices) {
            // An account is of one partition, and what is in use is of them all.
            if has_accounts && !device.is_partitioned {
                gpu.vram_unowned_bytes = accounts::unowned_vram(gpu, self.accounts.values());
            }
            gpu.vram_holders = self.holders(gpu.gpu);
        }
        self.render_nodes
            .retain(|process, _| watched.contains(process));
        let mut reading = DriverReading {
            gpus,
            pids: self.unambiguous_pids(),
            caveats: self.devices.iter().flat_map(Device::caveats).collect(),
            ..DriverReading::default()
        };
        for &process @ (pid, _) in watched {
            let clients = self.clients(process);
            let owner = self.account_of(pid, &clients);
            reading.pids.extend(owner.map(|owner| (owner, pid)));
            let account = owner.and_then(|owner| self.accounts.get_mut(&owner));
            let uses = account.map(|account| account.uses(&self.gpus));
            let mut uses = with_clients(uses.unwrap_or_default(), &clients);
            let account = owner.and_then(|owner| self.accounts.get(&owner));
            for (sample, device) in reading.gpus.iter_mut().zip(&self.devices) {
                let used = uses.iter_mut().find(|used| used.gpu == sample.gpu);
                if let Some(used) = used.filter(|_| device.vram_is_gtt) {
                    let counted = account.and_then(|account| *account.vram.get(&used.gpu)?);
                    let more = merge_memories(used, counted.unwrap_or(0));
                    let unowned = &mut sample.vram_unowned_bytes;
                    *unowned = unowned.map(|bytes| bytes.saturating_sub(more));
                }
            }
            reading.uses.push((pid, uses));
        }
        reading.users = self.users(&reading.pids);
        reading.foreign_pids = !self.same_pids
            && !self.accounts.is_empty()
            && !watched.is_empty()
            && reading.pids.is_empty();
        reading
    }

    fn holders(&self, gpu: GpuIndex) -> Vec<VramHolder> {
        let accounts = self.accounts.iter();
        let sizes = accounts.filter_map(|(&pid, it)| Some((it.vram.get(&gpu).copied()??, pid)));
        let mut large: Vec<_> = sizes.filter(|it| it.0 >= LEAST_HELD_BYTES).collect();
        large.sort_unstable();
        let describe = |&(bytes, pid): &(u64, u32)| {
            let pid = self.same_pids.then_some(pid);
            let comm = pid.and_then(|pid| Some(Target::open(pid).ok()?.stat()?.comm));
            VramHolder { pid, comm, bytes }
        };
        large.iter().rev().take(MAX_HOLDERS).map(describe).collect()
    }

    /// `pids` is from the driver's to ours.
    fn users(&mut self, pids: &BTreeMap<u32, Pid>) -> Vec<User> {
        let mut processes_with_number = HashMap::<u32, u32>::new();
        for (&host_pid, account) in &mut self.accounts {
            if self.same_pids && account.inner_pid.is_none() {
                account.inner_pid = inner_pid(host_pid);
            }
            let inner_pid = account.inner_pid.filter(|&pid| pid != host_pid);
            for number in inner_pid.into_iter().chain([host_pid]) {
                *processes_with_number.entry(number).or_default() += 1;
            }
        }
        let mut users = Vec::new();
        for (host_pid, account) in &self.accounts {
            let Some(&pid) = pids.get(host_pid) else {
                continue;
            };
            let numbers = [*host_pid, account.inner_pid.unwrap_or(*host_pid)];
            let is_contested = numbers
                .iter()
                .any(|number| processes_with_number.get(number) > Some(&1));
            let gpus = (self.gpus.iter()).filter(|gpu| account.vram.contains_key(&gpu.index));
            users.extend(gpus.map(|gpu| User {
                pid,
                gpu: gpu.index,
                numbers,
                evicted_ms: is_contested.then(|| account.evicted_ms(gpu)).flatten(),
            }));
        }
        users
    }

    /// Returns whether the driver keeps accounts at all.
    fn list_accounts(&mut self) -> bool {
        let directory = self.roots.kfd("proc");
        let mut known = std::mem::take(&mut self.accounts);
        for (pid, path) in files::numbered(&directory, "") {
            let account = known
                .remove(&pid)
                .unwrap_or_else(|| DriverAccount::new(path));
            self.accounts.insert(pid, account);
        }
        // The driver's pids are those of the first namespace. Elsewhere one of them can equal
        // one of ours by chance, but all do only where both number processes alike.
        let mut pids = self.accounts.keys();
        self.same_pids |= pids.len() != 0 && pids.all(|&pid| is_alive(pid));
        directory.is_dir()
    }

    fn clients(&mut self, process: PidAndStart) -> Vec<Client> {
        let now_ns = clock::now_ns();
        if !self.render_nodes.contains_key(&process)
            && let Ok(target) = Target::open(process.0)
        {
            self.render_nodes
                .insert(process, RenderNodes::new(target, now_ns));
        }
        let nodes = self.render_nodes.get_mut(&process);
        nodes.map_or_else(Vec::new, |nodes| nodes.clients(&self.gpus, now_ns))
    }

    fn account_of(&self, pid: Pid, clients: &[Client]) -> Option<u32> {
        if self.same_pids {
            return self.accounts.contains_key(&pid).then_some(pid);
        }
        let is_its = |account: &DriverAccount| {
            let pasid = (!clients.is_empty()).then(|| account.pasid()).flatten();
            pasid.is_some() && clients.iter().any(|client| client.pasid == pasid)
        };
        let mut accounts = self.accounts.iter();
        accounts.find_map(|(&owner, account)| is_its(account).then_some(owner))
    }
}

fn is_alive(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

fn inner_pid(pid: Pid) -> Option<u32> {
    let status = Target::open(pid).ok()?.status().ok()?;
    status.numbers("NSpid").last()
}

/// On a GPU whose VRAM is GTT, the graphics driver's figure includes the compute driver's. Returns
/// by how much it is the greater.
fn merge_memories(used: &mut GpuUse, account_bytes: u64) -> u64 {
    used.vram_bytes = used.vram_bytes.max(used.gtt_bytes.take());
    used.vram_bytes.unwrap_or(0).saturating_sub(account_bytes)
}

/// Adds GTT, which only the graphics driver counts, and VRAM where there is no account.
fn with_clients(mut uses: Vec<GpuUse>, clients: &[Client]) -> Vec<GpuUse> {
    let mut gpus: Vec<_> = clients.iter().map(|client| client.gpu).collect();
    gpus.sort_unstable();
    gpus.dedup();
    for gpu in gpus {
        let here = || clients.iter().filter(|client| client.gpu == gpu);
        let vram_bytes: Option<u64> = here().map(|client| client.vram_bytes).sum();
        let gtt_bytes: Option<u64> = here().map(|client| client.gtt_bytes).sum();
        match uses.iter_mut().find(|known| known.gpu == gpu) {
            Some(known) => {
                known.vram_bytes = known.vram_bytes.or(vram_bytes);
                known.gtt_bytes = gtt_bytes;
            }
            None if vram_bytes.max(gtt_bytes) > Some(IDLE_CLIENT_BYTES) => {
                uses.push(GpuUse {
                    gpu,
                    vram_bytes,
                    gtt_bytes,
                    ..GpuUse::default()
                });
            }
            None => {}
        }
    }
    uses.sort_by_key(|known| known.gpu);
    uses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_both_drivers_count_is_one_figure() {
        let mut used = GpuUse {
            vram_bytes: Some(64),
            gtt_bytes: Some(70),
            ..GpuUse::default()
        };
        assert_eq!(merge_memories(&mut used, 64), 6);
        assert_eq!((used.vram_bytes, used.gtt_bytes), (Some(70), None));
    }
}
