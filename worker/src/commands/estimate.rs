use anyhow::Result;
use bytesize::ByteSize;
use drumlin_activities::dynamo::{Contents, IndexContents, Prices};
use drumlin_proto::FaultKind;

use crate::cli::Exit;
use crate::show::{ComparisonView, Output};

const LARGEST_ITEM: u64 = 400 << 10;
const MOST_ITEMS: f64 = 1e15;

#[derive(clap::Args)]
pub struct Options {
    /// How many items the table has, such as 105e9
    #[arg(long, value_name = "N", value_parser = count)]
    items: f64,
    /// An item's average size, such as 100 or 2KiB
    #[arg(long, value_name = "BYTES", value_parser = size)]
    item_size: f64,
    /// The percentage of the items that can go
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    expired: f64,
    /// Point-in-time recovery is on
    #[arg(long)]
    pitr: bool,
    /// Once for each index: the size of its entries, or `all` if it projects whole items
    #[arg(long = "index", value_name = "BYTES")]
    indexes: Vec<String>,
    /// Read units a second that the work may take
    #[arg(long, value_name = "N", default_value_t = 40_000, value_parser = clap::value_parser!(u32).range(1..))]
    read_capacity: u32,
    /// Write units a second that the work may take
    #[arg(long, value_name = "N", default_value_t = 40_000, value_parser = clap::value_parser!(u32).range(1..))]
    write_capacity: u32,
    /// One of gb_month, recovery_gb_month, wcu_hour, rcu_hour, million_writes and million_reads
    #[arg(long = "price", value_name = "NAME=DOLLARS")]
    prices: Vec<String>,
}

fn count(text: &str) -> Result<f64, &'static str> {
    let count = text.replace([',', '_'], "").parse().ok();
    let is_count = |count: &f64| (1.0..=MOST_ITEMS).contains(count) && count.fract() == 0.0;
    count.filter(is_count).ok_or("write a whole number, such as 105000000000 or 105e9")
}

fn size(text: &str) -> Result<f64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| (1..=LARGEST_ITEM).contains(&size.as_u64()));
    Ok(size.ok_or("an item's size is from 1 byte to 400 KiB")?.as_u64() as f64)
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(part) if part > 0.0 && part < 1.0 && !text.ends_with('%') => {
            Err("that could be a share or a percentage; write it with %, as 93% or 0.5%")
        }
        Ok(percent @ 0.0..=100.0) => Ok(percent / 100.0),
        _ => Err("write a percentage, from 0 to 100"),
    }
}

pub fn estimate(options: Options, output: Output) -> Result<Exit> {
    let wrong = |option: &str, cause: &str| FaultKind::Usage.because(format!("--{option}: {cause}"));
    let prices: Prices =
        toml::from_str(&options.prices.join("\n")).map_err(|error| wrong("price", error.message()))?;
    let index = |text: &String| {
        let projects_all = text.eq_ignore_ascii_case("all");
        let entry_bytes = if projects_all {
            options.item_size
        } else {
            size(text).map_err(|cause| wrong("index", cause))?
        };
        anyhow::Ok(IndexContents { share: 1.0, entry_bytes, projects_all })
    };
    let contents = Contents {
        items: options.items,
        item_bytes: options.item_size,
        expired: options.expired,
        dated: 1.0,
        has_recovery: options.pitr,
        indexes: options.indexes.iter().map(index).collect::<Result<_>>()?,
    };
    let prices = prices.checked().map_err(|cause| wrong("price", &cause))?;
    let comparison = contents.compare(prices, options.read_capacity.into(), options.write_capacity.into());
    output.message(&ComparisonView(&comparison), &comparison);
    Ok(Exit::Done)
}
