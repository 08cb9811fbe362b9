//! Makes the README's picture from the real program, on the demo.

mod svg;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use xshell::{Cmd, Shell, cmd};

use crate::setup;

const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, default_value = "docs/screenshot.svg")]
    output: PathBuf,
    #[arg(long, default_value = "132")]
    columns: NonZeroU16,
    #[arg(long, default_value = "43")]
    rows: NonZeroU16,
    /// Dark text on a light background
    #[arg(long)]
    light: bool,
    /// Keys to type once the healthy job is attached, such as 4 for its timeline
    #[arg(long, default_value = "")]
    keys: String,
}

/// A tmux server of our own, which ends with this value.
struct Tmux<'a> {
    sh: &'a Shell,
    socket: PathBuf,
}

impl Tmux<'_> {
    fn command(&self) -> Cmd<'_> {
        let (sh, socket) = (self.sh, &self.socket);
        cmd!(sh, "tmux -u -f /dev/null -S {socket}").quiet()
    }

    fn type_text(&self, text: &str) -> Result<()> {
        Ok(self.command().args(["send-keys", "-l", "--", text]).run()?)
    }

    /// The first screen, with its colours, that has all the words.
    fn wait_for(&self, words: &[&str]) -> Result<String> {
        let start = Instant::now();
        loop {
            let screen = self
                .command()
                .args(["capture-pane", "-p", "-e", "-N"])
                .read()?;
            if words.iter().all(|word| screen.contains(word)) {
                return Ok(screen);
            }
            if start.elapsed() > PATIENCE {
                bail!("the demo never showed {words:?}:\n{screen}");
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        // The demo clears up after hsatop quits, and the server ends with it.
        let _ = self
            .command()
            .args(["send-keys", "C-c"])
            .ignore_stderr()
            .run();
    }
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    setup::apt_install(sh, &["tmux"])?;
    let directory = sh.create_temp_dir()?;
    let tmux = Tmux {
        sh,
        socket: directory.path().join("socket"),
    };
    let (columns, rows) = (args.columns.to_string(), args.rows.to_string());
    let session = tmux.command().env_remove("NO_COLOR").args([
        "new-session",
        "-d",
        "-x",
        &columns,
        "-y",
        &rows,
    ]);
    eprintln!(
        "running the demo in tmux; watch it with: tmux -S {} attach",
        tmux.socket.display()
    );
    session.arg(std::env::current_exe()?).arg("demo").run()?;

    tmux.wait_for(&["train", "stalled", "leak", "launch-bound"])?;
    tmux.type_text("/train\ra")?;
    tmux.wait_for(&["●", "detach"])?;
    tmux.type_text(&args.keys)?;
    // The history graphs get something to show.
    std::thread::sleep(Duration::from_secs(10));
    let screen = tmux.wait_for(&["hsatop"])?;
    sh.write_file(
        &args.output,
        svg::picture(&screen, args.columns, args.rows, args.light)?,
    )?;
    eprintln!("wrote {}", args.output.display());
    Ok(())
}
