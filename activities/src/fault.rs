//! The one place that sorts errors: try again, wait for a person, or fail.

use drumlin_proto::{Fault, FaultKind};
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

pub const DUPLICATE: &str = "a live row has the same unique key";
pub const MISSING_PARENT: &str = "a foreign key does not allow it";

/// Errors that a step expects and deals with itself.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    #[error("another session holds a lock that the job needs")]
    Locked,
    #[error("{0}")]
    Conflict(String),
    #[error("the rows do not fit in one chunk")]
    Overflow,
    #[error("the segment has been closed, or taken over by a later attempt")]
    Fenced,
    #[error("rows have changed since the copy")]
    RowsChanged,
    #[error("the tables changed shape since the copy")]
    CatalogChanged,
}

pub fn setback(error: &anyhow::Error) -> Option<&Setback> {
    error.downcast_ref()
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    classify(error).kind() == FaultKind::Damaged
}

/// What an error means for the run. Anything unforeseen waits for a person.
pub fn classify(error: &anyhow::Error) -> Fault {
    let kind = match (error.downcast_ref::<Fault>(), setback(error)) {
        (Some(fault), _) => fault.kind(),
        (_, Some(Setback::Conflict(_))) => FaultKind::Blocked,
        (_, Some(_)) => FaultKind::Transient,
        _ => error.downcast_ref().map_or(FaultKind::Blocked, io_kind),
    };
    kind.because(format!("{error:#}"))
}

fn io_kind(error: &std::io::Error) -> FaultKind {
    use std::io::ErrorKind::{InvalidData, NotADirectory, PermissionDenied};
    match error.kind() {
        PermissionDenied | NotADirectory | InvalidData => FaultKind::Blocked,
        _ => FaultKind::Transient,
    }
}

pub fn from_store(status: Option<u16>, code: Option<&str>, detail: &str) -> Fault {
    let answer = format!("the store answered {} {}", status.unwrap_or_default(), code.unwrap_or_default());
    match (status, code) {
        (None, _) if detail.contains("credentials") => FaultKind::Transient.because(
            "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
        ),
        (None, _) => FaultKind::Transient
            .because(format!("cannot reach the store ({detail}); check that it is up, and AWS_ENDPOINT_URL")),
        (_, Some("NoSuchBucket")) => {
            FaultKind::Blocked.because("the bucket does not exist; create it, or correct its name")
        }
        (_, Some("InvalidObjectState")) => FaultKind::Blocked.because(
            "a lifecycle rule has moved an object to a class that cannot be read; restore it in S3 first",
        ),
        (_, Some(code))
            if code == "InvalidStorageClass"
                || code == "NotImplemented"
                || code.to_uppercase().starts_with("KMS") =>
        {
            FaultKind::Blocked.because(format!("{answer}; check the job's `kms_key` and `storage_class`"))
        }
        (Some(200 | 408 | 409 | 429 | 499 | 500 | 502..), _)
        | (
            _,
            Some("RequestTimeout" | "IncompleteBody" | "ExpiredToken" | "XMinioAdminBucketQuotaExceeded"),
        ) => FaultKind::Transient.because(answer),
        (Some(401 | 403), _) => FaultKind::Blocked.because(format!(
            "{answer}; check the AWS credentials, and that they allow s3:ListBucket, s3:GetObject, \
             s3:PutObject and s3:DeleteObject"
        )),
        _ => FaultKind::Blocked.because(format!("{answer}; check the bucket's name and AWS_REGION")),
    }
}

pub fn from_sqlx(error: sqlx::Error) -> anyhow::Error {
    match error {
        sqlx::Error::Database(error) => from_database(&*error),
        sqlx::Error::Io(error) => {
            let advice = "check that it is up, and the connection's host, port and TLS settings";
            io_kind(&error).because(format!("cannot reach the database ({error}); {advice}")).into()
        }
        sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => {
            FaultKind::Transient.because("the connection to the database broke").into()
        }
        sqlx::Error::Tls(error) => FaultKind::Blocked
            .because(format!("TLS failed ({error}); check the connection's TLS settings"))
            .into(),
        sqlx::Error::Configuration(error) => {
            FaultKind::Usage.because(format!("the URL is wrong: {error}")).into()
        }
        sqlx::Error::InvalidArgument(message) => FaultKind::Blocked.because(message).into(),
        // A decoding error may quote the value.
        _ => FaultKind::Blocked.because("the database sent something that Drumlin cannot decode").into(),
    }
}

enum Class {
    Lock,
    Outage,
    Login,
    NoDatabase,
    Grant,
    Statement,
    Duplicate,
    MissingParent,
    BadValue,
    TooLong,
    Other,
}

/// Servers quote rows in some messages, so only the classes that never do are passed on.
fn from_database(error: &dyn DatabaseError) -> anyhow::Error {
    let state = error.code().unwrap_or_default();
    let (class, code) = if let Some(mysql) = error.try_downcast_ref::<MySqlDatabaseError>() {
        (mysql_class(mysql.number(), &state), mysql.number().to_string())
    } else if error.try_downcast_ref::<PgDatabaseError>().is_some() {
        (postgres_class(&state), state.to_string())
    } else {
        (sqlite_class(state.parse().unwrap_or_default()), state.to_string())
    };
    let message = error.message().trim_end_matches('.');
    let fault = match class {
        Class::Lock => return Setback::Locked.into(),
        Class::Duplicate => return Setback::Conflict(DUPLICATE.into()).into(),
        Class::MissingParent => return Setback::Conflict(MISSING_PARENT.into()).into(),
        Class::BadValue if message.starts_with("no partition of relation") => {
            return Setback::Conflict("the table has no partition for it; create one".into()).into();
        }
        Class::BadValue => {
            return Setback::Conflict(format!("the database refuses a value (error {code})")).into();
        }
        Class::TooLong => {
            return Setback::Conflict("a row is over the server's max_allowed_packet".into()).into();
        }
        Class::Outage => FaultKind::Transient.because(message),
        Class::Login => FaultKind::Blocked
            .because(format!("{message}; check the connection's user, password and TLS settings")),
        Class::NoDatabase => {
            FaultKind::Blocked.because(format!("{message}; check the database in the connection's URL"))
        }
        Class::Grant => FaultKind::Blocked.because(format!("{message}; grant it to the connection's user")),
        Class::Statement => FaultKind::Usage.because(message),
        Class::Other => FaultKind::Blocked
            .because(format!("the database answered with error {code}; its log has the text")),
    };
    fault.into()
}

fn postgres_class(state: &str) -> Class {
    match (state, state.get(..2).unwrap_or_default()) {
        ("55P03" | "40P01", _) => Class::Lock,
        ("42501", _) => Class::Grant,
        ("23505", _) => Class::Duplicate,
        ("23503", _) => Class::MissingParent,
        (_, "08" | "25" | "40" | "53" | "57" | "58") => Class::Outage,
        (_, "28") => Class::Login,
        (_, "3D") => Class::NoDatabase,
        (_, "42" | "0A" | "3F" | "55") => Class::Statement,
        (_, "22" | "23" | "P0") => Class::BadValue,
        _ => Class::Other,
    }
}

fn mysql_class(number: u16, state: &str) -> Class {
    match (number, state.get(..2).unwrap_or_default()) {
        (1205 | 1213 | 3572, _) => Class::Lock,
        (1045 | 1130 | 1698 | 1862 | 3118 | 3159, _) => Class::Login,
        (1046 | 1049, _) => Class::NoDatabase,
        (1044 | 1142 | 1143 | 1227 | 1370, _) => Class::Grant,
        (1062 | 1586, _) => Class::Duplicate,
        (1216 | 1217 | 1451 | 1452, _) => Class::MissingParent,
        (1153 | 1301, _) => Class::TooLong,
        (1265 | 1364 | 1366 | 1525 | 1644 | 3819, _) | (_, "22" | "23") => Class::BadValue,
        // Out of room, read-only, shutting down, interrupted, timed out, or a table that was just rebuilt.
        (
            1021 | 1114 | 1180 | 1203 | 1226 | 1290 | 1412 | 1836 | 1927 | 3024 | 3032 | 3100 | 3101 | 4031,
            _,
        )
        | (_, "08" | "25" | "40" | "70") => Class::Outage,
        (1093 | 1111 | 1267 | 1271, _) | (_, "42" | "21") => Class::Statement,
        _ => Class::Other,
    }
}

fn sqlite_class(code: u32) -> Class {
    match (code, code & 0xff) {
        (1555 | 2067 | 2579, _) => Class::Duplicate,
        (_, 5 | 6) => Class::Lock,
        (_, 7 | 9 | 10 | 13 | 15) => Class::Outage,
        (_, 8 | 14 | 26) => Class::NoDatabase,
        (_, 18..=20) => Class::BadValue,
        (_, 1) => Class::Statement,
        _ => Class::Other,
    }
}

/// "; did you mean `x`?", or nothing if no candidate is close.
pub fn nearest<S: AsRef<str>>(wrong: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let likeness = |name: &S| strsim::jaro_winkler(&wrong.to_lowercase(), &name.as_ref().to_lowercase());
    let best = candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let close = best.filter(|name| likeness(name) > 0.7);
    close.map(|name| format!("; did you mean `{}`?", name.as_ref())).unwrap_or_default()
}
