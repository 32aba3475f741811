use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use zookeeper_client::{self as zk, Acls, CreateMode};

use super::session::{Sessions, make_directory};
use crate::{Server, Stage, lock};

/// A service's entry in a [`Registry`](super::Registry), which is made again whenever it is lost.
///
/// The entry lives as long as its server serves, whether or not this handle is kept. If another
/// process registers the same URL, the entry becomes that one's, and stays when this one leaves.
#[derive(Clone, Debug)]
pub struct Registration(watch::Sender<Progress>);

impl Registration {
    /// Waits until the entry has been made for the first time, or has been given up. That takes as
    /// long as ZooKeeper is out of reach.
    pub async fn listed(&self) {
        self.reached(Progress::Listed).await;
    }

    /// Removes the entry while the server goes on serving. If ZooKeeper is out of reach, this gives
    /// up after five seconds and the entry goes when ZooKeeper is back.
    pub async fn leave(&self) {
        self.advance(Progress::Leaving);
        self.reached(Progress::Left).await;
    }

    pub(super) fn start(
        sessions: Sessions,
        server: &Server,
        directory: String,
        name: &str,
    ) -> Self {
        let registration = Self(watch::Sender::new(Progress::Joining));
        let entry = Entry {
            path: format!("{directory}/{name}"),
            directory,
            sessions,
            authors: Mutex::default(),
            registration: registration.clone(),
        };
        let stopping = server.reached(Stage::Draining);
        server.runtime().detach(entry.run(stopping));
        let farewell = registration.clone();
        server.before_drain(async move { farewell.leave().await });
        registration
    }

    fn advance(&self, to: Progress) {
        self.0.send_modify(|progress| *progress = to.max(*progress));
    }

    async fn reached(&self, goal: Progress) {
        _ = self.0.subscribe().wait_for(|now| *now >= goal).await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Joining,
    Listed,
    Leaving,
    Left,
}

struct Entry {
    sessions: Sessions,
    directory: String,
    path: String,
    /// Our sessions that may own the node. One that we have given up can live on in ZooKeeper.
    authors: Mutex<Vec<i64>>,
    registration: Registration,
}

impl Entry {
    async fn run(self, stopping: impl Future<Output = ()>) {
        let (sessions, directory) = (&self.sessions, &self.directory);
        tokio::select! {
            () = stopping => {}
            () = self.registration.reached(Progress::Leaving) => {}
            () = sessions.persist(directory, |session| self.keep(session)) => {}
        }
        let mut removed = std::pin::pin!(sessions.persist(directory, |s| self.remove(s)));
        if timeout(LEAVE_WITHIN, &mut removed).await.is_err() {
            self.registration.advance(Progress::Left);
            removed.await;
        }
    }

    /// Keeps the node in being until the session fails.
    async fn keep(&self, session: zk::Client) -> Result<(), zk::Error> {
        let options = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
        let (id, mut is_first_look) = (session.session_id().0, true);
        loop {
            let (found, watcher) = session.check_and_watch_stat(&self.path).await?;
            let mut change = session.new_multi_writer();
            match found {
                None => make_directory(&session, &self.directory).await?,
                // An earlier session's or process's node would vanish when that times out. It is
                // taken over in one step, and only once, so that twins do not fight over it.
                Some(stat) if is_first_look && self.may_replace(stat.ephemeral_owner, id) => {
                    change.add_delete(&self.path, None)?;
                }
                Some(stat) => {
                    lock(&self.authors).retain(|author| *author == stat.ephemeral_owner);
                    is_first_look = false;
                    self.registration.advance(Progress::Listed);
                    watcher.changed().await;
                    continue;
                }
            }
            change.add_create(&self.path, &[], &options)?;
            self.note_author(id);
            change.commit().await?;
            is_first_look = false;
        }
    }

    /// Once we have been listed, another process's node is a successor's.
    fn may_replace(&self, owner: i64, session: i64) -> bool {
        let is_joining = *self.registration.0.borrow() == Progress::Joining;
        owner != session && (is_joining || lock(&self.authors).contains(&owner))
    }

    fn note_author(&self, id: i64) {
        let mut authors = lock(&self.authors);
        if !authors.contains(&id) {
            authors.push(id);
        }
    }

    /// Spares a node that a successor at the same address has taken over. ZooKeeper cannot delete by
    /// owner, so one that is taken over between these two steps goes, and the successor makes it again.
    async fn remove(&self, session: zk::Client) -> Result<(), zk::Error> {
        self.note_author(session.session_id().0);
        let found = session.check_stat(&self.path).await?;
        if !found.is_some_and(|stat| lock(&self.authors).contains(&stat.ephemeral_owner)) {
            return Ok(());
        }
        match session.delete(&self.path, None).await {
            Err(zk::Error::NoNode) => Ok(()),
            outcome => outcome,
        }
    }
}

/// Also when the runtime shuts down under it, so that nobody waits for ever.
impl Drop for Entry {
    fn drop(&mut self) {
        self.registration.advance(Progress::Left);
    }
}

const LEAVE_WITHIN: Duration = Duration::from_secs(5);
