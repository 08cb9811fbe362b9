//! Takes the terminal, and always gives it back.

use std::io::{self, IsTerminal, Stdout, stdout};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, DisableMouseCapture, Event};
use ratatui::crossterm::style::Print;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use rustix::process::{Signal, kill_current_process_group};
use tokio::sync::mpsc;

/// Buttons and the wheel. Crossterm's own command would also report every movement.
const REPORT_CLICKS: &str = "\x1b[?1000h\x1b[?1006h";

static PANICKED: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    /// Its own drop writes to stderr if the terminal is gone, which panics after a hangup.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        ensure!(
            stdout().is_terminal(),
            "standard output is not a terminal; for text or JSON, use --batch or --json, or `report` on a recording"
        );
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.store(true, Ordering::Relaxed);
            restore();
            report(panic);
        }));
        let screen = ratatui::Terminal::new(CrosstermBackend::new(stdout()))?;
        let mut terminal = Self {
            screen: ManuallyDrop::new(screen),
        };
        terminal.enter().context("cannot set up the terminal")?;
        Ok(terminal)
    }

    /// Makes the terminal raw. It is needed again after a SIGSTOP, during which the shell put its own settings in place.
    pub fn enter(&mut self) -> io::Result<()> {
        terminal::disable_raw_mode()?;
        terminal::enable_raw_mode()?;
        execute!(stdout(), EnterAlternateScreen, Print(REPORT_CLICKS))?;
        // Unlike `clear`, this does not ask the terminal where its cursor is.
        let area = self.screen.size()?.into();
        self.screen.resize(area)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> Result<()> {
        ensure!(
            !PANICKED.load(Ordering::Relaxed),
            "stopping after the internal error above"
        );
        if has_terminal() {
            self.screen.draw(paint)?;
        }
        Ok(())
    }

    /// What the terminal would do on Ctrl-Z were it not raw: the shell waits for the whole job.
    pub fn suspend_job(&mut self) -> Result<()> {
        restore();
        Ok(kill_current_process_group(Signal::TSTP)?)
    }

    /// Returns once the process has been continued.
    pub fn stop(&mut self) -> Result<()> {
        restore();
        signal_hook::low_level::raise(libc::SIGSTOP)?;
        Ok(self.enter()?)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn has_terminal() -> bool {
    terminal::is_raw_mode_enabled().unwrap_or(false)
}

/// Errors mean that the terminal is gone, and with it the need to restore it.
fn restore() {
    if has_terminal() {
        let _ = execute!(
            stdout(),
            DisableMouseCapture,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

/// Keys, clicks and changes of size. The channel closes if the terminal goes away.
pub fn input() -> io::Result<mpsc::UnboundedReceiver<Event>> {
    let (sender, events) = mpsc::unbounded_channel();
    let forward = move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {};
    std::thread::Builder::new()
        .name("input".to_owned())
        .spawn(forward)?;
    Ok(events)
}
