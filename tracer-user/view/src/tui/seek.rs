//! Reads the moment that a user asks a replay to go to.

use hsatop_event::{Clocks, SECOND_NS, WallClock};
use hsatop_store::moment::Moment;

pub const FORMS: &str = "90, 1h30m, -5s, 50% or 03:14:15";

/// A time as `--from` takes it, or a share of the whole.
pub fn parse(
    answer: &str,
    (first_ns, last_ns): (u64, u64),
    clocks: Option<Clocks>,
) -> Result<u64, String> {
    let clock = WallClock(clocks.map(|clocks| clocks.realtime.convert(0) as i64));
    let (start, end) = (clock.at(first_ns), clock.at(last_ns));
    let wall_ns = match answer.strip_suffix('%') {
        Some(percent) => {
            let percent = percent
                .trim()
                .parse::<f64>()
                .ok()
                .filter(|it| it.is_finite());
            percent.map(|it| start.saturating_add(((end - start) as f64 * it / 100.0) as i128))
        }
        None => {
            let moment = answer.parse::<Moment>().ok();
            moment.and_then(|moment| moment.on_wall_clock(start, end, &[clock]).ok())
        }
    };
    // The second in which the recording starts counts as its start.
    let within = start - i128::from(SECOND_NS)..=end;
    match wall_ns {
        Some(ns) if within.contains(&ns) => Ok(clock.boottime_ns(ns).max(first_ns)),
        Some(_) => Err(format!(
            "{answer} is outside the recording, which lasts {}.",
            hsatop_event::text::duration(last_ns - first_ns)
        )),
        None => Err(format!("\"{answer}\" is not a moment. Try {FORMS}.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let time = jiff::Timestamp::from_second(70)
            .unwrap()
            .to_zoned(jiff::tz::TimeZone::system())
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
