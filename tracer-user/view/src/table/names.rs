//! Shortens names so that different ones still look different.

use std::collections::{BTreeMap, BTreeSet};

use super::fit::{head, tail, truncate, width_of};
use super::row_id;
use hsatop_event::text::short_name;

/// Each name in at most `width` columns.
pub fn shorten(names: &[&str], width: usize) -> Vec<String> {
    let mut short: BTreeMap<&str, String> =
        names.iter().map(|&name| (name, String::new())).collect();
    for (name, short) in &mut short {
        *short = outline(name, width);
    }
    for alike in collisions(&short, width) {
        for name in &alike {
            short.insert(name, by_difference(name, &alike, width));
        }
    }
    for name in collisions(&short, width).into_iter().flatten() {
        let tag = format!("#{:04x}", row_id(name) >> 48);
        let tagged = outline(name, width.saturating_sub(tag.len())) + &tag;
        short.insert(name, tail(&tagged, width).to_owned());
    }
    names.iter().map(|name| short[name].clone()).collect()
}

/// Sets of shortened names that look the same.
fn collisions<'a>(short: &BTreeMap<&'a str, String>, width: usize) -> Vec<BTreeSet<&'a str>> {
    let mut by_look: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, look) in short {
        by_look.entry(look).or_default().insert(name);
    }
    let mut sets: Vec<_> = by_look.into_values().filter(|set| set.len() > 1).collect();
    for set in &mut sets {
        set.retain(|name| width_of(name) > width);
    }
    sets
}

/// The name's short form, without its middle if even that is too long.
fn outline(name: &str, width: usize) -> String {
    let fits = |text: &str| width_of(text) <= width;
    let short = short_name(name, fits);
    if fits(&short) || width < 12 {
        return truncate(&short, width);
    }
    let end = tail(&short, width / 3);
    truncate(&short, width - width_of(end)) + end
}

/// The name's outline, then its text from where it parts from the one most like it.
fn by_difference(name: &str, alike: &BTreeSet<&str>, width: usize) -> String {
    let others = alike.iter().filter(|&&other| other != name);
    let shared = others.map(|other| shared_bytes(name, other)).max();
    let shared = name.floor_char_boundary(shared.unwrap_or(0));
    let room = width / 2;
    // Back up to the start of the word, if that leaves the difference in view.
    let before = tail(&name[..shared], room / 2);
    let word = before.rsplit(|c: char| !c.is_alphanumeric()).next();
    let difference = truncate(&name[shared - word.map_or(0, str::len)..], room);
    let start = outline(name, width);
    let start = head(&start, width.saturating_sub(width_of(&difference) + 1));
    truncate(
        &format!("{}…{difference}", start.trim_end_matches('…')),
        width,
    )
}

fn shared_bytes(a: &str, b: &str) -> usize {
    a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_function_name_is_the_last_to_go() {
        let name =
            "void at::native::(anonymous namespace)::reduce<512, at::Op<float>>(float*, int)";
        for (width, expected) in [
            (50, "at::native::reduce<512, at::Op<float>>(…)"),
            (30, "reduce<512, Op<float>>"),
            (12, "reduce<…Op…>"),
        ] {
            assert_eq!(shorten(&[name], width), [expected]);
        }
    }

    #[test]
    fn long_names_show_where_they_differ() {
        let long = |end| format!("void gemm<{}{end}>(float*)", "Tile<128>, ".repeat(2000));
        let short = shorten(&[&long("half"), &long("float"), &long("half")], 30);
        assert!(
            short[0].starts_with("gemm") && short[0].contains("half"),
            "{short:?}"
        );
        assert!(short[1].contains("…float"), "{short:?}");
        assert_eq!(short[0], short[2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn names_fit_and_stay_distinct(
            names in prop::collection::btree_set("k<a{0,30}[ab<>():é漢]{0,30}", 1..8),
            width in 0usize..40,
        ) {
            let names: Vec<&str> = names.iter().map(String::as_str).collect();
            let short: BTreeSet<String> = shorten(&names, width).into_iter().collect();
            prop_assert!(short.iter().all(|name| width_of(name) <= width));
            prop_assert!(width < 6 || short.len() == names.len(), "{short:?}");
        }
    }
}
