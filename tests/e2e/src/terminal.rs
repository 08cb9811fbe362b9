//! A command in a tmux server of its own.

use std::ffi::OsStr;
use std::os::unix::net::UnixStream;
use std::process::Command;

use tempfile::TempDir;

use crate::{Launch, Process, poll, root, wait_until};

pub struct Terminal {
    _server: Process,
    directory: TempDir,
}

impl Terminal {
    /// The last screen stays after the command ends.
    pub fn open(command: &Command, columns: u16, rows: u16) -> Self {
        let directory = TempDir::new().expect("there is a temporary directory");
        let socket = directory.path().join("socket");
        let server = Command::new("tmux")
            .args(["-D", "-u", "-f", "/dev/null", "-S"])
            .arg(&socket)
            .start();
        // The socket's file appears before tmux listens on it.
        wait_until("tmux to listen", || UnixStream::connect(&socket).is_ok());
        let terminal = Self {
            _server: server,
            directory,
        };
        for [option, value] in [
            ["remain-on-exit", "on"],
            ["remain-on-exit-format", ""],
            ["status", "off"],
            ["escape-time", "0"],
        ] {
            terminal.tmux(&["set-option", "-g", option, value]);
        }
        let (columns, rows) = (columns.to_string(), rows.to_string());
        let mut session = terminal.client();
        session.args(["new-session", "-d", "-x", &columns, "-y", &rows]);
        if let Some(directory) = command.get_current_dir() {
            session.arg("-c").arg(directory);
        }
        if let Some(namespace) = root::of(command).map(root::namespace) {
            let namespace = format!("--mount=/proc/{}/fd/{namespace}", std::process::id());
            session.args(["nsenter", &namespace]);
            let directory = command.get_current_dir();
            session.args(directory.map(|it| format!("--wdns={}", it.display())));
        }
        session.args(["env", "LANG=C.UTF-8"]);
        let assignment = |(name, value): (_, Option<_>)| Some([name, value?].join(OsStr::new("=")));
        session.args(command.get_envs().filter_map(assignment));
        session
            .arg(command.get_program())
            .args(command.get_args())
            .run()
            .success();
        terminal
    }

    fn client(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-N", "-S"])
            .arg(self.directory.path().join("socket"));
        tmux
    }

    /// Runs any tmux command on this server, and returns its output.
    pub fn tmux(&self, arguments: &[&str]) -> String {
        self.client().args(arguments).run().success().stdout
    }

    /// Presses keys, by tmux's names: `q`, `Enter`, `Down`, `C-c`.
    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys", "--"], keys].concat());
    }

    pub fn type_text(&self, text: &str) {
        self.tmux(&["send-keys", "-l", "--", text]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux(&[
            "resize-window",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
        ]);
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// With escape sequences for colours and attributes.
    pub fn styled_screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-e"])
    }

    /// One of tmux's variables, such as `pane_pid` or `alternate_on`.
    pub fn variable(&self, name: &str) -> String {
        self.tmux(&["display-message", "-p", &format!("#{{{name}}}")])
            .trim_end()
            .to_owned()
    }

    /// The first screen that `accepts`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, accepts: impl Fn(&str) -> bool) -> String {
        match poll(|| Some(self.screen()).filter(|screen| accepts(screen))) {
            Some(screen) => screen,
            None => panic!("the screen never showed {what}:\n{}", self.screen()),
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(&format!("`{text}`"), |screen| screen.contains(text))
    }

    /// The command's exit status.
    #[track_caller]
    pub fn wait_for_exit(&self) -> i32 {
        let status = || {
            let status = self.variable("pane_dead_status").parse().ok();
            if status.is_none() && self.variable("pane_dead") == "1" {
                // tmux can miss a SIGCHLD, and then reaps only when another child ends.
                self.tmux(&["run-shell", "true"]);
            }
            status
        };
        match poll(status) {
            Some(status) => status,
            None => panic!("the command did not exit:\n{}", self.screen()),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The command has a session of its own, and so would outlive the server's group.
        if self.variable("pane_dead") == "0" {
            let group = format!("-{}", self.variable("pane_pid"));
            Command::new("sh").args(["-c", "kill -9 $0", &group]).run();
        }
    }
}
