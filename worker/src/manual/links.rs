use std::path::Path;

use super::page::{Page, check_each, path};

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter);
    heading.to_lowercase().replace(is_dropped, "").replace(' ', "-")
}

fn leads_somewhere(page: &Page, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let here = Path::new(&page.name);
    let target = if file.is_empty() { here.to_owned() } else { here.with_file_name(file) };
    let has_anchor = || Page::read(&target.to_string_lossy()).headings.iter().any(|it| anchor(it) == wanted);
    path(&target).exists() && (wanted.is_empty() || has_anchor())
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    check_each(
        |page| page.links.iter().filter(|link| !link.starts_with("https://")).cloned().collect(),
        |page, link| (!leads_somewhere(page, &link)).then_some(link),
    );
}

#[test]
fn the_readme_leads_to_each_page() {
    let readme = Page::read("README.md");
    check_each(
        |page| Vec::from_iter((page.name != readme.name).then(|| page.name.clone())),
        |_, name| (!readme.links.contains(&name)).then(|| "the README has no link to it".to_owned()),
    );
}
