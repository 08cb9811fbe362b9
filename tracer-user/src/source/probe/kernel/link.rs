//! Placing a set of probes on a file, for one process or for all.

use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::Result;
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use tracer_common::probe::Cookie;

use super::close::Closer;
use super::{multi, program};
use crate::event::Pid;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Probe {
    /// In the file.
    pub(crate) offset: u64,
    pub(crate) cookie: Cookie,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hook {
    Return,
    Fault,
    Entry,
}

impl Hook {
    /// In the order of placing: no entry is seen whose return would be missed.
    pub(super) const ALL: [Self; 3] = [Self::Return, Self::Fault, Self::Entry];

    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Return => "on_return",
            Self::Fault => "on_fault",
            Self::Entry => "on_entry",
        }
    }

    fn takes(self, cookie: Cookie) -> bool {
        match self {
            Self::Return => cookie.has(Cookie::RETURNS),
            Self::Fault => cookie.has(Cookie::FAULT),
            Self::Entry => !cookie.has(Cookie::FAULT),
        }
    }
}

pub(super) enum Programs {
    Multi(multi::Programs),
    /// One perf event a probe, through aya.
    Single,
}

impl Programs {
    pub(super) fn choose(multi: Result<multi::Programs>, ebpf: &mut Ebpf) -> Result<Self> {
        if let Ok(programs) = multi {
            return Ok(Self::Multi(programs));
        }
        for hook in Hook::ALL {
            program::<UProbe>(ebpf, hook.program())?.load()?;
        }
        Ok(Self::Single)
    }
}

/// Probes in place. Dropping this removes them, in the background.
pub(crate) struct Link {
    pub(crate) probes: Vec<Probe>,
    pub(crate) id: u8,
    multi: Vec<OwnedFd>,
    single: Vec<UProbeLink>,
}

impl Link {
    pub(super) fn is_slow_to_close(&self) -> bool {
        !self.single.is_empty()
    }

    pub(super) fn close_here(mut self) {
        self.single.clear();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut closer = Closer::default();
        closer.add(self.multi.drain(..));
        // The kernel removes these one at a time, whoever asks.
        closer.add(
            self.is_slow_to_close()
                .then(|| std::mem::take(&mut self.single)),
        );
    }
}

pub(crate) struct Uprobes {
    programs: Programs,
    ebpf: Ebpf,
}

impl Uprobes {
    pub(super) fn new(programs: Programs, ebpf: Ebpf) -> Self {
        Self { programs, ebpf }
    }

    /// Whether probes are cheap to place and to remove.
    pub(crate) fn has_multi_links(&self) -> bool {
        matches!(self.programs, Programs::Multi(_))
    }

    /// Probes are placed in the order given.
    pub(crate) fn place(
        &mut self,
        file: &File,
        pid: Option<Pid>,
        probes: Vec<Probe>,
        id: u8,
    ) -> Result<Link> {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let mut link = Link {
            probes,
            id,
            multi: Vec::new(),
            single: Vec::new(),
        };
        for hook in Hook::ALL {
            let mut chosen = link.probes.clone();
            chosen.retain(|probe| hook.takes(probe.cookie));
            chosen.iter_mut().for_each(|probe| probe.cookie.link = id);
            match &self.programs {
                _ if chosen.is_empty() => {}
                Programs::Multi(programs) => {
                    let path = CString::new(path.as_str())?;
                    link.multi
                        .push(programs.attach(hook, &path, &chosen, pid.unwrap_or(0))?);
                }
                Programs::Single => {
                    for probe in chosen {
                        link.single.push(self.place_one(hook, &path, probe, pid)?);
                    }
                }
            }
        }
        Ok(link)
    }

    fn place_one(
        &mut self,
        hook: Hook,
        path: &str,
        probe: Probe,
        pid: Option<Pid>,
    ) -> Result<UProbeLink> {
        let program: &mut UProbe = program(&mut self.ebpf, hook.program())?;
        let point = UProbeAttachPoint {
            location: probe.offset.into(),
            cookie: Some(probe.cookie.pack()),
        };
        let scope = pid
            .and_then(NonZeroU32::new)
            .map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        let link = program.attach(point, path, scope)?;
        Ok(program.take_link(link)?)
    }
}
