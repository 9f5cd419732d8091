//! Which keys each kind of job takes.

use drumlin_activities::ChildPolicy;
use drumlin_activities::dynamo::Strategy;
use toml::Spanned;

use super::keys::{JobTable, Kind};
use super::mistake::Mistake;
use super::strategy::WrittenStrategy;

impl JobTable {
    /// Refuses the keys that this kind of job does not take.
    pub fn check_keys(&self, name: &Spanned<String>, is_dynamo: bool) -> Result<(), Mistake> {
        let (is_archive, is_backfill) = (self.kind == Kind::Archive, self.kind == Kind::Backfill);
        let is_function = self.kind == Kind::Purge && self.function && !is_dynamo;
        let purges_tables = self.kind == Kind::Purge && !self.function && !is_dynamo;
        let archives_tables = is_archive && !is_dynamo;
        let has_trees = archives_tables || purges_tables;
        let keys = [
            ("to", self.to.is_some(), is_archive),
            ("lookup", !self.lookup.is_empty(), archives_tables),
            ("delete", self.delete.is_some(), archives_tables),
            ("exclude", !self.exclude.is_empty(), archives_tables),
            ("collection", self.collection.is_some(), archives_tables),
            ("kms_key", self.kms_key.is_some(), is_archive),
            ("storage_class", self.storage_class.is_some(), is_archive),
            ("function", self.function, is_function),
            ("tables", self.tables.is_some(), purges_tables),
            ("add_age_column", self.add_age_column.is_some(), purges_tables),
            ("unlink", self.children.values().any(|policy| *policy == ChildPolicy::Unlink), purges_tables),
            ("table", self.table.is_some(), !is_function),
            ("age_column", self.age_column.is_some(), !is_function),
            ("age_unit", self.age_unit.is_some(), !is_function),
            ("where", self.filter.is_some(), !is_function),
            ("all_rows", self.all_rows, !is_function),
            ("strategy", self.written_strategy.is_some(), has_trees || is_dynamo),
            (
                "strategy = \"partitions\"",
                self.written_strategy == Some(WrittenStrategy::Partitions),
                has_trees,
            ),
            ("children", !self.children.is_empty(), has_trees),
            ("links", !self.links.is_empty(), has_trees),
            ("allow_triggers", !self.allow_triggers.is_empty(), has_trees),
            ("max_family_rows", self.max_family_rows.is_some(), has_trees),
            ("max_family_bytes", self.max_family_bytes.is_some(), has_trees),
            ("threshold_rows", self.threshold_rows.is_some(), has_trees || is_dynamo),
            ("threshold_size", self.threshold_size.is_some(), has_trees || is_dynamo),
            ("max_rows", self.max_rows.is_some(), !is_backfill),
            ("approval", self.approval, !is_backfill),
            ("set", self.set.is_some(), is_backfill),
            ("fetch", self.fetch.is_some(), is_backfill),
            ("add_column", !self.add_column.is_empty(), is_backfill),
            ("order", self.order.is_some(), is_backfill),
            ("max_rejects", self.max_rejects.is_some(), is_backfill),
        ];
        let kind = match self.kind {
            Kind::Archive => "an archive",
            Kind::Backfill => "a backfill",
            Kind::Purge if is_function => "a purge by a function",
            Kind::Purge => "a purge",
        };
        let place = match self.strategy.filter(|_| self.kind == Kind::Purge) {
            _ if !is_dynamo => String::new(),
            Some(strategy) => format!(" by `{}` on DynamoDB", strategy.name()),
            None => " on DynamoDB".to_owned(),
        };
        match keys
            .into_iter()
            .chain(self.keys_by_source(is_dynamo))
            .find(|(_, is_given, is_taken)| *is_given && !is_taken)
        {
            Some((key, ..)) => {
                Err(Mistake::at(name, format!("job `{name}` is {kind}{place}, which takes no `{key}`")))
            }
            None => Ok(()),
        }
    }

    /// Each key that depends on whether the source is DynamoDB: whether it is given, and whether this job takes it.
    fn keys_by_source(&self, is_dynamo: bool) -> Vec<(&'static str, bool, bool)> {
        let strategy = self.strategy.unwrap_or_default();
        let (is_archive, is_swap) = (is_dynamo && self.kind == Kind::Archive, strategy == Strategy::Swap);
        let purges = |by| is_dynamo && self.kind == Kind::Purge && strategy == by;
        vec![
            ("strategy = \"ttl\"", strategy == Strategy::Ttl, purges(Strategy::Ttl)),
            ("strategy = \"swap\"", is_swap, purges(Strategy::Swap)),
            ("ttl_attribute", self.ttl_attribute.is_some(), purges(Strategy::Ttl)),
            ("to_table", self.to_table.is_some(), purges(Strategy::Swap)),
            ("keys_from", self.keys_from.is_some(), purges(Strategy::Rows)),
            ("keys_from_index", self.keys_from_index.is_some(), purges(Strategy::Rows)),
            ("version_attribute", self.version_attribute.is_some(), is_archive),
            ("immutable", self.immutable, is_archive),
            ("names", !self.names.is_empty(), is_dynamo),
            ("values", !self.values.is_empty(), is_dynamo),
            ("read_capacity", self.read_capacity.is_some(), is_dynamo),
            ("write_capacity", self.write_capacity.is_some(), is_dynamo),
            ("budget", self.budget.is_some(), is_dynamo),
            // Runs with other values go side by side, and would share an archive or a table's settings.
            ("params", !self.params.is_empty(), !is_dynamo || purges(Strategy::Rows)),
            ("schedule", self.schedule.is_some(), !is_swap),
            ("max_rows", self.max_rows.is_some(), !is_swap),
            ("approval", self.approval, !is_swap),
            ("health_query", self.health_query.is_some(), !is_dynamo),
            ("chunk_time", self.chunk_time.is_some(), !is_dynamo),
        ]
    }

    pub fn has_dynamo_keys(&self) -> bool {
        let mut keys = self.keys_by_source(false).into_iter().zip(self.keys_by_source(true));
        keys.any(|((_, is_given, by_sql), (.., by_dynamo))| is_given && by_dynamo && !by_sql)
    }
}
