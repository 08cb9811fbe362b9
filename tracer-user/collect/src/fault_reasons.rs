//! The runtime's codes for a fault, in words. The probes and the injected library both report them.

use tracer_common::catalogue::status_name;
use tracer_common::record::{GpuFaultRecord, NONE};

use hsatop_event::FaultKind;

pub fn describe_fault(fault: &GpuFaultRecord) -> (FaultKind, Option<String>) {
    match fault.kind {
        GpuFaultRecord::MEMORY => (FaultKind::Memory, reasons(fault.code, &MEMORY_REASONS)),
        GpuFaultRecord::HARDWARE => (
            FaultKind::HardwareException,
            reasons(fault.code, &RESET_CAUSES),
        ),
        _ => {
            let name =
                |code| status_name(code as u32).map_or(format!("status {code:#x}"), Into::into);
            (
                FaultKind::QueueError,
                Some(fault.code).filter(|&code| code != NONE).map(name),
            )
        }
    }
}

const MEMORY_REASONS: [(u32, &str); 8] = [
    (0, "page not present"),
    (1, "write to a read-only page"),
    (2, "execution of a no-execute page"),
    (3, "host access only"),
    (4, "DRAM ECC failure"),
    (5, "address may be imprecise"),
    (6, "SRAM ECC failure"),
    (31, "GPU hang"),
];

const RESET_CAUSES: [(u32, &str); 2] = [(0, "GPU hang"), (1, "ECC failure")];

fn reasons(mask: u64, names: &[(u32, &str)]) -> Option<String> {
    let set = names.iter().filter(|(bit, _)| mask >> bit & 1 != 0);
    let set: Vec<&str> = set.map(|&(_, name)| name).collect();
    (!set.is_empty()).then(|| set.join(", "))
}
