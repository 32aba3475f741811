//! Resolving a name, which can take longer than the attempt to connect that asks.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::affinity::spawn_blocking;
use crate::owned::Owned;
use crate::{lock, panic};

pub(super) type Resolver = Arc<dyn Fn(String) -> BoxFuture<'static, Answer> + Send + Sync>;

/// What a name last resolved to, which stands in if it does not resolve in time now.
pub(super) type LastAnswer = Arc<Mutex<Vec<SocketAddr>>>;

type Answer = io::Result<Vec<SocketAddr>>;

/// The look-ups for one connection. One that its caller has given up is awaited by the next, so a silent
/// resolver does not make them pile up. Its answer counts even if nobody waits for it.
pub(super) struct Lookup {
    last_answer: LastAnswer,
    running: Option<Owned<Answer>>,
}

impl Lookup {
    pub(super) fn new(last_answer: LastAnswer) -> Self {
        let running = None;
        Self {
            last_answer,
            running,
        }
    }

    pub(super) fn last_answer(&self) -> Vec<SocketAddr> {
        lock(&self.last_answer).clone()
    }

    /// A user's resolver comes with its time limit. The system's has its own.
    pub(super) async fn refresh(
        &mut self,
        name: &str,
        resolver: Option<(Resolver, Duration)>,
    ) -> Answer {
        let name = name.to_owned();
        match (name.parse(), resolver) {
            (Ok(literal), _) => keep(&self.last_answer, Ok(vec![literal])),
            (_, Some((resolver, limit))) => self.run(ask_resolver(resolver, name, limit)).await,
            (_, None) => {
                self.run(on_a_thread(move || Ok(name.to_socket_addrs()?.collect())))
                    .await
            }
        }
    }

    async fn run(&mut self, ask: impl Future<Output = Answer> + Send + 'static) -> Answer {
        // One that has ended may be of any age.
        self.running.take_if(|it| it.0.is_finished());
        let last_answer = self.last_answer.clone();
        let start = || Owned(tokio::spawn(async move { keep(&last_answer, ask.await) }));
        let outcome = self.running.get_or_insert_with(start).await;
        self.running = None;
        outcome.unwrap_or_else(|| Err(io::Error::other("the look-up was cancelled")))
    }
}

fn keep(last_answer: &LastAnswer, answer: Answer) -> Answer {
    let found = Some(answer?).filter(|found| !found.is_empty());
    let found = found.ok_or_else(|| io::Error::other("it has no address"))?;
    lock(last_answer).clone_from(&found);
    Ok(found)
}

async fn ask_resolver(resolver: Resolver, name: String, limit: Duration) -> Answer {
    let answer = timeout(limit, panic::catch_async(async { resolver(name).await }));
    (answer.await?).map_err(|panic| io::Error::other(format!("the resolver panicked: {panic}")))?
}

/// The system's resolver blocks, and cannot be cancelled.
async fn on_a_thread(ask: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    let thread = THREADS.with(Arc::clone).acquire_owned().await;
    let ask = move || {
        let _thread = thread;
        ask()
    };
    spawn_blocking(ask).await?
}

thread_local! {
    /// Half of a core's blocking threads, which leaves the others to certificates, registries and handlers.
    static THREADS: Arc<Semaphore> = Arc::new(Semaphore::new(MOST_THREADS));
}

const MOST_THREADS: usize = 16;

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::RwLock;

    use super::*;

    #[tokio::test]
    async fn a_silent_resolver_gets_one_thread_for_each_connection_and_no_more_than_its_share() {
        static SILENCE: RwLock<()> = RwLock::const_new(());
        let (silence, asked) = (SILENCE.write().await, Arc::new(()));
        let give_up = |lookup: &mut Lookup| {
            let asked = asked.clone();
            let ask = on_a_thread(move || {
                let _held = (asked, SILENCE.blocking_read());
                Ok(Vec::new())
            });
            assert!(lookup.run(ask).now_or_never().is_none());
        };
        let mut lookups = Vec::from_iter((0..40).map(|_| Lookup::new(LastAnswer::default())));
        (0..3).for_each(|_| give_up(&mut lookups[0]));
        assert_eq!(Arc::strong_count(&asked), 1 + 1);
        lookups.iter_mut().for_each(give_up);
        tokio::task::yield_now().await;
        // Those that have no thread end with their connections.
        lookups.clear();
        tokio::task::yield_now().await;
        assert_eq!(Arc::strong_count(&asked), 1 + MOST_THREADS);
        drop(silence);
    }
}
