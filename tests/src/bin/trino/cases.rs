//! Archives, and what any query engine must find in them. DuckDB's tests and Trino's share these.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drumlin_tests::{Database, Engine, Project, StoreKind};

pub trait Reader {
    const STORE: StoreKind;
    /// Whether it can be given columns whose names differ only in case.
    const READS_TWINS: bool;
    /// Runs the job's catalog as it is now.
    fn load(&mut self, project: &Project) -> Result<()>;
    /// What the catalog calls a table: its own name, or the plain form of it.
    fn table(&self, own: &str, plain: &str) -> String;
    /// Decodes every value of the rows, and counts them.
    fn count(&mut self, from: &str) -> Result<usize>;

    fn expect(&mut self, rows: usize, from: &str) -> Result<()> {
        let found = self.count(from).context(from.to_owned())?;
        ensure!(found == rows, "{found} rows, not {rows}, in {from}");
        Ok(())
    }
}

/// The tables of a file in `tests/scenarios`.
fn scenario(engine: Engine, file: &str) -> Result<Database> {
    let text =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios/values").join(file))?;
    let (_, script) = text.split_once("\n*/").context("a scenario opens with a comment")?;
    let database = Database::new(engine)?;
    database.execute("CREATE TABLE numbers AS SELECT 1 AS n")?;
    database.execute(&script.replace("$account", &database.name))?;
    Ok(database)
}

pub fn odd_types<R: Reader>(reader: &mut R, engine: Engine) -> Result<()> {
    let database = scenario(engine, &format!("types.{}.sql", engine.name()))?;
    let project = Project::new(&database, R::STORE, "table = \"things\"\nwhere = \"n < 4\"")?;
    project.run().report()?;

    reader.load(&project)?;

    let [first, second] = match engine {
        Engine::Postgres => [
            "seen = TIMESTAMP '2020-01-01 04:30:00.123456' AND price = 12.30 AND exact = '1.500' AND twice = 2
             AND id = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11' AND span = '[1,5)' AND day < DATE '0001-01-01'",
            "body = '' AND price IS NULL AND drumlin_exact LIKE '%\"price\":\"NaN\"%'",
        ],
        Engine::MySql => [
            "big = CAST('18446744073709551615' AS DECIMAL(20, 0)) AND ratio = CAST('1.2345678' AS REAL)
             AND took = '-838:59:59' AND born = 2155 AND chinese = '中文' AND shape IS NOT NULL
             AND seen = TIMESTAMP '1000-01-01 00:00:00' AND exact LIKE '-1234%67891'",
            "body = '' AND day IS NULL AND drumlin_exact LIKE '%\"day\":\"2020-05-00\"%'",
        ],
        Engine::Sqlite => [
            "amount = 7 AND price = 12.5 AND seen = '2020-01-01 10:00:00' AND raw IS NOT NULL",
            "amount IS NULL AND drumlin_exact LIKE '%seven%'",
        ],
    };
    reader.expect(3, "things")?;
    reader.expect(1, &format!("things WHERE n = 1 AND body LIKE '%😀' AND {first}"))?;
    reader.expect(1, &format!("things WHERE n = 2 AND {second}"))
}

pub fn odd_names<R: Reader>(reader: &mut R) -> Result<()> {
    let database = scenario(Engine::Postgres, "names.postgres.sqlite.sql")?;
    database.execute(
        r#"CREATE TABLE "_Drumlin" (n INT PRIMARY KEY, "select" TEXT REFERENCES "../my orders",
             size TEXT, "Size" TEXT, "a,b" INT, "c.d" INT, filename INT);
           INSERT INTO "_Drumlin" SELECT n + 10, "key'", 'small', 'LARGE', 5, 6, 7 FROM "../my orders""#,
    )?;
    let project = Project::new(&database, R::STORE, "table = \"../my orders\"\nwhere = \"n < 3\"")?;
    project.run().report()?;
    // Its twin's name is now all that tells `Size` from what `size` was.
    database.execute(r#"ALTER TABLE "_Drumlin" DROP size"#)?;
    project.write_job("table = \"../my orders\"\nall_rows = true")?;
    project.run().report()?;

    reader.load(&project)?;

    let odd =
        r#""order" = 1 AND "year" = 1999 AND "month" = 13 AND "a""b" = 'q' AND "名前" = '名' AND "$1?" = 7"#;
    reader.expect(
        1,
        &format!("{} WHERE {odd} AND drumlin_month < 13", reader.table("../my orders", "my_orders")),
    )?;
    reader.expect(3, &reader.table("x\"; DROP TABLE numbers; --'\\", "x_drop_table_numbers"))?;
    let (upper, lower) = (reader.table("_Drumlin", "_drumlin_1"), reader.table("_drumlin_1", "_drumlin"));
    reader.expect(3, &format!("{lower} WHERE n < 10"))?;
    reader.expect(3, &format!(r#"{upper} WHERE n > 10 AND "c.d" = 6 AND filename = 7"#))?;
    if R::READS_TWINS {
        reader.expect(3, &format!(r#"{upper} WHERE "Size" = 'LARGE' AND "a,b" = 5"#))?;
        reader.expect(2, &format!("{upper} WHERE size_1 = 'small'"))?;
        reader.expect(1, &format!("{upper} WHERE size_1 IS NULL AND n = 13"))?;
    }
    Ok(())
}

/// Three runs, each of which leaves a row in January, February and March.
pub fn changed_columns<R: Reader>(reader: &mut R, store: StoreKind) -> Result<Project> {
    let database = Database::new(Engine::Postgres)?;
    let job = "table = \"orders\"\nage_column = \"made\"\nbefore = \"2021-01-01\"";
    let project = Project::new(&database, store, job)?;
    let archive = |first: u32, columns: &str, values: &str| {
        database.execute(&format!(
            "INSERT INTO orders (id, made, {columns})
             SELECT {first} + m, make_date(2020, m, 1), {values} FROM generate_series(1, 3) m"
        ))?;
        project.run().report()
    };
    database.execute(
        "CREATE TABLE orders (id INT PRIMARY KEY, made DATE, total NUMERIC(6, 2), code INT, gone TEXT,
           paid TIMESTAMP, ratio REAL, \"Note\" TEXT)",
    )?;
    archive(10, "total, code, gone, paid, ratio, \"Note\"", "1.25, 7, 'was', '2020-06-01 12:00', 0.5, 'n'")?;
    database.execute(
        "ALTER TABLE orders ALTER id TYPE BIGINT, ALTER made TYPE TIMESTAMP, ALTER total TYPE NUMERIC(7, 4),
           ALTER code TYPE TEXT, DROP gone, ALTER paid TYPE TIMESTAMPTZ, ALTER ratio TYPE FLOAT8, ADD added BOOL;
         ALTER TABLE orders RENAME \"Note\" TO note",
    )?;
    let (columns, values) =
        ("total, code, paid, ratio, note, added", "1.2345, 'x', '2020-06-01 12:00Z', 0.5, 'n', true");
    archive(20, columns, values)?;

    reader.load(&project)?;
    // Files that come after the catalog are read too.
    archive(30, columns, values)?;

    let always = "paid = TIMESTAMP '2020-06-01 12:00:00' AND ratio = 0.5 AND note = 'n' AND month(made) = drumlin_month";
    reader.expect(9, &format!("orders WHERE {always}"))?;
    reader.expect(
        3,
        "orders WHERE id < 20 AND total = 1.25 AND code = '7' AND gone = 'was' AND added IS NULL",
    )?;
    reader.expect(6, "orders WHERE id > 20 AND total = 1.2345 AND code = 'x' AND gone IS NULL AND added")?;
    reader.load(&project)?;
    reader.expect(9, "orders")?;
    Ok(project)
}

/// With every other month's files spoiled, a query that touched one would fail.
pub fn one_month<R: Reader>(reader: &mut R) -> Result<()> {
    let project = changed_columns(reader, StoreKind::Folder)?;
    for month in ["01", "03"] {
        for file in project.archive()?.files(&format!("orders/drumlin_year=2020/drumlin_month={month}")) {
            std::fs::write(file, "no longer a Parquet file")?;
        }
    }
    reader.expect(3, "orders WHERE drumlin_year = 2020 AND drumlin_month = 2")?;
    ensure!(reader.count("orders").is_err(), "the spoiled files went unnoticed");
    Ok(())
}
