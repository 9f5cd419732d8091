//! End-to-end tests, in one binary so that they link once.

/// Makes a module with one test for each named list of arguments to the function of the same name.
macro_rules! cases {
    ($test:ident { $($case:ident: ($($argument:expr),*)),+ $(,)? }) => {
        mod $test {
            use super::*;
            $(#[test]
            fn $case() -> anyhow::Result<()> {
                $test($($argument),*)
            })+
        }
    };
}

macro_rules! on_every_engine {
    ($test:ident) => {
        cases!($test { postgres: (Engine::Postgres), mysql: (Engine::MySql), sqlite: (Engine::Sqlite) });
    };
}

macro_rules! on_both_servers {
    ($test:ident) => {
        cases!($test { postgres: (Engine::Postgres), mysql: (Engine::MySql) });
    };
}

mod archive;
mod backfill_api;
mod backfill_crashes;
mod backfill_fetch;
mod backfill_rejects;
mod backfill_set;
mod bundles;
mod catalog;
mod checker;
mod control;
mod crashes;
mod destinations;
mod dynamo_archive;
mod dynamo_plan;
mod dynamo_purge;
mod dynamo_swap;
mod embedded;
mod errors;
mod fleets;
mod gates;
mod grants;
mod harness;
mod histories;
mod hosting;
mod identity;
mod init;
mod job_files;
mod live_writes;
mod look_up;
mod old_archives;
mod operating;
mod options;
mod outages;
mod pacing;
mod partitions;
mod purge;
mod readme;
mod restore;
mod schedules;
mod stale_attempts;
mod swap;
mod tls;
mod walk;
mod workers;
