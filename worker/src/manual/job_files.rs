use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use toml::Table;

use super::page::{Page, check_each, text};
use crate::Drumlin;
use crate::job_file::{JobFile, schema};

const REFERENCE: &str = "docs/job-file.md";

fn section<'a>(file: &'a mut Table, name: &str) -> &'a mut Table {
    file.entry(name).or_insert(Table::new().into()).as_table_mut().expect(name)
}

/// Makes a whole job file of each block, as a reader would. It has the README's connections, and those from
/// further up the page. A job without a `kind` adds to the README's, and bare keys to the page's first job.
fn job_files(page: &Page) -> Vec<Table> {
    let mut readme: Table = Page::read("README.md").blocks("toml")[0].parse().unwrap();
    let (mut connections, mut first_job) = (section(&mut readme, "connections").clone(), None);
    let complete = |block: &String| {
        let mut file: Table = block.parse().expect(block);
        if file.keys().any(|key| !["name", "connections", "jobs"].contains(&key.as_str())) {
            let mut job: Table = first_job.clone().expect("a job further up the page");
            job.extend(std::mem::take(&mut file));
            section(&mut file, "jobs").insert("first".into(), job.into());
        }
        for (name, job) in section(&mut file, "jobs").iter_mut() {
            let job = job.as_table_mut().expect(name);
            if !job.contains_key("kind") {
                *job = section(section(&mut readme, "jobs"), name)
                    .clone()
                    .into_iter()
                    .chain(job.clone())
                    .collect();
            }
            first_job.get_or_insert_with(|| job.clone());
        }
        connections.extend(section(&mut file, "connections").clone());
        file.insert("connections".into(), connections.clone().into());
        file
    };
    page.blocks("toml").iter().map(complete).collect()
}

fn load(file: &Table) -> anyhow::Result<JobFile> {
    let saved = NamedTempFile::new()?;
    fs::write(&saved, file.to_string())?;
    JobFile::read(saved.path(), &Drumlin::default())
}

/// By Taplo, which editors use too.
fn is_valid(file: &Table, schema: &Value) -> bool {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file.toml"), file.to_string()).unwrap();
    fs::write(folder.path().join("schema.json"), schema.to_string()).unwrap();
    let schema = format!("--schema=file://{}/schema.json", folder.path().display());
    let checked = Command::new("taplo").args(["check", &schema, "file.toml"]).current_dir(&folder).output();
    checked.expect("taplo, which scripts/install-tools installs").status.success()
}

fn fits_the_schema(file: &Table) -> bool {
    is_valid(file, schema().as_value())
}

/// Each key at any depth, with its schemas.
fn keys(schema: &Value) -> Vec<(&str, &Value)> {
    let own = schema["properties"].as_object().into_iter().flatten().map(|(key, rule)| (key.as_str(), rule));
    let below = schema.as_object().into_iter().flat_map(|map| map.values());
    own.chain(below.chain(schema.as_array().into_iter().flatten()).flat_map(keys)).collect()
}

#[test]
fn the_committed_schema_is_current() {
    let committed: Value = serde_json::from_str(&text("drumlin.schema.json")).unwrap();

    assert!(committed == schema().to_value(), "run `cargo run -- schema > drumlin.schema.json`");
}

#[test]
fn each_toml_block_loads_and_fits_the_schema() {
    check_each(job_files, |_, file| match load(&file) {
        Err(error) => Some(format!("{error:#}, in\n{file}")),
        Ok(_) => (!fits_the_schema(&file)).then(|| format!("the schema refuses\n{file}")),
    });
    assert!(fits_the_schema(&text("examples/service/drumlin.toml").parse().unwrap()));
}

#[test]
fn the_schema_refuses_the_keys_words_and_types_that_drumlin_does() {
    let file = |connection: &str, job: &str| -> Table {
        let job = format!("kind = 'purge'\nsource = 'db'\nall_rows = true\n{job}");
        format!("connections.db = {connection}\n[jobs.old]\n{job}").parse().unwrap()
    };
    let (url, table) = ("'sqlite://a.db'", "table = 'a'");
    assert!(load(&file(url, table)).is_ok() && fits_the_schema(&file(url, table)));

    for wrong in [
        file("5", table),
        file("{ url = 'sqlite://a.db', writer = 1 }", table),
        file("{ shards.east = { replicas = [] } }", table),
        file("{ url = 'dynamodb://us-east-1', prices = { gb = 1 } }", table),
        file(url, "tabel = 'a'"),
        file(url, "tables = [{ table = 'a', were = 'n = 1' }]"),
        file(url, "table = 'a'\nchildren = { b = 'cascade' }"),
        file(url, "table = 'a'\nstrategy = 'truncate'"),
        file(url, "table = 'a'\nmax_rows = 0"),
        file(url, "table = 'a'\napproval = 'yes'"),
    ] {
        assert!(load(&wrong).is_err() && !fits_the_schema(&wrong), "{wrong}");
    }
}

#[test]
fn the_schema_describes_each_key_and_the_reference_has_the_same() {
    let (schema, page) = (schema().to_value(), Page::read(REFERENCE));
    let keys = keys(&schema);
    let names = BTreeMap::from_iter(keys.iter().copied());
    let words = page.spans.iter().flat_map(|span| span.split(['.', ' '])).collect_vec();

    let undescribed = keys.iter().filter(|(_, rule)| !rule["description"].is_string()).collect_vec();
    let missing = names.keys().filter(|key| !words.contains(key)).collect_vec();
    let unknown =
        page.entries.iter().flat_map(|entry| entry.split('.')).filter(|key| !names.contains_key(key));

    assert!(undescribed.is_empty(), "{undescribed:?}");
    assert!(missing.is_empty(), "{REFERENCE} lacks {missing:?}");
    assert_eq!(unknown.collect_vec(), [""; 0], "{REFERENCE} has these");
}

#[test]
fn each_setting_in_the_text_fits_the_schema() {
    let schema = schema().to_value();
    let keys = keys(&schema);
    let settings = |page: &Page| {
        let lower_case = page.spans.iter().filter(|span| span.starts_with(char::is_lowercase));
        lower_case.filter_map(|span| span.parse::<Table>().ok()).flatten().collect()
    };
    check_each(settings, |_, (key, value): (String, toml::Value)| {
        let rules = keys.iter().filter(|(known, _)| *known == key).map(|(_, rule)| rule).collect_vec();
        let schema = json!({ "additionalProperties": { "anyOf": rules } });
        let setting = Table::from_iter([(key, value)]);
        (rules.is_empty() || !is_valid(&setting, &schema)).then(|| setting.to_string())
    });
}
