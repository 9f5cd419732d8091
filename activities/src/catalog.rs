//! The SQL that makes an archive queryable.
