//! Asking the system's resolver, which blocks a thread and cannot be cancelled.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::affinity::spawn_blocking;

/// The look-ups for one connection. One that its caller has given up is awaited by the next, so a silent
/// resolver does not make them pile up.
#[derive(Default)]
pub(super) struct Lookup(Option<JoinHandle<Answer>>);

type Answer = io::Result<Vec<SocketAddr>>;

impl Lookup {
    pub(super) async fn run(&mut self, ask: impl FnOnce() -> Answer + Send + 'static) -> Answer {
        // An answer that nobody was waiting for may be of any age.
        let job = match self.0.take().filter(|job| !job.is_finished()) {
            Some(job) => job,
            None => {
                let thread = THREADS.with(Arc::clone).acquire_owned().await;
                spawn_blocking(move || {
                    let _thread = thread;
                    ask()
                })
            }
        };
        self.0.insert(job).await?
    }
}

thread_local! {
    /// Half of a core's blocking threads, which leaves the others to certificates, registries and handlers.
    static THREADS: Arc<Semaphore> = Arc::new(Semaphore::new(MOST_THREADS));
}

const MOST_THREADS: usize = 16;

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_silent_resolver_gets_one_thread_for_each_connection_and_no_more_than_its_share() {
        static SILENCE: RwLock<()> = RwLock::new(());
        let (silence, asked) = (SILENCE.write().unwrap(), Arc::new(()));
        let give_up = |lookup: &mut Lookup| {
            let asked = asked.clone();
            let ask = move || {
                let _held = (asked, SILENCE.read());
                Ok(Vec::new())
            };
            assert!(lookup.run(ask).now_or_never().is_none());
        };
        let mut lookup = Lookup::default();
        (0..3).for_each(|_| give_up(&mut lookup));
        assert_eq!(Arc::strong_count(&asked), 1 + 1);
        (0..40).for_each(|_| give_up(&mut Lookup::default()));
        assert_eq!(Arc::strong_count(&asked), 1 + MOST_THREADS);
        drop(silence);
    }
}
