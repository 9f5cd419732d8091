//! What each way of cleaning a table costs. It needs only numbers.

use serde::{Deserialize, Serialize};

const GB: f64 = (1u64 << 30) as f64;
const MONTH_SECONDS: f64 = 730.0 * 3600.0;
/// Billed as storage for each item and each index entry, but not for recovery, reads or writes.
const OVERHEAD_BYTES: f64 = 100.0;
pub(super) const READ_BYTES: f64 = 4096.0;
pub(super) const WRITE_BYTES: f64 = 1024.0;

/// In dollars.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prices {
    pub gb_month: f64,
    pub recovery_gb_month: f64,
    pub wcu_hour: f64,
    pub rcu_hour: f64,
    pub million_writes: f64,
    pub million_reads: f64,
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            gb_month: 0.25,
            recovery_gb_month: 0.20,
            wcu_hour: 0.00065,
            rcu_hour: 0.00013,
            million_writes: 0.625,
            million_reads: 0.125,
        }
    }
}

impl Prices {
    pub const DEFAULTS: &str = "us-east-1 list prices of November 2024";

    pub fn checked(self) -> Result<Self, String> {
        let Self { gb_month, recovery_gb_month, wcu_hour, rcu_hour, million_writes, million_reads } = self;
        let all = [gb_month, recovery_gb_month, wcu_hour, rcu_hour, million_writes, million_reads];
        let are_prices = all.iter().all(|price| (0.0..1e6).contains(price));
        are_prices.then_some(self).ok_or("a price is a number of dollars, from 0 up".to_owned())
    }

    /// Provisioned capacity is priced as if all that is paid for were used.
    pub(super) fn of(&self, reads: f64, writes: f64, is_on_demand: bool) -> f64 {
        match is_on_demand {
            true => (reads * self.million_reads + writes * self.million_writes) / 1e6,
            false => (reads * self.rcu_hour + writes * self.wcu_hour) / 3600.0,
        }
    }
}

/// A table, as far as its price goes.
#[derive(Clone, Default, Serialize)]
pub struct Contents {
    pub items: f64,
    pub item_bytes: f64,
    /// The share of the items that can go.
    pub expired: f64,
    /// The share that would get a TTL.
    pub dated: f64,
    pub has_recovery: bool,
    pub indexes: Vec<IndexContents>,
}

#[derive(Clone, Serialize)]
pub struct IndexContents {
    /// The share of the items that are in it.
    pub share: f64,
    pub entry_bytes: f64,
    /// So that a new attribute is written to it too.
    pub projects_all: bool,
}

#[derive(Serialize)]
pub struct Comparison {
    pub contents: Contents,
    pub prices: Prices,
    pub read_capacity: f64,
    pub write_capacity: f64,
    pub outlooks: Vec<Outlook>,
}

/// One way of dealing with the table.
#[derive(Serialize)]
pub struct Outlook {
    pub strategy: &'static str,
    pub read_units: f64,
    pub write_units: f64,
    pub seconds: f64,
    /// For storage and recovery, once it is done.
    pub monthly: f64,
    pub provisioned: Bill,
    pub on_demand: Bill,
}

#[derive(Serialize)]
pub struct Bill {
    pub reads: f64,
    pub writes: f64,
    /// What a swap's transactions add to its writes.
    pub guards: f64,
    pub up_front: f64,
    pub at_6_months: f64,
    pub at_3_years: f64,
    /// Absent if it saves nothing.
    pub break_even_months: Option<f64>,
}

/// Capacity units, and the monthly bill just before the work ends and after.
#[derive(Default)]
struct Effort {
    reads: f64,
    writes: f64,
    guards: f64,
    monthly_at_end: f64,
    monthly: f64,
}

impl Contents {
    fn monthly(&self, prices: &Prices) -> f64 {
        let entries = self.indexes.iter().map(|index| index.share * (index.entry_bytes + OVERHEAD_BYTES));
        let stored = self.item_bytes + OVERHEAD_BYTES + entries.sum::<f64>();
        let recoverable = if self.has_recovery { self.item_bytes } else { 0.0 };
        self.items * (stored * prices.gb_month + recoverable * prices.recovery_gb_month) / GB
    }

    fn table_write(&self) -> f64 {
        (self.item_bytes / WRITE_BYTES).ceil().max(1.0)
    }

    /// The units of one write, with those of the indexes that it touches.
    fn write(&self, touches: impl Fn(&IndexContents) -> bool) -> f64 {
        let touched = self.indexes.iter().filter(|index| touches(index));
        self.table_write()
            + touched.map(|index| index.share * (index.entry_bytes / WRITE_BYTES).ceil()).sum::<f64>()
    }

    pub fn compare(self, prices: Prices, read_capacity: f64, write_capacity: f64) -> Comparison {
        let (now, kept) = (self.monthly(&prices), self.items * (1.0 - self.expired));
        let after = now * (1.0 - self.expired);
        // A scan is billed by the bytes that it passes, and at half the rate unless it is consistent.
        let scan = self.items * self.item_bytes / READ_BYTES;
        let look_up = (self.item_bytes / READ_BYTES).ceil();
        let in_place =
            |writes| Effort { reads: scan / 2.0, writes, guards: 0.0, monthly_at_end: after, monthly: after };
        let swap = Effort {
            // It copies, compares twice in both directions, and takes two fingerprints.
            reads: 5.0 * scan + 2.0 * (scan * (1.0 - self.expired) + 2.0 * kept * look_up),
            writes: kept * self.write(|_| true),
            // A transaction bills its put twice, and its check of the old item as two writes more.
            guards: kept * 3.0 * self.table_write(),
            monthly_at_end: now + after,
            monthly: after,
        };
        let efforts = [
            ("nothing", Effort { monthly_at_end: now, monthly: now, ..Effort::default() }),
            ("rows", in_place(self.items * self.expired * self.write(|_| true))),
            ("ttl", in_place(self.items * self.dated * self.write(|index| index.projects_all))),
            ("swap", swap),
        ];
        let outlook = |(strategy, effort): (_, Effort)| {
            let write_units = effort.writes + effort.guards;
            let (reading, writing) = (effort.reads / read_capacity, write_units / write_capacity);
            let seconds = if strategy == "swap" { reading + writing } else { reading.max(writing) };
            let bill = |is_on_demand| effort.bill(&prices, is_on_demand, now, seconds / MONTH_SECONDS);
            Outlook {
                strategy,
                read_units: effort.reads,
                write_units,
                seconds,
                monthly: effort.monthly,
                provisioned: bill(false),
                on_demand: bill(true),
            }
        };
        Comparison {
            outlooks: efforts.map(outlook).into(),
            contents: self,
            prices,
            read_capacity,
            write_capacity,
        }
    }
}

impl Effort {
    /// While the work lasts, its units are spent evenly, and the monthly bill moves evenly from `now`.
    fn bill(&self, prices: &Prices, is_on_demand: bool, now: f64, lasts: f64) -> Bill {
        let price = |reads, writes| prices.of(reads, writes, is_on_demand);
        let up_front = price(self.reads, self.writes + self.guards);
        let total = |months: f64| {
            let (working, done) = (months.min(lasts), if months < lasts { months / lasts } else { 1.0 });
            let average = now + (self.monthly_at_end - now) * done / 2.0;
            up_front * done + average * working + self.monthly * (months - working)
        };
        let (saving, behind) = (now - self.monthly, total(lasts) - now * lasts);
        let break_even = if behind >= 0.0 { lasts + behind / saving } else { 2.0 * up_front / saving };
        Bill {
            reads: price(self.reads, 0.0),
            writes: price(0.0, self.writes),
            guards: price(0.0, self.guards),
            up_front,
            at_6_months: total(6.0),
            at_3_years: total(36.0),
            break_even_months: (saving > 0.0).then_some(break_even),
        }
    }
}
