//! Opens an order, whether or not it has been archived: `cargo run --example look_up -- JOB 42`.

use anyhow::{Context, Result};
use drumlin::Records;
use serde::Deserialize;

#[derive(Deserialize)]
struct Order {
    created_at: String,
    order_items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    line: u32,
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, job, id]: [String; 3] =
        Vec::from_iter(std::env::args()).try_into().ok().context("give a job and an id")?;
    let orders = Records::open("drumlin.toml", &job)?;
    let found = orders.get::<Order>([id]).await?.context("there is no such order")?;
    let lines: Vec<_> = found.record.order_items.iter().map(|item| item.line).collect();
    println!("{:?}: placed {}, with the lines {lines:?}", found.found_in, found.record.created_at);
    Ok(())
}
