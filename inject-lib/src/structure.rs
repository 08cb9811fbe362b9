//! Holds the library's source to its shape: no import cycle, and no `unsafe` outside `ffi`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module's path below the crate's root.
type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

fn source(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path)
}

/// The code of each file, without its comments and its tests.
fn read_modules(directory: &Path, parent: &[String], modules: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(directory)
        .unwrap()
        .map(|it| it.unwrap().path())
    {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = [parent, std::slice::from_ref(&name)].concat();
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if !["lib", "structure", "tests"].contains(&&*name) {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().filter(|line| !line.trim().starts_with("//"));
            let code = lines.collect::<Vec<_>>().join("\n");
            let is_test_code = |(at, _): &(usize, &str)| {
                let item = code[*at..].lines().nth(2).unwrap_or_default();
                item.ends_with('{')
            };
            let tests = code.match_indices("\n#[cfg(test)]").find(is_test_code);
            let code = code[..tests.map_or(code.len(), |(at, _)| at)].replace("(in crate::", "(");
            modules.insert(if name == "mod" { parent.into() } else { module }, code);
        }
    }
}

/// Adds each path of the tree at the start of `text`, such as `a::{b, c::d}`, and gives the rest.
fn read_tree<'a>(text: &'a str, mut path: Module, paths: &mut Vec<Module>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        while !rest.trim_start().starts_with('}') {
            rest = read_tree(rest, path.clone(), paths);
            rest = &rest[rest.find([',', '}']).unwrap()..];
            rest = rest.strip_prefix(',').unwrap_or(rest);
        }
        return &rest.trim_start()[1..];
    }
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    match word {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        _ => path.push(word.to_owned()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => read_tree(rest, path, paths),
        None => {
            paths.push(path);
            rest
        }
    }
}

/// A file depends on its submodules, and on each file that one of its paths leads into.
fn files() -> Graph {
    let mut modules = BTreeMap::new();
    read_modules(&source(""), &[], &mut modules);
    let file_of = |path: &Module| {
        let mut prefixes = (1..=path.len()).rev().map(|length| path[..length].to_vec());
        prefixes.find(|prefix| modules.contains_key(prefix))
    };
    let dependencies = |(module, code): (&Module, &String)| {
        let is_child = |it: &&Module| it.split_last().is_some_and(|(_, parent)| parent == module);
        let mut paths: Vec<_> = modules.keys().filter(is_child).cloned().collect();
        for (at, _) in ["crate::", "super::"]
            .iter()
            .flat_map(|it| code.match_indices(it))
        {
            // This one is in a module that a macro makes, and means the file itself.
            if !code[at..].starts_with("super::*") {
                read_tree(&code[at..], module.clone(), &mut paths);
            }
        }
        let others = paths.iter().filter_map(file_of).filter(|it| it != module);
        (module.clone(), others.collect())
    };
    modules.iter().map(dependencies).collect()
}

/// What is left once every node that depends on nothing has been taken away, again and again.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let left: BTreeSet<_> = graph.keys().cloned().collect();
        graph
            .values_mut()
            .for_each(|it| it.retain(|it| left.contains(it)));
        graph.retain(|_, dependencies| !dependencies.is_empty());
        if graph.len() == left.len() {
            return graph;
        }
    }
}

#[test]
fn no_file_depends_on_itself_through_others() {
    let mut files = files();
    let [output, hooks] = ["output", "hooks"].map(|name| vec![name.to_owned()]);
    assert_eq!(cycles(files.clone()), Graph::new());
    files.get_mut(&output).unwrap().insert(hooks);
    assert!(
        cycles(files).contains_key(&output),
        "the imports were not read"
    );
}

#[test]
fn a_module_imports_only_from_those_before_it_and_only_ffi_may_be_unsafe() {
    let root = fs::read_to_string(source("lib.rs")).unwrap();
    let (lines, mut order) = (root.lines().collect::<Vec<_>>(), Vec::new());
    for pair in lines.windows(2) {
        if let Some(name) = pair[1]
            .strip_prefix("mod ")
            .and_then(|it| it.strip_suffix(';'))
        {
            assert!(
                name == "ffi" || pair[0] == "#[forbid(unsafe_code)]",
                "{name}"
            );
            order.push(name);
        }
    }
    let rank = |module: &Module| order.iter().position(|&name| name == module[0]).unwrap();
    for (file, dependencies) in files() {
        for dependency in dependencies {
            assert!(
                rank(&dependency) <= rank(&file),
                "{file:?} uses {dependency:?}"
            );
        }
    }
}
