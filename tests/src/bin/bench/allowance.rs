//! How much of an API's allowance two jobs on two workers use, through an outage and a `kill -9`.
//! Every figure comes from the API's own log.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use drumlin_tests::fixtures::bank::{Bank, FETCH};
use drumlin_tests::{Call, Engine, Process, Servers, wait_for};

pub const NAME: &str = "backfill-api";

const CALLS_A_MINUTE: usize = 10_000;
const MINUTE: Duration = Duration::from_secs(60);
/// From the first call. The jobs change turns once before the kill.
const OUTAGE_AT: Duration = Duration::from_secs(45);
const OUTAGE: Duration = Duration::from_secs(30);
const KILL_AT: Duration = Duration::from_secs(325);
const END_AT: Duration = Duration::from_secs(345);
const ROWS_A_JOB: u64 = 100_000;

struct Log {
    calls: Vec<Call>,
    began: Instant,
    down: Instant,
    up: Instant,
    killed: Instant,
    ended: Instant,
}

pub fn measure() -> Result<String> {
    let servers = Servers::private(&["temporal"])?;
    let bank = Bank::on(&servers, Engine::Postgres, ROWS_A_JOB, FETCH)?
        .with_api_options(&format!("rate = \"{CALLS_A_MINUTE}/min\""))?;
    let jobs = [bank.project.job.clone(), bank.add_second_job(ROWS_A_JOB)?];
    bank.api.change(|api| (api.limit, api.error_share) = ((CALLS_A_MINUTE, MINUTE), 0.01));
    let start_workers = || (0..2).map(|_| bank.drumlin("worker").spawn()).collect::<Result<Vec<_>>>();

    let workers = start_workers()?;
    for job in &jobs {
        let detach = || bank.drumlin(&format!("run {job} --yes --detach")).output();
        wait_for("a worker to poll", || Ok(detach()?.status.success().then_some(())))?;
    }
    bank.api.wait_for_calls(1)?;
    let began = bank.api.calls()[0].at;
    let at = |time: Duration| {
        sleep(time.saturating_sub(began.elapsed()));
        Instant::now()
    };
    let down = at(OUTAGE_AT);
    bank.api.change(|api| api.is_down = true);
    let up = at(OUTAGE_AT + OUTAGE);
    bank.api.change(|api| api.is_down = false);
    // Both, so that the one which calls is among them.
    at(KILL_AT);
    workers.into_iter().try_for_each(Process::kill)?;
    let (killed, _workers) = (Instant::now(), start_workers()?);
    let ended = at(END_AT);

    let log = Log { calls: bank.api.calls(), began, down, up, killed, ended };
    let mut filled = 0;
    for (job, table) in jobs.iter().zip(["transactions", "refunds"]) {
        let report = bank.drumlin(&format!("cancel {job}")).report()?;
        let right =
            bank.database.count(&format!("{table} WHERE utr_number = concat('UTR-', transaction_id)"))?;
        ensure!(
            right > 0 && right == report.rows && report.stayed.is_empty(),
            "{right} rows are right: {report:?}"
        );
        filled += right;
    }
    Ok(log.table(filled))
}

impl Log {
    fn table(&self, filled: u64) -> String {
        let Self { began, down, up, killed, ended, .. } = *self;
        let (recovered, revived) = (self.at_full_rate_after(up), self.at_full_rate_after(killed));
        let since =
            |time, back: Option<Instant>| back.map_or("never".into(), |back| format!("{:.1?}", back - time));
        let share = |spans: &[(Instant, Instant)]| format!("{:.2}%", 100.0 * self.share(spans));
        let busiest =
            |window| self.calls.iter().map(|call| self.between(call.at, call.at + window).len()).max();
        let answered: HashSet<_> = self
            .between(began, killed)
            .iter()
            .filter(|call| call.status == 200)
            .map(|call| &call.keys)
            .collect();
        let repeated =
            self.between(killed, ended).iter().filter(|call| answered.contains(&call.keys)).count();
        let silences = self
            .between(recovered.unwrap_or(up).min(killed), killed)
            .array_windows()
            .map(|[earlier, later]| later.at - earlier.at);
        let figures = [
            ("Rows filled", filled.to_string()),
            ("Allowance used while up, until the kill", share(&[(began, down), (up, killed)])),
            (
                "The same, less the recovery from the outage",
                share(&[(began, down), (recovered.unwrap_or(up).min(killed), killed)]),
            ),
            ("Allowance used while up, the kill included", share(&[(began, down), (up, ended)])),
            ("429s", self.calls.iter().filter(|call| call.status == 429).count().to_string()),
            ("Most calls in a minute", busiest(MINUTE).unwrap_or_default().to_string()),
            ("Most calls in a second", busiest(Duration::from_secs(1)).unwrap_or_default().to_string()),
            ("Longest silence, as turns change", format!("{:.2?}", silences.max().unwrap_or_default())),
            ("Calls during the outage", self.between(down, up).len().to_string()),
            ("Back at full rate after the outage", since(up, recovered)),
            ("Back at full rate after the kill", since(killed, revived)),
            (
                "Calls repeated after the kill",
                format!("{repeated} ({:.2} s worth)", repeated as f64 / allowance(MINUTE / 60)),
            ),
        ];
        let lines = figures.map(|(name, figure)| format!("| {name} | {figure} |\n"));
        format!("| {NAME} | |\n|---|--:|\n{}", lines.concat())
    }

    fn between(&self, from: Instant, until: Instant) -> &[Call] {
        let place = |time| self.calls.partition_point(|call| call.at < time);
        &self.calls[place(from)..place(until)]
    }

    /// A call that the API fails at random has used its part of the allowance too.
    fn share(&self, spans: &[(Instant, Instant)]) -> f64 {
        let calls = spans.iter().flat_map(|(from, until)| self.between(*from, *until));
        let time = spans.iter().map(|(from, until)| *until - *from).sum();
        calls.filter(|call| call.status != 429).count() as f64 / allowance(time)
    }

    /// The first call that begins five seconds at 99%.
    fn at_full_rate_after(&self, time: Instant) -> Option<Instant> {
        let mut starts = self.between(time, self.ended).iter().map(|call| call.at);
        starts.find(|at| self.share(&[(*at, *at + Duration::from_secs(5))]) >= 0.99)
    }
}

fn allowance(time: Duration) -> f64 {
    CALLS_A_MINUTE as f64 * time.div_duration_f64(MINUTE)
}
