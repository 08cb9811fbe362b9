//! Each screen as a picture of text, and what keys do to it.

mod machine;

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::style::Color;
use tokio::sync::{mpsc, watch};

use self::machine::{FIRST_RANK, LEAKER, SERVER};
use super::Transport;
use super::app::{App, Remote};
use super::screens::Screen;
use hsatop_event::{Control, Notice, Pid, SECOND_NS};
use hsatop_model::snapshot::{Gpu, GpuHistoryPoint, Snapshot};

struct Session {
    app: App,
    terminal: Terminal<TestBackend>,
    controls: mpsc::UnboundedReceiver<Control>,
}

impl Session {
    fn over(snapshot: Arc<Snapshot>, (columns, rows): (u16, u16)) -> Self {
        let (sender, controls) = mpsc::unbounded_channel();
        let mut session = Self {
            app: App::new(snapshot, Remote::Live(sender)),
            terminal: Terminal::new(TestBackend::new(columns, rows)).unwrap(),
            controls,
        };
        session.screen();
        session
    }

    fn small() -> Self {
        Self::over(machine::snapshot(), (80, 24))
    }

    fn screen(&mut self) -> String {
        let paint =
            |frame: &mut ratatui::Frame| super::draw::all(&mut self.app, frame.buffer_mut());
        let buffer = self.terminal.draw(paint).unwrap().buffer;
        let lines = buffer.content.chunks(buffer.area.width.max(1).into());
        let text = |line: &[ratatui::buffer::Cell]| {
            line.iter().map(|cell| cell.symbol()).collect::<String>()
        };
        lines
            .map(|line| text(line).trim_end().to_owned() + "\n")
            .collect()
    }

    /// Arrows, newline, tab and escape stand for their keys.
    fn press(&mut self, keys: &str) -> String {
        for key in keys.chars() {
            let code = match key {
                '↑' => KeyCode::Up,
                '↓' => KeyCode::Down,
                '←' => KeyCode::Left,
                '→' => KeyCode::Right,
                '⤓' => KeyCode::End,
                '\n' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x1b' => KeyCode::Esc,
                key => KeyCode::Char(key),
            };
            self.app.handle(Event::Key(code.into()));
            self.app.arrange();
        }
        self.screen()
    }

    fn select(&mut self, pid: Pid) -> String {
        self.press(&format!("1/{pid}\n"))
    }

    fn click(&mut self, column: u16, row: u16) -> String {
        let (kind, modifiers) = (MouseEventKind::Down(MouseButton::Left), KeyModifiers::NONE);
        self.app.handle(Event::Mouse(MouseEvent {
            kind,
            column,
            row,
            modifiers,
        }));
        self.screen()
    }

    fn click_on(&mut self, text: &str) -> String {
        let screen = self.screen();
        let place =
            |(row, line): (usize, &str)| Some((line[..line.find(text)?].chars().count(), row));
        let (column, row) = screen.lines().enumerate().find_map(place).expect(text);
        self.click(column as u16, row as u16)
    }

    fn sent(&mut self) -> Vec<Control> {
        std::iter::from_fn(|| self.controls.try_recv().ok()).collect()
    }

    fn pids(&self) -> Vec<Pid> {
        let rows = &self.app.table(super::screens::PROCESSES).unwrap().rows;
        rows.iter()
            .filter_map(|row| Some(row.process?.pid))
            .collect()
    }
}

#[test]
fn each_screen_small_and_large() {
    for size in [(80, 24), (200, 50)] {
        let mut session = Session::over(machine::snapshot(), size);
        for (screen, key, name) in Screen::ALL {
            session.select(match screen {
                Screen::Queues => FIRST_RANK,
                Screen::Memory => LEAKER,
                _ => SERVER,
            });
            let name = format!("{}_{}", name.to_lowercase(), size.0);
            insta::assert_snapshot!(name, session.press(&key.to_string()));
        }
    }
}

#[test]
fn pages_and_variants() {
    let mut session = Session::small();
    insta::assert_snapshot!("help", session.press("?"));
    session.select(SERVER);
    insta::assert_snapshot!("kernel_in_whole", session.press("3\n"));
    insta::assert_snapshot!("tree", session.press("tz"));
    let idle = Snapshot {
        time_ns: SECOND_NS,
        ..Snapshot::default()
    };
    insta::assert_snapshot!("no_process", Session::over(idle.into(), (80, 24)).screen());

    let mut crowded = Snapshot::clone(&machine::snapshot());
    let like_first = |index| {
        let mut gpu: Gpu = crowded.gpus[0].clone();
        gpu.info.index = index;
        gpu
    };
    crowded.gpus = (0..8).map(like_first).collect();
    insta::assert_snapshot!(
        "eight_gpus",
        Session::over(crowded.into(), (80, 24)).screen()
    );
}

#[test]
fn no_width_cuts_a_tab() {
    let idle = Arc::new(Snapshot::default());
    for columns in 30..=120 {
        let screen = Session::over(idle.clone(), (columns, 8)).press("f");
        let tabs = screen.lines().nth(1).unwrap();
        let last = tabs.split_once("findings").map(|it| it.1.trim());
        assert!(matches!(last, Some("F" | "Flame")), "{columns}: {tabs}");
        assert_eq!(tabs.contains("GPUs"), columns >= 79, "{columns}: {tabs}");
    }
}

#[test]
fn tab_reaches_the_counters_of_each_of_many_gpus() {
    let mut crowded = Snapshot::clone(&machine::snapshot());
    let sampled = |index| {
        let mut gpu: Gpu = crowded.gpus[0].clone();
        gpu.info.index = index;
        gpu.counters.values.push(Default::default());
        gpu
    };
    crowded.gpus = (0..12).map(sampled).collect();
    let mut session = Session::over(crowded.into(), (80, 12));
    session.press("8");
    for gpu in 0..12 {
        let screen = session.press("\t");
        assert!(
            screen.contains(&format!("Counters of GPU {gpu},")),
            "{screen}"
        );
    }
}

#[test]
fn a_gpu_s_users_are_unknown_until_an_interval_has_ended() {
    let last_of_its_row = |history: Vec<GpuHistoryPoint>| {
        let gpu = Gpu {
            history,
            ..Gpu::default()
        };
        let snapshot = Snapshot {
            gpus: vec![gpu],
            ..Snapshot::default()
        };
        let mut text = Vec::new();
        crate::text::write(&mut text, &snapshot).unwrap();
        let text = String::from_utf8(text).unwrap();
        let mut lines = text.lines().skip_while(|line| !line.contains("PROCS"));
        let end = lines.next().unwrap().find("PROCS").unwrap() + "PROCS".len();
        lines.next().unwrap().chars().nth(end - 1)
    };
    assert_eq!(last_of_its_row(Vec::new()), Some('-'));
    assert_eq!(last_of_its_row(vec![GpuHistoryPoint::default()]), Some('0'));
}

#[test]
fn batch_text() {
    let mut text = Vec::new();
    crate::text::write(&mut text, &machine::snapshot()).unwrap();
    insta::assert_snapshot!(String::from_utf8(text).unwrap());
}

#[test]
fn each_control_has_its_key() {
    let mut session = Session::small();
    session.select(SERVER);
    session.press("apdC,x\nlls");
    let counters = Control::Counters(SERVER, vec!["limiter".into(), "x".into()]);
    let (pause, log) = (Control::PauseCapture(SERVER, true), Control::LogAllCalls);
    let expected = [
        pause,
        Control::Detach(SERVER),
        counters,
        log(true),
        log(false),
        Control::SaveRecent,
    ];
    assert_eq!(session.sent(), expected);

    let ranks: Vec<_> = (FIRST_RANK..FIRST_RANK + 8).map(Control::Attach).collect();
    session.select(FIRST_RANK + 2);
    session.press("a");
    assert_eq!(session.sent(), [Control::Attach(FIRST_RANK + 2)]);
    session.press("A");
    assert_eq!(session.sent(), ranks);
    assert!(session.press("t/torchrun\n").contains("all below 4199"));
    session.press("a");
    assert_eq!(session.sent(), ranks);
}

#[test]
fn a_screen_opens_on_its_culprit_until_the_user_has_chosen() {
    let mut session = Session::small();
    for (keys, pid) in [("5", LEAKER), ("2", FIRST_RANK + 5), ("↓5", FIRST_RANK + 6)] {
        session.press(keys);
        assert_eq!(session.app.selected.unwrap().pid, pid, "{keys}");
    }
}

#[test]
fn a_frozen_display_attaches_to_no_process_that_has_since_ended() {
    let mut session = Session::small();
    session.select(LEAKER);
    let frozen = session.press(" ");
    let mut later = Snapshot::clone(&machine::snapshot());
    later
        .processes
        .iter_mut()
        .for_each(|process| process.ended_ns = Some(later.time_ns));
    session.app.receive(later.into());
    assert_eq!(session.screen(), frozen);
    assert!(session.press("a").contains("No live process"));
    assert_eq!(session.sent(), []);
}

#[test]
fn the_answer_to_a_request_is_shown_on_any_screen() {
    let mut session = Session::small();
    session.press("4s");
    let mut later = Snapshot::clone(&machine::snapshot());
    later
        .notices
        .push(Notice::new("saved", "Saved as x.hsatop"));
    session.app.receive(later.into());
    assert!(session.screen().ends_with("Saved as x.hsatop\n"));
}

#[test]
fn the_selection_survives_sorting_and_filters_narrow_the_table() {
    let mut session = Session::small();
    session.select(LEAKER);
    session.press("M");
    assert_eq!(session.pids()[..2], [SERVER, LEAKER]);
    session.press("R");
    assert_eq!(session.pids()[..2], [LEAKER, SERVER]);
    assert_eq!(session.app.selected.unwrap().pid, LEAKER);
    session.press("oVLLM\n");
    assert_eq!(session.pids(), [SERVER]);
    assert_eq!(session.app.selected.unwrap().pid, SERVER);
    session.press("\x1bi");
    assert_eq!(session.pids().len(), 10);
}

#[test]
fn the_mouse_sorts_selects_and_changes_screen() {
    let mut session = Session::small();
    session.select(SERVER);
    session.click_on("CPU");
    assert_eq!(session.pids()[0], SERVER);
    assert!(session.click_on("6Calls").contains("Call log"));
    session.click_on("2Queues");
    session.click_on("4203    3");
    assert_eq!(session.app.selected.unwrap().pid, FIRST_RANK + 3);
}

#[test]
fn the_timeline_zooms_in_on_the_chosen_dispatch() {
    let mut session = Session::small();
    session.select(SERVER);
    insta::assert_snapshot!("one_dispatch", session.press("4↓↓↓+++"));
}

#[test]
fn replay_keys_steer_the_transport() {
    let transport = watch::Sender::new(Transport {
        span_ns: (0, 100 * SECOND_NS),
        position_ns: 40 * SECOND_NS,
        playing: true,
        speed: 1.0,
    });
    let mut session = Session::small();
    session.app.remote = Remote::Replay(transport.clone());
    session.select(SERVER);
    insta::assert_snapshot!("replay", session.press(" }}"));
    for (keys, seconds) in [
        ("..,", 41),
        ("(", 0),
        ("$", 100),
        ("g25%\n", 25),
        ("gsoon\n", 25),
    ] {
        session.press(keys);
        assert_eq!(
            transport.borrow().position_ns,
            seconds * SECOND_NS,
            "{keys}"
        );
    }
    assert!(session.press("a").contains("nothing in a replay"));
}

#[test]
fn without_colour_no_cell_has_any() {
    let mut session = Session::small();
    session.app.colour = false;
    session.screen();
    let cells = &session.terminal.backend().buffer().content;
    assert!(
        cells
            .iter()
            .all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_keys_at_any_size_panic_or_let_an_escape_through(
        size in (0u16..130, 0u16..45),
        keys in "[-+0-9f?<>RtzoncCi/ \\[\\]↑↓←→⤓\n\t\x1b]{30}",
        click in (0u16..130, 0u16..45),
    ) {
        let mut session = Session::over(machine::snapshot(), size);
        let screens: String = keys.chars().map(|key| session.press(&key.to_string())).collect();
        let screens = screens + &session.click(click.0, click.1);
        prop_assert!(!screens.contains('\x1b'));
    }
}
