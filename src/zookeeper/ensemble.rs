//! Keeping a session alive through whichever server answers, and starting another when it has ended.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::connection::{Connection, View};
use super::session::Session;
use super::wire::Terms;
use crate::log::limited;

pub(super) struct Ensemble {
    /// The one that was tried last comes first.
    servers: VecDeque<String>,
    /// Where the session is offered. It is closed once nobody needs one.
    current: watch::Sender<Option<Session>>,
}

impl Ensemble {
    pub(super) fn new(mut servers: Vec<String>, current: watch::Sender<Option<Session>>) -> Self {
        fastrand::shuffle(&mut servers);
        let servers = servers.into();
        Self { servers, current }
    }

    pub(super) async fn hold_sessions(mut self, timeout: Duration) -> Infallible {
        let terms = Terms::for_new_session(timeout);
        loop {
            match self.connect(&terms, &View::default()).await {
                Some(connection) => self.hold_session(connection).await,
                None => pause(&terms).await,
            }
        }
    }

    /// Calls wait while there is no connection. When this returns they fail, and all watches fire.
    async fn hold_session(&mut self, mut connection: Connection) {
        let (terms, mut view) = (connection.terms.clone(), View::default());
        let id = format!("{:#x}", terms.session);
        let (sender, mut calls) = mpsc::channel(MAX_UNSENT);
        (self.current).send_replace(Some(Session::new(terms.session, sender)));
        tracing::info!(server = self.servers[0], id, "a ZooKeeper session began");
        loop {
            let error = connection.serve(&mut calls, &mut view).await;
            // A server hangs up on a session that has been closed.
            if !self.current.is_closed() {
                let server = &self.servers[0];
                limited!(
                    warn,
                    server,
                    id,
                    "lost the connection to ZooKeeper: {error}"
                );
            }
            pause(&terms).await;
            let Some(next) = self.connect(&terms, &view).await else {
                return tracing::warn!(id, "the ZooKeeper session ended; starting another");
            };
            // A server's watches end with the connection. Fired, they are read and set again.
            view.watches.clear();
            connection = next;
        }
    }

    /// Tries the servers in turn, for as long as a session lasts. Returns `None` if this one has expired.
    async fn connect(&mut self, terms: &Terms, view: &View) -> Option<Connection> {
        let (deadline, mut failures) = (Instant::now() + terms.timeout, 0);
        while Instant::now() < deadline {
            self.servers.rotate_left(1);
            let server = &self.servers[0];
            let patience = MAX_HANDSHAKE.min(terms.timeout / 3);
            let opened = timeout(patience, Connection::open(server, terms, view)).await;
            let error = match opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok(connection) => return connection,
                Err(error) => error,
            };
            failures += 1;
            if failures <= self.servers.len() {
                limited!(warn, server, "cannot reach ZooKeeper: {error}");
            }
            if failures % self.servers.len() == 0 {
                pause(terms).await;
            }
        }
        None
    }
}

/// For a random time, so that the clients of a server that has failed do not all arrive at once.
async fn pause(terms: &Terms) {
    let longest = MAX_PAUSE.min(terms.timeout / 10);
    sleep(longest.mul_f64(0.2 + 0.8 * fastrand::f64())).await;
}

const MAX_UNSENT: usize = 256;
const MAX_HANDSHAKE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);
