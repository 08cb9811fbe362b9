//! `--calls`: which functions are followed, and how closely.

use std::fmt;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use tracer_common::catalogue::FUNCTIONS;

/// `default`, `all`, `none`, or a list of globs that may include `default`.
#[derive(Clone, Debug)]
pub struct CallFilter {
    /// Every function that no glob names is counted within the budget.
    others: bool,
    globs: Vec<GlobMatcher>,
}

impl Default for CallFilter {
    fn default() -> Self {
        Self {
            others: true,
            globs: Vec::new(),
        }
    }
}

impl CallFilter {
    pub fn all() -> Self {
        "*".parse().expect("`*` is a glob that matches")
    }

    /// Whether the function was asked for: it is counted exactly, and each call is reported.
    pub fn names(&self, function: &str) -> bool {
        self.globs.iter().any(|glob| glob.is_match(function))
    }

    /// Whether the function is counted, exactly or from samples.
    pub fn counts(&self, function: &str) -> bool {
        self.others || self.names(function)
    }

    pub(crate) fn has_default(&self) -> bool {
        self.others
    }

    pub fn is_none(&self) -> bool {
        !self.others && self.globs.is_empty()
    }
}

impl FromStr for CallFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = split(text);
        let mut filter = Self {
            others: false,
            globs: Vec::new(),
        };
        match words[..] {
            [] => return Err("give default, all, none, or globs such as 'hsa_queue_*'".into()),
            [word] if word.eq_ignore_ascii_case("none") => return Ok(filter),
            _ => {}
        }
        for word in words {
            match &*word.to_ascii_lowercase() {
                "none" => return Err("`none` cannot be combined with anything else".into()),
                "default" => filter.others = true,
                "all" => filter.globs.push(compile("*")?),
                _ => filter.globs.push(compile(word)?),
            }
        }
        Ok(filter)
    }
}

impl fmt::Display for CallFilter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let globs = self.globs.iter().map(|glob| match glob.glob().glob() {
            "*" => "all",
            other => other,
        });
        let words: Vec<&str> = self
            .others
            .then_some("default")
            .into_iter()
            .chain(globs)
            .collect();
        out.write_str(&if words.is_empty() {
            "none".into()
        } else {
            words.join(",")
        })
    }
}

/// At the commas outside braces, as in `hsa_init,hsa_queue_{create,destroy}`.
fn split(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let separates = |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    };
    let words = text.split(separates).map(str::trim);
    words.filter(|word| !word.is_empty()).collect()
}

fn compile(pattern: &str) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(pattern)
        .case_insensitive(true)
        .build()
        .map_err(|error| error.to_string())?;
    let glob = glob.compile_matcher();
    if FUNCTIONS
        .iter()
        .any(|function| glob.is_match(function.name))
    {
        return Ok(glob);
    }
    let suggestion = suggest(pattern);
    Err(format!(
        "`{pattern}` matches no HSA function, nor one of HIP's or RCCL's that hsatop follows; did you mean `{suggestion}`?"
    ))
}

fn suggest(pattern: &str) -> String {
    let stem = pattern.trim_matches('*');
    let lower = stem.to_ascii_lowercase();
    let mut names = FUNCTIONS.iter().map(|function| function.name);
    let candidates = names.clone().chain(["default", "all", "none"]);
    if names.any(|name| name.to_ascii_lowercase().contains(&lower)) {
        let is_start = ["hsa_", "hip", "nccl"]
            .iter()
            .any(|it| lower.starts_with(it));
        return format!("{}{stem}*", if is_start { "" } else { "*" });
    }
    let distance = |name: &&str| strsim::damerau_levenshtein(&lower, &name.to_ascii_lowercase());
    candidates
        .min_by_key(distance)
        .unwrap_or_default()
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        text.parse::<CallFilter>().unwrap_err()
    }

    #[test]
    fn globs_select_only_what_they_match() {
        let filter: CallFilter = " HSA_init, hsa_queue_{create,destroy},".parse().unwrap();
        assert!(filter.names("hsa_init") && filter.names("hsa_queue_destroy"));
        assert!(!filter.counts("hsa_shut_down"));
        let filter: CallFilter = "hipmalloc,hip*Synchronize".parse().unwrap();
        assert!(filter.names("hipMalloc") && filter.names("hipStreamSynchronize"));
        assert!(!filter.counts("hipMallocAsync"));
    }

    #[test]
    fn each_form_prints_as_it_is_written() {
        for text in ["default", "all", "none", "default,hsa_signal_*"] {
            assert_eq!(text.parse::<CallFilter>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_glob_that_matches_nothing_gets_a_suggestion() {
        assert!(refusal("hsa_queue_craete").ends_with("`hsa_queue_create`?"));
        assert!(refusal("hsa_init,signal_wait").ends_with("`*signal_wait*`?"));
        assert!(refusal("hsa_queue").ends_with("`hsa_queue*`?"));
        assert!(refusal("hipMaloc").ends_with("`hipMalloc`?"));
        assert!(refusal("defualt").ends_with("`default`?"));
        assert!(refusal("none,all").contains("combined"));
        assert!(refusal(" ").contains("give default"));
        assert!(refusal("hsa_[").contains("unclosed"));
    }
}
