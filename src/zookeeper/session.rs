//! Having a session, and doing things again in the next one.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use zookeeper_client::{self as zk, Acls, CreateMode, StateWatcher};

use crate::Error;
use crate::log::{Escaped, limited};

/// One session after another, until the last handle is dropped.
#[derive(Clone)]
pub(super) struct Sessions(watch::Receiver<Option<zk::Client>>);

impl Sessions {
    /// On a thread of their own, so that no busy core or stopped runtime can cost one its life.
    pub(super) fn start(ensemble: String, lifetime: Duration) -> Result<Self, Error> {
        let failed = |error| Error::Config(format!("cannot start the registry's thread: {error}"));
        let (current, sessions) = watch::channel(None);
        let run = async move {
            tokio::select! {
                () = current.closed() => {}
                () = renew(&ensemble, lifetime, &current) => {}
            }
            // Dropping a session closes it, which removes its nodes at once.
            if let Some(last) = current.send_replace(None).map(|last| last.state_watcher()) {
                _ = muted(timeout(PAUSE, ended(last))).await;
            }
        };
        let started = crate::runtime::spawn_apart("ringwire-zk", || Ok(run));
        started
            .and_then(|await_start| await_start())
            .map_err(failed)?;
        Ok(Self(sessions))
    }

    /// Waits for a session that has not ended.
    pub(super) async fn current(&self) -> zk::Client {
        let mut sessions = self.0.clone();
        let is_alive = |session: &zk::Client| !session.state().is_terminated();
        let found = sessions.wait_for(|session| session.as_ref().is_some_and(is_alive));
        let found = found.await.ok().and_then(|session| session.clone());
        match found {
            Some(session) => session,
            None => std::future::pending().await,
        }
    }

    /// Does `work` until it succeeds, in whichever session is current.
    pub(super) async fn persist<T, F>(&self, path: &str, work: impl Fn(zk::Client) -> F) -> T
    where
        F: Future<Output = Result<T, zk::Error>>,
    {
        loop {
            match work(self.current().await).await {
                Ok(done) => return done,
                Err(error) => self.pause_after(path, error).await,
            }
        }
    }

    /// `path` is for the log, so it must not be a provider's node, whose name may hold its token.
    pub(super) async fn pause_after(&self, path: &str, error: zk::Error) {
        if !is_lost_connection(&error) {
            let fix = match error {
                zk::Error::Unimplemented => "; ZooKeeper 3.5 or later is needed",
                _ => "",
            };
            let (path, error) = (Escaped(path), Escaped(error));
            limited!(warn, %path, "ZooKeeper refused; trying again: {error}{fix}");
        }
        sleep(PAUSE).await;
    }
}

/// Makes a persistent node and its parents, open to all as Java's are.
pub(super) async fn make_directory(session: &zk::Client, path: &str) -> Result<(), zk::Error> {
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    session.mkdir(path, &options).await
}

/// Whether no answer came. A reset, or a server that falls silent, arrives as `Custom`.
pub(super) fn is_lost_connection(error: &zk::Error) -> bool {
    use zk::Error::{ClientClosed, ConnectionLoss, Custom, SessionExpired, SessionMoved};
    matches!(
        error,
        ConnectionLoss | Custom(_) | SessionExpired | SessionMoved | ClientClosed
    )
}

async fn renew(ensemble: &str, lifetime: Duration, current: &watch::Sender<Option<zk::Client>>) {
    loop {
        let connector = zk::Client::connector().with_session_timeout(lifetime);
        match muted(connector.connect(ensemble)).await {
            Ok(session) => {
                let mut states = session.state_watcher();
                tracing::info!(ensemble, id = %session.session_id(), "a ZooKeeper session began");
                current.send_replace(Some(session));
                while !states.state().is_terminated() {
                    if muted(states.changed()).await == zk::SessionState::Disconnected {
                        limited!(warn, ensemble, "lost the connection to ZooKeeper");
                    }
                }
                tracing::warn!(ensemble, "the ZooKeeper session ended; starting another");
            }
            Err(error) => {
                tracing::warn!(ensemble, "cannot reach ZooKeeper: {}", Escaped(error));
                muted(sleep(PAUSE)).await;
            }
        }
    }
}

/// Silences this thread while it waits, which is when the client library's tasks run. They log the
/// paths that they ask for, and the name of a provider's node holds its token.
async fn muted<T>(waiting: impl Future<Output = T>) -> T {
    let _muted = tracing::dispatcher::set_default(&tracing::Dispatch::none());
    waiting.await
}

async fn ended(mut states: StateWatcher) {
    while !states.state().is_terminated() {
        states.changed().await;
    }
}

const PAUSE: Duration = Duration::from_secs(1);
