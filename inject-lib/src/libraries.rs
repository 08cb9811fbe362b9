//! The libraries above the runtime that we hook: HIP, RCCL and roctx. Each may be loaded at any time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracer_common::rccl::counters_offset;
use tracer_common::shared::hooked;

use crate::api_trace::{ranges, rccl};
use crate::ffi::dispatch_table::wrappers::CallHooks;
use crate::ffi::dispatch_table::{self, DispatchTable};
use crate::ffi::hip::is_hip;
use crate::ffi::pinned::{self, CodeSegments};
use crate::ffi::roctx::{self, Hooking, RoctxHooks, RoctxLibrary, is_roctx};
use crate::output::Output;

/// Not its network plugin, `librccl-net`.
const RCCL: &str = "librccl.so";
/// How often the hooks are checked, and a table that was not there is looked for.
const CHECK_PERIOD: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Libraries {
    hips: Vec<DispatchTable>,
    /// Each with where its communicators have their counters.
    rccls: Vec<(DispatchTable, Option<u64>)>,
    roctxs: Vec<RoctxLibrary>,
    code: CodeSegments,
    /// The bits of [`hooked`] for those that cannot be.
    refused: u32,
    checked: Option<Instant>,
}

impl Libraries {
    /// It may wait for the dynamic loader, so our lock must not be held.
    pub fn find() -> Self {
        let (libraries, code) =
            pinned::pin_all(|it| is_hip(it) || is_roctx(it) || it.is_named(RCCL));
        let mut found = Self {
            code,
            ..Self::default()
        };
        for library in libraries {
            if is_hip(&library.object()) {
                match DispatchTable::of_hip(library) {
                    Some(table) => found.hips.push(table),
                    None => found.refused |= hooked::HIP_WITHOUT_TABLE,
                }
            } else if library.object().is_named(RCCL) {
                let counters = library.object().code().and_then(counters_offset);
                match DispatchTable::of_rccl(library) {
                    Some(table) => found.rccls.push((table, counters)),
                    None => found.refused |= hooked::RCCL_WITHOUT_TABLE,
                }
            } else {
                match RoctxLibrary::of(library) {
                    Some(roctx) => found.roctxs.push(roctx),
                    None => found.refused |= hooked::UNKNOWN_ROCTX,
                }
            }
        }
        found
    }

    /// To be called in each pass of the collector: a table may have been filled, or a tool may
    /// have put us out.
    pub fn hook<H: CallHooks + RoctxHooks>(&mut self, output: &Output) {
        if self.checked.is_some_and(|it| it.elapsed() < CHECK_PERIOD) {
            return;
        }
        self.checked = Some(Instant::now());
        let (mut bits, had_roctx) = (
            self.refused,
            output.header.hooked.load(Relaxed) & hooked::ROCTX != 0,
        );
        // The wrappers can serve only one copy.
        if self.hips.iter_mut().any(|it| it.hook::<H>(&self.code)) {
            bits |= hooked::HIP;
        }
        if let Some((table, counters)) = self.rccls.first_mut() {
            rccl::set_counters_offset(*counters);
            bits |= if table.hook::<H>(&self.code) {
                hooked::RCCL
            } else {
                0
            };
        }
        for roctx in &mut self.roctxs {
            bits |= match roctx.hook::<H>(&self.code) {
                Hooking::NoTables => 0,
                Hooking::TooManyCopies => hooked::UNKNOWN_ROCTX,
                Hooking::HookedAgain if had_roctx => {
                    ranges::interrupt(output);
                    hooked::ROCTX
                }
                Hooking::Hooked | Hooking::HookedAgain => hooked::ROCTX,
            };
        }
        output.header.hooked.store(bits, Relaxed);
    }

    pub fn unhook(&mut self) {
        dispatch_table::unhook();
        roctx::unhook();
        self.check_soon();
    }

    pub fn check_soon(&mut self) {
        self.checked = None;
    }
}
