//! Where Dubbo keeps what in ZooKeeper.

use std::fmt;
use std::future::pending;
use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use zookeeper_client::{self as zk, Acls, CreateMode};

use super::ephemeral::Ephemeral;
use super::node;
use super::session::{Sessions, is_lost_connection, make_directory};
use super::watch::{self, Directory};
use crate::dubbo::ServiceKey;
use crate::log::{Escaped, limited};
use crate::registry::store::{Document, Entry, Instance, Offer, Place, Store, Update};

pub(super) struct Tree {
    pub(super) ensemble: String,
    pub(super) root: String,
    /// Of the applications' instances.
    pub(super) instance_root: String,
    pub(super) sessions: Sessions,
}

impl Tree {
    fn offers_of(&self, interface: &str) -> String {
        format!("{}/{}/providers", self.root, node::escape(interface))
    }

    /// `None` if its names, which come from the registry, would lead elsewhere.
    fn path_of(&self, document: Document<'_>) -> Option<String> {
        let escaped;
        let mut steps = match document {
            Document::Mapping { interface } => vec!["mapping", interface],
            Document::Metadata {
                application,
                revision,
            } => vec!["metadata", application, revision],
            Document::Definition {
                interface,
                version,
                group,
                application,
            } => {
                // Java escapes the name here, and not in a mapping.
                escaped = node::escape(interface);
                vec![
                    "metadata",
                    &escaped,
                    version,
                    group,
                    "provider",
                    application,
                ]
            }
        };
        steps.retain(|it| !it.is_empty());
        let is_valid = steps.iter().all(|it| node::is_name(it));
        is_valid.then(|| format!("{}/{}", self.root, steps.join("/")))
    }

    async fn list_interfaces(&self, session: zk::Client) -> Result<Vec<String>, zk::Error> {
        let names = match session.list_children(&self.root).await {
            Err(zk::Error::NoNode) => Vec::new(),
            listed => Vec::from_iter(listed?.iter().map(|it| node::unescape(it))),
        };
        let directories = Vec::from_iter(names.iter().map(|it| self.offers_of(it)));
        let checks = join_all(directories.iter().map(|it| session.check_stat(it))).await;
        let mappings = format!("{}/mapping", self.root);
        let mut all = or_nothing(&mappings, session.list_children(&mappings).await)?;
        for ((name, directory), check) in names.into_iter().zip(&directories).zip(checks) {
            all.extend(or_nothing(directory, check)?.map(|_| name));
        }
        Ok(all)
    }
}

/// Passes over a node that is absent or cannot be read, so that it spoils no other.
fn or_nothing<T: Default>(path: &str, read: Result<T, zk::Error>) -> Result<T, zk::Error> {
    match read {
        Err(zk::Error::NoNode) => Ok(T::default()),
        Err(error) if !is_lost_connection(&error) => {
            limited!(warn, path = %Escaped(path), "passing over a node: {}", Escaped(error));
            Ok(T::default())
        }
        read => read,
    }
}

impl Store for Tree {
    fn watch_offers<'a>(
        &'a self,
        service: &'a ServiceKey,
        update: Update<'a, Vec<Arc<Offer>>>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (path, read) = (&self.offers_of(service.path()), &|name: &str, _: &[u8]| {
                node::offer_at(&node::unescape(name))
            });
            Directory {
                path,
                has_data: false,
                read,
                update,
            }
            .follow(&self.sessions)
            .await;
        })
    }

    fn watch_instances<'a>(
        &'a self,
        application: &'a str,
        update: Update<'a, Vec<Arc<Instance>>>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if !node::is_name(application) {
                update(Vec::new());
                return pending().await;
            }
            let path = &format!("{}/{application}", self.instance_root);
            let read = &|_: &str, data: &[u8]| node::instance_in(data, application);
            Directory {
                path,
                has_data: true,
                read,
                update,
            }
            .follow(&self.sessions)
            .await;
        })
    }

    fn watch_document<'a>(
        &'a self,
        document: Document<'a>,
        update: Update<'a, String>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            match self.path_of(document) {
                Some(path) => watch::node(&self.sessions, &path, update).await,
                None => update(String::new()),
            }
            pending().await
        })
    }

    fn change_document<'a>(
        &'a self,
        document: Document<'a>,
        change: &'a (dyn Fn(&str) -> Option<String> + Sync),
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Some(path) = &self.path_of(document) {
                self.sessions
                    .persist(path, |session| compare_and_set(session, path, change))
                    .await;
            }
        })
    }

    fn interfaces(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(
            self.sessions
                .persist(&self.root, |session| self.list_interfaces(session)),
        )
    }

    fn place_for(&self, entry: &Entry) -> Box<dyn Place> {
        let (directory, name) = match entry {
            Entry::Offer(offer) => (self.offers_of(&offer.path), node::name_of(offer)),
            Entry::Instance(it) => (
                format!("{}/{}", self.instance_root, it.application),
                node::id_of(it),
            ),
        };
        Box::new(Ephemeral::new(self.sessions.clone(), directory, &name))
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.ensemble, self.root)
    }
}

/// Each conflict means that another writer has succeeded, so this needs no pause.
async fn compare_and_set(
    session: zk::Client,
    path: &str,
    change: &(dyn Fn(&str) -> Option<String> + Sync),
) -> Result<(), zk::Error> {
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    loop {
        let (old, version) = match session.get_data(path).await {
            Err(zk::Error::NoNode) => (Vec::new(), None),
            found => found.map(|(data, stat)| (data, Some(stat.version)))?,
        };
        let Some(new) = change(&String::from_utf8_lossy(&old)) else {
            return Ok(());
        };
        let written = match version {
            Some(_) => session
                .set_data(path, new.as_bytes(), version)
                .await
                .map(drop),
            None => {
                make_directory(&session, path.rsplit_once('/').unwrap_or_default().0).await?;
                session
                    .create(path, new.as_bytes(), &options)
                    .await
                    .map(drop)
            }
        };
        if !matches!(
            written,
            Err(zk::Error::BadVersion | zk::Error::NodeExists | zk::Error::NoNode)
        ) {
            return written;
        }
    }
}
