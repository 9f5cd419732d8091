//! Gives every run the same start: rows in memory, statistics current, and nothing left to flush.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;

use anyhow::Result;
use drumlin_tests::fixtures::Tree;
use drumlin_tests::{Database, Engine};

/// Generates the rows once. Each run gets a copy of the server's files.
pub struct Loader<'a> {
    tree: &'a Tree,
    template: Database,
}

impl<'a> Loader<'a> {
    pub fn new(engine: Engine, tree: &'a Tree) -> Result<Self> {
        Self::reshaped(engine, tree, "")
    }

    /// With statements that change the tables once they are filled.
    pub fn reshaped(engine: Engine, tree: &'a Tree, statements: &str) -> Result<Self> {
        let template = Database::new(engine)?;
        tree.fill(&template)?;
        if !statements.is_empty() {
            let compact = if engine == Engine::Postgres { "VACUUM FULL" } else { "OPTIMIZE TABLE" };
            template.execute(statements).and(template.execute(&format!("{compact} {}", tree.root())))?;
        }
        if engine == Engine::Postgres {
            template.execute("CREATE EXTENSION pg_prewarm")?;
            template.execute("VACUUM (FREEZE, ANALYZE)")?;
        }
        Ok(Self { tree, template })
    }

    pub fn fresh(&self) -> Result<Database> {
        if self.template.engine == Engine::MySql {
            return self.import();
        }
        let database = self.template.copy()?;
        database
            .execute("SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace")?;
        Ok(database)
    }

    fn import(&self) -> Result<Database> {
        let database = Database::new(Engine::MySql)?;
        let (mut old, mut new) = (self.template.connect()?, database.connect()?);
        let data = PathBuf::from(old.texts::<1>("SELECT @@datadir")?.concat().concat());
        new.execute("SET foreign_key_checks = 0, sql_log_bin = 0")?;
        for name in self.tree.tables.iter().map(|table| &table.name) {
            let [_, definition] = &old.texts(&format!("SHOW CREATE TABLE {name}"))?[0];
            new.execute(&format!("{definition}; ALTER TABLE {name} DISCARD TABLESPACE"))?;
            old.execute(&format!("FLUSH TABLES {name} FOR EXPORT"))?;
            for file in ["ibd", "cfg"].map(|extension| format!("{name}.{extension}")) {
                let [from, to] = [&self.template, &database].map(|of| data.join(&of.name).join(&file));
                fs::copy(&from, &to)?;
                chown(&to, Some(from.metadata()?.uid()), None)?;
            }
            old.execute("UNLOCK TABLES")?;
            // The check reads every index into memory.
            new.execute(&format!(
                "ALTER TABLE {name} IMPORT TABLESPACE; ANALYZE TABLE {name}; CHECK TABLE {name} QUICK"
            ))?;
        }
        Ok(database)
    }
}
