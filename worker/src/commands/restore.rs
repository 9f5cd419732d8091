use anyhow::Result;
use drumlin_activities::Job;
use drumlin_proto::{Action, FaultKind, Scope};
use jiff::tz::TimeZone;

use super::run;
use crate::cli::Exit;
use crate::job_file::times;
use crate::show::Output;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["all", "key", "from", "until"]))]
pub struct Which {
    /// Everything in the job's archive
    #[arg(long, conflicts_with_all = ["key", "from", "until"])]
    all: bool,
    /// The family of one root: one value for each column of its key
    #[arg(long, num_args = 1.., allow_negative_numbers = true, value_name = "VALUE", conflicts_with_all = ["from", "until"])]
    key: Vec<String>,
    /// The families of roots whose age is this time or later
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The families of roots whose age is before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Copy into another database, and create the tables that it lacks
    #[arg(long, value_name = "CONNECTION")]
    into: Option<String>,
}

pub async fn restore(job: &Job, which: Which, options: run::Options, output: Output) -> Result<Exit> {
    if which.into.is_some() && job.is_on_dynamodb() {
        return Err(FaultKind::Usage
            .because("--into is for SQL; DynamoDB's items go back to the job's table")
            .into());
    }
    if which.into.is_some() && job.is_fleet() {
        return Err(job.source.needs_a_shard().into());
    }
    let zone = job.age.as_ref().map_or(TimeZone::UTC, |age| age.zone.clone());
    let instant =
        |text: String| times::instant(&text.into(), &zone).map_err(|cause| FaultKind::Usage.because(cause));
    let (from, until) = (which.from.map(instant).transpose()?, which.until.map(instant).transpose()?);
    if from.zip(until).is_some_and(|(from, until)| from >= until) {
        return Err(FaultKind::Usage
            .because("--from must be before --until, which is itself left out")
            .into());
    }
    let [from, until] = [from, until].map(|time| time.map(|time| time.to_string()).unwrap_or_default());
    let into_address =
        which.into.as_ref().map(|name| job.address_to_copy_into(name)).transpose()?.unwrap_or_default();
    let scope = Scope { key: which.key, from, until, into: which.into.unwrap_or_default(), into_address };
    run::run(
        job,
        Action::Restore,
        run::Options { scope: Some(scope).filter(|scope| *scope != Scope::default()), ..options },
        output,
    )
    .await
}
