//! A database's largest tables, for a starter job file.
