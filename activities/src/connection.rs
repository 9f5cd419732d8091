//! A named address from the job file.

use std::path::PathBuf;

use anyhow::Result;
use drumlin_proto::{Fault, FaultKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::fleet::Place;
use crate::pacing::Limits;

/// Holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Connection {
    pub name: String,
    /// A URL or a folder, in which `${NAME}` is still to be read from the environment.
    pub template: String,
    /// Relative paths start here.
    pub base: PathBuf,
    /// The ledger's table, if it is not `drumlin_ledger` in the default schema.
    pub ledger: Option<String>,
    pub limits: Limits,
    /// An archive reads from the first of its replicas.
    pub copies_from_replica: bool,
    pub place: Option<Place>,
}

impl Connection {
    pub(crate) fn expand(&self) -> Result<String> {
        let mut expanded = String::new();
        let mut rest = self.template.as_str();
        while let Some((before, after)) = rest.split_once("${") {
            let (variable, after) =
                after.split_once('}').ok_or_else(|| self.wrong("has a `${` without its `}`"))?;
            let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
            let value = value
                .ok_or_else(|| self.wrong(&format!("needs the environment variable {variable}; set it")))?;
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok((expanded + rest).trim().to_owned())
    }

    pub(crate) fn replica(&self, template: &str) -> Self {
        Self { template: template.to_owned(), ..self.clone() }
    }

    pub(crate) fn wrong(&self, how: &str) -> Fault {
        FaultKind::Usage.because(format!("connection `{}` {how}", self.name))
    }
}

const ESCAPED_IN_LOGIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'%');

/// Parses a server's URL whose password may hold `@`, `#`, `/` or `?` unescaped.
pub(crate) fn server_url(text: &str) -> Option<Url> {
    Url::parse(&with_escaped_login(text)).ok().filter(|_| text.contains("://"))
}

pub(crate) fn with_escaped_login(text: &str) -> String {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let is_in_a_query = |login: &str| {
        let query = login.split_once('/').and_then(|(_, path)| path.split_once('?'));
        query.is_some_and(|(_, query)| query.contains('=')) && Url::parse(text).is_ok()
    };
    let Some((login, address)) = rest.rsplit_once('@').filter(|(login, _)| !is_in_a_query(login)) else {
        return text.to_owned();
    };
    let login: Vec<_> =
        login.splitn(2, ':').map(|part| utf8_percent_encode(part, ESCAPED_IN_LOGIN).to_string()).collect();
    format!("{scheme}://{}@{address}", login.join(":"))
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;

    use super::*;

    #[test]
    fn passwords_need_no_escaping() {
        for (typed, meant) in
            [("p@ss", "p@ss"), ("a#b", "a#b"), ("1/2?c:d", "1/2?c:d"), ("p%40ss", "p@ss"), ("9%", "9%")]
        {
            let url = server_url(&format!("postgres://me:{typed}@db:5433/shop?sslmode=require")).unwrap();
            assert_eq!(percent_decode_str(url.password().unwrap()).decode_utf8().unwrap(), meant);
            assert_eq!((url.host_str(), url.port(), url.path()), (Some("db"), Some(5433), "/shop"));
        }
    }

    #[test]
    fn an_at_sign_in_the_query_is_no_login() {
        let url = server_url("postgres://me:secret@db/shop?application_name=a@b").unwrap();
        assert_eq!((url.host_str(), url.password()), (Some("db"), Some("secret")));
    }
}
