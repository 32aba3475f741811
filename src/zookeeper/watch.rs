//! Following a node or a directory through connections and sessions.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::session::{Session, Sessions, Watch};
use super::wire::{Aspect, Children, Data, Error, Stat};
use crate::log::{Escaped, limited};
use crate::registry::last_list::{LastList, Named};
use crate::registry::store::Update;

/// Tells of a node's text, which is empty while there is no node.
pub(super) async fn node(sessions: &Sessions, path: &str, update: Update<'_, String>) {
    let mut has_told = false;
    loop {
        match or_await_creation::<Data>(&sessions.current().await, path).await {
            Ok((data, watch)) => {
                update(String::from_utf8_lossy(&data.bytes).into());
                has_told = true;
                watch.changed().await;
            }
            Err(error) => {
                if !has_told && error != Error::Unanswered {
                    update(String::new());
                    has_told = true;
                }
                sessions.pause_after(path, error).await;
            }
        }
    }
}

/// Tells of a directory's children, as `read` makes them from their names and data.
pub(super) struct Directory<'a, T> {
    pub(super) path: &'a str,
    /// Otherwise a child is known by its name alone, and never changes.
    pub(super) has_data: bool,
    pub(super) read: &'a (dyn Fn(&str, &[u8]) -> Option<T> + Sync),
    pub(super) update: Update<'a, Vec<Arc<T>>>,
}

impl<T: Send + Sync> Directory<'_, T> {
    pub(super) async fn follow(self, sessions: &Sessions) {
        let mut last = LastList::new(RETURN_WITHIN);
        loop {
            let Err(error) = self.follow_in(&sessions.current().await, &mut last).await;
            if !last.has_told() && error != Error::Unanswered {
                (self.update)(Vec::new());
            }
            sessions.pause_after(self.path, error).await;
        }
    }

    async fn follow_in(
        &self,
        session: &Session,
        last: &mut LastList<T>,
    ) -> Result<Infallible, Error> {
        // Each ends with the name of the child that has changed, or with none for the list.
        let mut watches = FuturesUnordered::<BoxFuture<'_, Option<String>>>::new();
        let (mut children, mut changed) = (Named::new(), BTreeSet::from([None]));
        loop {
            if changed.remove(&None) {
                let (Children(names), watch) = or_await_creation(session, self.path).await?;
                watches.push(watch.changed().map(|_| None).boxed());
                let names = BTreeSet::from_iter(names);
                children.retain(|name, _| names.contains(name));
                changed.extend(
                    names
                        .into_iter()
                        .filter(|it| !children.contains_key(it))
                        .map(Some),
                );
            }
            let names = Vec::from_iter(std::mem::take(&mut changed).into_iter().flatten());
            let mut reads = stream::iter(names)
                .map(|name| async { (self.read_child(session, &name).await, name) })
                .buffer_unordered(64);
            while let Some((outcome, name)) = reads.next().await {
                match outcome {
                    Ok((child, watch)) => {
                        let own = Some(name.clone());
                        watches.extend(watch.map(|it| it.changed().map(|_| own).boxed()));
                        children.insert(name, child);
                    }
                    Err(error @ Error::Unanswered) => return Err(error),
                    Err(error) => {
                        if error != Error::NoNode {
                            limited!(warn, directory = %Escaped(self.path), "passing over a node: {error}");
                        }
                        children.remove(&name);
                    }
                }
            }

            (self.update)(last.renew(session.id as u64, &children));
            let expiry = last.expiry();
            tokio::select! {
                first = watches.next() => changed.extend(first),
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {}
            }
            changed.extend(std::iter::from_fn(|| watches.next().now_or_never()?));
        }
    }

    async fn read_child(
        &self,
        session: &Session,
        name: &str,
    ) -> Result<(Option<Arc<T>>, Option<Watch>), Error> {
        let (data, watch) = match self.has_data {
            true => {
                let path = format!("{}/{name}", self.path);
                let (data, watch) = session.read_and_watch(&path).await?;
                (data.ok_or(Error::NoNode)?, Some(watch))
            }
            false => (Data::default(), None),
        };
        let child = (self.read)(name, &data.bytes).map(Arc::new);
        if child.is_none() {
            // A name may hold a token.
            limited!(warn, directory = %Escaped(self.path), "passing over a node that cannot be read");
        }
        Ok((child, watch))
    }
}

/// A consumer writes nothing, so what does not exist is empty and is watched until it does.
async fn or_await_creation<T: Aspect + Default>(
    session: &Session,
    path: &str,
) -> Result<(T, Watch), Error> {
    loop {
        if let (Some(found), watch) = session.read_and_watch(path).await? {
            return Ok((found, watch));
        }
        if let (None, watch) = session.read_and_watch::<Stat>(path).await? {
            return Ok((T::default(), watch));
        }
    }
}

const RETURN_WITHIN: Duration = Duration::from_secs(30);
