//! Tells hsatop of the runtime's agents and their memory pools.

use tracer_common::hsa::attribute::agent;
use tracer_common::record::{AgentRecord, OpenedRecord, RecordKind};

use crate::ffi::rocr::Rocr;
use crate::output::Output;

pub fn report(output: &Output, rocr: &Rocr) {
    for (number, agent) in (0..).zip(&rocr.agents) {
        let known = |name| agent.attribute(name).unwrap_or(0);
        let fields = AgentRecord {
            number,
            handle: agent.handle(),
            is_gpu: agent.is_gpu.into(),
            node: known(agent::DRIVER_NODE_ID),
            pci_domain: known(agent::DOMAIN),
            location_id: known(agent::BDFID),
        };
        output.send_with_text(RecordKind::Agent, &fields.words(), agent.name.as_bytes());
        for pool in agent.global_pools() {
            output.send(RecordKind::Pool, &pool.words());
        }
    }
    let ticks_per_second = rocr.ticks_per_second().unwrap_or(0);
    output.send(
        RecordKind::Opened,
        &OpenedRecord { ticks_per_second }.words(),
    );
}
