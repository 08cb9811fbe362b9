//! Acting on each record that the programs send.

use tracer_common::probe::{CallRecord, Cookie, FaultRecord, RecordHeader, StackRecord};

use super::Watcher;
use crate::source::probe::bpf::Record;
use crate::source::probe::functions::INIT;
use crate::source::probe::handover::CountedBy;
use crate::source::probe::{faults, records};
use hsatop_event::{Event, Fault, Kind};

const RECORDS_AT_A_TIME: usize = 2048;

impl Watcher {
    /// True if there are more records.
    pub(super) fn drain(&mut self) -> bool {
        for _ in 0..RECORDS_AT_A_TIME {
            match self
                .probes
                .as_mut()
                .and_then(|probes| probes.bpf.next_record())
            {
                None => return false,
                Some(Record::Brief(header)) => self.on_brief(header),
                Some(Record::Exit(record)) => self.on_exit(&record),
                Some(Record::Mapped(record)) => self.on_mapped(&record),
                Some(Record::Call(call)) => self.on_call(&call, None),
                Some(Record::CallWithStack(record)) => self.on_call(&{ record.call }, Some(record)),
                Some(Record::Fault(record)) => self.on_fault(&record),
            }
        }
        true
    }

    fn on_brief(
        &mut self,
        RecordHeader {
            time_ns,
            kind,
            pid,
            detail,
            ..
        }: RecordHeader,
    ) {
        match kind {
            _ if pid == std::process::id() => {}
            RecordHeader::FORK => self.on_fork(pid, detail, time_ns, true),
            RecordHeader::VFORK => self.on_fork(pid, detail, time_ns, false),
            RecordHeader::EXEC => self.on_exec(pid, time_ns),
            RecordHeader::ACTIVE if detail == 1 => {
                self.on_active(pid, time_ns);
                self.on_init_entry(pid, time_ns);
            }
            RecordHeader::ACTIVE => {
                self.on_active(pid, time_ns);
                self.on_call_before_init(pid, time_ns);
            }
            RecordHeader::INIT_RETURN => {
                self.on_active(pid, time_ns);
                self.on_init_return_alone(pid, detail, time_ns);
            }
            RecordHeader::LIMIT => {
                (self.probes.iter_mut()).for_each(|probes| probes.review(pid, detail as usize))
            }
            _ => {}
        }
    }

    fn on_call(&mut self, record: &CallRecord, stack: Option<Box<StackRecord>>) {
        let (
            RecordHeader {
                time_ns,
                pid,
                detail,
                ..
            },
            flags,
        ) = (record.header, record.frame.flags);
        if detail == u32::from(INIT) {
            self.on_initialised(pid, time_ns);
        }
        if let Some(probes) = self.probes.as_ref().filter(|_| flags & Cookie::REPORT != 0) {
            let call = records::call(record, &probes.placement.parsed.functions);
            self.events
                .push(Event::of_process(time_ns, pid, Kind::Call(call.into())));
        }
        if let Some(fault) = faults::queue_error(record) {
            self.report_fault(record.header, fault);
        }
        if flags & Cookie::MEMORY != 0 {
            let process = self.listed.members().get(&pid);
            let process = process.and_then(|member| member.process.as_ref());
            (self.allocations).add(process, record, stack, &mut self.events);
        }
    }

    fn on_fault(&mut self, record: &FaultRecord) {
        if let Some(fault) = self.faults.event(record, &self.config.gpus) {
            self.report_fault(record.header, fault);
        }
    }

    /// The injected library reports those of its own process.
    fn report_fault(&mut self, RecordHeader { time_ns, pid, .. }: RecordHeader, fault: Fault) {
        if !self.counter(pid).is_some_and(CountedBy::is_inside) {
            let kind = Kind::Fault(Box::new(fault));
            self.events.push(Event::of_process(time_ns, pid, kind));
        }
    }
}
