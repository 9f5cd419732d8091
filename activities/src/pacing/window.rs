//! The hours of each day in which a job may work.

use std::fmt;

use anyhow::Result;
use drumlin_proto::Opening;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

#[derive(Clone)]
pub struct DailyWindow {
    pub opens: Time,
    /// On the next day, if it is not later than `opens`.
    pub closes: Time,
    pub zone: TimeZone,
}

impl DailyWindow {
    /// The window that is open, or else the next.
    pub fn opening(&self, now: Timestamp) -> Result<Opening> {
        let mut day = self.zone.to_datetime(now).date().yesterday()?;
        loop {
            let last_day = day + i32::from(self.closes <= self.opens).days();
            let opens = self.zone.to_timestamp(day.to_datetime(self.opens))?;
            let closes = self.zone.to_timestamp(last_day.to_datetime(self.closes))?;
            if closes > now.max(opens) {
                let seconds_to = |time: Timestamp| time.duration_since(now).as_secs_f64().ceil() as u64;
                return Ok(Opening {
                    opens_in_seconds: seconds_to(opens),
                    closes_in_seconds: seconds_to(closes),
                    description: self.to_string(),
                });
            }
            day = day.tomorrow()?;
        }
    }
}

impl fmt::Display for DailyWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (opens, closes) = (self.opens.strftime("%H:%M"), self.closes.strftime("%H:%M"));
        write!(f, "{opens} to {closes} {}", self.zone.iana_name().unwrap_or("UTC"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours(opens: &str, closes: &str, now: &str) -> (u64, u64) {
        let (opens, closes) = (opens.parse().unwrap(), closes.parse().unwrap());
        let window = DailyWindow { opens, closes, zone: TimeZone::get("Europe/Oslo").unwrap() };
        let opening = window.opening(now.parse().unwrap()).unwrap();
        (opening.opens_in_seconds / 3600, opening.closes_in_seconds / 3600)
    }

    #[test]
    fn a_window_may_span_midnight() {
        assert_eq!(hours("22:00", "04:00", "2025-01-10T01:00+01:00"), (0, 3));
        assert_eq!(hours("22:00", "04:00", "2025-01-10T04:00+01:00"), (18, 24));
        assert_eq!(hours("22:00", "04:00", "2025-01-10T23:00+01:00"), (0, 5));
    }

    #[test]
    fn it_follows_the_clock_when_that_is_put_forward() {
        assert_eq!(hours("01:00", "05:00", "2025-03-30T00:00+01:00"), (1, 4));
        assert_eq!(hours("02:00", "03:00", "2025-03-30T00:00+01:00"), (25, 26));
    }
}
