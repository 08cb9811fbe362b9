//! The libraries above the runtime that we hook, HIP and roctx. Either may be loaded at any time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracer_common::shared::hooked;

use crate::api_trace::ranges;
use crate::ffi::hip::table::HipTable;
use crate::ffi::hip::wrappers::HipHooks;
use crate::ffi::hip::{self, is_hip};
use crate::ffi::pinned::{self, CodeSegments};
use crate::ffi::roctx::{self, Hooking, RoctxHooks, RoctxLibrary, is_roctx};
use crate::output::Output;

/// How often the hooks are checked, and a table that was not there is looked for.
const CHECK_PERIOD: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Libraries {
    hips: Vec<HipTable>,
    roctxs: Vec<RoctxLibrary>,
    code: CodeSegments,
    /// The bits of [`hooked`] for those that cannot be.
    refused: u32,
    checked: Option<Instant>,
}

impl Libraries {
    /// It may wait for the dynamic loader, so our lock must not be held.
    pub fn find() -> Self {
        let (libraries, code) = pinned::pin_all(|it| is_hip(it) || is_roctx(it));
        let mut found = Self {
            code,
            ..Self::default()
        };
        for library in libraries {
            if is_hip(&library.object()) {
                match HipTable::of(library) {
                    Some(table) => found.hips.push(table),
                    None => found.refused |= hooked::HIP_WITHOUT_TABLE,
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
    pub fn hook<H: HipHooks + RoctxHooks>(&mut self, output: &Output) {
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
        hip::table::unhook();
        roctx::unhook();
        self.check_soon();
    }

    pub fn check_soon(&mut self) {
        self.checked = None;
    }
}
