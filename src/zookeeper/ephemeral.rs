//! A node that lives as long as this process, although sessions end.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;

use super::node;
use super::session::{Session, Sessions};
use super::wire::{Error, Lifetime, Request, Stat};
use crate::lock;
use crate::registry::store::{Entry, Place, Update};

pub(super) struct Ephemeral {
    sessions: Sessions,
    directory: String,
    path: String,
    /// Our sessions that may own the node. One that we have given up can live on in ZooKeeper.
    authors: Mutex<Vec<i64>>,
    was_listed: AtomicBool,
}

impl Place for Ephemeral {
    fn keep<'a>(&'a self, entry: &'a Entry, listed: Update<'a, ()>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let data = &match entry {
                Entry::Offer(_) => String::new(),
                Entry::Instance(instance) => node::data_of(instance),
            };
            let keep = |session| self.keep_in(session, data.as_bytes(), listed);
            self.sessions.persist(&self.directory, keep).await;
        })
    }

    fn clear(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if self.was_listed.load(Relaxed) || !lock(&self.authors).is_empty() {
                let remove = |session| self.remove(session);
                let removal = self.sessions.persist(&self.directory, remove);
                self.sessions.hurry(removal).await;
            }
        })
    }
}

impl Ephemeral {
    pub(super) fn new(sessions: Sessions, directory: String, name: &str) -> Self {
        Self {
            path: format!("{directory}/{name}"),
            directory,
            sessions,
            authors: Mutex::default(),
            was_listed: AtomicBool::new(false),
        }
    }

    /// Keeps the node in being until the session fails.
    async fn keep_in(
        &self,
        session: Session,
        data: &[u8],
        listed: Update<'_, ()>,
    ) -> Result<(), Error> {
        let (id, mut is_first_look) = (session.id, true);
        loop {
            let (found, watch) = session.read_and_watch::<Stat>(&self.path).await?;
            let mut steps = Vec::new();
            match found {
                None => session.make_directory(&self.directory).await?,
                // An earlier session's or process's node would vanish when that times out. It is
                // taken over in one step, and only once, so that twins do not fight over it.
                Some(stat) if is_first_look && self.may_replace(stat.owner, id) => {
                    steps.push(Request::delete(&self.path));
                }
                // In place, so that consumers never miss the instance.
                Some(stat) if is_first_look && stat.owner == id && !data.is_empty() => {
                    session
                        .change(Request::set_data(&self.path, data, None))
                        .await?;
                    is_first_look = false;
                    continue;
                }
                Some(stat) => {
                    lock(&self.authors).retain(|author| *author == stat.owner);
                    is_first_look = false;
                    self.was_listed.store(true, Relaxed);
                    listed(());
                    watch.changed().await;
                    continue;
                }
            }
            steps.push(Request::create(&self.path, data, Lifetime::Ephemeral));
            self.note_author(id);
            session.change_together(steps).await?;
            is_first_look = false;
        }
    }

    /// Once we have been listed, another process's node is a successor's.
    fn may_replace(&self, owner: i64, session: i64) -> bool {
        let is_joining = !self.was_listed.load(Relaxed);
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
    async fn remove(&self, session: Session) -> Result<(), Error> {
        self.note_author(session.id);
        let found = session.read::<Stat>(&self.path).await?;
        if !found.is_some_and(|stat| lock(&self.authors).contains(&stat.owner)) {
            return Ok(());
        }
        match session.change(Request::delete(&self.path)).await {
            Err(Error::NoNode) => Ok(()),
            outcome => outcome,
        }
    }
}
