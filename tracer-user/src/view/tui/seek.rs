//! Reads the moment that a user asks a replay to go to.

use jiff::{SignedDuration, Timestamp, civil, tz::TimeZone};

use crate::event::Clocks;

pub const FORMS: &str = "90, 1h30m, -5s, 50% or 03:14:15";

/// Seconds or a duration from the start, the same with a minus from the end, a share of the
/// whole, or a local time of day.
pub fn parse(
    answer: &str,
    (first_ns, last_ns): (u64, u64),
    clocks: Option<Clocks>,
) -> Result<u64, String> {
    let length = (last_ns - first_ns) as f64;
    let number = |text: &str| {
        text.trim()
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
    };
    let offset_ns = if let Some(percent) = answer.strip_suffix('%') {
        number(percent).map(|percent| length * percent / 100.0)
    } else if answer.contains(':') {
        clocks.and_then(|clocks| until_time_of_day(answer, clocks.realtime.convert(first_ns)))
    } else {
        let duration = || Some(answer.parse::<SignedDuration>().ok()?.as_secs_f64());
        let from_start = |ns: f64| {
            if ns.is_sign_negative() {
                length + ns
            } else {
                ns
            }
        };
        number(answer)
            .or_else(duration)
            .map(|seconds| from_start(seconds * 1e9))
    };
    match offset_ns {
        Some(ns) if (0.0..=length).contains(&ns) => Ok(first_ns + ns as u64),
        Some(_) => Err(format!(
            "{answer} is outside the recording, which lasts {}.",
            crate::text::duration(length as u64)
        )),
        None => Err(format!("\"{answer}\" is not a moment. Try {FORMS}.")),
    }
}

/// From the Unix time `from_ns` until the clock next shows `time`.
fn until_time_of_day(time: &str, from_ns: u64) -> Option<f64> {
    let from = Timestamp::from_nanosecond(from_ns.into())
        .ok()?
        .to_zoned(TimeZone::system());
    let mut then = from
        .with()
        .time(time.parse::<civil::Time>().ok()?)
        .build()
        .ok()?;
    // The second in which the recording starts counts as its start.
    if from.duration_since(&then).as_secs() > 0 {
        then = then.tomorrow().ok()?;
    }
    Some(then.duration_since(&from).as_nanos().max(0) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::SECOND_NS;

    const SPAN: (u64, u64) = (10 * SECOND_NS, 210 * SECOND_NS);

    #[test]
    fn reads_each_form() {
        for (answer, seconds) in [
            ("90", 100),
            ("1m30s", 100),
            ("-5s", 205),
            ("-5", 205),
            ("50%", 110),
        ] {
            assert_eq!(
                parse(answer, SPAN, None),
                Ok(seconds * SECOND_NS),
                "{answer}"
            );
        }
        let clocks = Some(Clocks::default());
        let time = Timestamp::from_second(70)
            .unwrap()
            .to_zoned(TimeZone::system())
            .time();
        assert_eq!(parse(&time.to_string(), SPAN, clocks), Ok(70 * SECOND_NS));
    }

    #[test]
    fn refuses_what_is_no_moment_of_the_recording() {
        assert!(parse("4m", SPAN, None).unwrap_err().contains("lasts 3m20s"));
        assert!(
            parse("nan", SPAN, None)
                .unwrap_err()
                .contains("not a moment")
        );
    }
}
