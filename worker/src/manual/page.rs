//! The parts of a page of Markdown that can be checked.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    /// From the project's root.
    pub name: String,
    /// Each with its language.
    blocks: Vec<(String, String)>,
    /// Inline code.
    pub spans: Vec<String>,
    /// The inline code in the first column of its tables.
    pub entries: Vec<String>,
    pub links: Vec<String>,
    pub headings: Vec<String>,
}

pub fn path(from_root: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(from_root)
}

pub fn text(from_root: &str) -> String {
    fs::read_to_string(path(from_root)).expect(from_root)
}

impl Page {
    pub fn all() -> Vec<Self> {
        let files = fs::read_dir(path("docs")).unwrap().map(|file| file.unwrap().file_name());
        let docs = files.map(|file| format!("docs/{}", file.display())).filter(|name| name.ends_with(".md"));
        let names = ["README.md".to_owned(), "CHANGELOG.md".to_owned()].into_iter().chain(docs.sorted());
        names.map(|name| Self::read(&name)).collect()
    }

    pub fn read(name: &str) -> Self {
        let mut page = Self { name: name.to_owned(), ..Self::default() };
        let (mut language, mut words, mut is_first_cell) = (String::new(), String::new(), false);
        for event in Parser::new_ext(&text(name), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    (language, words) = (name.to_string(), String::new());
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), words.clone())),
                Event::Start(Tag::Heading { .. }) => words.clear(),
                Event::End(TagEnd::Heading(_)) => page.headings.push(words.clone()),
                Event::Start(Tag::TableRow) => is_first_cell = true,
                Event::End(TagEnd::TableCell) => is_first_cell = false,
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(text) => words += &text,
                Event::Code(code) => {
                    words += &code;
                    page.spans.push(code.to_string());
                    page.entries.extend(is_first_cell.then(|| code.to_string()));
                }
                _ => {}
            }
        }
        page
    }

    pub fn blocks(&self, language: &str) -> Vec<String> {
        self.blocks.iter().filter(|(own, _)| own == language).map(|(_, code)| code.clone()).collect()
    }
}

/// Fails with every problem at once, or if no page has anything to check.
pub fn check_each<T>(parts: impl Fn(&Page) -> Vec<T>, problem: impl Fn(&Page, T) -> Option<String>) {
    let (mut checked, mut problems) = (0, Vec::new());
    for page in Page::all() {
        for part in parts(&page) {
            checked += 1;
            problems.extend(problem(&page, part).map(|problem| format!("{}: {problem}", page.name)));
        }
    }
    assert!(checked > 0, "no page has such a part");
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}
