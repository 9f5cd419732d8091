//! Named places where a test can inject a fault. Without the `failpoints` feature they are nothing.
//!
//! `DRUMLIN_FAILPOINTS` holds `name=action;name=action`. An action is `sleep(ms)`, `error`, `abort`,
//! `stop` (SIGSTOP), `wait(path)` or `skip`, after an optional `N*` (the first N hits) or `P%`,
//! or `N+` before those (not the first N hits). Bytes on their way can also `corrupt` or `truncate`.

#[cfg(feature = "failpoints")]
pub use enabled::{hit, skips, spoil};

#[cfg(not(feature = "failpoints"))]
pub async fn hit(_name: &str) -> anyhow::Result<()> {
    Ok(())
}

/// Whether a test has taken the named safeguard out, to show that its checker notices.
#[cfg(not(feature = "failpoints"))]
pub fn skips(_safeguard: &str) -> bool {
    false
}

#[cfg(not(feature = "failpoints"))]
pub fn spoil(_name: &str, contents: std::fs::File) -> anyhow::Result<std::fs::File> {
    Ok(contents)
}

#[cfg(feature = "failpoints")]
mod enabled {
    use std::collections::HashMap;
    use std::fs::File;
    use std::io::{Read, Seek, Write};
    use std::sync::{LazyLock, Mutex};
    use std::time::Duration;

    use drumlin_proto::FaultKind;
    use nix::sys::signal::{Signal, raise};

    struct Point {
        passes_left: u64,
        hits_left: u64,
        percent: f64,
        action: String,
    }

    static POINTS: LazyLock<Mutex<(HashMap<String, Point>, fastrand::Rng)>> = LazyLock::new(|| {
        let setting = std::env::var("DRUMLIN_FAILPOINTS").unwrap_or_default();
        let points = setting.split(';').filter_map(|point| point.split_once('='));
        let seed = std::env::var("DRUMLIN_FAILPOINT_SEED").ok().and_then(|seed| seed.parse().ok());
        let rng = seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Mutex::new((points.map(|(name, action)| (name.trim().to_owned(), parse(action))).collect(), rng))
    });

    fn parse(text: &str) -> Point {
        fn prefix<T: std::str::FromStr>(text: &str, mark: char, default: T) -> (T, &str) {
            let parsed = text.split_once(mark).and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
            parsed.unwrap_or((default, text))
        }
        let (passes_left, text) = prefix(text, '+', 0);
        let (hits_left, text) = prefix(text, '*', u64::MAX);
        let (percent, action) = prefix(text, '%', 100.0);
        Point { passes_left, hits_left, percent, action: action.to_owned() }
    }

    fn fire(name: &str) -> Option<String> {
        let (points, rng) = &mut *POINTS.lock().expect("no panic under this lock");
        let point = points.get_mut(name)?;
        if let Some(left) = point.passes_left.checked_sub(1) {
            point.passes_left = left;
            return None;
        }
        let point = Some(point).filter(|point| point.hits_left > 0 && rng.f64() * 100.0 < point.percent)?;
        point.hits_left -= 1;
        Some(point.action.clone())
    }

    pub fn skips(safeguard: &str) -> bool {
        fire(safeguard).is_some_and(|action| action == "skip")
    }

    /// Says in one write that a failpoint fired, so that no log line can break into it.
    fn announce(name: &str, verb: &str) {
        std::io::stderr().write_all(format!("failpoint {name}: {verb}\n").as_bytes()).ok();
    }

    pub fn spoil(name: &str, mut contents: File) -> anyhow::Result<File> {
        let Some(action) = fire(name) else { return Ok(contents) };
        announce(name, &action);
        let mut bytes = Vec::new();
        contents.rewind()?;
        contents.read_to_end(&mut bytes)?;
        let middle = bytes.len() / 2;
        match action.as_str() {
            "corrupt" => bytes[middle] ^= 1,
            "truncate" => bytes.truncate(middle),
            _ => anyhow::bail!("failpoint {name} has no action `{action}`"),
        }
        let mut spoiled = tempfile::tempfile()?;
        spoiled.write_all(&bytes)?;
        Ok(spoiled)
    }

    pub async fn hit(name: &str) -> anyhow::Result<()> {
        let Some(action) = fire(name) else { return Ok(()) };
        let (verb, argument) = action.trim_end_matches(')').split_once('(').unwrap_or((&action, ""));
        announce(name, verb);
        match verb {
            "sleep" => tokio::time::sleep(Duration::from_millis(argument.parse()?)).await,
            "error" => return Err(FaultKind::Transient.because(format!("failpoint {name}")).into()),
            "abort" => raise(Signal::SIGKILL)?,
            "stop" => raise(Signal::SIGSTOP)?,
            "wait" => {
                std::fs::write(format!("{argument}.reached"), "")?;
                while !std::fs::exists(argument)? {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
            _ => anyhow::bail!("failpoint {name} has no action `{verb}`"),
        }
        Ok(())
    }
}
