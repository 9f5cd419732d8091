//! Keeps a password out of the starter file.

use std::path::Path;

use super::names::{numbered, word};

/// What the file calls the database, and the variable that is yet to be set for it.
pub fn without_secrets(url: &str, address: &str, file: &Path) -> (String, Option<String>) {
    let holds_it = |(name, value): (_, std::ffi::OsString)| (value == url && name != "_").then_some(name);
    if let Some(name) = std::env::vars_os().filter_map(holds_it).min() {
        return (format!("${{{}}}", name.display()), None);
    }
    if url.to_lowercase().starts_with("sqlite:") {
        // A relative path would start at the file's folder.
        let is_here = file.parent().is_none_or(|folder| folder.as_os_str().is_empty());
        return (if is_here && !url.contains('?') { url } else { address }.to_owned(), None);
    }
    if !may_hold_a_password(url) {
        return (url.to_owned(), None);
    }
    let database = word(address.rsplit('/').next().unwrap_or_default());
    // A variable that is set already names another database.
    let mut names = numbered(format!("{database}_url").to_uppercase(), '_');
    let name = names.find(|name| std::env::var_os(name).is_none()).expect("the numbers do not end");
    let name = if name.starts_with(char::is_alphabetic) { name } else { format!("DB_{name}") };
    (format!("${{{name}}}"), Some(name))
}

fn may_hold_a_password(url: &str) -> bool {
    let login =
        url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map_or("", |(login, _)| login);
    let is_variable = |text: &str| text.starts_with("${") && text.find('}') == Some(text.len() - 1);
    let options = url.split_once('?').map(|(_, options)| options.to_lowercase()).unwrap_or_default();
    login.split_once(':').is_some_and(|(_, password)| !is_variable(password))
        || ["pass", "pwd", "key", "token", "%"].iter().any(|sign| options.contains(sign))
}
