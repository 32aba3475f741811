//! Noticing that certificate files have changed.

use std::sync::Mutex;

use super::pem::{Content, Pem};
use crate::{Error, lock};

/// What some files held at the last look, or why they could not be read.
#[derive(Default)]
pub(super) struct Files(Mutex<Option<Result<Vec<Option<String>>, String>>>);

impl Files {
    /// Reads the files that are set, and returns whether they have changed. If so, they go to `load`.
    /// A fault is returned once, not at each look.
    pub(super) fn reload(
        &self,
        [cert, key, ca]: [&Option<Pem>; 3],
        load: impl FnOnce([Option<Content<'_>>; 3]) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let [cert, key, ca] = [cert, key, ca].map(|pem| pem.as_ref().map(Pem::read).transpose());
        let files = cert.and_then(|cert| Ok([cert, key?, ca?]));
        let text = |file: &Option<Content>| file.as_ref().map(|file| file.text.clone());
        let now = Some(match &files {
            Ok(files) => Ok(files.iter().map(text).collect()),
            Err(error) => Err(error.to_string()),
        });
        // Held while loading, so that whoever finds no change also finds the result of the last one.
        let mut seen = lock(&self.0);
        if *seen == now {
            return Ok(false);
        }
        *seen = now;
        load(files?).map(|()| true)
    }
}
