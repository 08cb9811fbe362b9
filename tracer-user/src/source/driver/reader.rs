//! One reading of all the driver's files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::accounts::{self, Account};
use super::device::Device;
use super::fdinfo::{Client, RenderNodes};
use super::files::{self, Roots};
use crate::clock;
use crate::event::{GpuInfo, GpuSample, GpuUse, Pid};
use crate::target::Target;

/// The inode of the first pid namespace: the kernel's `PROC_PID_INIT_INO`.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// A runtime keeps a little GTT on GPUs that it only enumerates.
const IDLE_CLIENT_BYTES: u64 = 16 << 20;

/// A pid, and the start time that tells its process from a later one.
pub(super) type Watched = (Pid, u64);

#[derive(Default)]
pub(super) struct Reading {
    pub(super) gpus: Vec<GpuSample>,
    pub(super) uses: Vec<(Pid, Vec<GpuUse>)>,
    /// From the driver's pids to ours, where that is certain.
    pub(super) pids: BTreeMap<u32, Pid>,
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
    accounts: BTreeMap<u32, Account>,
    render_nodes: HashMap<Watched, RenderNodes>,
    /// The driver numbers processes as we do.
    same_pids: bool,
}

impl Reader {
    pub(super) fn new(roots: &Roots, gpus: &[GpuInfo]) -> Self {
        let namespace = std::fs::metadata("/proc/self/ns/pid");
        let mut reader = Self {
            roots: roots.clone(),
            gpus: gpus.to_vec(),
            devices: gpus.iter().map(|gpu| Device::new(roots, gpu)).collect(),
            accounts: BTreeMap::new(),
            render_nodes: HashMap::new(),
            same_pids: namespace.is_ok_and(|namespace| namespace.ino() == FIRST_PID_NAMESPACE),
        };
        reader.list_accounts();
        reader
    }

    /// The pids that need no further evidence to be matched.
    pub(super) fn plain_pids(&self) -> BTreeMap<u32, Pid> {
        let pids = self
            .accounts
            .keys()
            .filter(|&&pid| self.same_pids && is_alive(pid));
        pids.map(|&pid| (pid, pid)).collect()
    }

    pub(super) fn read(&mut self, watched: &[Watched]) -> Reading {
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
        }
        self.render_nodes
            .retain(|process, _| watched.contains(process));
        let mut reading = Reading {
            gpus,
            pids: self.plain_pids(),
            caveats: self.devices.iter().flat_map(Device::caveats).collect(),
            ..Reading::default()
        };
        for &process @ (pid, _) in watched {
            let clients = self.clients(process);
            let owner = self.account_of(pid, &clients);
            reading.pids.extend(owner.map(|owner| (owner, pid)));
            let account = owner.and_then(|owner| self.accounts.get_mut(&owner));
            let uses = account.map(|account| account.uses(&self.gpus));
            reading
                .uses
                .push((pid, with_clients(uses.unwrap_or_default(), &clients)));
        }
        reading.foreign_pids = !self.same_pids
            && !self.accounts.is_empty()
            && !watched.is_empty()
            && reading.pids.is_empty();
        reading
    }

    /// Returns whether the driver keeps accounts at all.
    fn list_accounts(&mut self) -> bool {
        let directory = self.roots.kfd("proc");
        let mut known = std::mem::take(&mut self.accounts);
        for (pid, path) in files::numbered(&directory, "") {
            let account = known.remove(&pid).unwrap_or_else(|| Account::new(path));
            self.accounts.insert(pid, account);
        }
        // The driver's pids are those of the first namespace. Elsewhere one of them can equal
        // one of ours by chance, but all do only where both number processes alike.
        let mut pids = self.accounts.keys();
        self.same_pids |= pids.len() != 0 && pids.all(|&pid| is_alive(pid));
        directory.is_dir()
    }

    fn clients(&mut self, process: Watched) -> Vec<Client> {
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
        let is_its = |account: &Account| {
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
