//! Reads traces that another tool has recorded, and can then fuzz the readers with them.
//!
//! `read_trace GFX CODE_OBJECT ROUNDS TRACE...` takes the code object's first function as the kernel.

use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use hsatop_code::disassembler::{self, Disassembler};
use hsatop_code::trace::{KernelCode, TraceTally};
use hsatop_code::{CodeFile, Lister, SourceFiles};
use hsatop_event::{CodeObjectBinary, GpuFunction, TraceProfile};

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if arguments
        .first()
        .is_some_and(|it| it == disassembler::SUBCOMMAND)
    {
        return disassembler::serve(None);
    }
    let [gfx, binary, rounds, traces @ ..] = &arguments[..] else {
        bail!("give GFX CODE_OBJECT ROUNDS TRACE...");
    };
    let mut lister = Lister {
        disassembler: Disassembler::new(None),
        sources: SourceFiles::under(None),
    };
    let (binary, traces) = (
        fs::read(binary)?,
        traces.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?,
    );
    let (file, kernel) = first_function(binary.clone(), gfx).context("it has no function")?;
    let code = lister.code_of(&file, &kernel);
    let profile = tally(gfx, code.as_ref(), &traces);
    let placed: u64 = profile.instructions.iter().map(|it| it.hits).sum();
    println!("{placed} placed, {:?}", profile.dispatch);

    let mut seed = 1_u64;
    let mut damaged = |bytes: &Vec<u8>| {
        let mut bytes = bytes.clone();
        for _ in 0..8 {
            seed = seed.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let at = (seed >> 32) as usize % bytes.len();
            bytes[at] = (seed >> 24) as u8;
        }
        bytes
    };
    for _ in 0..rounds.parse()? {
        tally(
            gfx,
            code.as_ref(),
            &Vec::from_iter(traces.iter().map(&mut damaged)),
        );
        if let Some((file, kernel)) = first_function(damaged(&binary), gfx) {
            lister.list(&file, &kernel);
            tally(gfx, lister.code_of(&file, &kernel).as_ref(), &traces);
        }
    }
    println!(
        "{rounds} damaged copies were read; {:?}",
        lister.disassembler.failure
    );
    Ok(())
}

fn first_function(bytes: Vec<u8>, gfx: &str) -> Option<(CodeFile, GpuFunction)> {
    let (end, hash) = (2 * bytes.len() as u64 + 0x2000, String::new());
    let file = CodeFile::new(Arc::new(CodeObjectBinary { hash, bytes }));
    let function = (0..end)
        .step_by(4)
        .find_map(|address| file.function_at(address, gfx))?;
    Some((file, function))
}

fn tally(gfx: &str, code: Option<&KernelCode>, traces: &[Vec<u8>]) -> TraceProfile {
    let profile = TraceProfile {
        gfx: gfx.to_owned(),
        ..TraceProfile::default()
    };
    let mut tally = TraceTally::new(profile, code);
    traces.iter().for_each(|trace| drop(tally.add(trace)));
    tally.finish()
}
