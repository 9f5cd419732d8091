//! The keys of a `[jobs.NAME]` table, as they are written.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use drumlin_activities::dynamo::Strategy;
use drumlin_activities::{AgeUnit, ChildPolicy, ExistingRows, ParamType};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::archiving::READABLE_CLASSES;
use super::backfill::{FetchTable, Order};
use super::schema::Words;
use super::selection::Selection;
use super::shorthand::TextOr;
use super::strategy::WrittenStrategy;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Archive,
    Backfill,
    Purge,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct JobTable {
    /// An archive moves rows out, a purge deletes them with no copy, and a backfill fills columns.
    pub kind: Kind,
    /// How rows leave; "rows" by default. "ttl" is for a purge on DynamoDB.
    #[serde(rename = "strategy")]
    pub written_strategy: Option<WrittenStrategy>,
    /// The same, unless it is meant for a SQL source.
    #[serde(skip)]
    pub strategy: Option<Strategy>,
    /// The name of a database's connection.
    #[schemars(with = "Option<String>")]
    pub source: Option<Spanned<String>>,

    //  Which rows.
    /// `table` or `schema.table`, spelled as in the catalog, without quotes.
    pub table: Option<String>,
    /// In a purge, in place of `table`: names, or tables of what differs from the job.
    #[schemars(with = "Option<Vec<TextOr<Selection>>>")]
    pub tables: Option<Vec<Spanned<TextOr<Selection>>>>,
    /// A purge whose deletes are done by a function of your own program.
    #[serde(default)]
    pub function: bool,
    /// In a purge, adds `age_column` where it is missing, and says when the rows that are there expire.
    #[schemars(with = "Option<Words<ExistingRows>>")]
    pub add_age_column: Option<Spanned<ExistingRows>>,
    /// The column that holds a row's age. It needs `older_than` or `before`.
    #[schemars(with = "Option<String>")]
    pub age_column: Option<Spanned<String>>,
    /// A period, as "30 days" or "18 months", counted back from the run's start.
    #[schemars(with = "Option<String>")]
    pub older_than: Option<Spanned<toml::Value>>,
    /// A date or time, as 2025-01-31 or "2025-01-31 18:00:00", in `time_zone` unless it has an offset.
    #[schemars(with = "Option<String>")]
    pub before: Option<Spanned<toml::Value>>,
    /// What a numeric `age_column` counts since 1970.
    #[schemars(with = "Option<Words<AgeUnit>>")]
    pub age_unit: Option<Spanned<AgeUnit>>,
    /// Of ages without a zone, `schedule` and `window`, as "Europe/Oslo"; UTC by default.
    #[schemars(with = "Option<String>")]
    pub time_zone: Option<Spanned<String>>,
    /// A SQL condition that selects rows; on DynamoDB, a condition expression.
    #[serde(rename = "where")]
    #[schemars(with = "Option<String>")]
    pub filter: Option<Spanned<String>>,
    /// The type of each `:name` in `where` that its column does not show.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Words<ParamType>>")]
    pub params: BTreeMap<String, ParamType>,
    /// Selects every row, in place of an age and a `where`.
    #[serde(default)]
    pub all_rows: bool,

    //  Families.
    /// By child table: whether its rows leave with their parent, hold it, or in a purge are unlinked.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Words<ChildPolicy>>")]
    pub children: BTreeMap<String, ChildPolicy>,
    /// Relations without a foreign key, as "audit.order_id -> orders.id".
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub links: Vec<Spanned<String>>,
    /// Names of the triggers and rules that may fire as rows are deleted or unlinked, or add rows to a restored family.
    #[serde(default)]
    pub allow_triggers: Vec<String>,
    /// A family of more rows stays; 100,000 by default.
    pub max_family_rows: Option<NonZeroU32>,
    /// A family of more bytes stays; by default 100 MiB, or 1 KiB for each of `max_family_rows`.
    pub max_family_bytes: Option<NonZeroU32>,

    //  A backfill.
    /// Fills each column from a SQL expression.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub set: Option<Spanned<BTreeMap<String, String>>>,
    /// Fills columns from an API's answers.
    pub fetch: Option<FetchTable>,
    /// Columns that a backfill adds if they are missing, each with a bare SQL type.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub add_column: BTreeMap<String, Spanned<String>>,
    /// With "newest", a backfill walks down from the highest key.
    pub order: Option<Order>,
    /// A backfill waits for a person once it has rejected more rows.
    pub max_rejects: Option<u64>,

    //  An archive.
    /// The name of the connection that an archive goes to: a store, a database or MongoDB.
    #[schemars(with = "Option<String>")]
    pub to: Option<Spanned<String>>,
    /// Columns of the root table that `drumlin get --by` can search.
    #[serde(default)]
    pub lookup: Vec<String>,
    /// With `false`, an archive copies the rows, once, and leaves them in the source.
    pub delete: Option<bool>,
    /// Columns that are not archived, and are lost with their rows: `column` or `table.column`.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// The MongoDB collection; by default it is named after `table`.
    pub collection: Option<String>,
    /// The id, ARN or alias of the KMS key for objects in S3.
    pub kms_key: Option<String>,
    /// Of the Parquet files in S3.
    #[schemars(with = "Option<String>", extend("enum" = READABLE_CLASSES))]
    pub storage_class: Option<Spanned<String>>,

    //  When and how hard.
    /// Five cron fields, "@daily" or "@every 6h". `drumlin schedule apply` puts it in force.
    #[schemars(with = "Option<String>")]
    pub schedule: Option<Spanned<String>>,
    /// The hours in which a run may work, as "22:00-05:30".
    #[schemars(with = "Option<String>")]
    pub window: Option<Spanned<String>>,
    /// A table is skipped unless it has more rows, or is over `threshold_size`.
    pub threshold_rows: Option<u64>,
    /// A table is skipped unless it is larger, or is over `threshold_rows`; as "50 GB".
    #[schemars(with = "Option<String>")]
    pub threshold_size: Option<Spanned<String>>,
    /// A run waits for approval before it deletes more rows.
    pub max_rows: Option<NonZeroU64>,
    /// A run waits for approval before its first delete.
    #[serde(default)]
    pub approval: bool,
    /// A cap on the job's runs in a worker.
    pub rows_per_second: Option<NonZeroU32>,
    /// How long each transaction should take; "100ms" by default.
    #[schemars(with = "Option<String>")]
    pub chunk_time: Option<Spanned<String>>,
    /// The job works only while this SQL gives true or 1.
    pub health_query: Option<String>,
    /// That of your own Temporal worker, if it hosts the job.
    pub task_queue: Option<String>,

    //  DynamoDB.
    /// The DynamoDB attribute that a purge by "ttl" sets.
    pub ttl_attribute: Option<String>,
    /// The new DynamoDB table of a purge by "swap".
    pub to_table: Option<String>,
    /// An attribute that every write changes. An archive from DynamoDB needs this or `immutable`.
    pub version_attribute: Option<String>,
    /// Says that the DynamoDB table's items never change.
    #[serde(default)]
    pub immutable: bool,
    /// A Parquet or CSV file, or a folder of them, with the keys for a purge on DynamoDB.
    pub keys_from: Option<String>,
    /// An index that projects the age, for a purge on DynamoDB to scan in place of the table.
    pub keys_from_index: Option<String>,
    /// The DynamoDB attribute that each `#name` in `where` stands for, where that is not `name`.
    #[serde(default)]
    pub names: BTreeMap<String, String>,
    /// The string, number or boolean of each `:name` in a DynamoDB `where`.
    #[serde(default)]
    pub values: BTreeMap<String, serde_json::Value>,
    /// The most DynamoDB read units that a run uses in a second.
    pub read_capacity: Option<NonZeroU32>,
    /// The most DynamoDB write units that a run uses in a second, those of indexes included.
    pub write_capacity: Option<NonZeroU32>,
    /// A run on DynamoDB waits for approval once it has spent this many dollars.
    #[schemars(with = "Option<f64>", extend("type" = ["number", "string"]))]
    pub budget: Option<Spanned<toml::Value>>,
}
