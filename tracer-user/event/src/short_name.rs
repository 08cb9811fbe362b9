//! Shortens a C++ name, giving up last what tells it from others: its user's function or functor,
//! and its first template arguments.

use std::sync::LazyLock;

use regex::Regex;

/// Types of data, which are no functor.
const DATA_PREFIXES: [&str; 6] = ["std::", "c10::", "__half", "__hip", "_Float", "HIP_vector"];
const KEYWORDS: [&str; 14] = [
    "bool", "char", "short", "int", "long", "unsigned", "signed", "float", "double", "void",
    "const", "true", "false", "decltype",
];
const MAX_ARGUMENTS_KEPT: usize = 8;

#[expect(
    clippy::expect_used,
    reason = "the patterns are constants, which the tests use"
)]
fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a valid pattern")
}

/// The casts of enumerations, emptied parameter lists, and the layers of a lambda.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"::\{lambda[^}]*\}|::operator\(…?\)|\(…\)( const)?|\(\)( const)?|\([\w:]+\)")
});
static SCOPES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\w+::)+"));
static PATHS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b[A-Za-z_][\w:]*"));

/// The longest form of the name that `fits`, or else its shortest.
pub fn short_name(name: &str, fits: impl Fn(&str) -> bool) -> String {
    let mut form = name.to_owned();
    let forms: [fn(&str) -> String; 3] = [
        |it| {
            it.trim_start_matches("void ")
                .replace("(anonymous namespace)::", "")
        },
        without_parameters,
        |it| NOISE.replace_all(it, "").replace(" >", ">"),
    ];
    for shorten in forms {
        if fits(&form) {
            return form;
        }
        form = shorten(&form);
    }
    let unscoped = SCOPES.replace_all(&form, "").into_owned();
    let Some((base, arguments)) = unscoped.split_once('<').filter(|_| !fits(&unscoped)) else {
        return if fits(&form) { form } else { unscoped };
    };
    let mut forms = Vec::new();
    if let Some(functor) = functor(&form) {
        let launcher = |chars| match base.char_indices().nth(chars) {
            Some((end, _)) => format!("{}…<…{functor}…>", &base[..end]),
            None => format!("{base}<…{functor}…>"),
        };
        forms.extend([usize::MAX, 20, 14, 8].map(launcher));
        forms.push(format!("…<{functor}>"));
    }
    let ends = arguments.match_indices(", ").take(MAX_ARGUMENTS_KEPT);
    let first_few = ends.map(|(end, _)| format!("{base}<{}, …>", &arguments[..end]));
    forms.extend(first_few.collect::<Vec<_>>().into_iter().rev());
    let fitting = forms.into_iter().find(|it| fits(it));
    fitting.unwrap_or_else(|| format!("{base}<…>"))
}

/// Empties each list of parameters. Brackets that follow no name are a cast's.
fn without_parameters(name: &str) -> String {
    let (mut kept, mut depth) = (String::new(), 0_usize);
    for c in name.chars() {
        let follows_name = kept.ends_with(|it: char| it.is_alphanumeric() || "_>)".contains(it));
        match (c, depth) {
            ('(', 0) if follows_name => {
                kept += "(…)";
                depth = 1;
            }
            (_, 0) => kept.push(c),
            ('(', _) => depth += 1,
            (')', _) => depth -= 1,
            _ => {}
        }
    }
    kept
}

/// What a launcher template was given to run: the first name from outside the launcher's library,
/// or else the innermost of the first names, as in `launch<Wrapper<float, Add<float>>>`.
fn functor(name: &str) -> Option<&str> {
    let (launcher, arguments) = name.split_once('<')?;
    let is_data = |path: &str| {
        KEYWORDS.contains(&path) || DATA_PREFIXES.iter().any(|it| path.starts_with(it))
    };
    let paths = PATHS.find_iter(arguments);
    let paths: Vec<_> = paths.filter(|it| !is_data(it.as_str())).collect();
    let library = launcher.split_once("::").map(|it| it.0);
    let is_foreign = |path: &str| path.split("::").next() != library;
    let foreign = paths
        .iter()
        .find(|it| library.is_some() && is_foreign(it.as_str()));
    let is_innermost = |pair: &&[regex::Match]| {
        let between = &arguments[pair[0].end()..pair[1].start()];
        between.matches('<').count() <= between.matches('>').count()
    };
    let innermost = || {
        Some(
            paths
                .windows(2)
                .find(is_innermost)
                .map_or(paths.last()?, |it| &it[0]),
        )
    };
    foreign
        .or_else(innermost)?
        .as_str()
        .rsplit("::")
        .find(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_what_tells_it_apart() {
        let quantised = "void mul_mat_vec_q<(ggml_type)8, 1, true, false>(void const*, float*)";
        let torch = "void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl<\
            at::native::BinaryFunctor<c10::Half, float, at::native::binary_internal::MulFunctor<float> > >\
            (at::TensorIteratorBase&)::{lambda(int)#1}>(int, float*)";
        let gelu = "void at::native::vectorized_elementwise_kernel<4, at::native::GeluImpl(\
            at::TensorIteratorBase&)::{lambda()#1}::operator()() const::{lambda(float)#1}, \
            std::array<char*, 2ul> >(int)";
        let kokkos = "void Kokkos::Impl::hip_parallel_launch_local_memory<Kokkos::Impl::ParallelFor<\
            Kokkos::RangePolicy<Kokkos::HIP>, lammps::PairForce<1>, Kokkos::HIP>, 256u>(int)";
        for (name, width, short) in [
            (
                quantised,
                50,
                "mul_mat_vec_q<(ggml_type)8, 1, true, false>(…)",
            ),
            (quantised, 24, "mul_mat_vec_q<8, 1, …>"),
            (quantised, 16, "mul_mat_vec_q<…>"),
            (torch, 40, "elementwise_kernel<…MulFunctor…>"),
            (gelu, 45, "vectorized_elementwise_kernel<…GeluImpl…>"),
            (kokkos, 30, "hip_parallel_l…<…PairForce…>"),
            (kokkos, 12, "…<PairForce>"),
            (
                "solve(double*, int) [omp line 40]",
                20,
                "solve [omp line 40]",
            ),
        ] {
            assert_eq!(short_name(name, |it| it.chars().count() <= width), short);
        }
    }
}
