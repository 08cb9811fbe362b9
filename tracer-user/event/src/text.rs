//! Names and quantities as people read them.

use std::borrow::Cow;

use serde::Serialize;

pub use crate::short_name::short_name;
pub use crate::symbol::demangle;

/// What stands for a value that is not known.
pub const UNKNOWN: &str = "-";

/// Escapes whatever could steer a terminal, or reorder the text around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    fn steers(c: char) -> bool {
        // Terminals drop Unicode's noncharacters, which shifts the line, and XML forbids two.
        c.is_control()
            || u32::from(c) & 0xfffe == 0xfffe
            || matches!(c, '\u{fdd0}'..='\u{fdef}')
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// Three significant digits, or as many as the whole part has.
fn significant(value: f64) -> String {
    let decimals = match value.abs() {
        99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// `850 ns`, `12.3 µs`, `4.00 s`, `5m07s`, `3h20m`.
pub fn duration(ns: u64) -> String {
    let seconds = ns / 1_000_000_000;
    match ns {
        0..1_000 => format!("{ns} ns"),
        1_000..999_500 => format!("{} µs", significant(ns as f64 / 1e3)),
        999_500..999_500_000 => format!("{} ms", significant(ns as f64 / 1e6)),
        _ if seconds < 100 => format!("{} s", significant(ns as f64 / 1e9)),
        _ if seconds < 3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// `+12.3 µs`, `-4.00 s`.
pub fn signed_duration(ns: i64) -> String {
    format!(
        "{}{}",
        if ns < 0 { '-' } else { '+' },
        duration(ns.unsigned_abs())
    )
}

/// The time from one moment to another, if both are known.
pub fn elapsed(from_ns: Option<u64>, to_ns: Option<u64>) -> String {
    let span = from_ns.zip(to_ns);
    or_unknown(span.map(|(from_ns, to_ns)| duration(to_ns.saturating_sub(from_ns))))
}

pub fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |value| value.to_string())
}

/// A unit variant's name in JSON, such as `host_to_device`.
pub fn json_name(variant: impl Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or(UNKNOWN).to_owned()
}

/// A unit variant's name as words, such as `host to device`.
pub fn in_words(variant: impl Serialize) -> String {
    json_name(variant).replace('_', " ")
}

/// `SIGKILL`. The numbers are those of x86-64 Linux, wherever a recording is read.
pub fn signal_name(number: i32) -> Option<String> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let place = usize::try_from(number).ok()?.checked_sub(1)?;
    Some(format!("SIG{}", NAMES.split(' ').nth(place)?))
}

/// `512 B`, `1.5 MiB`.
pub fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// `9999`, `12.3k`, `4.00M`. A positive value never reads as 0.
pub fn count(value: f64) -> String {
    match value {
        999.5e6.. => format!("{}G", significant(value / 1e9)),
        999.5e3.. => format!("{}M", significant(value / 1e6)),
        9999.5.. => format!("{}k", significant(value / 1e3)),
        _ if value > 0.0 && value < 0.05 => "<0.1".to_owned(),
        _ if value < 9.95 && value.fract() != 0.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// `0%`, `<0.1%`, `0.4%`, `97%`, of a share from 0 to 1.
pub fn percent(share: f64) -> String {
    format!("{}%", count(share * 100.0))
}

/// `0000:c1:00.0`, from the driver's `domain` and `location_id`.
pub fn pci_address(domain: u32, location: u32) -> String {
    let (bus, device, function) = (location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function}")
}

/// `1 queue`, `4 queues`, `2 processes`.
pub fn counted(count: u64, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{count} {noun}es"),
        _ => format!("{count} {noun}s"),
    }
}

/// `0-2, 4`, of numbers in order.
pub fn ranges(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_control_and_bidirectional_characters() {
        assert_eq!(
            printable("a\x1b[2J\u{9b}\u{202e}é\n\u{fffe}"),
            r"a\u{1b}[2J\u{9b}\u{202e}é\n\u{fffe}"
        );
    }

    #[test]
    fn signals_have_their_names_on_linux() {
        let names = [0, 1, 9, 16, 31, 32].map(signal_name);
        let expected = [
            None,
            Some("SIGHUP"),
            Some("SIGKILL"),
            Some("SIGSTKFLT"),
            Some("SIGSYS"),
            None,
        ];
        assert_eq!(names.each_ref().map(Option::as_deref), expected);
    }

    #[test]
    fn quantities_round_into_the_next_unit() {
        assert_eq!(duration(999_700), "1.00 ms");
        assert_eq!(duration(12_340), "12.3 µs");
        assert_eq!(duration(307_000_000_000), "5m07s");
        assert_eq!(count(999_600.0), "1.00M");
        assert_eq!(count(7.0), "7");
        assert_eq!(percent(0.0001), "<0.1%");
        assert_eq!(percent(0.0), "0%");
    }
}
