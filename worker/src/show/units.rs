//! Sizes, times, counts and money, as people read them.

use std::time::Duration;

use bytesize::ByteSize;
use indicatif::{HumanCount, HumanDuration};

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

pub(super) fn duration(seconds: f64) -> String {
    HumanDuration(Duration::from_secs_f64(seconds)).to_string()
}

pub(super) fn dollars(amount: f64) -> String {
    match amount {
        0.0 => "$0".to_owned(),
        ..0.01 => "<$0.01".to_owned(),
        ..10.0 => format!("${amount:.2}"),
        _ => format!("${}", count(amount)),
    }
}

pub(super) fn count(number: f64) -> HumanCount {
    HumanCount(number.round() as u64)
}

pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}
