//! What each key and click does.

use ratatui::crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};
use ratatui::crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::app::{App, Leave, Overlay, Question};
use super::help;
use super::pane::Content;
use super::screens::{FINDINGS, LINES, PROCESSES, Screen};
use crate::table::fit::Fit;
use crate::table::{Format, ProcessKey, Table};
use crate::tables::findings;
use hsatop_event::SECOND_NS;

const SECOND: i64 = SECOND_NS as i64;

impl App {
    pub fn handle(&mut self, event: Event) -> Option<Leave> {
        match event {
            Event::Key(key) if key.kind == KeyEventKind::Release => {}
            Event::Key(key) if key.modifiers.contains(KeyModifiers::CONTROL) => match key.code {
                KeyCode::Char('c') => return Some(Leave::Quit),
                KeyCode::Char('z') => return Some(Leave::Suspend),
                KeyCode::Char('u') => {
                    if let Some(Overlay::Prompt(_, answer)) = &mut self.overlay {
                        answer.clear();
                    }
                }
                _ => {}
            },
            Event::Key(key) => {
                self.message = None;
                match self.overlay.take() {
                    Some(overlay) => self.press_over(overlay, key.code),
                    None if key.code == KeyCode::Char('q') => return Some(Leave::Quit),
                    None => self.press(key.code),
                }
            }
            Event::Mouse(mouse) => self.point(mouse),
            _ => {}
        }
        None
    }

    /// How many rows a key moves by.
    fn steps(&self, key: KeyCode) -> Option<isize> {
        let page = (self.body.height / 2).max(1) as isize;
        Some(match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -page,
            KeyCode::PageDown => page,
            KeyCode::Home => isize::MIN,
            KeyCode::End => isize::MAX,
            _ => return None,
        })
    }

    fn press(&mut self, key: KeyCode) {
        let is_timeline = self.screen == Screen::Timeline;
        match key {
            _ if let Some(steps) = self.steps(key) => self.move_by(steps),
            KeyCode::Left if is_timeline => self.pan(-1),
            KeyCode::Right if is_timeline => self.pan(1),
            KeyCode::Left => self.next_screen(-1),
            KeyCode::Right => self.next_screen(1),
            KeyCode::Tab => self.next_pane(1),
            KeyCode::BackTab => self.next_pane(-1),
            KeyCode::Enter => self.open(),
            KeyCode::Esc => self.back(),
            KeyCode::F(1) => self.press_letter('?'),
            KeyCode::Char(letter) => self.press_letter(letter),
            _ => {}
        }
    }

    fn press_letter(&mut self, letter: char) {
        if let Some(&(screen, ..)) = Screen::ALL.iter().find(|tab| tab.1 == letter) {
            return self.show(screen);
        }
        if self.press_on_hosts(letter) {
            return;
        }
        match letter {
            '?' | 'h' => self.show_page(help::keys(&self.remote), Vec::new()),
            '[' => self.next_process(-1),
            ']' => self.next_process(1),
            '<' => self.next_sort(-1),
            '>' => self.next_sort(1),
            'R' => self.cursor(self.focus()).reversed ^= true,
            'P' => self.sort_processes("CPU"),
            'M' => self.sort_processes("GMEM"),
            'N' => self.sort_processes("PID"),
            'T' => self.sort_processes("BUSY"),
            'V' | 't' => self.toggle_tree(),
            'c' => self.whole_commands ^= true,
            'i' => self.hides_ended ^= true,
            'z' => self.zoomed ^= true,
            'o' | '\\' => self.ask(Question::Filter, ""),
            '/' | 'L' => self.ask(Question::Search, ""),
            'n' | '&' => self.find(1),
            '+' | '=' => self.zoom(0.5),
            '-' => self.zoom(2.0),
            ' ' => self.toggle_pause(),
            'w' => self.write_text(),
            _ if self.transport().is_some() => self.press_in_replay(letter),
            'a' => self.attach(false),
            'A' => self.attach(true),
            'd' => self.detach(false),
            'D' => self.detach(true),
            'p' => self.toggle_capture(),
            'C' => self.ask(Question::Counters, "limiter"),
            'l' => self.toggle_call_log(),
            's' => self.save_recent(),
            _ => self.say("That key does nothing. Press ? for the keys."),
        }
    }

    fn press_in_replay(&mut self, letter: char) {
        match letter {
            ',' => self.seek_by(-SECOND),
            '.' => self.seek_by(SECOND),
            '(' => self.seek_by(-60 * SECOND),
            ')' => self.seek_by(60 * SECOND),
            '^' => self.seek_by(i64::MIN),
            '$' => self.seek_by(i64::MAX),
            '{' => self.change_speed(0.5),
            '}' => self.change_speed(2.0),
            'g' => self.ask(Question::GoTo, ""),
            _ => self.say("That key does nothing in a replay. Press ? for the keys."),
        }
    }

    fn press_over(&mut self, mut overlay: Overlay, key: KeyCode) {
        match (&mut overlay, key) {
            (Overlay::Page { scroll, .. }, _) => match self.steps(key) {
                Some(steps) => *scroll = scroll.saturating_add_signed(steps),
                None if matches!(
                    key,
                    KeyCode::Esc | KeyCode::Enter | KeyCode::Char('q' | '?' | 'h')
                ) =>
                {
                    return;
                }
                None => return self.press(key),
            },
            (Overlay::Prompt(..), KeyCode::Esc) => return,
            (Overlay::Prompt(question, answer), KeyCode::Enter) => {
                return self.answer(*question, answer.trim());
            }
            (Overlay::Prompt(_, answer), KeyCode::Backspace) => drop(answer.pop()),
            (Overlay::Prompt(_, answer), KeyCode::Char(letter)) => answer.push(letter),
            (Overlay::Prompt(..), _) => {}
        }
        self.overlay = Some(overlay);
    }

    fn ask(&mut self, question: Question, suggestion: &str) {
        self.overlay = Some(Overlay::Prompt(question, suggestion.to_owned()));
    }

    fn answer(&mut self, question: Question, answer: &str) {
        match question {
            Question::Filter => self.cursor(self.focus()).filter = answer.to_lowercase(),
            Question::Search => {
                self.search = answer.to_lowercase();
                self.find(0);
            }
            Question::Counters => self.collect_counters(answer),
            Question::GoTo => self.go_to(answer),
        }
    }

    fn point(&mut self, mouse: MouseEvent) {
        let at = Position::new(mouse.column, mouse.row);
        let wheel = match mouse.kind {
            MouseEventKind::ScrollUp => Some(KeyCode::Up),
            MouseEventKind::ScrollDown => Some(KeyCode::Down),
            MouseEventKind::Down(MouseButton::Left) => None,
            _ => return,
        };
        if let Some(overlay) = self.overlay.take() {
            return self.press_over(overlay, wheel.unwrap_or(KeyCode::Esc));
        }
        if let Some(&(_, screen)) = self.tabs.iter().find(|tab| tab.0.contains(at)) {
            return self.show(screen);
        }
        let Some(placed) = self.placed.iter().find(|placed| placed.area.contains(at)) else {
            return;
        };
        let (name, inner) = (placed.pane.name, placed.frame.inner(placed.area));
        let table = match &placed.pane.content {
            Content::Table(table) if inner.contains(at) => table,
            Content::Timeline(_) if wheel == Some(KeyCode::Up) => return self.zoom(0.5),
            Content::Timeline(_) if wheel.is_some() => return self.zoom(2.0),
            _ => return,
        };
        let line = usize::from(at.y - inner.y).checked_sub(table.has_headings().into());
        let row = line.and_then(|line| placed.rows.get(line).copied());
        let was_in_focus = self.focus() == name;
        self.set_focus(name);
        match (wheel, line, row) {
            (Some(key), ..) => self.press(key),
            (None, None, _) => self.sort_at((at.x - inner.x).into()),
            (None, _, Some(row)) if was_in_focus && row == self.cursor(name).index => self.open(),
            (None, _, Some(row)) => self.move_to(row),
            (None, _, None) => {}
        }
    }

    fn next_screen(&mut self, step: isize) {
        let screens = Vec::from_iter(self.screens().into_iter().map(|tab| tab.0));
        self.show(neighbour(&screens, Some(&self.screen), step).unwrap_or(self.screen));
    }

    fn next_pane(&mut self, step: isize) {
        let panes = self.placed.iter().map(|placed| &placed.pane);
        let names: Vec<_> = panes
            .filter(|pane| pane.takes_focus())
            .map(|pane| pane.name)
            .collect();
        if let Some(name) = neighbour(&names, Some(&self.focus()), step) {
            self.set_focus(name);
        }
    }

    fn next_process(&mut self, step: isize) {
        let keys: Vec<ProcessKey> = match self.table(PROCESSES) {
            Some(table) => table.rows.iter().filter_map(|row| row.process).collect(),
            None => self.listed().into_iter().map(ProcessKey::from).collect(),
        };
        if let Some(process) = neighbour(&keys, self.selected.as_ref(), step) {
            self.choose(process);
        }
    }

    fn move_by(&mut self, steps: isize) {
        let index = self.cursor(self.focus()).index;
        if self.focus() != LINES {
            return self.move_to(index.saturating_add_signed(steps));
        }
        // Above the first line there is none, and the flame graph then has every stack.
        let place = self.chosen_row(LINES).map_or(0, |_| index + 1);
        let place = place.saturating_add_signed(steps);
        self.move_to(place.saturating_sub(1));
        self.cursor(LINES).row.take_if(|_| place == 0);
    }

    fn move_to(&mut self, index: usize) {
        let pane = self.focus();
        let rows = self.table(pane).map_or(&[][..], |table| &table.rows);
        let index = index.min(rows.len().saturating_sub(1));
        let Some((id, process)) = rows.get(index).map(|row| (row.id, row.process)) else {
            return;
        };
        if let Some(process) = process {
            self.choose(process);
        }
        let cursor = self.cursor(pane);
        // At the top of a log, the cursor follows the newest row.
        cursor.row = (index > 0 || matches!(pane, PROCESSES | LINES)).then_some(id);
        cursor.index = index;
    }

    fn find(&mut self, skip: usize) {
        let start = self.cursor(self.focus()).index + skip;
        let rows = self
            .table(self.focus())
            .map_or(&[][..], |table| &table.rows);
        let mut wrapped = (start..start + rows.len()).map(|index| index % rows.len());
        match wrapped.find(|&index| rows[index].contains(&self.search)) {
            Some(index) => self.move_to(index),
            None => self.say(&format!(
                "No row of this table has \"{}\". Tab moves to the next table.",
                self.search
            )),
        }
    }

    /// The headings of the table in focus, each with the screen column at which it ends.
    fn headings(&mut self) -> Vec<(String, usize)> {
        let sort = self.cursor(self.focus()).sort.clone();
        let placed = self
            .placed
            .iter()
            .find(|placed| placed.pane.name == self.focus());
        let Some((placed, table)) =
            placed.and_then(|placed| Some((placed, placed.pane.as_table()?)))
        else {
            return Vec::new();
        };
        let fit = Fit::within(
            table,
            placed.frame.inner(placed.area).width.into(),
            sort.as_deref(),
        );
        let mut end = 0;
        let headings = fit.slots.iter().filter_map(|slot| {
            end += slot.width + fit.gap;
            let heading = &table.columns[slot.column].heading;
            (slot.format != Format::Picture && !heading.is_empty()).then(|| (heading.clone(), end))
        });
        headings.collect()
    }

    fn next_sort(&mut self, step: isize) {
        let headings: Vec<String> = self
            .headings()
            .into_iter()
            .map(|heading| heading.0)
            .collect();
        let sort = neighbour(&headings, self.cursor(self.focus()).sort.as_ref(), step);
        self.sort_by(self.focus(), sort);
    }

    fn sort_at(&mut self, x: usize) {
        let heading = self.headings().into_iter().find(|heading| x < heading.1);
        let (heading, cursor) = (heading.map(|heading| heading.0), self.cursor(self.focus()));
        match cursor.sort == heading {
            true => cursor.reversed ^= true,
            false => self.sort_by(self.focus(), heading),
        }
    }

    fn sort_processes(&mut self, heading: &str) {
        self.show(Screen::Top);
        self.sort_by(PROCESSES, Some(heading.to_owned()));
    }

    fn sort_by(&mut self, pane: &'static str, heading: Option<String>) {
        self.tree &= heading.is_none() || (self.screen, pane) != (Screen::Top, PROCESSES);
        let cursor = self.cursor(pane);
        (cursor.sort, cursor.reversed) = (heading, false);
    }

    fn toggle_tree(&mut self) {
        self.show(Screen::Top);
        self.sort_by(PROCESSES, None);
        self.tree ^= true;
    }

    /// Goes to the evidence for a finding, and shows any other row in whole.
    fn open(&mut self) {
        if self.open_host() {
            return;
        }
        let pane = self.focus();
        let Some((table, row)) = self.table(pane).zip(self.row(pane)) else {
            return;
        };
        let mut all = findings::ranked(&self.snapshot).into_iter();
        let finding =
            all.find(|found| pane == FINDINGS && findings::finding_id(found.0, found.1) == row.id);
        let evidence = finding.map(|found| Screen::explaining(found.1.kind));
        let (process, details) = (row.process, help::details(table, row));
        let histogram = row.histogram.clone();
        if let Some(process) = process {
            self.choose(process);
        }
        match evidence {
            Some(screen) if screen != self.screen => self.show(screen),
            _ => self.show_page(details, histogram),
        }
    }

    fn show_page(&mut self, table: Table, histogram: Vec<u64>) {
        self.overlay = Some(Overlay::Page {
            table,
            histogram,
            scroll: 0,
        });
    }

    /// Undoes the latest kind of narrowing.
    fn back(&mut self) {
        if !self.cursor(self.focus()).filter.is_empty() {
            self.cursor(self.focus()).filter.clear();
        } else if self.zoomed {
            self.zoomed = false;
        } else if self.held_back.is_some() || self.span_ns.is_some() {
            self.thaw();
            self.span_ns = None;
        } else if self.hosts().is_some() && matches!(self.screen, Screen::Top | Screen::Hosts) {
            self.show(Screen::Hosts);
        } else {
            self.show(Screen::Top);
        }
    }
}

/// The item `step` places from `current`, going round at the ends.
fn neighbour<T: Clone + PartialEq>(items: &[T], current: Option<&T>, step: isize) -> Option<T> {
    let position = items.iter().position(|item| Some(item) == current);
    let index = position.map_or(step.min(0), |position| position as isize + step);
    Some(items[index.checked_rem_euclid(items.len() as isize)? as usize].clone())
}
