//! Lists of hosts as Slurm and pdsh write them: `node[01-64,70],login1`.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

pub const MAX_HOSTS: usize = 4096;
const LONGEST_NAME: usize = 253;

/// At least one, and each once. No name means anything to a shell, passes for an option, or is a path.
#[derive(Clone, Debug, PartialEq)]
pub struct HostList(Vec<String>);

impl HostList {
    pub fn names(&self) -> &[String] {
        &self.0
    }
}

impl FromStr for HostList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_brackets = false;
        let separates = |letter: char| {
            is_in_brackets = letter == '[' || is_in_brackets && letter != ']';
            !is_in_brackets && (letter == ',' || letter.is_whitespace())
        };
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for pattern in text.split(separates).filter(|it| !it.is_empty()) {
            for name in expand(pattern)? {
                check(&name)?;
                names.extend(seen.insert(name.to_lowercase()).then_some(name));
            }
            within_limit(names.len())?;
        }
        match names.is_empty() {
            true => Err("give one or more hosts, such as a,b or 'node[01-64]'".to_owned()),
            false => Ok(Self(names)),
        }
    }
}

fn within_limit(count: usize) -> Result<(), String> {
    (count <= MAX_HOSTS).then_some(()).ok_or(format!(
        "that is more than {MAX_HOSTS} hosts: give fewer at a time"
    ))
}

fn check(name: &str) -> Result<(), String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-@:".contains(letter);
    let is_name =
        name.starts_with(|it: char| it.is_ascii_alphanumeric()) && name.chars().all(is_plain);
    (is_name && name.len() <= LONGEST_NAME).then_some(()).ok_or_else(|| {
        format!("{name:?} is no host's name: one has letters, digits and . _ - @ :, and begins with a letter or a digit")
    })
}

fn expand(mut pattern: &str) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    while let Some((before, rest)) = pattern.split_once('[') {
        let (ranges, after) = rest.split_once(']').ok_or("a [ has no ]")?;
        let numbers = numbers(ranges)?;
        within_limit(names.len() * numbers.len())?;
        let longer = |name: &String| {
            Vec::from_iter(
                numbers
                    .iter()
                    .map(|number| format!("{name}{before}{number}")),
            )
        };
        (names, pattern) = (names.iter().flat_map(longer).collect(), after);
        check(&names[0])?;
    }
    Ok(names.into_iter().map(|name| name + pattern).collect())
}

/// The first number of a range gives the width of all.
fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len().min(LONGEST_NAME + 1);
        let ends = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
        let Some((first, last)) = ends.filter(|(first, last)| first <= last) else {
            return Err(format!(
                "{range:?} is no range: write one as 01-64, the lower number first"
            ));
        };
        within_limit(numbers.len() + (last - first) as usize + 1)?;
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

/// The short form of a list, with the names that differ only in a last number joined.
pub fn fold_hosts<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut groups = BTreeMap::<(&str, usize), Vec<u32>>::new();
    for name in names {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        match name[stem.len()..].parse() {
            Ok(number) => groups
                .entry((stem, name.len() - stem.len()))
                .or_default()
                .push(number),
            Err(_) => drop(groups.entry((name, 0)).or_default()),
        }
    }
    let fold = |((stem, width), mut numbers): ((&str, usize), Vec<u32>)| {
        numbers.sort_unstable();
        let runs = numbers.chunk_by(|a, b| b - a == 1).map(|run| match run {
            [first, .., last] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:0width$}", run[0]),
        });
        match (Vec::from_iter(runs).join(","), numbers.len()) {
            (runs, 0 | 1) => format!("{stem}{runs}"),
            (runs, _) => format!("{stem}[{runs}]"),
        }
    };
    Vec::from_iter(groups.into_iter().map(fold)).join(",")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    fn names(text: &str) -> Result<String, String> {
        text.parse().map(|list: HostList| list.names().join(" "))
    }

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        assert_eq!(
            names("n[08-10, 3],a\r\n\nA b").unwrap(),
            "n08 n09 n10 n3 a b"
        );
        assert_eq!(
            names("r[1-2]n[1-2].x").unwrap(),
            "r1n1.x r1n2.x r2n1.x r2n2.x"
        );
        assert_eq!(
            fold_hosts(["n09", "b", "n10", "n12", "m1"]),
            "b,m1,n[09-10,12]"
        );
    }

    #[test]
    fn what_a_shell_or_ssh_would_act_on_is_refused() {
        for text in [
            "a;b",
            "$(id)",
            "-oProxyCommand=x",
            "../a",
            "a/b",
            "n[1-2",
            "n[2-1]",
            "n[]",
            " ,",
        ] {
            assert!(names(text).is_err(), "{text}");
        }
        for text in [
            "n[0-4294967295]",
            "a[1-99]b[1-99]c[1-99]",
            "a[1-4000],b[1-4000]",
        ] {
            assert!(
                names(text).unwrap_err().contains("more than 4096"),
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_folded_list_unfolds_to_the_same_hosts(hosts in prop::collection::btree_set("[ab]-?[0-2]{0,3}", 1..40)) {
            let list: HostList = fold_hosts(hosts.iter().map(String::as_str)).parse().unwrap();
            prop_assert_eq!(BTreeSet::from_iter(list.0), hosts);
        }

        #[test]
        fn any_text_gives_only_plain_names(text in r"[a0-2\[\],;$ -]{0,24}") {
            for name in text.parse().map_or(Vec::new(), |list: HostList| list.0) {
                prop_assert!(!name.contains([';', '$', ' ', '[', ']']) && !name.starts_with('-'));
            }
        }
    }
}
