//! Where Dubbo keeps what in Nacos.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, select_all};
use nacos_sdk::api::error::Error;
use nacos_sdk::api::naming::{NamingChangeEvent, NamingEventListener, ServiceInstance};
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::sleep;

use super::client::{Client, contained};
use crate::dubbo::ServiceKey;
use crate::lock;
use crate::registry::last_list::LastList;
use crate::registry::store::{Document, Entry, Instance, Offer, Parameters, Place, Store, Update};

pub(super) struct Layout {
    client: Arc<Client>,
    offer_group: String,
    instance_group: String,
    definition_group: String,
    /// The crate ends a subscription for all its listeners at once, so these last.
    subscriptions: Mutex<HashMap<Name, Arc<Subscription>>>,
    taken: Arc<Taken>,
}

/// A service of Nacos's, and its group.
type Name = (String, String);
/// Which of our connections have an instance of which service. Notifying one has it registered again.
type Taken = Mutex<HashMap<(Name, usize), Arc<Notify>>>;

#[derive(Default)]
struct Subscription {
    made: OnceCell<()>,
    changed: watch::Sender<()>,
}

impl NamingEventListener for Subscription {
    fn event(&self, _: Arc<NamingChangeEvent>) {
        self.changed.send_replace(());
    }
}

impl Layout {
    pub(super) fn new(client: Client, group: Option<&str>, instance_group: Option<&str>) -> Self {
        Self {
            client: Arc::new(client),
            offer_group: group.unwrap_or(DEFAULT_GROUP).into(),
            instance_group: instance_group.or(group).unwrap_or(DEFAULT_GROUP).into(),
            definition_group: group.unwrap_or("dubbo").into(),
            subscriptions: Mutex::default(),
            taken: Arc::default(),
        }
    }

    /// Tells of the instances of some services. A push only says when to ask, because the crate's own
    /// lists can be stale after a restart.
    async fn follow<T, F: Future<Output = Vec<Name>>>(
        &self,
        names: impl Fn() -> F,
        read: impl Fn(&ServiceInstance) -> Option<T>,
        update: Update<'_, Vec<Arc<T>>>,
    ) {
        let (naming, mut last) = (self.client.naming(0).await, LastList::new(RETURN_WITHIN));
        loop {
            let (mut found, mut pushes) = (BTreeMap::new(), Vec::new());
            for name in names().await {
                let (service, group) = (|| name.0.clone(), || Some(name.1.clone()));
                let own = lock(&self.subscriptions)
                    .entry(name.clone())
                    .or_default()
                    .clone();
                let subscribe = || naming.subscribe(service(), group(), Vec::new(), own.clone());
                own.made
                    .get_or_init(|| self.client.persist(subscribe))
                    .await;
                let mut changed = own.changed.subscribe();
                pushes.push(Box::pin(async move { _ = changed.changed().await }) as BoxFuture<'_, ()>);
                let all = self
                    .client
                    .persist(|| naming.get_all_instances(service(), group(), Vec::new(), false));
                for it in all.await.iter().filter(|it| it.enabled && it.healthy) {
                    found.insert(
                        format!("{} {}", name.0, it.ip_and_port()),
                        read(it).map(Arc::new),
                    );
                }
            }
            let outages = self.client.outages();
            update(last.renew(outages, &found));
            pushes.push(Box::pin(self.client.outage_since(outages)));
            pushes.push(Box::pin(sleep(ASK_EVERY)));
            select_all(pushes).await;
        }
    }

    async fn offer_names(&self) -> Vec<String> {
        let (naming, mut all) = (self.client.naming(0).await, Vec::new());
        for page in 1..=MAX_PAGES {
            let list = || naming.get_service_list(page, PAGE, Some(self.offer_group.clone()));
            let (names, _) = self.client.persist(list).await;
            let is_last = names.len() < PAGE as usize;
            all.extend(names.into_iter().filter(|it| it.starts_with("providers:")));
            if is_last {
                break;
            }
        }
        all
    }

    /// Its text, and the MD5 by which it is replaced. Nacos has nothing under a blank name.
    async fn read(&self, (id, group): &Name) -> (String, String) {
        let config = self.client.config().await;
        let get = || async {
            match config.get_config(id.clone(), group.clone()).await {
                Err(Error::ConfigNotFound(_) | Error::InvalidParam(..)) => {
                    Ok((String::new(), "0".into()))
                }
                found => found.map(|it| (it.content().clone(), it.md5().clone())),
            }
        };
        self.client.persist(get).await
    }
}

impl Store for Layout {
    fn watch_offers<'a>(
        &'a self,
        service: &'a ServiceKey,
        update: Update<'a, Vec<Arc<Offer>>>,
    ) -> BoxFuture<'a, ()> {
        let (version, group) = (
            service.version().unwrap_or_default(),
            service.group().unwrap_or_default(),
        );
        let names = move || async move {
            let mut names = vec![offer_name(service.path(), version, group)];
            // Each group and version has a name of its own, and nothing tells of a new one.
            if [version, group].concat().contains(['*', ',']) {
                let start = escape(&format!("providers:{}:", service.path()));
                names = self.offer_names().await;
                names.retain(|it| it.starts_with(&start));
            }
            Vec::from_iter(names.into_iter().map(|it| (it, self.offer_group.clone())))
        };
        let read = |found: &ServiceInstance| {
            let mut parameters = Parameters::from_iter(found.metadata.clone());
            let (protocol, path) = (parameters.remove("protocol")?, parameters.remove("path")?);
            let (host, port) = (found.ip.clone(), found.port.try_into().ok()?);
            Some(Offer {
                protocol,
                host,
                port,
                path,
                parameters,
            })
        };
        Box::pin(self.follow(names, read, update))
    }

    fn watch_instances<'a>(
        &'a self,
        application: &'a str,
        update: Update<'a, Vec<Arc<Instance>>>,
    ) -> BoxFuture<'a, ()> {
        let names = move || async move { vec![(escape(application), self.instance_group.clone())] };
        let read = move |found: &ServiceInstance| {
            let (host, port) = (found.ip.clone(), found.port.try_into().ok()?);
            let (application, metadata) = (
                application.into(),
                found.metadata.clone().into_iter().collect(),
            );
            Some(Instance {
                application,
                host,
                port,
                metadata,
            })
        };
        Box::pin(self.follow(names, read, update))
    }

    /// By asking. The crate's listeners would fill a cache that then gives
    /// stale text to a compare-and-set.
    fn watch_document<'a>(
        &'a self,
        document: Document<'a>,
        update: Update<'a, String>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (name, mut last) = (name_of(document, &self.definition_group), None);
            loop {
                let (text, _) = self.read(&name).await;
                if last.as_ref() != Some(&text) {
                    update(last.insert(text).clone());
                }
                sleep(READ_EVERY).await;
            }
        })
    }

    /// It ends when the text that it reads needs no change, so a refusal is just another round.
    fn change_document<'a>(
        &'a self,
        document: Document<'a>,
        change: &'a (dyn Fn(&str) -> Option<String> + Sync),
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (name, config) = (
                name_of(document, &self.definition_group),
                self.client.config().await,
            );
            for round in 1.. {
                let (old, md5) = self.read(&name).await;
                let Some(new) = change(&old) else {
                    return;
                };
                let publish = config.publish_config_cas(
                    name.0.clone(),
                    name.1.clone(),
                    new,
                    Some("text".into()),
                    md5,
                );
                if let (Err(why), 10..) = (contained(publish).await, round) {
                    self.client.note_failure(&why);
                }
                sleep(Duration::from_millis(fastrand::u64(..100) * round.min(20))).await;
            }
        })
    }

    fn interfaces(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async {
            let interface = |name: String| Some(name.split(':').nth(1)?.replace("___", "$"));
            self.offer_names()
                .await
                .into_iter()
                .filter_map(interface)
                .collect()
        })
    }

    fn place_for(&self, entry: &Entry) -> Box<dyn Place> {
        let name = match entry {
            Entry::Offer(it) => (
                offer_name(&it.path, it.get("version"), it.get("group")),
                self.offer_group.clone(),
            ),
            Entry::Instance(it) => (escape(&it.application), self.instance_group.clone()),
        };
        let mut taken = lock(&self.taken);
        let connection = (0..)
            .find(|it| !taken.contains_key(&(name.clone(), *it)))
            .unwrap_or_default();
        let in_doubt = taken.entry((name.clone(), connection)).or_default().clone();
        let (client, taken, sent) = (self.client.clone(), self.taken.clone(), Mutex::default());
        Box::new(Listed {
            client,
            name,
            connection,
            taken,
            in_doubt,
            sent,
        })
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Client {
            servers, namespace, ..
        } = &*self.client;
        write!(f, "{servers}/{namespace}/{}", self.instance_group)
    }
}

/// An instance of ours. The crate registers it again when it has connected anew, but takes a refusal for
/// success. So we register it again too.
struct Listed {
    client: Arc<Client>,
    name: Name,
    connection: usize,
    taken: Arc<Taken>,
    in_doubt: Arc<Notify>,
    sent: Mutex<Option<ServiceInstance>>,
}

impl Place for Listed {
    fn keep<'a>(&'a self, entry: &'a Entry, listed: Update<'a, ()>) -> BoxFuture<'a, ()> {
        let (host, port, mut metadata) = match entry {
            Entry::Offer(it) => (&it.host, it.port, HashMap::from_iter(it.parameters.clone())),
            Entry::Instance(it) => (&it.host, it.port, HashMap::from_iter(it.metadata.clone())),
        };
        if let Entry::Offer(Offer { protocol, path, .. }) = entry {
            let facts = [
                ("protocol", &**protocol),
                ("path", path),
                ("category", "providers"),
            ];
            metadata.extend(facts.map(|(key, value)| (key.into(), value.into())));
        }
        let instance = ServiceInstance {
            ip: host.clone(),
            port: port.into(),
            metadata,
            ..Default::default()
        };
        Box::pin(async move {
            let (naming, (service, group)) =
                (self.client.naming(self.connection).await, &self.name);
            *lock(&self.sent) = Some(instance.clone());
            let register =
                || naming.register_instance(service.clone(), Some(group.clone()), instance.clone());
            loop {
                let outages = self.client.outages();
                self.client.persist(register).await;
                listed(());
                tokio::select! {
                    () = self.client.outage_since(outages) => {}
                    () = self.in_doubt.notified() => {}
                }
            }
        })
    }

    fn clear(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let Some(instance) = lock(&self.sent).clone() else {
                return;
            };
            let (naming, (service, group)) =
                (self.client.naming(self.connection).await, &self.name);
            self.client
                .persist(|| {
                    naming.deregister_instance(
                        service.clone(),
                        Some(group.clone()),
                        instance.clone(),
                    )
                })
                .await;
            // Nacos knows an instance by its address, which another registration of ours may share.
            let taken = lock(&self.taken);
            let twins = taken.iter().filter(|((name, _), _)| *name == self.name);
            twins.for_each(|(_, in_doubt)| in_doubt.notify_one());
        })
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&self.taken).remove(&(self.name.clone(), self.connection));
    }
}

fn offer_name(interface: &str, version: &str, group: &str) -> String {
    escape(&format!("providers:{interface}:{version}:{group}"))
}

/// A config's id and group.
fn name_of(document: Document<'_>, definition_group: &str) -> Name {
    let (id, group) = match document {
        Document::Mapping { interface } => (interface.into(), "mapping"),
        Document::Metadata {
            application,
            revision,
        } => (application.into(), revision),
        Document::Definition {
            interface,
            version,
            group,
            application,
        } => (
            format!("{interface}:{version}:{group}:provider:{application}"),
            definition_group,
        ),
    };
    (
        escape(&id).replace('/', "-"),
        escape(group).replace('/', "-"),
    )
}

fn escape(name: &str) -> String {
    name.replace('$', "___")
}

const DEFAULT_GROUP: &str = "DEFAULT_GROUP";
/// In case a push is lost, and to find new groups and versions.
const ASK_EVERY: Duration = Duration::from_secs(10);
/// After a long outage, the crate's attempts to connect are over a minute apart, in a provider too.
const RETURN_WITHIN: Duration = Duration::from_secs(120);
const READ_EVERY: Duration = Duration::from_secs(2);
const PAGE: i32 = 1000;
const MAX_PAGES: i32 = 100;
