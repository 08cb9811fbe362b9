//! The catalogue of functions, against the installed runtimes' exports and headers.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

use tracer_common::catalogue::{ApiTable, FUNCTIONS, Function, ValueKind, find};

use super::*;

#[test]
fn every_export_is_listed_under_one_of_its_names() {
    for rocm in Rocm::ALL {
        let library = rocm.prefix().join("lib/libhsa-runtime64.so.1");
        let symbols = Command::new("nm")
            .args(["-D", "--defined-only"])
            .arg(library)
            .run()
            .success()
            .stdout;
        let mut names = BTreeMap::<&str, Vec<&str>>::new();
        for (address, name) in symbols.lines().filter_map(|line| line.split_once(" T ")) {
            names
                .entry(address)
                .or_default()
                .extend(name.split('@').next());
        }
        assert!(names.len() > 150);
        for names in names.values().filter(|names| names[0].starts_with("hsa_")) {
            let listed: BTreeSet<_> = names.iter().filter(|name| find(name).is_some()).collect();
            assert_eq!(listed.len(), 1, "{rocm:?}: {names:?}");
        }
    }
}

/// A condition on the C++ type `T`.
fn condition(kind: ValueKind) -> &'static str {
    match kind {
        ValueKind::Void => "is_void_v<T>",
        ValueKind::Status => "is_same_v<T, hsa_status_t>",
        ValueKind::Bool => "is_same_v<T, bool>",
        ValueKind::U16 => "is_same_v<T, uint16_t>",
        ValueKind::U32 => "(is_enum_v<T> || is_same_v<T, uint32_t>) && bytes<T> == 4",
        ValueKind::I32 => "is_same_v<T, int32_t>",
        ValueKind::U64 | ValueKind::Size => "is_same_v<T, uint64_t>",
        ValueKind::I64 => "is_same_v<T, int64_t>",
        ValueKind::Pointer => "is_pointer_v<T> && !is_function_v<remove_pointer_t<T>>",
        ValueKind::Text => "is_same_v<T, const char *>",
        ValueKind::Callback => "is_function_v<remove_pointer_t<T>>",
        ValueKind::Agent => "is_same_v<T, hsa_agent_t>",
        ValueKind::Signal => "is_same_v<T, hsa_signal_t>",
        ValueKind::Queue => "is_same_v<remove_const_t<remove_pointer_t<T>>, hsa_queue_t>",
        ValueKind::Handle => "is_class_v<T> && bytes<T> == 8",
        ValueKind::Opaque => "true",
        ValueKind::LastError
        | ValueKind::U8
        | ValueKind::HighU32
        | ValueKind::Stream
        | ValueKind::LaunchConfig => "false",
    }
}

/// Assertions on the function's signature and slot, for the compiler to check.
fn assertions(function: &Function, table: &str) -> String {
    let name = function.name;
    let mut text =
        format!("namespace of_{name} {{ using F = signature<decltype({table}::{name}_fn)>;\n");
    let kinds = [function.returns]
        .into_iter()
        .chain(function.arguments.iter().map(|argument| argument.kind));
    for (index, kind) in kinds.enumerate() {
        let condition = condition(kind);
        let _ = writeln!(
            text,
            "namespace n{index} {{ using T = tuple_element_t<{index}, F::types>; static_assert({condition}, \"{name} {index}\"); }}"
        );
    }
    let count = function.arguments.len();
    text + &format!("static_assert(F::count == {count}, \"{name}\"); }}\n")
}

#[test]
fn signatures_and_slots_agree_with_the_headers() {
    const PRELUDE: &str = "#include <cstddef>\n#include <cstdio>\n#include <tuple>\n#include <hsa/hsa_api_trace.h>\nusing namespace std;\n\
        template <class T> constexpr size_t bytes = sizeof(T);\n\
        template <class> struct signature;\n\
        template <class R, class... A> struct signature<R (*)(A...)> { using types = tuple<R, A...>; static constexpr size_t count = sizeof...(A); };\n";
    let tables = [
        (ApiTable::Core, "CoreApiTable", "CORE"),
        (ApiTable::Amd, "AmdExtTable", "AMD_EXT"),
        (ApiTable::Image, "ImageExtTable", "IMAGE"),
    ];
    for rocm in Rocm::ALL {
        let include = rocm.prefix().join("include");
        let header = fs::read_to_string(include.join("hsa/hsa_api_trace.h")).unwrap();
        let (mut source, mut main) = (PRELUDE.to_owned(), String::new());
        for (table, structure, macro_stem) in tables {
            let major = format!("HSA_{macro_stem}_API_TABLE_MAJOR_VERSION");
            for function in FUNCTIONS.iter().filter(|function| function.table == table) {
                let name = function.name;
                let offset = if header
                    .split_whitespace()
                    .any(|word| word.trim_start_matches('*') == format!("{name}_fn;"))
                {
                    source += &assertions(function, structure);
                    format!("offsetof({structure}, {name}_fn)")
                } else {
                    "0ul".to_owned()
                };
                let _ = writeln!(
                    main,
                    "printf(\"{name} %d %zu %zu\\n\", {major}, sizeof({structure}), {offset});"
                );
            }
        }
        let directory = tempfile::tempdir().unwrap();
        let (file, program) = (
            directory.path().join("check.cpp"),
            directory.path().join("check"),
        );
        fs::write(&file, format!("{source}int main() {{\n{main}}}\n")).unwrap();
        // Debian's header looks for the others in `inc`.
        std::os::unix::fs::symlink(include.join("hsa"), directory.path().join("inc")).unwrap();
        let mut compiler = Command::new("g++");
        compiler
            .args(["-std=c++17", "-w", "-I"])
            .arg(&include)
            .arg("-I")
            .arg(directory.path());
        compiler.arg(&file).arg("-o").arg(&program).run().success();
        for line in Command::new(program).run().success().stdout.lines() {
            let (name, numbers) = line.split_once(' ').unwrap();
            let numbers: Vec<u32> = numbers
                .split(' ')
                .map(|number| number.parse().unwrap())
                .collect();
            let slot = find(name).unwrap().slot(numbers[0], numbers[1]);
            assert_eq!(
                slot.map_or(0, |slot| 16 + 8 * slot as u32),
                numbers[2],
                "{rocm:?}: {name}"
            );
        }
    }
}
