//! The fault harness finds no damage, and its checker does find it once a safeguard is taken out.

use anyhow::Result;
use drumlin_tests::Engine;
use drumlin_tests::faults::{Campaign, Change, Damage, ITEMS, PARTS, Scope, Strategy, Workload};

#[test]
fn a_short_campaign_does_no_damage() -> Result<()> {
    let campaign = Campaign { faults: 80, seed: 1, engines: Engine::ALL.to_vec(), jobs_an_engine: 1 };

    let figures = campaign.run(|_| ())?;

    assert!(figures.findings.damage.is_empty() && figures.findings.archived > 0, "{figures}");
    Ok(())
}

cases!(a_short_campaign_does_no_damage_by { partitions: (Strategy::Partitions), swap: (Strategy::Swap) });
fn a_short_campaign_does_no_damage_by(strategy: Strategy) -> Result<()> {
    let campaign = Campaign { faults: 12, seed: 1, engines: strategy.engines(), jobs_an_engine: 1 };

    let figures = campaign.run_with(Scope { strategy, lookups: true, ..Scope::default() }, |_| ())?;

    assert!(figures.findings.damage.is_empty() && figures.findings.archived > 0, "{figures}");
    Ok(())
}

on_every_engine!(without_the_digest_changes_are_lost);
fn without_the_digest_changes_are_lost(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    let gate = workload.project.gate("verify.done");
    let run = gate.hold_with("safeguard.digest=skip", workload.project.run())?;

    workload.write(Change::Update((ITEMS, 7)))?;
    workload.write(Change::Insert(vec![((PARTS, 1_000), 8)]))?;
    workload.write(Change::Delete((PARTS, 9)))?;
    gate.open()?;
    run.wait()?.report()?;

    assert_eq!(workload.findings()?.kinds(), [Damage::Lost, Damage::Stale, Damage::Resurrected]);
    Ok(())
}

cases!(only_the_fence_stops_a_delete_whose_segment_is_settled {
    postgres: (Engine::Postgres, "", &[]),
    mysql: (Engine::MySql, "", &[]),
    sqlite: (Engine::Sqlite, "", &[]),
    postgres_without: (Engine::Postgres, "safeguard.fence=skip", &[Damage::Lost, Damage::Unpruned]),
    mysql_without: (Engine::MySql, "safeguard.fence=skip", &[Damage::Lost, Damage::Unpruned]),
    sqlite_without: (Engine::Sqlite, "safeguard.fence=skip", &[Damage::Lost, Damage::Unpruned]),
});
fn only_the_fence_stops_a_delete_whose_segment_is_settled(
    engine: Engine,
    taken_out: &str,
    expected: &[Damage],
) -> Result<()> {
    let workload = Workload::new(engine)?;
    let gate = workload.project.gate("delete.chunk");
    let run = gate.hold_with(taken_out, workload.project.run())?;

    workload.project.gate("discover.done").hold(workload.rival_run()?)?.kill()?;
    workload.lapse_leases()?;
    gate.open()?;
    run.wait()?.report()?;

    assert_eq!(workload.findings()?.kinds(), expected);
    Ok(())
}
