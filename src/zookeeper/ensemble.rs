//! Keeping a session alive through whichever server answers, and starting another when it has ended.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::lookup_host;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, View};
use super::session::{Link, Session};
use super::wire::Terms;
use crate::log::limited;

pub(super) struct Ensemble {
    /// Each is `host:port`, where a name may stand for several.
    pub(super) servers: Vec<String>,
    /// Where the session is offered. It is closed once nobody needs one.
    pub(super) current: watch::Sender<Option<Session>>,
}

impl Ensemble {
    pub(super) async fn hold_sessions(self, timeout: Duration) -> Infallible {
        let terms = Terms::for_new_session(timeout);
        loop {
            match self.connect(&terms, &View::default(), None).await {
                Some(connection) => self.hold_session(connection).await,
                None => pause(&terms).await,
            }
        }
    }

    /// Calls wait while there is no connection. When this returns they fail, and all watches fire.
    async fn hold_session(&self, mut connection: Connection) {
        let (terms, mut view) = (connection.terms.clone(), View::default());
        let id = format!("{:#x}", terms.session);
        let (sender, mut calls) = mpsc::channel(MAX_UNSENT);
        let link = Arc::<Link>::default();
        let session = Session::new(terms.session, sender, link.clone());
        self.current.send_replace(Some(session));
        tracing::info!(server = %connection.server, id, "a ZooKeeper session began");
        loop {
            let server = connection.server;
            let error = tokio::select! {
                error = connection.serve(&mut calls, &mut view) => error,
                () = link.move_on.notified() => io::Error::other("a removal has had no answer"),
            };
            // A server hangs up on a session that has been closed.
            if !self.current.is_closed() {
                limited!(warn, %server, id, "lost the connection to ZooKeeper: {error}");
            }
            pause(&terms).await;
            // Servers that have lost their data never say that the session has expired. They only hang up.
            let resumed = timeout(terms.timeout, self.connect(&terms, &view, Some(server)));
            let Ok(Some(next)) = resumed.await else {
                return tracing::warn!(id, "the ZooKeeper session ended; starting another");
            };
            limited!(info, server = %next.server, id, "the ZooKeeper session goes on");
            // A server's watches end with the connection. Fired, they are read and set again.
            view.watches.clear();
            connection = next;
        }
    }

    /// Tries the servers until one answers, and returns `None` if it says that the session has expired.
    /// A hung server costs little time at first, and a slow ensemble gets more in each round.
    async fn connect(
        &self,
        terms: &Terms,
        view: &View,
        failed: Option<SocketAddr>,
    ) -> Option<Connection> {
        let (mut patience, mut round) = (FIRST_PATIENCE.min(terms.timeout / 4), 0_u64);
        loop {
            let report = |server: &str, error: io::Error| {
                if round.is_multiple_of(ROUNDS_PER_WARNING) {
                    limited!(warn, server, "cannot reach ZooKeeper: {error}");
                }
            };
            let lookups = (self.servers.iter()).map(|it| within(patience, lookup_host(it)));
            let mut addresses = Vec::new();
            for (server, found) in self.servers.iter().zip(join_all(lookups).await) {
                found.map_or_else(|error| report(server, error), |it| addresses.extend(it));
            }
            fastrand::shuffle(&mut addresses);
            if let Some(index) = addresses.iter().position(|it| Some(*it) == failed) {
                addresses[index..].rotate_left(1);
            }
            for address in addresses {
                match within(patience, Connection::open(address, terms, view)).await {
                    Ok(connection) => return connection,
                    Err(error) => report(&address.to_string(), error),
                }
            }
            (patience, round) = (MAX_PATIENCE.min(patience * 2), round + 1);
            pause(terms).await;
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let done = timeout(limit, work).await;
    done.map_err(|_| io::ErrorKind::TimedOut)?
}

/// For a random time, so that the clients of a server that has failed do not all arrive at once.
async fn pause(terms: &Terms) {
    let longest = MAX_PAUSE.min(terms.timeout / 10);
    sleep(longest.mul_f64(0.2 + 0.8 * fastrand::f64())).await;
}

const MAX_UNSENT: usize = 256;
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const MAX_PATIENCE: Duration = Duration::from_secs(16);
const MAX_PAUSE: Duration = Duration::from_secs(1);
const ROUNDS_PER_WARNING: u64 = 64;
