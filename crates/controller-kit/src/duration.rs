//! Durations as Go writes them, such as `30s` or `2m17s`.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;
const UNITS: &[(&str, u128)] = &[
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];

/// Text that is no duration, or not one that is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It does not have the form.
    #[error("expected a duration such as 30s or 2m17s (units: ns, us, ms, s, m, h)")]
    Malformed,
    /// It is past Go's limit.
    #[error("a duration can be at most 292 years")]
    TooLong,
    /// It is zero where that has no meaning.
    #[error("the duration must be more than zero")]
    Zero,
}

/// Reads a duration that may be zero. Use it as a clap `value_parser`.
pub fn parse(text: &str) -> Result<Duration, Error> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c)).ok_or(Error::Malformed)?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or(Error::Malformed)?;
        nanos += scaled(number, *scale)?;
        let total = i64::try_from(nanos).map_err(|_| Error::TooLong)?;
        if tail.is_empty() {
            return Ok(Duration::from_nanos(total.unsigned_abs()));
        }
        rest = tail;
    }
}

/// Reads a duration that must not be zero. Use it as a clap `value_parser`.
pub fn positive(text: &str) -> Result<Duration, Error> {
    Some(parse(text)?).filter(|duration| !duration.is_zero()).ok_or(Error::Zero)
}

fn scaled(number: &str, scale: u128) -> Result<u128, Error> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return Err(Error::Malformed);
    }
    let digits = |text: &str| match text {
        "" => Ok(0),
        text => text.parse::<u64>().map(u128::from).map_err(|_| Error::TooLong),
    };
    let fraction = &fraction[..fraction.len().min(18)];
    Ok(digits(whole)? * scale + digits(fraction)? * scale / 10u128.pow(fraction.len() as u32))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("2m17s", 137_000),
            ("1.5h", 5_400_000),
            (".5s", 500),
            ("1.s", 1000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1d", "1 s", "1..2s", ".s", "1s2", "1S"] {
            assert_eq!(parse(text), Err(Error::Malformed), "{text}");
        }
        assert_eq!(parse("99999999999999999999999h"), Err(Error::TooLong));
        assert_eq!(positive("0s"), Err(Error::Zero));
    }

    proptest! {
        #[test]
        fn parts_add_up(h in 0u64..100_000, m in 0u64..999, ms in 0u64..99_999) {
            let expected = Duration::from_millis((h * 60 + m) * 60_000 + ms);
            prop_assert_eq!(parse(&format!("{h}h{m}m{}.{:03}s", ms / 1000, ms % 1000)), Ok(expected));
        }

        #[test]
        fn any_text_is_refused_or_within_the_limit(text in "[0-9.+hmsnuµ -]{0,40}") {
            prop_assert!(parse(&text).map_or(true, |d| d.as_nanos() <= i64::MAX as u128));
        }
    }
}
