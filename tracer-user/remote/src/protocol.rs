//! The lines that pass between a viewer and `hsatop stream`. Each is a mark and then JSON, so that
//! it survives carriers that deal in lines, and the greetings of a login shell.

use std::io::{self, BufRead, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use hsatop_event::{ClockOffset, Control, ProcessStacks};

/// It has the protocol's version.
const MARK: &str = "hsatop1 ";
/// Several times the largest chunk that hsatop makes.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToHost {
    /// The first line.
    Request(StreamRequest),
    /// About once a second. It has what the earlier ones showed.
    Ping {
        sent_ns: u64,
        offset: Option<ClockOffset>,
    },
    Control(Control),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StreamRequest {
    /// The viewer's command line, from which the host takes what to collect.
    pub arguments: Vec<String>,
    /// What the viewer calls the host.
    pub name: Option<String>,
    /// Only the processes of this job.
    pub slurm_job: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromHost {
    /// The first line.
    Hello,
    /// The ping's time, and the host's own time of day as it answered.
    Pong { sent_ns: u64, answered_ns: u64 },
    /// One of a recording's, in Base64.
    Chunk(String),
    /// All that `hsatop stacks` gives.
    Stacks(Vec<ProcessStacks>),
}

impl FromHost {
    pub fn chunk(bytes: &[u8]) -> Self {
        Self::Chunk(BASE64_STANDARD.encode(bytes))
    }
}

pub(crate) fn chunk_bytes(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(message).unwrap_or_default();
    format!("{MARK}{json}\n").into_bytes()
}

pub enum StreamLine<T> {
    Message(T),
    /// With its length.
    Other(usize),
    End,
}

pub fn read<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<StreamLine<T>> {
    let mut line = Vec::new();
    let length = input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    let json = line.strip_prefix(MARK.as_bytes());
    Ok(
        match json.and_then(|json| serde_json::from_slice(json).ok()) {
            Some(message) => StreamLine::Message(message),
            // A carrier that dies may do so within a line.
            None if !line.ends_with(b"\n") && (length as u64) < LONGEST_LINE => StreamLine::End,
            None => StreamLine::Other(length),
        },
    )
}
