//! The `strategy` key, whose words mean one thing on SQL and another on DynamoDB.

use drumlin_activities::{Strategy, dynamo};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum WrittenStrategy {
    Rows,
    Partitions,
    Swap,
    Ttl,
}

impl WrittenStrategy {
    pub fn on_sql(self) -> Option<Strategy> {
        match self {
            Self::Rows => Some(Strategy::Rows),
            Self::Partitions => Some(Strategy::Partitions),
            Self::Swap => Some(Strategy::Swap),
            Self::Ttl => None,
        }
    }

    pub fn on_dynamodb(self) -> Option<dynamo::Strategy> {
        match self {
            Self::Rows => Some(dynamo::Strategy::Rows),
            Self::Partitions => None,
            Self::Swap => Some(dynamo::Strategy::Swap),
            Self::Ttl => Some(dynamo::Strategy::Ttl),
        }
    }
}
