//! ROCm's disassembler, comgr. It reads a target's bytes, so it runs in a child process, without
//! privileges and under a time limit.

mod child;
mod comgr;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::child::serve;
use hsatop_target::with_deadline;

/// The hidden command that runs [`serve`]. Its one argument, if any, is the library.
pub const SUBCOMMAND: &str = "disassemble";

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 256 << 20;
const MAX_TEXT_BYTES: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disassembled {
    pub offset: u32,
    pub text: String,
}

/// The model of GPU, and the code.
type Question = (String, Vec<u8>);
type Answer = Result<Vec<Disassembled>, String>;

pub struct Disassembler {
    library: Option<PathBuf>,
    running: Option<(Child, ChildStdin, BufReader<ChildStdout>)>,
    /// Why it has failed, and the cure. It is not asked again.
    pub failure: Option<String>,
}

impl Disassembler {
    /// Without a `library`, the machine's own is looked for. Nothing is started until it is needed.
    pub fn new(library: Option<PathBuf>) -> Self {
        Self {
            library,
            running: None,
            failure: None,
        }
    }

    /// The instructions, in the order of their offsets.
    pub fn read(&mut self, gfx: &str, code: &[u8]) -> Option<Vec<Disassembled>> {
        self.failure.is_none().then_some(())?;
        let answer = self.ask((gfx.to_owned(), code.to_vec()));
        let is_sound = |it: &Vec<Disassembled>| {
            it.is_sorted_by(|a, b| a.offset < b.offset)
                && it
                    .iter()
                    .all(|it| (it.offset as usize) < code.len() && it.text.len() <= MAX_TEXT_BYTES)
        };
        let answer = answer.filter(|it| it.as_ref().map_or(true, is_sound));
        let answer = answer.unwrap_or_else(|| Err("comgr crashed or hung on this code".to_owned()));
        let advise = |why| {
            self.failure = Some(format!(
                "Instructions have no text, and traces no instructions: {why}. Install the comgr of \
                 ROCm 7 or later, or give --comgr the libamd_comgr.so in PyTorch's torch/lib."
            ))
        };
        answer.map_err(advise).ok()
    }

    fn start(&self) -> Option<(Child, ChildStdin, BufReader<ChildStdout>)> {
        let mut command = Command::new("/proc/self/exe");
        command.args([SUBCOMMAND, "--"]).args(&self.library);
        // Ctrl-C ends a recording, whose last samples are still to be described.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn().ok()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take())?;
        Some((child, input, BufReader::new(output)))
    }

    fn ask(&mut self, question: Question) -> Option<Answer> {
        let (child, mut input, mut output) = self.running.take().or_else(|| self.start())?;
        let exchange = move || {
            writeln!(input, "{}", serde_json::to_string(&question).ok()?).ok()?;
            let mut line = String::new();
            (&mut output)
                .take(MAX_ANSWER_BYTES)
                .read_line(&mut line)
                .ok()?;
            Some((serde_json::from_str(&line).ok()?, input, output))
        };
        let Some((answer, input, output)) = with_deadline(PATIENCE, exchange).flatten() else {
            end(child);
            return None;
        };
        self.running = Some((child, input, output));
        Some(answer)
    }
}

fn end(mut child: Child) {
    child.kill().ok();
    child.wait().ok();
}

impl Drop for Disassembler {
    fn drop(&mut self) {
        self.running.take().into_iter().for_each(|it| end(it.0));
    }
}
