//! The catalogue against HIP's and RCCL's own headers.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use tracer_common::catalogue::hip::{CONFIG_STREAM_OFFSET, HIP_FUNCTIONS, error_name};
use tracer_common::catalogue::rccl::{RCCL_FUNCTIONS, result_name};
use tracer_common::catalogue::{Function, ValueKind};

use super::*;

const PRELUDE: &str = "#include <cstddef>\n#include <tuple>\n#include <hip/hip_runtime.h>\n\
    #include <hip/hip_deprecated.h>\n#include <hip/hip_gl_interop.h>\n\
    #include <hip/amd_detail/hip_api_trace.hpp>\nusing namespace std;\n\
    template <class> struct signature;\n\
    template <class... A> struct signature<hipError_t (*)(A...)> { using types = tuple<A...>; };\n";

/// A condition on the C++ type `T`.
fn condition(kind: ValueKind) -> &'static str {
    match kind {
        ValueKind::U8 => "is_same_v<T, uint8_t>",
        ValueKind::U16 => "is_same_v<T, uint16_t>",
        ValueKind::U32 => "(is_enum_v<T> || is_same_v<T, uint32_t>) && sizeof(T) == 4",
        ValueKind::Opaque => "is_same_v<T, dim3>",
        ValueKind::I32 => "is_same_v<T, int32_t>",
        ValueKind::U64 | ValueKind::Size => "is_unsigned_v<T> && sizeof(T) == 8",
        ValueKind::Stream => "is_same_v<T, hipStream_t>",
        ValueKind::LaunchConfig => {
            "is_same_v<T, const hipLaunchConfig_t *> || is_same_v<T, const HIP_LAUNCH_CONFIG *>"
        }
        ValueKind::Pointer | ValueKind::Callback | ValueKind::Handle => {
            "is_pointer_v<T> && !is_same_v<T, hipStream_t>"
        }
        _ => "false",
    }
}

fn static_assert(source: &mut String, scope: &str, condition: &str) {
    writeln!(source, "namespace {scope} static_assert({condition}); }}").unwrap();
}

fn assert_signature(source: &mut String, table: &str, function: &Function) {
    let (name, offset) = (function.name, function.table_offset());
    // A `dim3` is listed as three arguments.
    let mut kinds = Vec::from_iter(function.arguments.iter().map(|it| it.kind));
    while let Some(x) = kinds.windows(3).position(|it| it[1] == ValueKind::HighU32) {
        kinds.splice(x..x + 3, [ValueKind::Opaque]);
    }
    let types = format!("signature<decltype({table}::{name}_fn)>::types");
    let count = kinds.len();
    let whole =
        format!("offsetof({table}, {name}_fn) == {offset} && tuple_size_v<{types}> == {count}");
    static_assert(source, &format!("of_{name} {{"), &whole);
    for (index, kind) in kinds.into_iter().enumerate() {
        let scope = format!("of_{name}_{index} {{ using T = tuple_element_t<{index}, {types}>;");
        static_assert(source, &scope, condition(kind));
    }
}

#[test]
fn signatures_slots_and_errors_agree_with_the_header() {
    let mut source = PRELUDE.to_owned();
    for function in HIP_FUNCTIONS {
        assert_signature(&mut source, "HipDispatchTable", function);
    }
    for (error, name) in (0..2000).filter_map(|it| Some((it, error_name(it)?))) {
        static_assert(&mut source, "errors {", &format!("{name} == {error}"));
    }
    for field in ["hipLaunchConfig_t, stream", "HIP_LAUNCH_CONFIG, hStream"] {
        static_assert(
            &mut source,
            "configs {",
            &format!("offsetof({field}) == {CONFIG_STREAM_OFFSET}"),
        );
    }

    assert_compiles(&source);
}

#[test]
fn rccls_signatures_slots_and_results_agree_with_its_header() {
    let mut source = format!(
        "{PRELUDE}#include <rccl/amd_detail/api_trace.h>\n\
         template <class... A> struct signature<ncclResult_t (*)(A...)> {{ using types = tuple<A...>; }};\n"
    );
    for function in RCCL_FUNCTIONS {
        assert_signature(&mut source, "rcclApiFuncTable", function);
    }
    for (result, name) in (0..20).filter_map(|it| Some((it, result_name(it)?))) {
        static_assert(&mut source, "results {", &format!("{name} == {result}"));
    }
    assert_compiles(&source);
}

fn assert_compiles(source: &str) {
    let directory = tempfile::tempdir().unwrap();
    for library in ["hip", "rccl"] {
        let headers = Rocm::V7.root().unwrap().join("usr/include").join(library);
        std::os::unix::fs::symlink(headers, directory.path().join(library)).unwrap();
    }
    fs::write(directory.path().join("check.cpp"), source).unwrap();
    let mut compiler = Command::new("g++");
    compiler.args("-std=c++17 -w -fsyntax-only -D__HIP_PLATFORM_AMD__ -I. check.cpp".split(' '));
    compiler.current_dir(&directory).run().success();
}
