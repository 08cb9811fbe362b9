//! Register counts from a kernel's descriptor, which holds them in granules that differ by GPU.

use tracer_common::record;

use hsatop_event::Registers;

const WAVE32: u64 = 1 << 10;

/// As allocated, so rounded up. `None` for a model whose granules are not known.
pub fn decode(kernel: &record::KernelRecord, gfx: &str) -> Option<Registers> {
    let model = gfx
        .strip_prefix("gfx")
        .filter(|_| kernel.has_descriptor != 0)?;
    let granules = (kernel.resources1 & 0x3f) as u16 + 1;
    let gcn_sgprs = ((kernel.resources1 >> 6 & 0xf) as u16 / 2 + 1) * 16;
    let wave32 = kernel.properties & WAVE32 != 0;
    let (vgprs, accum_vgprs, sgprs) = match model.as_bytes() {
        // One file is split between the two kinds.
        b"90a" | [b'9', b'4' | b'5', _] => {
            let plain = ((kernel.resources3 & 0x3f) as u16 + 1) * 4;
            (plain, (granules * 8).saturating_sub(plain), gcn_sgprs)
        }
        // Two files, allocated in step.
        b"908" => (granules * 4, granules * 4, gcn_sgprs),
        [b'9', _, _] => (granules * 4, 0, gcn_sgprs),
        [b'1', b'2', b'5', _] => (granules * 16, 0, 128),
        [b'1', b'0'..=b'2', _, _] => (granules * if wave32 { 8 } else { 4 }, 0, 128),
        _ => return None,
    };
    Some(Registers {
        vgprs,
        accum_vgprs,
        sgprs,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_descriptor_means_different_counts_on_each_family() {
        let kernel = record::KernelRecord {
            has_descriptor: 1,
            resources1: 5 | 4 << 6,
            resources3: 7,
            properties: WAVE32,
            ..Default::default()
        };
        let counts = |gfx| decode(&kernel, gfx).map(|it| (it.vgprs, it.accum_vgprs, it.sgprs));
        assert_eq!(counts("gfx906"), Some((24, 0, 48)));
        assert_eq!(counts("gfx942"), Some((32, 16, 48)));
        assert_eq!(counts("gfx1100"), Some((48, 0, 128)));
        assert_eq!(counts("gfx1300"), None);
    }
}
