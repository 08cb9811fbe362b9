//! The stacks of a large job, in a part of its recording that begins after they were sent.

use super::*;

/// Each rank has the same stacks of 100 frames, which differ in the innermost two.
fn sites(ranks: u32, each: u32) -> Vec<Event> {
    let frame = |number: u32| StackFrame {
        function: format!("at::native::elementwise_kernel_launcher<{number}>").into(),
        file: Some("/opt/conda/lib/python3.12/site-packages/torch/nn/modules/module.py".into()),
        line: Some(number),
        ..StackFrame::default()
    };
    let frames = Vec::from_iter((0..200).map(frame));
    let site = |(rank, number): (u32, u32)| {
        let own = [number % 100, number / 100].map(|it| frames[100 + it as usize].clone());
        let id = SiteId::new(1 + u64::from(rank) * 10_000 + u64::from(number)).unwrap();
        let site = Site::new(id, [&own, &frames[..98]].concat(), false);
        Event::of_process(START_NS, PID + rank, Kind::Site(site.into()))
    };
    let all = (0..ranks).flat_map(|rank| (0..each).map(move |number| (rank, number)));
    all.map(site).collect()
}

/// The sites that the last events of the recording come with, and what that part lacks.
fn read_late(sites: &[Event], max_bytes: Option<u64>) -> (Vec<Event>, Vec<Missing>) {
    let (_directory, path) = scratch();
    let events = [sites, &stream(70_000)].concat();
    record(&path, max_bytes, &events);
    let recording = Recording::open(&path).unwrap();
    let window = Window {
        from_ns: recording.span().1,
        ..Window::ALL
    };
    let (mut events, missing) = read(&recording, window);
    events.retain(|event| matches!(event.kind, Kind::Site(_)));
    (events, missing)
}

#[test]
fn more_stacks_than_a_context_could_spell_out_come_back_whole() {
    let sites = sites(8, 200);
    assert!(serde_json::to_vec(&sites).unwrap().len() > 20 << 20);
    assert!(read_late(&sites, None) == (sites, Vec::new()));
}

#[test]
fn stacks_that_a_small_file_has_no_room_for_are_counted_and_cost_no_allocation() {
    let sites = sites(1, 400);
    let (kept, missing) = read_late(&sites, Some(64_000));
    assert!(!kept.is_empty() && sites.starts_with(&kept));
    let said = Vec::from_iter(missing.iter().map(|it| (it.cause, it.detail.clone())));
    let detail = format!("{} are missing", sites.len() - kept.len());
    assert_eq!(said, [(MissingCause::PartialStacks, Some(detail))]);
}
