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

/// Replaces each `:name` outside quotes and comments, given the name and the SQL before it.
/// A cast (`::`) and a slice (`[1:n]`) are none.
/// `None` if the engines differ on where a string ends, since a value put inside one would become SQL.
pub fn replace_parameters(sql: &str, mut value_of: impl FnMut(&str, &str) -> String) -> Option<String> {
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
                replaced += &value_of(&rest[1..end], &sql[..sql.len() - rest.len()]);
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

/// Whether a subquery of the SQL reads the table.
pub fn reads_table(sql: &str, table: &str) -> bool {
    let sql = sql.to_lowercase();
    let sources = ["from", "join"].into_iter().flat_map(|word| sql.split(word).skip(1));
    sources.filter_map(|rest| rest.split_whitespace().next()).any(|source| names(source, table))
}

/// The qualifier and the name of the column, if the SQL ends as `column =`, `t."column" <=` or the like.
pub fn compared_column(sql: &str) -> Option<(Option<&str>, &str)> {
    fn last_name(sql: &str) -> (&str, &str) {
        match sql.chars().last().filter(|last| "\"`".contains(*last)) {
            Some(quote) => sql[..sql.len() - 1].rsplit_once(quote).unwrap_or((sql, "")),
            None => sql.split_at(sql.trim_end_matches(is_letter).len()),
        }
    }
    let sql = sql.trim_end();
    let operand =
        ["<=", ">=", "<>", "!=", "=", "<", ">"].into_iter().find_map(|sign| sql.strip_suffix(sign))?;
    let (rest, name) = last_name(operand.trim_end());
    let (rest, qualifier) =
        rest.strip_suffix('.').map(last_name).map_or((rest, None), |(rest, name)| (rest, Some(name)));
    let stands_alone = rest.trim_end().chars().last().is_none_or(|last| last == '(' || is_letter(last));
    (stands_alone && !name.is_empty()).then_some((qualifier, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(sql: &str) -> Option<String> {
        replace_parameters(sql, |name, _| format!("<{name}>"))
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
    fn only_a_bare_column_gives_a_parameter_its_type() {
        assert_eq!(compared_column("a = 1 AND t.`job id` <= "), Some((Some("t"), "job id")));
        assert_eq!(compared_column("(job_id="), Some((None, "job_id")));
        for sql in ["doc->'$.seq' <= ", "f(a) = ", "a || b = ", "a IN (", "doc->\"seq\" = ", "doc->"] {
            assert_eq!(compared_column(sql), None, "{sql}");
        }
    }

    #[test]
    fn quoting_that_depends_on_the_engine_is_refused() {
        for sql in [r"a = 'x\' :a '", "a = $$ :a $$", "a = 1 # :a", "/* /* */ :a */"] {
            assert_eq!(bound(sql), None, "{sql}");
        }
    }
}
