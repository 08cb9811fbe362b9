//! The manual against the product: its links, and its lists of options and JSON fields.
//! `tests/rig/tests/manual_commands.rs` runs its commands.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use e2e::{Launch, Machine, Rocm, Value, repository};

/// What the packages install of it.
const MANUAL: [&str; 4] = ["README.md", "CHANGELOG.md", "LICENSE", "docs"];
/// Objects whose keys are data.
const MAPS: [&str; 3] = ["failures", "losses", "properties"];

fn pages(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|it| pages(it.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("md".as_ref())).then_some(path)),
    }
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slug = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let kept = words.replace(|c: char| !c.is_alphanumeric() && !"-_ ".contains(c), "");
        kept.replace(' ', "-")
    };
    let prose = prose(page);
    let mut headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| slug(heading) == anchor)
}

fn leads_into_manual(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.canonicalize(),
        _ => page.parent().unwrap().join(file).canonicalize(),
    };
    let root = repository().canonicalize().unwrap();
    target.is_ok_and(|target| {
        let is_installed = MANUAL.iter().any(|it| target.starts_with(root.join(it)));
        is_installed && (anchor.is_empty() || has_heading(&target, anchor))
    })
}

#[test]
fn every_relative_link_works_in_the_installed_manual() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in MANUAL.iter().flat_map(|it| pages(repository().join(it))) {
        for rest in prose(&page).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            links += 1;
            if !link.starts_with("https://") && !leads_into_manual(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(links > 50 && broken.is_empty(), "{broken:#?}");
}

fn words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
    words.map(str::to_owned)
}

#[track_caller]
fn assert_listed_in(page: &str, names: &BTreeSet<String>) {
    let reference = prose(&repository().join(page));
    let code = reference.split('`').skip(1).step_by(2);
    let listed = code.flat_map(words).collect();
    let missing: Vec<_> = names.difference(&listed).collect();
    assert!(missing.is_empty(), "{page} lacks {missing:?}");
}

#[test]
fn the_reference_has_every_command_and_option() {
    let help = |command: &[&str]| e2e::hsatop(command).arg("-h").run().success().stdout;
    let overview = help(&[]);
    let (_, commands) = overview.split_once("Commands:\n").unwrap();
    let commands = commands.lines().take_while(|line| !line.is_empty());
    let commands = commands.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let mut names = BTreeSet::from_iter(words(&overview).filter(|it| it.starts_with("--")));
    for command in commands.filter(|it| !["", "help"].contains(it)) {
        names.insert(command.to_owned());
        names.extend(words(&help(&[command])).filter(|it| it.starts_with("--")));
    }
    assert!(names.contains("--a-from") && names.contains("completions"));
    assert_listed_in("docs/commands.md", &names);
}

fn collect_fields(value: &Value, fields: &mut BTreeSet<String>) {
    for item in value.as_array().into_iter().flatten() {
        collect_fields(item, fields);
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        let is_counter_or_function = key.starts_with(char::is_uppercase) || key.starts_with("hsa_");
        if !is_counter_or_function {
            fields.insert(key.clone());
        }
        if !MAPS.contains(&key.as_str()) {
            collect_fields(value, fields);
        }
    }
}

fn printed_fields() -> BTreeSet<String> {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let file = repository().join("tests/fixtures/version-1.hsatop");
    let file = file.to_str().unwrap();
    let mut fields = BTreeSet::new();
    for command in [
        &["dump", file][..],
        &["report", file, file],
        &["diff", file, file],
        &["agents"],
        &["counters"],
        &["doctor"],
    ] {
        for value in machine.hsatop(command).arg("--json").run().json_lines() {
            collect_fields(&value, &mut fields);
            fields.extend(value["type"].as_str().map(str::to_owned));
        }
    }
    fields
}

#[test]
fn the_reference_has_every_json_field_and_event_type() {
    e2e::isolated(|| {
        let fields = printed_fields();
        assert!(fields.contains("p99_ns") && fields.contains("head_samples"));
        assert_listed_in("docs/json.md", &fields);
    });
}
