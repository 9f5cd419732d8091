//! What is wrong with a job file. It gives the line but never quotes it, since it may hold a password.

use std::ops::Range;

use drumlin_activities::nearest;
use toml::Spanned;

pub(super) struct Mistake {
    pub place: Range<usize>,
    pub message: String,
}

impl Mistake {
    pub fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { place: value.span(), message: message.into() }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        // Serde lists every known name between backticks, after the wrong one.
        let message = error.message().trim();
        let mut names = message.split('`').skip(1).step_by(2);
        let message = match names.next() {
            Some(wrong) if message.starts_with("unknown field") => match nearest(wrong, names) {
                advice if advice.is_empty() => message.replacen("field", "key", 1),
                advice => format!("unknown key `{wrong}`{advice}"),
            },
            _ if message.starts_with("invalid type: string") => {
                format!(
                    "this cannot be a string{}",
                    message.rfind(", expected").map_or("", |at| &message[at..])
                )
            }
            _ => message.replacen("missing field", "missing key", 1),
        };
        Self { place: error.span().unwrap_or_default(), message }
    }
}

/// Parses a key that may be missing, and blames a mistake on its line.
pub(super) fn read<T>(
    written: &Option<Spanned<String>>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Mistake> {
    let parse =
        |written: &Spanned<String>| parse(written.get_ref().trim()).map_err(|why| Mistake::at(written, why));
    written.as_ref().map(parse).transpose()
}
