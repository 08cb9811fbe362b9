//! Which ways of looking inside a kernel each GPU has.

use anyhow::anyhow;
use tracer_common::inside::{PcMethod, has_counter_stream, has_thread_trace};

use super::Check;
use hsatop_code::disassembler::Disassembler;
use hsatop_collect::source::driver::{self, Roots};

/// `s_endpgm` up to gfx10, and some other instruction later.
const CODE: [u8; 4] = 0xbf81_0000_u32.to_le_bytes();

pub fn checks(roots: &Roots) -> Vec<Check> {
    let gpus = driver::topology(roots);
    let mut checks: Vec<_> = (gpus.iter())
        .map(|gpu| Check::optional(&format!("inside GPU {}", gpu.index), offers(&gpu.gfx)))
        .collect();
    if let Some(gpu) = gpus.first() {
        let mut disassembler = Disassembler::new(std::env::var_os("HSATOP_COMGR").map(Into::into));
        let read = disassembler
            .read(&gpu.gfx, &CODE)
            .map(|_| format!("comgr reads {}", gpu.gfx));
        checks.push(Check::optional(
            "disassembler",
            read.ok_or(anyhow!(disassembler.failure.take().unwrap_or_default())),
        ));
    }
    checks
}

fn offers(gfx: &str) -> anyhow::Result<String> {
    let methods = [PcMethod::Stochastic, PcMethod::HostTrap].into_iter();
    let methods = Vec::from_iter(
        methods
            .filter(|it| it.least_revision(gfx).is_some())
            .map(PcMethod::name),
    );
    let sampling = format!(
        "PC sampling ({}; with ROCm 7 and AMD's own driver)",
        methods.join(" or ")
    );
    let offers = [
        (!methods.is_empty()).then_some(&*sampling),
        has_thread_trace(gfx).then_some("thread trace (with aqlprofile 7)"),
        has_counter_stream(gfx).then_some("streaming counters (with AMD's own driver, from 6.19)"),
    ];
    let offers = Vec::from_iter(offers.into_iter().flatten()).join(", ");
    anyhow::ensure!(
        !offers.is_empty(),
        "{gfx} has no PC sampling, thread trace or streaming counters that hsatop knows"
    );
    Ok(format!("{gfx} has {offers}"))
}
