//! llama.cpp, from the root of the programs that are too large for CI.

use std::path::PathBuf;
use std::process::Command;

use crate::{Launch, Machine, repository};

pub fn large_programs() -> PathBuf {
    let root = repository().join(".cache/large-programs").canonicalize();
    root.expect("run `cargo xtask large-programs`")
}

impl Machine {
    /// `llama-bench` on a made-up model, without end. It says `run N/` as each repetition begins.
    pub fn llama_bench(&self) -> Command {
        let (root, model) = (large_programs(), self.file("model.gguf"));
        let mut writer = self.python("made_up_model.py");
        writer.arg(&model).in_root(Some(&root)).run().success();
        let mut llama = self.command("/usr/bin/llama-bench");
        llama
            .in_root(Some(&root))
            .args(["--model", &model, "--n-gpu-layers", "99", "--threads", "1"])
            .args(["--repetitions", "1000000", "--progress", "--n-prompt", "0"]);
        llama
    }
}
