//! Whether this machine lets hsatop work, and the cure where it does not.

pub mod inside;
pub mod machine;
mod privacy;
pub mod report;
pub mod self_test;

use serde::Serialize;

#[derive(Serialize)]
pub struct Summary {
    pub ok: bool,
    pub hsatop_version: &'static str,
    pub kernel_release: String,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    /// What was found and, unless all is well, the cure.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Ok,
    /// Something optional is missing.
    Reduced,
    Failed,
}

impl Check {
    fn required(name: &str, outcome: anyhow::Result<String>) -> Self {
        Self::new(name, outcome, CheckStatus::Failed)
    }

    fn optional(name: &str, outcome: anyhow::Result<String>) -> Self {
        Self::new(name, outcome, CheckStatus::Reduced)
    }

    fn new(name: &str, outcome: anyhow::Result<String>, otherwise: CheckStatus) -> Self {
        let (status, detail) = match outcome {
            Ok(detail) => (CheckStatus::Ok, detail),
            Err(error) => (otherwise, format!("{error:#}")),
        };
        Self {
            name: name.to_owned(),
            status,
            detail,
        }
    }
}
