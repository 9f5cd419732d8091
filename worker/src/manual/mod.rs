//! Holds the README and the pages under `docs` to the program that they describe.

mod commands;
mod job_files;
mod links;
mod page;
mod snippets;
