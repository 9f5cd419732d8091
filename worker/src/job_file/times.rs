//! Periods and dates, as people write them.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};

const CHUNK_TIMES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(1);

/// Quoted or not.
pub(super) fn text(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.trim().to_owned(),
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    }
}

pub(super) fn span(written: &str) -> Result<Span, String> {
    let text = written.trim().to_lowercase();
    // Meant as months and taken as minutes, this would select nearly every row.
    if !text.starts_with('p') && text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "m") {
        return Err(format!("`{written}` could be months or minutes; write the word out"));
    }
    let span = text.parse::<Span>().ok().filter(|span| !span.is_negative());
    span.ok_or_else(|| {
        format!("`{written}` is no period; write one such as \"30 days\", \"30d\" or \"18 months\"")
    })
}

pub fn duration(written: &str) -> Result<Duration, String> {
    let duration =
        written.trim().parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration
        .ok_or_else(|| format!("`{written}` is no length of time; write one such as \"10s\" or \"500ms\""))
}

pub fn chunk_time(text: &str) -> Result<Duration, String> {
    let time = Some(duration(text)?).filter(|time| CHUNK_TIMES.contains(time));
    time.ok_or("a chunk's time is from 1ms to 1s".to_owned())
}

/// A date or time without an offset is in `zone`.
pub fn instant(value: &toml::Value, zone: &TimeZone) -> Result<Timestamp, String> {
    let text = text(value);
    let in_zone = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(in_zone).ok_or_else(|| {
        format!("`{text}` is no date; write it year first, as 2025-01-31 or 2025-01-31 18:00:00")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_period_in_many_spellings() {
        for written in ["30d", "30 days", "30 Days", " 30days ", "P30D"] {
            assert_eq!(span(written).unwrap().fieldwise(), Span::new().days(30), "{written}");
        }
        for written in ["6m", "6 M", "1h 6m", "30", "30 days ago", "-1 day", "soon"] {
            assert!(span(written).unwrap_err().contains(written));
        }
    }

    #[test]
    fn one_instant_in_many_spellings() {
        let read = |written: &str| instant(&written.parse().unwrap(), &TimeZone::get("Europe/Oslo").unwrap());
        for written in [
            "2025-01-01",
            "'2025-01-01'",
            "2025-01-01T00:00:00",
            "'2025-01-01 00:00'",
            "2024-12-31T23:00:00Z",
        ] {
            assert_eq!(read(written).unwrap().to_string(), "2024-12-31T23:00:00Z", "{written}");
        }
        assert!(read("'01/02/2025'").is_err() && read("2025").is_err());
    }
}
