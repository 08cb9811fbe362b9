//! What the user has chosen, and the panes that follow from it.

use std::collections::HashMap;
use std::sync::Arc;

use ratatui::layout::Rect;
use tokio::sync::{mpsc, watch};

use super::Transport;
use super::hosts::HostsView;
use super::layout::{self, Placed};
use super::pane::{Content, Cursor};
use super::screens::{self, PROCESSES, Screen};
use super::timeline::Viewport;
use crate::table::{ProcessKey, Row, Table, row_id};
use crate::tables::{findings, processes};
use hsatop_event::{Control, Notice, SECOND_NS};
use hsatop_model::snapshot::{Process, Snapshot};

/// How long a message stays, in the time of the snapshots.
const MESSAGE_NS: u64 = 3 * SECOND_NS;
/// How long the notice that answers a request, such as an attach, is awaited and then shown.
const ANSWER_NS: u64 = 20 * SECOND_NS;

pub enum Remote {
    Live(mpsc::UnboundedSender<Control>),
    Replay(watch::Sender<Transport>),
    Hosts(HostsView),
}

#[derive(Debug, PartialEq)]
pub enum Leave {
    Quit,
    Suspend,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Filter,
    Search,
    Counters,
    GoTo,
}

pub enum Overlay {
    /// Help, or one row in whole.
    Page {
        table: Table,
        histogram: Vec<u64>,
        scroll: usize,
    },
    Prompt(Question, String),
}

pub struct App {
    pub snapshot: Arc<Snapshot>,
    /// While the display is frozen, the newest snapshot.
    pub held_back: Option<Arc<Snapshot>>,
    pub remote: Remote,
    pub screen: Screen,
    pub selected: Option<ProcessKey>,
    /// The user has picked that process, or acted on it.
    pub is_chosen: bool,
    pub overlay: Option<Overlay>,
    /// With the time at which it goes, unless a key is pressed first.
    pub message: Option<(String, u64)>,
    /// When the sources were last asked for something.
    pub asked_ns: Option<u64>,
    pub search: String,
    pub colour: bool,
    pub tree: bool,
    pub whole_commands: bool,
    pub hides_ended: bool,
    pub zoomed: bool,
    pub logs_all_calls: bool,
    /// The timeline's width and right edge, where the user has set them.
    pub span_ns: Option<u64>,
    pub edge_ns: Option<u64>,
    pub body: Rect,
    pub placed: Vec<Placed>,
    /// Where each tab was drawn.
    pub tabs: Vec<(Rect, Screen)>,
    focus: HashMap<Screen, &'static str>,
    cursors: HashMap<(Screen, &'static str), Cursor>,
}

impl App {
    pub fn new(snapshot: Arc<Snapshot>, remote: Remote) -> Self {
        Self {
            snapshot,
            held_back: None,
            screen: match remote {
                Remote::Hosts(_) => Screen::Hosts,
                Remote::Live(_) | Remote::Replay(_) => Screen::Top,
            },
            remote,
            selected: None,
            is_chosen: false,
            overlay: None,
            message: None,
            asked_ns: None,
            search: String::new(),
            colour: true,
            tree: false,
            whole_commands: false,
            hides_ended: false,
            zoomed: false,
            logs_all_calls: false,
            span_ns: None,
            edge_ns: None,
            body: Rect::ZERO,
            placed: Vec::new(),
            tabs: Vec::new(),
            focus: HashMap::new(),
            cursors: HashMap::new(),
        }
    }

    pub fn receive(&mut self, snapshot: Arc<Snapshot>) {
        let previous = self.newest().clone();
        match &mut self.held_back {
            Some(held_back) => *held_back = snapshot.clone(),
            None => self.snapshot = snapshot.clone(),
        }
        self.message
            .take_if(|(_, until_ns)| snapshot.time_ns > *until_ns);
        self.asked_ns
            .take_if(|asked_ns| snapshot.time_ns.abs_diff(*asked_ns) > ANSWER_NS);
        // A refused attach or a saved file comes back as a notice, which must not go unseen.
        let is_new = |notice: &&Notice| notices(&previous).all(|old| old != *notice);
        if self.asked_ns.is_some()
            && let Some(notice) = notices(&snapshot).find(is_new)
        {
            self.say_for(&notice.text, ANSWER_NS);
        }
    }

    pub fn newest(&self) -> &Arc<Snapshot> {
        self.held_back.as_ref().unwrap_or(&self.snapshot)
    }

    pub fn say(&mut self, message: &str) {
        self.say_for(message, MESSAGE_NS);
    }

    fn say_for(&mut self, message: &str, ns: u64) {
        let message = hsatop_event::text::printable(message).into_owned();
        self.message = Some((message, self.newest().time_ns.saturating_add(ns)));
    }

    pub fn transport(&self) -> Option<Transport> {
        match &self.remote {
            Remote::Live(_) | Remote::Hosts(_) => None,
            Remote::Replay(transport) => Some(*transport.borrow()),
        }
    }

    /// Each with its key and its name, in the order of the tabs.
    pub fn screens(&self) -> Vec<(Screen, char, &'static str)> {
        let hosts = self.hosts().map(|_| (Screen::Hosts, 'H', "Hosts"));
        let shows_inside = self.screen == Screen::Inside || super::inside::has_any(&self.snapshot);
        let of_host = Screen::ALL
            .into_iter()
            .filter(|tab| tab.0 != Screen::Inside || shows_inside);
        hosts.into_iter().chain(of_host).collect()
    }

    pub fn listed(&self) -> Vec<&Process> {
        let mut listed = match self.tree {
            true => processes::with_children(&self.snapshot),
            false => processes::in_order(&self.snapshot),
        };
        listed.retain(|process| !self.hides_ended || process.ended_ns.is_none());
        listed
    }

    pub fn process(&self) -> Option<&Process> {
        let selected = self.selected?;
        let processes = || self.snapshot.processes.iter();
        // After a seek, a replay may have first seen the process at another time.
        let exact = processes().find(|process| ProcessKey::from(*process) == selected);
        exact.or_else(|| {
            self.transport()
                .and(processes().rfind(|process| process.pid == selected.pid))
        })
    }

    pub fn choose(&mut self, process: ProcessKey) {
        self.select(process);
        self.is_chosen = true;
    }

    /// Until the user has chosen a process, a screen opens on the one that its alarm is about.
    pub fn show(&mut self, screen: Screen) {
        self.screen = screen;
        self.zoomed = false;
        let mut all = findings::ranked(&self.snapshot).into_iter();
        let alarm = all
            .find(|(_, finding)| finding.is_alarm() && Screen::explaining(finding.kind) == screen);
        if let Some((Some(culprit), _)) = alarm.filter(|_| !self.is_chosen) {
            self.select(culprit.into());
        }
    }

    fn select(&mut self, process: ProcessKey) {
        self.selected = Some(process);
        for ((_, pane), cursor) in &mut self.cursors {
            if *pane == PROCESSES {
                cursor.row = Some(row_id(process));
            }
        }
    }

    pub fn window(&self, process: &Process) -> Viewport {
        Viewport::choose(
            &self.snapshot,
            process,
            self.span_ns,
            self.edge_ns,
            self.body.width,
        )
    }

    pub fn focus(&self) -> &'static str {
        self.focus
            .get(&self.screen)
            .copied()
            .unwrap_or(self.screen.main_pane())
    }

    pub fn set_focus(&mut self, pane: &'static str) {
        self.focus.insert(self.screen, pane);
    }

    pub fn cursor(&mut self, pane: &'static str) -> &mut Cursor {
        let row = self.selected.filter(|_| pane == PROCESSES).map(row_id);
        self.cursors.entry((self.screen, pane)).or_insert(Cursor {
            row,
            ..Cursor::default()
        })
    }

    pub fn chosen_row(&self, pane: &'static str) -> Option<u64> {
        self.cursors.get(&(self.screen, pane))?.row
    }

    pub fn table(&self, pane: &str) -> Option<&Table> {
        self.placed
            .iter()
            .find(|placed| placed.pane.name == pane)?
            .pane
            .as_table()
    }

    pub fn row(&self, pane: &'static str) -> Option<&Row> {
        self.table(pane)?
            .rows
            .get(self.cursors.get(&(self.screen, pane))?.index)
    }

    /// The row under the cursor, if it is a launcher's in the tree.
    pub fn launcher(&self) -> Option<&Row> {
        self.row(PROCESSES).filter(|row| row.process.is_none())
    }

    /// Builds the screen's panes and gives each its place.
    pub fn arrange(&mut self) {
        let process = self
            .process()
            .filter(|process| !self.hides_ended || process.ended_ns.is_none());
        let process = process
            .or(self.listed().first().copied())
            .map(ProcessKey::from);
        if let Some(process) = process.filter(|&process| Some(process) != self.selected) {
            self.select(process);
        }
        self.build();
        // A filter can take the selected process out of the table, and the cursor to another.
        let under_cursor = self.row(PROCESSES).and_then(|row| row.process);
        if let Some(process) = under_cursor.filter(|&process| Some(process) != self.selected) {
            self.select(process);
            self.build();
        }
    }

    fn build(&mut self) {
        let mut bands = screens::bands(self);
        for pane in bands.iter_mut().flat_map(|band| &mut band.panes) {
            if let Content::Table(table) = &mut pane.content {
                self.cursor(pane.name).apply(table);
            }
        }
        if bands
            .iter()
            .flat_map(|band| &band.panes)
            .all(|pane| pane.name != self.focus())
        {
            self.focus.remove(&self.screen);
            self.zoomed = false;
        }
        self.placed = layout::place(bands, self.body, self.focus(), self.zoomed);
    }
}

fn notices(snapshot: &Snapshot) -> impl Iterator<Item = &Notice> {
    let of_processes = snapshot
        .processes
        .iter()
        .flat_map(|process| &process.notices);
    snapshot.notices.iter().chain(of_processes)
}
