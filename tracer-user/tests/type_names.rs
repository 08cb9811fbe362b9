//! No two public types of the product share a name, so that a search for one finds one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const PRODUCT: [&str; 4] = ["inject-lib", "tracer-common", "tracer-ebpf", "tracer-user"];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries
            .flatten()
            .flat_map(|it| sources(it.path()))
            .collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then_some(path)),
    }
}

fn public_type(line: &str) -> Option<&str> {
    let mut words = line.split(' ');
    let is_type = words.next()?.starts_with("pub")
        && ["struct", "enum", "trait", "type"].contains(&words.next()?);
    let name = words.next()?.split(['<', '(', ':', ';']).next();
    name.filter(|_| is_type)
}

#[test]
fn each_public_type_has_a_name_of_its_own() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut places = BTreeMap::<String, Vec<PathBuf>>::new();
    for file in PRODUCT.iter().flat_map(|it| sources(repository.join(it))) {
        for name in fs::read_to_string(&file)
            .unwrap()
            .lines()
            .filter_map(public_type)
        {
            places
                .entry(name.to_owned())
                .or_default()
                .push(file.clone());
        }
    }
    assert!(places.contains_key("Snapshot"));
    places.retain(|_, files| files.len() > 1);
    assert!(places.is_empty(), "{places:#?}");
}
