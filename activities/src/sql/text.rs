//! What can be told from a job's own SQL without asking the server.

/// Whether `word` stands in the SQL as a whole word.
pub fn names(sql: &str, word: &str) -> bool {
    let (sql, word) = (sql.to_lowercase(), word.to_lowercase());
    let plain = |(at, _): (usize, &str)| {
        !sql[..at].ends_with(is_letter) && !sql[at + word.len()..].starts_with(is_letter)
    };
    // A name with a quote in it is spelled otherwise in SQL, so it may always be there.
    word.contains(['"', '`']) || sql.match_indices(&word).any(plain)
}

fn is_letter(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Replaces each `:name` outside quotes and comments. A cast (`::`) and a slice (`[1:n]`) are none.
/// `None` if the engines differ on where a string ends, since a value put inside one would become SQL.
pub fn replace_parameters(sql: &str, mut value_of: impl FnMut(&str) -> String) -> Option<String> {
    let (mut replaced, mut rest, mut is_ambiguous, mut has_any) = (String::new(), sql, false, false);
    while let Some(first) = rest.chars().next() {
        let through =
            |skip: usize, end: &str| rest[skip..].find(end).map_or(rest.len(), |at| skip + at + end.len());
        let may_start = !replaced.ends_with(|last| is_letter(last) || ":[])".contains(last));
        let length = match first {
            '\'' | '"' | '`' => through(1, &rest[..1]),
            '-' if rest.starts_with("--") => through(2, "\n"),
            '/' if rest.starts_with("/*") => through(2, "*/"),
            ':' if may_start
                && rest[1..].starts_with(|next: char| next.is_ascii_alphabetic() || next == '_') =>
            {
                let end = 1 + rest[1..].find(|letter| !is_letter(letter)).unwrap_or(rest.len() - 1);
                replaced += &value_of(&rest[1..end]);
                (rest, has_any) = (&rest[end..], true);
                continue;
            }
            _ => first.len_utf8(),
        };
        let piece = &rest[..length];
        let may_escape =
            length > 1 && piece.starts_with(['\'', '"']) && piece.trim_end_matches(first).ends_with('\\');
        let starts_other_quoting =
            first == '$' && !replaced.ends_with(is_letter) || first == '#' && !rest.starts_with("#>");
        is_ambiguous |=
            may_escape || starts_other_quoting || piece.starts_with("/*") && piece[2..].contains("/*");
        replaced += piece;
        rest = &rest[length..];
    }
    (!is_ambiguous || !has_any).then_some(replaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(sql: &str) -> Option<String> {
        replace_parameters(sql, |name| format!("<{name}>"))
    }

    #[test]
    fn only_bare_names_are_parameters() {
        assert_eq!(bound("a=:a AND b IN (:b_1, :a)::int").unwrap(), "a=<a> AND b IN (<b_1>, <a>)::int");
        for none in
            ["t > '10:am'", "a::text = \":x\"", "b[1:n] = c[:n] -- :x", "/* :x */ 'it''s :x'", "@a:=1"]
        {
            assert_eq!(bound(none).unwrap(), none);
        }
    }

    #[test]
    fn quoting_that_depends_on_the_engine_is_refused() {
        for sql in [r"a = 'x\' :a '", "a = $$ :a $$", "a = 1 # :a", "/* /* */ :a */"] {
            assert_eq!(bound(sql), None, "{sql}");
        }
    }
}
