use super::page::{check_each, text};

const COMPILED: [&str; 3] =
    ["examples/service/src/main.rs", "worker/examples/backfill_function.rs", "worker/examples/look_up.rs"];

fn without_spaces(code: &str) -> String {
    code.replace(char::is_whitespace, "")
}

#[test]
fn each_rust_block_is_from_a_compiled_example() {
    let examples = COMPILED.map(|file| without_spaces(&text(file)));
    let is_compiled = |block: &str| examples.iter().any(|example| example.contains(&without_spaces(block)));
    check_each(|page| page.blocks("rust"), |_, block| (!is_compiled(&block)).then_some(block));
}

#[test]
fn each_json_block_parses() {
    check_each(
        |page| page.blocks("json"),
        |_, block| serde_json::from_str::<serde_json::Value>(&block).err().map(|error| error.to_string()),
    );
}
