use crate::{Answer, Key, KeyRange, Reject};

static NO_KEY: Key = Key { values: Vec::new() };

/// A row's place ends at its key.
fn key_at(place: &Option<KeyRange>) -> &Key {
    place.as_ref().and_then(|place| place.through.as_ref()).unwrap_or(&NO_KEY)
}

impl Answer {
    pub fn key(&self) -> &Key {
        key_at(&self.place)
    }
}

impl Reject {
    pub fn key(&self) -> &Key {
        key_at(&self.place)
    }
}
