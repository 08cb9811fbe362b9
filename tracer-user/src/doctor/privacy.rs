//! Masks whatever in a text could tell whose machine this is.
//!
//! A check's detail may quote anything that a runtime printed. So what is known to be private is
//! looked for by its value, and the rest by its shape.

use std::cmp::Reverse;
use std::env;
use std::path::Path;

use regex::{Captures, Regex};

use hsatop_system::accounts::Account;
use hsatop_system::privileges;

const MASK: &str = "***";
const MAX_TEXT_CHARS: usize = 2000;
/// Variables with shorter values are switches and counts, which any text has by chance.
const MIN_VALUE_BYTES: usize = 8;

/// Any word with a slash, less the punctuation around it.
const PATH: &str = r#"[^\s'"`(\[]*/(?:[^\s'"`]*[^\s'"`)\],:;.])?"#;
/// Places that are the same on every machine.
const PUBLIC: &str = r"(?x) ^ (?: /dev (?:/kfd)? | /sys
    | (?: /usr | /usr/local | /opt/rocm[0-9.-]* )? /lib(?:64)? (?:/x86_64-linux-gnu)? ) /? $";
const LIBRARY: &str = r"^lib[A-Za-z0-9_+-]+\.so[0-9.]*$";
const IDENTIFIER: &str = r"(?xi-u)
      [\w.+-]+ @ [\w.-]+                                        # an account on a host
    | \b \d{1,3} (?:\.\d{1,3}){3} \b                            # IPv4
    | \b [0-9a-f]{1,4} (?: (?: ::?[0-9a-f]{1,4} ){3,} | (?::[0-9a-f]{1,4})* :: [0-9a-f:]* ) \b  # IPv6 or MAC
    | \b [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12} \b       # a UUID
    | \b (?:0x)? [0-9a-f]{12,} \b                               # a serial number or an address";
const PID: &str = r"(?i-u)\b(pid|tid|process|thread)([ :=]+)\d+";

pub struct Mask {
    /// Of the host and the user.
    names: Vec<String>,
    /// Directories and the values of variables. The longest are first, as they may hold others.
    values: Vec<String>,
}

impl Mask {
    /// For this process and its user, and these further directories.
    pub fn new<'a>(directories: impl Iterator<Item = &'a Path>) -> Self {
        let lossy = |path: &Path| path.to_string_lossy().into_owned();
        let host = rustix::system::uname();
        let host = host.nodename().to_string_lossy();
        let mut names = vec![host.to_string()];
        names.extend(
            host.split_once('.')
                .into_iter()
                .flat_map(|it| [it.0, it.1].map(String::from)),
        );
        names.extend(["USER", "LOGNAME", "SUDO_USER"].iter().flat_map(env::var));
        let mut values = Vec::from_iter(directories.map(lossy));
        let own = Account::of(rustix::process::getuid());
        for account in [own, privileges::invoking_user()].into_iter().flatten() {
            names.push(lossy(account.name.as_ref()));
            values.push(lossy(&account.home));
        }
        values.extend(
            [env::current_dir(), env::current_exe()]
                .iter()
                .flatten()
                .map(|it| lossy(it)),
        );
        for (_, value) in env::vars_os() {
            values.extend(env::split_paths(&value).map(|part| lossy(&part)));
            values.push(lossy(value.as_ref()));
        }
        Self::of(names, values)
    }

    fn of(mut names: Vec<String>, mut values: Vec<String>) -> Self {
        names.retain(|name| !["", "root"].contains(&&**name));
        let public = regex(PUBLIC);
        let is_public = |value: &str| public.is_match(value) || value.starts_with("/opt/rocm");
        values.retain(|value| value.len() >= MIN_VALUE_BYTES && !is_public(value));
        values.sort_by_key(|value| Reverse(value.len()));
        Self { names, values }
    }

    pub fn text(&self, text: &str) -> String {
        // The directories go first, because a space in one hides where its path ends.
        let hide = |text: String, value: &String| text.replace(value, MASK);
        let text = self.values.iter().fold(text.to_owned(), hide);
        let (public, library) = (regex(PUBLIC), regex(LIBRARY));
        let text = regex(PATH).replace_all(&text, |found: &Captures| {
            let path = &found[0];
            let (directory, file) = path.rsplit_once('/').unwrap_or_default();
            match library.is_match(file) {
                true if public.is_match(directory) => path.to_owned(),
                true => format!("{MASK}/{file}"),
                false if public.is_match(path) => path.to_owned(),
                false => MASK.to_owned(),
            }
        });
        let text = regex(IDENTIFIER).replace_all(&text, MASK);
        self.release(&regex(PID).replace_all(&text, format!("$1$2{MASK}")))
    }

    /// A release's numbers may look like an address, but whoever built it may have put a name in.
    pub fn release(&self, text: &str) -> String {
        let mut names = Vec::from_iter(self.names.iter().map(|name| regex::escape(name)));
        names.sort_by_key(|name| Reverse(name.len()));
        let hide = |text: String, name: &String| {
            let word = regex(&format!(r"(?i)(^|[^[:alnum:]]){name}($|[^[:alnum:]])"));
            // Twice, as neighbours share the character between them.
            let once = |text: &str| word.replace_all(text, format!("$1{MASK}$2")).into_owned();
            once(&once(&text))
        };
        shorten(names.iter().fold(text.to_owned(), hide))
    }
}

/// What failed is said first, and a program's last words say why.
fn shorten(text: String) -> String {
    let characters = Vec::from_iter(text.chars());
    if characters.len() <= MAX_TEXT_CHARS {
        return text;
    }
    let half = MAX_TEXT_CHARS / 2;
    let [start, end] = [&characters[..half], &characters[characters.len() - half..]];
    format!(
        "{} [...] {}",
        String::from_iter(start),
        String::from_iter(end)
    )
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        let names = ["ada", "root", "node7"].map(String::from);
        let values = ["/data/Ada King", "1", "/opt/rocm-7.2.4/lib", "moon-shot"].map(String::from);
        Mask::of(names.into(), values.into()).text(text)
    }

    #[test]
    fn names_paths_addresses_and_serial_numbers_go() {
        for (text, left) in [
            ("ada ada on Node7: moon-shot", "*** *** on ***: ***"),
            (
                "/data/Ada King/lib/libamdhip64.so.7: short",
                "***/libamdhip64.so.7: short",
            ),
            ("in (/srv/x/train.py), or ../y/z.", "in (***), or ***."),
            (
                "/opt/rocm-mine/lib/libx.so /usr/lib/mine",
                "***/libx.so ***",
            ),
            (
                "10.1.2.3:80 fe80::1 02:42:ac:11:00:02 b@c.d",
                "***:80 *** *** ***",
            ),
            ("GPU-51de00000000a3f1, by pid 41", "GPU-***, by pid ***"),
        ] {
            assert_eq!(masked(text), left);
        }
    }

    #[test]
    fn what_explains_a_failure_stays() {
        for text in [
            "only root may open /dev/kfd (in a container, add --device /dev/kfd): os error 2",
            "HIP 7.2, /opt/rocm-7.2.4/lib/libamdhip64.so.7.2.70204, on an adapter",
            "/usr/lib/x86_64-linux-gnu/libhsa-runtime64.so.1.18.0",
            "of 64 dispatches, 1 timed, within 1.2 µs; rocr::core::Runtime failed with 0x1008",
        ] {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn a_long_text_keeps_its_start_and_its_end() {
        let text = masked(&format!("start {} end", "µ ".repeat(50_000)));
        assert!(text.starts_with("start") && text.ends_with("end") && text.len() < 4000);
    }
}
