//! `drumlin catalog`.
