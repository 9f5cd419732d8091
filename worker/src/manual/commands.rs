use clap::error::ErrorKind::{DisplayHelpOnMissingArgumentOrSubcommand, MissingRequiredArgument};
use clap::{Command, CommandFactory, Parser};
use itertools::Itertools;

use super::page::{Page, check_each};
use crate::cli::Cli;

const REFERENCE: &str = "docs/commands.md";

/// A value for each placeholder that not any word can stand for.
fn example(word: &str) -> &str {
    match word {
        "N" | "BYTES" | "PERCENT" => "50",
        "IP:PORT" => "127.0.0.1:7480",
        "GATE" => "cap",
        word => word,
    }
}

fn parse(line: &str) -> Result<(), clap::Error> {
    let words = shlex::split(line).expect(line);
    let own = words.iter().take_while(|word| ![">", "&", "|", "…"].contains(&word.as_str()));
    Cli::try_parse_from(own.map(|word| example(word))).map(drop)
}

/// Every command line that a usage allows, with its `[options]`, `(one | another)` and `one|another`.
fn expand(usage: &str) -> Vec<String> {
    let Some(close) = usage.find([']', ')']) else {
        let choices = usage.split_whitespace().map(|word| word.split('|')).multi_cartesian_product();
        return choices.map(|words| words.join(" ")).collect();
    };
    let open = usage[..close].rfind(['[', '(']).expect(usage);
    let choices = usage[open + 1..close].split(" | ").chain(usage[open..].starts_with('[').then_some(""));
    choices.flat_map(|choice| expand(&format!("{}{choice}{}", &usage[..open], &usage[close + 1..]))).collect()
}

fn problem(line: &str, error: clap::Error) -> String {
    format!("`{line}`: {}", error.to_string().lines().take(2).join(" "))
}

#[test]
fn each_command_in_a_shell_block_is_accepted() {
    let commands = |page: &Page| {
        let script = page.blocks("sh").concat().replace("\\\n", " ");
        script.lines().filter(|line| line.starts_with("drumlin ")).map(str::to_owned).collect()
    };
    check_each(commands, |_, line| Some(problem(&line, parse(&line).err()?)));
}

#[test]
fn each_command_in_the_text_is_accepted_though_it_may_be_cut_short() {
    let is_cut_short = |error: &clap::Error| {
        matches!(error.kind(), MissingRequiredArgument | DisplayHelpOnMissingArgumentOrSubcommand)
    };
    check_each(
        |page| {
            page.spans
                .iter()
                .filter(|span| span.starts_with("drumlin "))
                .flat_map(|span| expand(span))
                .collect()
        },
        |_, line| Some(problem(&line, parse(&line).err().filter(|error| !is_cut_short(error))?)),
    );
}

#[test]
fn each_usage_in_the_reference_is_accepted() {
    let page = Page::read(REFERENCE);
    let commands = page.entries.iter().take_while(|entry| !entry.starts_with('-'));
    let lines = commands.flat_map(|usage| expand(&format!("drumlin {usage}"))).collect_vec();
    let problems = lines.iter().filter_map(|line| Some(problem(line, parse(line).err()?))).collect_vec();

    assert!(lines.len() > Cli::command().get_subcommands().count());
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

/// What the reference must say of a command: its name, and those of its options, values and variables.
fn vocabulary(command: &Command) -> Vec<String> {
    let of_argument = |argument: &clap::Arg| {
        let option = argument.get_long().map(|name| format!("--{name}"));
        let variable = argument.get_env().map(|name| name.display().to_string());
        let values =
            argument.get_possible_values().into_iter().filter(|_| argument.get_action().takes_values());
        values.map(|value| value.get_name().to_owned()).chain(option).chain(variable).collect_vec()
    };
    let below =
        command.get_subcommands().flat_map(|below| [vec![below.get_name().to_owned()], vocabulary(below)]);
    command.get_arguments().map(of_argument).chain(below).flatten().collect()
}

#[test]
fn the_reference_has_each_command_and_option() {
    let (page, cli) = (Page::read(REFERENCE), Cli::command());
    let words = page.spans.iter().flat_map(|span| span.split([' ', '[', ']', '(', ')', '|'])).collect_vec();
    let has_a_row = |name: &str| page.entries.iter().any(|entry| entry.split(' ').next() == Some(name));

    let unlisted = cli.get_subcommands().map(Command::get_name).filter(|name| !has_a_row(name)).collect_vec();
    let unnamed = vocabulary(&cli).into_iter().filter(|word| !words.contains(&word.as_str())).collect_vec();

    assert!(unlisted.is_empty() && unnamed.is_empty(), "{REFERENCE} lacks {unlisted:?} {unnamed:?}");
}
