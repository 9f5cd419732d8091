//! When the next call may go: evenly spaced at the API's rate, slower after a 429, one at a time in an outage.

use std::time::{Duration, Instant};

use drumlin_proto::Courtesy;

use super::Rate;

/// Calls reach the API less evenly than they leave, so they leave this much slower than its rate.
const MARGIN: f64 = 0.003;
/// A late timer is made up for by at most half of the margin, and never by more than this.
const MOST_CATCH_UP: Duration = Duration::from_millis(25);
const MOST_IN_FLIGHT: f64 = 2_000.0;

const FAILURES_OF_AN_OUTAGE: u32 = 10;
const FIRST_PROBE_AFTER: Duration = Duration::from_millis(250);
/// Each wait is about a tenth of the outage so far, which is all that is lost when it ends.
const PROBE_BACKOFF: f64 = 1.1;
const LONGEST_BETWEEN_PROBES: Duration = Duration::from_secs(15);

const PAUSE_AFTER_429: Duration = Duration::from_secs(1);
const SPEED_AFTER_429: f64 = 0.8;
const LEAST_SPEED: f64 = 0.01;
/// The share of its rate that the API gets back each second.
const RECOVERY: f64 = 0.01;

pub struct Throttle {
    interval: Duration,
    catch_up: Duration,
    next_call: Instant,
    /// The share of the rate in use.
    speed: f64,
    slowed_at: Instant,
    latency: Duration,
    failures_in_a_row: u32,
    /// `Some` during an outage.
    failed_probes: Option<u32>,
}

impl Throttle {
    /// Without word from the last caller, its last call may have just gone.
    pub fn new(rate: Rate, courtesy: Option<Courtesy>) -> Self {
        let (interval, now) = (rate.period.mul_f64(1.0 + MARGIN) / rate.calls, Instant::now());
        Self {
            interval,
            catch_up: rate.period.mul_f64(MARGIN / 2.0).min(MOST_CATCH_UP),
            next_call: now + courtesy.map_or(interval, |courtesy| Duration::from_millis(courtesy.wait_ms)),
            speed: courtesy.map_or(1.0, |courtesy| (1.0 - courtesy.slowdown).clamp(LEAST_SPEED, 1.0)),
            slowed_at: now,
            latency: Duration::from_millis(250),
            failures_in_a_row: 0,
            failed_probes: courtesy.map(|courtesy| courtesy.failed_probes).filter(|probes| *probes > 0),
        }
    }

    pub fn courtesy(&self) -> Courtesy {
        let wait = self.next_call.saturating_duration_since(Instant::now());
        Courtesy {
            wait_ms: wait.as_micros().div_ceil(1000) as u64,
            slowdown: 1.0 - self.speed,
            failed_probes: self.failed_probes.unwrap_or(0),
        }
    }

    pub fn failed_probes(&self) -> Option<u32> {
        self.failed_probes
    }

    pub fn latency(&self) -> Duration {
        self.latency
    }

    /// When the next call may go. `None` until one of those in flight has ended.
    pub fn next_call(&self, in_flight: usize) -> Option<Instant> {
        // Rate times latency keeps the rate up; the rest is room for slow calls.
        let enough = (4.0 * self.latency.div_duration_f64(self.interval) + 8.0).min(MOST_IN_FLIGHT);
        (in_flight < if self.failed_probes.is_some() { 1 } else { enough as usize }).then_some(self.next_call)
    }

    pub fn called(&mut self, now: Instant) {
        let interval = self.interval.div_f64(self.speed);
        self.next_call = self.next_call.max(now - self.catch_up) + interval;
        self.speed = (self.speed + RECOVERY * interval.as_secs_f64().min(1.0)).min(1.0);
    }

    /// The API gave an answer, even if that was a refusal.
    pub fn answered(&mut self, took: Duration) {
        self.latency = self.latency.mul_f64(0.9) + took.mul_f64(0.1);
        self.failures_in_a_row = 0;
        self.failed_probes = None;
    }

    /// `suspect` is for a failure that leaves no other call to tell whether the API is up.
    pub fn failed(&mut self, was_probe: bool, suspect: bool, retry_after: Option<Duration>) {
        self.failures_in_a_row += 1;
        let probes = match self.failed_probes {
            Some(probes) if was_probe => Some(probes + 1),
            None if suspect || self.failures_in_a_row >= FAILURES_OF_AN_OUTAGE => Some(0),
            _ => None,
        };
        if let Some(probes) = probes {
            self.failed_probes = Some(probes);
            self.hold(
                FIRST_PROBE_AFTER
                    .mul_f64(PROBE_BACKOFF.powi(probes.min(100) as i32))
                    .min(LONGEST_BETWEEN_PROBES),
            );
        }
        self.hold(retry_after.unwrap_or_default());
    }

    /// Calls that were in flight together count as one warning.
    pub fn too_fast(&mut self, called_at: Instant, retry_after: Option<Duration>) {
        if called_at >= self.slowed_at {
            (self.speed, self.slowed_at) = ((self.speed * SPEED_AFTER_429).max(LEAST_SPEED), Instant::now());
        }
        self.hold(retry_after.unwrap_or(PAUSE_AFTER_429));
    }

    pub fn hold(&mut self, time: Duration) {
        if !time.is_zero() {
            self.next_call = self.next_call.max(Instant::now() + time);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_timers_never_put_a_period_over_its_rate() {
        let rate = Rate { calls: 10_000, period: Duration::from_secs(60) };
        let (mut throttle, mut rng) = (Throttle::new(rate, None), fastrand::Rng::with_seed(1));
        let (mut now, mut calls) = (Instant::now(), Vec::new());
        for _ in 0..30_000 {
            now = now.max(throttle.next_call(0).unwrap()) + Duration::from_micros(rng.u64(..8_000));
            throttle.called(now);
            calls.push(now);
        }
        assert!(calls.windows(10_001).all(|calls| calls[10_000] - calls[0] > rate.period));
        assert!(calls[29_999] - calls[0] < rate.period.mul_f64(3.015));
    }
}
