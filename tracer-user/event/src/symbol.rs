//! From a compiler's symbol to the name that its user wrote.

/// Longer symbols are left mangled, as demangling one can take far more than linear time.
const LONGEST_DEMANGLED_SYMBOL: usize = 64 << 10;
const LONGEST_NAME: usize = 256 << 10;

/// The readable form of a symbol of C++, Rust, SYCL, Flang or OpenMP offload, or else the symbol itself.
pub fn demangle(symbol: &str) -> String {
    openmp(symbol)
        .or_else(|| function(symbol))
        .unwrap_or_else(|| symbol.to_owned())
}

fn function(symbol: &str) -> Option<String> {
    rust(symbol)
        .or_else(|| cpp(symbol))
        .or_else(|| flang(symbol))
}

/// Substitutions let a short symbol expand exponentially.
struct Bounded(String);
impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        (self.0.len() <= LONGEST_NAME)
            .then_some(())
            .ok_or(std::fmt::Error)
    }
}

/// Many of Python's extensions are in Rust.
fn rust(symbol: &str) -> Option<String> {
    // The older form looks like C++'s, but for a hash at its end.
    let is_mangled =
        symbol.starts_with("_R") || symbol.starts_with("_ZN") && symbol.contains("17h");
    (is_mangled && symbol.len() <= LONGEST_DEMANGLED_SYMBOL).then_some(())?;
    let (parsed, mut name) = (
        rustc_demangle::try_demangle(symbol).ok()?,
        Bounded(String::new()),
    );
    std::fmt::write(&mut name, format_args!("{parsed:#}")).ok()?;
    Some(name.0)
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, a plain name such as `f` would be read as a type.
    if !symbol.starts_with("_Z") || symbol.len() > LONGEST_DEMANGLED_SYMBOL {
        return None;
    }
    let mut name = Bounded(String::new());
    let parsed = cpp_demangle::Symbol::new(symbol).ok()?;
    (parsed.structured_demangle(&mut name, &Default::default())).ok()?;
    // SYCL names a kernel by the type of its functor.
    let of_type = name.0.strip_prefix("typeinfo name for ").map(str::to_owned);
    Some(of_type.unwrap_or(name.0))
}

/// `_QMsolverFstepPrelax` is `solver::step::relax`. Names are in lower case, each after a capital
/// that says what it is.
fn flang(symbol: &str) -> Option<String> {
    let scopes = symbol.strip_prefix("_Q")?;
    let is_flangs = scopes.starts_with(['M', 'F', 'P', 'Q'])
        && (scopes.chars()).all(|c| "MSFPQ_".contains(c) || !c.is_ascii_uppercase());
    let names = scopes.split(|c: char| c.is_ascii_uppercase());
    let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    (is_flangs && !names.is_empty()).then(|| names.join("::"))
}

/// `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`, with `_N` after it for a line's later regions.
fn openmp(symbol: &str) -> Option<String> {
    let mut parts = symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_');
    let (parent, place) = parts.nth(2)?.rsplit_once("_l")?;
    let (line, region) = place.split_once('_').unwrap_or((place, ""));
    let line: u32 = line.parse().ok()?;
    let parent = function(parent).unwrap_or_else(|| parent.to_owned());
    Some(match region {
        "" => format!("{parent} [omp line {line}]"),
        _ => format!("{parent} [omp line {line}, {region}]"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_symbol_gives_the_users_function() {
        for (symbol, name) in [
            ("_Z5saxpyPff", "saxpy(float*, float)"),
            (
                "__omp_offloading_fd01_2a3b_train_l12",
                "train [omp line 12]",
            ),
            (
                "__omp_offloading_10_9f__Z10relax_loopPd_l40_1",
                "relax_loop(double*) [omp line 40, 1]",
            ),
            (
                "__omp_offloading_10_9f__QMsolverPjacobi_l7",
                "solver::jacobi [omp line 7]",
            ),
            ("__omp_offloading_10_9f__QQmain_l3", "main [omp line 3]"),
            ("_QMsolverFstepPrelax", "solver::step::relax"),
            ("_ZTSN3app9VectorAddE", "app::VectorAdd"),
            ("_RNvNtCs1234_6loader5batch4next", "loader::batch::next"),
            ("_ZN6loader4next17h37d9fc3a0b1c2d3eE", "loader::next"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn what_is_not_mangled_stays() {
        for symbol in ["f", "_Z999", "_Q", "_QUIET", "__omp_offloading_1_2_f_lx"] {
            assert_eq!(demangle(symbol), symbol);
        }
    }
}
