//! A router at work for one server or client, and each core's copy of its routes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::task::coop::cooperative;
use tokio::task::spawn_local;

use super::answer::RouteInfo;
use super::handler::{Conversion, Handler, Inspect, Prepare};
use super::responder::SpareReplies;
use super::router::{Entry, Router};
use crate::activity::RouteMark;
use crate::metrics::Meter;
use crate::owned::Owned;
use crate::protocol::CONVERT_APART_FROM;
use crate::rpc::hook::{Codec, Hooks};
use crate::rpc::owner::Owner;
use crate::rpc::request::Request;
use crate::{Protocol, RouteMetrics, lock, panic};

pub(crate) struct Service<P: Protocol> {
    pub(super) router: Router<P>,
    pub(super) codec: Arc<Codec<P>>,
    /// By route and core.
    meters: Mutex<BTreeMap<(String, usize), Arc<Meter>>>,
}

impl<P: Protocol> Service<P> {
    pub(crate) fn new(router: Router<P>) -> Arc<Self> {
        Arc::new(Self {
            codec: Arc::new(Codec {
                protocol: router.protocol.clone(),
                hooks: router.hooks.clone().into(),
            }),
            router,
            meters: Mutex::default(),
        })
    }

    pub(super) fn metrics(&self) -> Vec<RouteMetrics> {
        let meters = lock(&self.meters).clone().into_iter();
        meters
            .map(|((route, core), meter)| meter.snapshot(P::NAME, route, core))
            .filter(|metrics| metrics.requests > 0)
            .collect()
    }

    fn meter(&self, label: &str, core: usize) -> Arc<Meter> {
        let mut meters = lock(&self.meters);
        meters.entry((label.into(), core)).or_default().clone()
    }

    /// A removed route's counts stay, so that they are scraped. But routes may come and go without end.
    /// The core must hold the meters of its present ones.
    fn limit_unused_meters(&self, core: usize) {
        let mut meters = lock(&self.meters);
        let is_unused = |on, meter: &Arc<Meter>| on == core && Arc::strong_count(meter) == 1;
        let unused = meters.iter().filter(|(key, it)| is_unused(key.1, it));
        if unused.count() > MAX_UNUSED_METERS {
            meters.retain(|key, it| !is_unused(key.1, it));
        }
    }
}

/// A service on one core, shared by that core's connections to it.
pub(super) struct CoreService<P: Protocol> {
    pub(super) service: Arc<Service<P>>,
    /// For the requests whose route cannot be told.
    pub(super) unreadable: Arc<RouteInfo<P>>,
    /// For the protocol's heartbeats, which are no requests. Nobody reads its meter.
    pub(super) heartbeats: Arc<RouteInfo<P>>,
    pub(super) spare_replies: SpareReplies<P>,
    core: usize,
    routes: RefCell<Option<Rc<Routes<P>>>>,
    _watching: Owned<()>,
}

impl<P: Protocol> CoreService<P> {
    pub(super) fn new(service: Arc<Service<P>>, core: usize) -> Rc<Self> {
        let own_route = |label: &str, meter| {
            Arc::new(RouteInfo {
                label: label.into(),
                protocol: service.codec.protocol.clone(),
                hooks: Arc::default(),
                meter,
            })
        };
        Rc::new_cyclic(|this| Self {
            _watching: Owned(spawn_local(Self::watch(
                this.clone(),
                service.router.changes(),
            ))),
            unreadable: own_route("(unreadable)", service.meter("(unreadable)", core)),
            heartbeats: own_route("(heartbeat)", Arc::default()),
            service: service.clone(),
            spare_replies: SpareReplies::new(),
            core,
            routes: RefCell::new(None),
        })
    }

    /// A route that has been removed must not live on in a core that gets no more requests.
    async fn watch(this: Weak<Self>, changes: Arc<Notify>) {
        while let Some(this) = this.upgrade() {
            // Made before the look, so that it hears of any change after it.
            let changed = changes.notified();
            let version = this.service.router.version();
            let stale = (this.routes.borrow_mut()).take_if(|routes| routes.version != version);
            panic::discard(stale);
            panic::contain("a hook's Drop", || this.spare_replies.clear());
            drop(this);
            cooperative(changed).await;
        }
    }

    /// The routes as they are now.
    #[inline]
    pub(super) fn routes(&self, owner: &Owner) -> Rc<Routes<P>> {
        let version = self.service.router.version();
        let current = self.routes.borrow().clone();
        (current.filter(|routes| routes.version == version)).unwrap_or_else(|| {
            let routes = Rc::new(self.copy_routes(version, owner));
            self.routes.replace(Some(routes.clone()));
            self.spare_replies.clear();
            self.service.limit_unused_meters(self.core);
            routes
        })
    }

    #[cold]
    fn copy_routes(&self, version: u64, owner: &Owner) -> Routes<P> {
        // Labels come from the router alone, so peers cannot add to them.
        let copy = |label: String, entry: Option<Entry<P>>| {
            let router = &self.service.router;
            let route = entry.as_ref().map(|entry| &entry.route);
            let mark = (owner.runtime.activity(self.core)).mark_for(format!("{} {label}", P::NAME));
            let hooks: Hooks<P> = entry.iter().flat_map(|it| router.hooks_of(it)).collect();
            Rc::new(CoreRoute {
                is_direct: route.is_some() && hooks.is_empty(),
                handler: route.map(|route| route.instantiate(owner, &mark)),
                mark,
                reject: route.and_then(|route| route.reject.clone()),
                prepare: route.and_then(|route| route.prepare.clone()),
                info: Arc::new(RouteInfo {
                    meter: self.service.meter(&label, self.core),
                    label,
                    protocol: router.protocol.clone(),
                    hooks,
                }),
            })
        };
        let mut entries = self.service.router.entries();
        let otherwise = match entries.remove(&None) {
            None => copy("(unsupported)".into(), None),
            fallback => copy("(fallback)".into(), fallback),
        };
        let keyed = (entries.into_iter()).filter_map(|(key, entry)| Some((key?, entry)));
        let by_key = keyed.map(|(key, entry)| (key.clone(), copy(key.to_string(), Some(entry))));
        Routes {
            version,
            by_key: by_key.collect(),
            otherwise,
        }
    }
}

/// A core's copy of a router's table, which it reads without a lock.
pub(super) struct Routes<P: Protocol> {
    version: u64,
    pub(super) by_key: FxHashMap<P::Route, Rc<CoreRoute<P>>>,
    pub(super) otherwise: Rc<CoreRoute<P>>,
}

pub(super) struct CoreRoute<P: Protocol> {
    /// `None` stands for the requests that have no route.
    pub(super) handler: Option<Box<dyn Handler<P>>>,
    /// Whether it has a handler, and no hooks.
    pub(super) is_direct: bool,
    pub(super) mark: RouteMark,
    pub(super) reject: Option<Inspect<P, bool>>,
    pub(super) prepare: Option<Prepare<P>>,
    pub(super) info: Arc<RouteInfo<P>>,
}

impl<P: Protocol> CoreRoute<P> {
    /// What a request of this weight needs done off the core before its handler starts.
    #[inline]
    pub(super) fn conversion(&self, request: &Request<P>, weight: usize) -> Option<Conversion<P>> {
        (self.prepare.as_ref()).filter(|_| weight > CONVERT_APART_FROM)?(request)
    }
}

const MAX_UNUSED_METERS: usize = 256;
