use std::fs::File;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crate::{affinity, context};

/// A reference to an open file that a core may drop.
///
/// The last close of a deleted file frees its blocks and cached pages, which takes long for a broker's
/// segment. So that one is left to another thread. Any other happens at once, and releases its lock.
#[derive(Clone)]
pub(crate) struct OpenFile(Option<Arc<File>>);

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
        if let Some(file) = self.0.take().and_then(Arc::into_inner)
            && context::on_core()
            && file.metadata().is_ok_and(|it| it.nlink() == 0)
        {
            affinity::drop_off_core(file);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::context::Thread;

    #[test]
    fn a_core_closes_a_file_itself_unless_that_is_deleted() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(1)
            .build()
            .unwrap();
        let _entered = runtime.enter();
        for is_deleted in [false, true] {
            let (release, held) = mpsc::channel::<()>();
            runtime.spawn_blocking(move || held.recv());
            let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
            let other = File::open(&path).unwrap();
            file.lock().unwrap();
            let _kept = Some(path).filter(|_| !is_deleted);
            context::run_as(Thread::Core, || drop(OpenFile::from(Arc::new(file))));
            assert_eq!(other.try_lock().is_err(), is_deleted);
            drop(release);
            other.lock().unwrap();
        }
    }
}
