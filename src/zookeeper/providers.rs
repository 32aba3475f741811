use zookeeper_client as zk;

use super::{Registry, node};
use crate::dubbo::ServiceKey;
use crate::{Discovery, Endpoint};

/// The providers of one service, as [`Registry::providers`] finds them.
///
/// Each endpoint has its provider's `weight`, and all of its URL's parameters as metadata. While
/// ZooKeeper is out of reach, the last list stands.
#[derive(Clone, Debug)]
pub struct Providers {
    pub(super) registry: Registry,
    pub(super) service: ServiceKey,
}

impl Discovery for Providers {
    async fn watch(self, update: impl Fn(Vec<Endpoint>) + Send + Sync + 'static) {
        let (sessions, service) = (&self.registry.sessions, &self.service);
        let directory = &self.registry.directory(service);
        let mut last = None;
        loop {
            let listed = sessions.persist(directory, |session| list(session, directory));
            let (mut names, watcher) = listed.await;
            names.sort_unstable();
            let found = names.iter().filter_map(|name| node::decode(name, service));
            let found: Vec<Endpoint> = found.collect();
            if last.as_ref() != Some(&found) {
                update(last.insert(found).clone());
            }
            // The end of the session wakes this too.
            watcher.changed().await;
        }
    }
}

/// A consumer writes nothing, so until the first provider it waits for the directory.
async fn list(
    session: zk::Client,
    directory: &str,
) -> Result<(Vec<String>, zk::OneshotWatcher), zk::Error> {
    loop {
        match session.list_and_watch_children(directory).await {
            Err(zk::Error::NoNode) => {}
            listed => return listed,
        }
        if let (None, watcher) = session.check_and_watch_stat(directory).await? {
            return Ok((Vec::new(), watcher));
        }
    }
}
