//! `drumlin init`.
