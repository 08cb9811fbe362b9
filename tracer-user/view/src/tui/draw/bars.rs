//! The lines above and below every screen.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use crate::table::Tone;
use crate::table::fit::{tail, truncate, width_of, wrap};
use crate::tables::{self, counters, processes};
use crate::tui::app::{App, Overlay, Question};
use crate::tui::hosts::HostsView;
use crate::tui::screens::Screen;
use crate::tui::{Transport, seek, theme};
use hsatop_event::text::{self, printable};
use hsatop_model::cluster::Cluster;

/// Where and when on the left; hsatop's cost and losses, which never give way, on the right.
pub fn header(app: &App, area: Rect, buffer: &mut Buffer) {
    if let Some(view) = app.hosts().filter(|_| app.screen == Screen::Hosts) {
        return hosts_header(app, &view.cluster).render(area, buffer);
    }
    let snapshot = &*app.snapshot;
    let unseen = app
        .hosts()
        .and_then(HostsView::host)
        .filter(|host| host.unseen.is_some());
    let lost = tables::total_lost(snapshot);
    let cost = Line::from_iter([
        Span::styled(format!(" {}, ", tables::own_cost(snapshot)), theme::QUIET),
        Span::styled(
            format!("lost {}", text::count(lost as f64)),
            theme::of(if lost > 0 { Tone::Alarm } else { Tone::Quiet }),
        ),
    ]);
    let warning = theme::of(Tone::Warning);
    let live = snapshot
        .processes
        .iter()
        .filter(|process| process.ended_ns.is_none());
    let parts = [
        Some(("hsatop".to_owned(), theme::KEY)),
        app.held_back
            .as_ref()
            .map(|_| ("FROZEN".to_owned(), warning.reversed())),
        unseen.map(|host| (format!("{} UNSEEN", host.name), warning.reversed())),
        app.logs_all_calls
            .then(|| ("LOGGING".to_owned(), warning.reversed())),
        snapshot
            .host
            .title
            .as_ref()
            .map(|title| (printable(title).into_owned(), warning)),
        Some((
            tables::moment(snapshot, snapshot.time_ns, "%T"),
            Style::new(),
        )),
        Some((
            printable(&snapshot.host.hostname).into_owned(),
            theme::HEADING,
        )),
        Some((text::counted(live.count() as u64, "process"), Style::new())),
        Some((
            format!(
                "watched {}",
                text::duration(snapshot.time_ns.saturating_sub(snapshot.start_ns))
            ),
            theme::QUIET,
        )),
    ];
    let mut room = usize::from(area.width).saturating_sub(cost.width());
    let mut line = Line::default();
    for (text, style) in parts.into_iter().flatten() {
        // A title is cut rather than left out: it may say that the GPU is not a real one.
        if width_of(&text) <= room || style == warning {
            let text = truncate(&text, room);
            room = room.saturating_sub(width_of(&text) + 1);
            line.extend([Span::styled(text, style), Span::raw(" ")]);
        }
    }
    line.render(area, buffer);
    cost.right_aligned().render(area, buffer);
}

fn hosts_header(app: &App, cluster: &Cluster) -> Line<'static> {
    let seen = Vec::from_iter(cluster.hosts.iter().filter_map(|host| host.current()));
    let workers = cluster.hosts.iter().flat_map(|host| host.workers()).count();
    let lost = seen
        .iter()
        .map(|it| tables::total_lost(it))
        .fold(0, u64::saturating_add);
    let tone = |is_wrong| theme::of(if is_wrong { Tone::Alarm } else { Tone::Quiet });
    let hosts = text::counted(cluster.hosts.len() as u64, "host");
    Line::from_iter([
        Span::styled("hsatop ", theme::KEY),
        Span::styled(
            app.held_back.as_ref().map_or("", |_| "FROZEN "),
            theme::of(Tone::Warning).reversed(),
        ),
        Span::styled(
            format!("{} of {hosts} in view, ", seen.len()),
            tone(seen.len() < cluster.hosts.len()),
        ),
        Span::raw(format!(
            "{} on GPUs, ",
            text::counted(workers as u64, "process")
        )),
        Span::styled(format!("lost {}", text::count(lost as f64)), tone(lost > 0)),
    ])
}

/// How much room the tabs take, the most first.
#[derive(Clone, Copy, PartialEq)]
enum TabSize {
    Padded,
    Whole,
    /// Three of the names give up letters.
    Short,
    /// Only the current tab has its name.
    Keys,
}

pub fn tabs(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let row = |size| {
        Vec::from_iter(
            app.screens()
                .into_iter()
                .map(|entry| (entry.0, tab(entry, app.screen, size))),
        )
    };
    let fits = |&size: &TabSize| {
        let spaced: usize = row(size).iter().map(|(_, tab)| tab.width() + 1).sum();
        spaced - 1 <= area.width.into()
    };
    let named = [TabSize::Padded, TabSize::Whole, TabSize::Short];
    let tabs = row(named.into_iter().find(fits).unwrap_or(TabSize::Keys));
    app.tabs.clear();
    let mut x = area.x;
    for (screen, tab) in tabs {
        let width = tab.width() as u16;
        let place = Rect { x, width, ..area }.intersection(area);
        x += width + 1;
        tab.render(place, buffer);
        app.tabs.push((place, screen));
    }
}

fn tab((screen, key, name): (Screen, char, &str), current: Screen, size: TabSize) -> Line<'static> {
    let gap = if size == TabSize::Padded { " " } else { "" };
    let name = match (size, screen) {
        (TabSize::Keys, _) if screen != current => "",
        (TabSize::Short, Screen::Timeline) => "Time",
        (TabSize::Short, Screen::Memory) => "Mem",
        (TabSize::Short, Screen::Counters) => "Count",
        _ => name,
    };
    let (key_style, name_style) = match screen == current {
        true => (theme::KEY.reversed(), theme::KEY.reversed()),
        false => (theme::KEY, Style::new()),
    };
    // The keys of Hosts, Findings, Flame and Inside are their first letters.
    let name = name
        .strip_prefix(key.to_ascii_uppercase())
        .map_or(format!("{gap}{name}{gap}"), |rest| format!("{rest}{gap}"));
    Line::from_iter([
        Span::styled(format!("{gap}{key}"), key_style),
        Span::styled(name, name_style),
    ])
}

/// A replay's position, then whichever is due: a prompt, a message, or the process and keys.
pub fn footer(app: &mut App, width: u16) -> Vec<Line<'static>> {
    let width = usize::from(width);
    let mut lines: Vec<_> = app
        .transport()
        .map(|transport| position(app, transport, width))
        .into_iter()
        .collect();
    match (&app.overlay, &app.message) {
        (Some(Overlay::Prompt(question, answer)), _) => {
            lines.extend(prompt(*question, answer, width))
        }
        (_, Some((message, _))) => {
            let said = |line: &str| Line::styled(line.to_owned(), theme::of(Tone::Warning).bold());
            lines.extend(wrap(message, width).into_iter().take(3).map(said));
        }
        _ => lines.push(hints(app, width)),
    }
    lines
}

fn position(app: &App, transport: Transport, width: usize) -> Line<'static> {
    let (first_ns, last_ns) = transport.span_ns;
    let done_ns = app.snapshot.time_ns.clamp(first_ns, last_ns) - first_ns;
    let state = if transport.playing {
        "playing"
    } else {
        "paused"
    };
    let speed = match transport.speed {
        1.0.. => format!("{}×", transport.speed),
        speed => format!("1/{}×", 1.0 / speed),
    };
    let mut words = format!(
        "{state} {speed} {} of {} ",
        text::duration(done_ns),
        text::duration(last_ns - first_ns)
    );
    if app.snapshot.start_ns > first_ns {
        words += &format!(
            "(totals since {}) ",
            text::duration(app.snapshot.start_ns - first_ns)
        );
    }
    let room = width.saturating_sub(width_of(&words));
    let done = (room as f64 * done_ns as f64 / (last_ns - first_ns).max(1) as f64) as usize;
    Line::from_iter([
        Span::styled(words, theme::HEADING),
        Span::styled("━".repeat(done), theme::ACCENT),
        Span::styled("┄".repeat(room - done), theme::QUIET),
    ])
}

fn prompt(question: Question, answer: &str, width: usize) -> [Line<'static>; 2] {
    let (label, hint) = match question {
        Question::Filter => (
            "Filter: ",
            "Keeps this table's rows that have the text.".to_owned(),
        ),
        Question::Search => (
            "Search: ",
            "Finds the text in this table; n finds the next.".to_owned(),
        ),
        Question::Counters => (
            "Counters: ",
            format!("{}; none turns them off.", counters::CHOICES),
        ),
        Question::GoTo => ("Go to: ", format!("Such as {}.", seek::FORMS)),
    };
    let answer = tail(&printable(answer), width.saturating_sub(label.len() + 1)).to_owned();
    [
        Line::styled(hint + " Esc cancels.", theme::QUIET),
        Line::from_iter([
            Span::styled(label, theme::KEY),
            Span::raw(answer),
            Span::styled(" ", theme::SELECTED),
        ]),
    ]
}

/// The selected process, then as many of the keys that matter here as fit.
fn hints(app: &mut App, width: usize) -> Line<'static> {
    let filter = printable(&app.cursor(app.focus()).filter).into_owned();
    let is_live = app.transport().is_none();
    let is_overview = app.screen == Screen::Hosts;
    let process = app.process().filter(|_| !is_overview);
    let attached = process
        .filter(|p| is_live && p.ended_ns.is_none())
        .map(|p| p.attached);
    let is_hidden = app
        .placed
        .iter()
        .any(|placed| placed.area.is_empty() && placed.pane.takes_focus());
    let clear = format!("clear filter \"{}\"", truncate(&filter, 12));
    let keys = [
        (true, "?", "help"),
        (!filter.is_empty(), "Esc", &clear),
        (app.held_back.is_some(), "Space", "resume"),
        (is_overview, "Enter", "open host"),
        (is_overview, "t", "fold or unfold"),
        (is_overview, "A", "attach job"),
        (app.hosts().is_some() && !is_overview, "{}", "host"),
        (!is_live, "Space", "play"),
        (app.screen == Screen::Timeline, "+-←→", "zoom, pan"),
        (!is_live, ",.", "seek"),
        (is_live && app.screen == Screen::Counters, "C", "counters"),
        (
            is_live && matches!(app.screen, Screen::Calls | Screen::Timeline),
            "l",
            "log calls",
        ),
        (attached == Some(false), "a", "attach"),
        (
            attached == Some(false) && app.targets(true).len() > 1,
            "A",
            "job",
        ),
        (attached == Some(true), "d", "detach"),
        (is_hidden, "Tab", "more"),
        (
            app.table(super::PROCESSES).is_none() && !is_overview,
            "[]",
            "process",
        ),
        (app.screen == Screen::Queues, "w", "save text"),
        (true, "q", "quit"),
        (process.is_some(), "Enter", "details"),
        (!is_hidden, "Tab", "next table"),
        (true, "<>", "sort"),
        (true, "o", "filter"),
        (true, "/", "search"),
        (is_live && app.hosts().is_none(), "s", "save recording"),
    ];
    let launcher = app
        .launcher()
        .map(|row| format!("all below {}", row.cells[0]));
    let caption = launcher
        .or(process.map(processes::caption))
        .map(|caption| truncate(&caption, width * 3 / 5));
    let mut line =
        Line::from_iter(caption.map(|caption| Span::styled(caption + " ", theme::HEADING)));
    for (_, key, action) in keys.into_iter().filter(|key| key.0) {
        if line.width() + width_of(key) + width_of(action) + 3 <= width {
            line.extend([
                Span::styled(format!(" {key} "), theme::KEY),
                Span::raw(format!("{action} ")),
            ]);
        }
    }
    line
}
