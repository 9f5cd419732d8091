//! Reads SHOW GRANTS, the one place that also counts the account's roles.

use drumlin_proto::TableName;

/// Whether the lines give `privilege` on the whole table.
pub fn allow(lines: &[String], privilege: &str, table: &TableName) -> bool {
    let says = |verb: &str| {
        lines.iter().filter_map(|line| line.strip_prefix(verb)).any(|line| covers(line, privilege, table))
    };
    says("GRANT ") && !says("REVOKE ")
}

fn covers(line: &str, privilege: &str, table: &TableName) -> bool {
    let Some((privileges, target)) = line.split_once(" ON ") else { return false };
    let named = privileges.split(", ").any(|granted| granted == privilege || granted == "ALL PRIVILEGES");
    let Some((schema, rest)) = name(target) else { return false };
    named
        && match (schema, rest.strip_prefix('.').and_then(name)) {
            (None, Some(_)) => true,
            (Some(pattern), Some((None, _))) => like(pattern.as_bytes(), table.schema.as_bytes()),
            (Some(schema), Some((Some(name), _))) => schema == table.schema && name == table.name,
            (_, None) => false,
        }
}

/// A quoted name, or `None` for `*`; and what follows it.
fn name(text: &str) -> Option<(Option<String>, &str)> {
    let (quote, mut rest) = text.split_at_checked(1)?;
    if quote == "*" {
        return Some((None, rest));
    }
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once(quote)?;
        name += part;
        let Some(after_doubled) = after.strip_prefix(quote) else { return Some((Some(name), after)) };
        name += quote;
        rest = after_doubled;
    }
}

fn like(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        ([b'%', rest @ ..], _) => (0..=text.len()).any(|skipped| like(rest, &text[skipped..])),
        (_, []) => false,
        ([b'_', rest @ ..], [_, others @ ..]) => like(rest, others),
        ([b'\\', wanted, rest @ ..] | [wanted, rest @ ..], [found, others @ ..]) => {
            wanted == found && like(rest, others)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_count_at_every_level_but_a_column() {
        let table = TableName::new("my_shop", "a`b");
        let allows = |line: &str| allow(&[line.to_owned()], "DELETE", &table);
        assert!(allows("GRANT SELECT, DELETE ON *.* TO `u`@`%`"));
        assert!(allows("GRANT ALL PRIVILEGES ON `my\\_%`.* TO `u`@`%`"));
        assert!(allows("GRANT UPDATE (`t`), DELETE ON `my_shop`.`a``b` TO `u`@`%`"));
        assert!(!allows("GRANT DELETE ON `my_shop`.`other` TO `u`@`%`"));
        assert!(!allows("GRANT DELETE ON `my\\_sho`.* TO `u`@`%`"));
        assert!(!allow(&["GRANT SELECT (`id`) ON `my_shop`.`a``b` TO `u`@`%`".to_owned()], "SELECT", &table));
    }
}
