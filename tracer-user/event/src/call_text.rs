//! Calls as people read them.

use tracer_common::catalogue::{self, ValueKind, hip, is_failure, rccl, status_name};

use crate::{Call, is_hip, is_rccl, text};

impl Call {
    /// `hsa_signal_destroy(signal=0x7f00)`.
    pub fn invocation(&self) -> String {
        let declared = catalogue::find(&self.function).map(|function| function.arguments);
        let arguments: Vec<String> = match declared {
            Some(declared) => (declared.iter().zip(&self.arguments))
                .map(|(declared, &raw)| {
                    format!("{}={}", declared.name, argument(declared.kind, raw))
                })
                .collect(),
            None => self
                .arguments
                .iter()
                .map(|raw| format!("{raw:#x}"))
                .collect(),
        };
        format!("{}({})", self.function, arguments.join(", "))
    }

    /// Its status or result. `None` if the function returns nothing.
    pub fn outcome(&self) -> Option<String> {
        let returns = catalogue::find(&self.function).map_or(ValueKind::U64, |it| it.returns);
        match (self.status, self.result) {
            (Some(code), _) => Some(status_text(&self.function, code)),
            _ if returns == ValueKind::Void => None,
            (None, result) => Some(text::or_unknown(result.map(|raw| argument(returns, raw)))),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.status
            .is_some_and(|status| match is_hip(&self.function) {
                true => status != 0 && status != hip::NOT_READY,
                false if is_rccl(&self.function) => status != 0 && status != rccl::IN_PROGRESS,
                false => is_failure(status),
            })
    }
}

/// A status of the function's. HSA's are without the prefix that all share.
pub fn status_text(function: &str, status: u32) -> String {
    match is_hip(function) {
        true => argument(ValueKind::LastError, status.into()),
        false if is_rccl(function) => {
            rccl::result_name(status).map_or_else(|| format!("error {status}"), str::to_owned)
        }
        false => argument(ValueKind::Status, status.into()),
    }
}

fn argument(kind: ValueKind, register: u64) -> String {
    let value = kind.value(register);
    match kind {
        ValueKind::Void => String::new(),
        ValueKind::Opaque => "?".to_owned(),
        ValueKind::Status => match status_name(value as u32) {
            Some(name) => name.trim_start_matches("HSA_STATUS_").to_owned(),
            None => format!("{value:#x}"),
        },
        ValueKind::LastError => match hip::error_name(value as u32) {
            Some(name) => name.to_owned(),
            None => format!("error {value}"),
        },
        ValueKind::Bool => (value != 0).to_string(),
        ValueKind::U8 | ValueKind::U16 | ValueKind::U32 | ValueKind::HighU32 | ValueKind::Size => {
            value.to_string()
        }
        ValueKind::U64 if value < 1 << 32 => value.to_string(),
        ValueKind::I32 | ValueKind::I64 => (value as i64).to_string(),
        ValueKind::Pointer | ValueKind::Text | ValueKind::Callback | ValueKind::Stream
            if value == 0 =>
        {
            "NULL".to_owned()
        }
        _ => format!("{value:#x}"),
    }
}
