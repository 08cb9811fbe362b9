//! The frames of a stack, and which of them is the user's own line.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// How the names begin of the libraries that lie between any program and its GPU.
const PLUMBING: [&str; 31] = [
    "[vdso]",
    "_ctypes.",
    "ld-linux",
    "libMIOpen",
    "libOpenCL",
    "libamd_comgr",
    "libamdhip64",
    "libamdocl",
    "libc-",
    "libc.so",
    "libdrm",
    "libffi",
    "libgcc_s",
    "libgomp",
    "libhip",
    "libhsa",
    "libomp",
    "libpthread",
    "libpython",
    "librccl",
    "librocblas",
    "librocfft",
    "librocprofiler",
    "librocrand",
    "librocsolver",
    "librocsparse",
    "libroctracer",
    "libroctx",
    "libstdc++",
    "memfd:hsatop",
    "python3",
];

const RUNTIMES: [&str; 3] = ["libamdhip64", "libamdocl", "libhsa-runtime"];

/// Parts of the paths of what the user has installed, and has not written.
const INSTALLED: [&str; 9] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3.",
    "/lib64/python3.",
    "<frozen ",
    "/opt/rocm",
    "/usr/include/",
    "/include/c++/",
    "/include/hip/",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Python,
    #[default]
    Native,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct StackFrame {
    pub language: Language,
    /// `library+0x...` where there is no symbol.
    pub function: Arc<str>,
    /// The source, as the process or its debug information names it.
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// The path of a native frame's program or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<Arc<str>>,
    /// The frame rests on a guess of a sleeping thread's frame pointer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub guessed: bool,
}

impl StackFrame {
    pub fn is_python(&self) -> bool {
        self.language == Language::Python
    }

    /// Whether it is in ROCm, the C library, the interpreter or the like.
    pub fn is_plumbing(&self) -> bool {
        self.library.as_deref().is_some_and(is_plumbing)
    }

    fn has_name(&self) -> bool {
        let library = self.library.as_deref().map(file_name);
        let rest = library.and_then(|library| self.function.strip_prefix(library));
        !rest.is_some_and(|rest| rest.starts_with('+'))
    }

    pub fn is_the_users(&self) -> bool {
        let mut paths = self.file.iter().chain(&self.library);
        let is_installed = paths.any(|path| INSTALLED.iter().any(|part| path.contains(part)));
        // Such as `bin/torchrun`, which pip writes.
        let is_launcher =
            |path: &str| path.contains("/bin/") && self.is_python() && !path.ends_with(".py");
        !is_installed
            && (self.file.is_some() || self.library.is_some())
            && !self.file.as_deref().is_some_and(is_launcher)
            && !self.is_plumbing()
            && !self.function.contains("__device_stub__")
    }
}

/// `train.py:88 in next_batch`, or without a source `main (train)`.
impl fmt::Display for StackFrame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let function = &self.function;
        let library = self.library.as_deref().map(file_name);
        match (self.file.as_deref().map(file_name), self.line, library) {
            (Some(file), Some(line), _) => write!(out, "{file}:{line} in {function}"),
            (Some(file), None, _) => write!(out, "{file} in {function}"),
            (None, _, Some(library)) if self.has_name() => {
                write!(out, "{function} ({library})")
            }
            (None, ..) => write!(out, "{function}"),
        }?;
        out.write_str(if self.guessed { " (guessed)" } else { "" })
    }
}

/// Whether a library, by its path or its name, lies between any program and its GPU.
pub fn is_plumbing(library: &str) -> bool {
    let name = file_name(library);
    PLUMBING.iter().any(|start| name.starts_with(start))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The frames that called the GPU's runtime, or all if none did. What the runtime calls in turn,
/// such as an allocator or a shim of the driver, is not its caller's doing.
pub fn beyond_the_runtime(frames: &[StackFrame]) -> &[StackFrame] {
    let is_runtime = |frame: &StackFrame| {
        let name = frame.library.as_deref().map_or("", file_name);
        RUNTIMES.iter().any(|start| name.starts_with(start))
    };
    &frames[frames.iter().rposition(is_runtime).map_or(0, |it| it + 1)..]
}

/// The innermost frame outside `site-packages`, the standard library and ROCm; else the innermost
/// outside ROCm. Of a stack that has Python frames, it is one of those. A thread of the runtime's
/// own has none.
pub fn user_frame(frames: &[StackFrame]) -> Option<&StackFrame> {
    let has_python = frames.iter().any(StackFrame::is_python);
    let candidates = beyond_the_runtime(frames).iter();
    let mut candidates = candidates.filter(|it| it.is_python() == has_python && !it.is_plumbing());
    let first = (candidates.clone().find(|it| it.is_the_users())).or(candidates.next())?;
    // A stripped library has names only for what it exports.
    let beyond = frames.iter().skip_while(|&it| !std::ptr::eq(it, first));
    let mut in_library = beyond.take_while(|it| it.library == first.library);
    in_library.find(|it| it.has_name()).or(Some(first))
}

/// The next of the user's own frames beyond the [`user_frame`].
pub fn users_caller(frames: &[StackFrame]) -> Option<&StackFrame> {
    let first = user_frame(frames)?;
    let beyond = frames.iter().skip_while(|&it| !std::ptr::eq(it, first));
    (beyond.skip(1)).find(|it| it.is_the_users() && it.line.is_some())
}

/// A stack in one line, such as `train.py:88 in next_batch`: its [`user_frame`], or else its
/// innermost.
pub fn user_line(frames: &[StackFrame]) -> Option<String> {
    user_frame(frames)
        .or(frames.first())
        .map(StackFrame::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(file: &str, function: &str) -> StackFrame {
        StackFrame {
            language: Language::Python,
            function: function.into(),
            file: Some(file.into()),
            line: Some(88),
            ..StackFrame::default()
        }
    }

    fn native(library: &str, function: &str) -> StackFrame {
        StackFrame {
            function: function.into(),
            library: Some(library.into()),
            ..StackFrame::default()
        }
    }

    #[test]
    fn the_users_line_is_the_innermost_that_was_not_installed() {
        let frames = [
            native("/usr/lib/libamdhip64.so.7", "libamdhip64.so.7+0x10"),
            native("/home/a/ops.so", "fused"),
            python("/venv/lib/python3.12/site-packages/torch/nn.py", "forward"),
            python("/usr/lib/python3.12/contextlib.py", "inner"),
            python("/venv/bin/torchrun", "<module>"),
            python("/home/a/loader.py", "next_batch"),
            python("/home/a/train.py", "main"),
        ];
        let line = |count| user_line(&frames[..count]);
        assert_eq!(line(7).unwrap(), "loader.py:88 in next_batch");
        assert_eq!(line(5).unwrap(), "nn.py:88 in forward");
        assert_eq!(line(2).unwrap(), "fused (ops.so)");
        assert_eq!(line(1).unwrap(), "libamdhip64.so.7+0x10");
        assert_eq!(line(0), None);
        let stripped = [
            native("/a/ops.so", "ops.so+0x10"),
            frames[1].clone(),
            native("/a/ops.so", "far"),
        ];
        assert_eq!(user_line(&stripped).unwrap(), "ops.so+0x10");
        assert_eq!(
            user_line(&[stripped[0].clone(), stripped[2].clone()]).unwrap(),
            "far (ops.so)"
        );
    }
}
