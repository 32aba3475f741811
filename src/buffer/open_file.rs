use std::fs::File;
use std::ops::Deref;
use std::sync::Arc;

use crate::affinity;

/// A reference to an open file that a core may drop.
///
/// The last close can take long. It frees the blocks and cached pages of a deleted file, and waits for the
/// server of a remote one. So it is left to another thread.
#[derive(Clone)]
pub(crate) struct OpenFile(Option<Arc<File>>);

impl OpenFile {
    /// Lets go of it on this very thread. It must not be used afterwards.
    pub(crate) fn release_now(&mut self) {
        self.0 = None;
    }
}

impl From<Arc<File>> for OpenFile {
    fn from(file: Arc<File>) -> Self {
        Self(Some(file))
    }
}

impl Deref for OpenFile {
    type Target = Arc<File>;

    fn deref(&self) -> &Arc<File> {
        self.0.as_ref().expect("not dropped")
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(file) = self.0.take().and_then(Arc::into_inner) {
            affinity::drop_off_core(file);
        }
    }
}
