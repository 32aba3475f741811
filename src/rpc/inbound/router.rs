use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::handler::{self, Blocking, BlockingFn, Handler, Inspect, OneOf, Prepare};
use super::responder::Responder;
use crate::activity::RouteMark;
use crate::rpc::hook::{AnyHook, Hook};
use crate::rpc::owner::Owner;
use crate::rpc::request::Request;
use crate::{HandlerError, Pool, Protocol, lock};

/// Which handler gets which request.
///
/// Clones share their routes, so one kept aside can [`insert`](Self::insert) and
/// [`remove`](Self::remove) routes while a server runs. Hooks belong to each clone, and a route also
/// carries those of the clone that added it. So `public.clone().hook(acl).route(ADMIN, ..)` is guarded
/// wherever it is served.
///
/// ```
/// use ringwire::rocketmq::{Command, Router};
/// use ringwire::Route;
///
/// let router = Router::new()
///     .route(105, async |request| Ok(Command::new(0).with_remark(request.ext("topic")?)))
///     .with(10, Route::blocking(|_request| Ok(Command::new(0).with_body(std::fs::read("a")?))));
/// ```
pub struct Router<P: Protocol> {
    pub(crate) protocol: Arc<P>,
    pub(super) hooks: HookList<P>,
    table: Arc<Table<P>>,
    /// Tells it from its clones.
    id: u64,
}

impl<P: Protocol> Router<P> {
    /// No routes, and the protocol's default settings.
    pub fn new() -> Self {
        Self {
            protocol: Arc::default(),
            hooks: Vec::new(),
            table: Arc::new(Table {
                routes: Mutex::default(),
                version: AtomicU64::new(0),
                changes: Arc::default(),
                clones: AtomicU64::new(0),
            }),
            id: 0,
        }
    }

    /// Sets the protocol's own settings, such as its frame limit.
    pub fn protocol(mut self, protocol: P) -> Self {
        self.protocol = Arc::new(protocol);
        self
    }

    /// Short for [`with`](Self::with) and [`Route::new`].
    #[track_caller]
    pub fn route(
        self,
        key: impl Into<P::Route>,
        handler: impl AsyncFn(Request<P>) -> Result<P::Reply, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        self.with(key, Route::new(handler))
    }

    /// Adds a route.
    ///
    /// # Panics
    ///
    /// If the key has a route already.
    #[track_caller]
    pub fn with(self, key: impl Into<P::Route>, route: Route<P>) -> Self {
        let key = key.into();
        assert!(!self.insert(key.clone(), route), "{key} is routed twice");
        self
    }

    /// Sets the route for requests that match no other. Without one they are answered
    /// "unsupported".
    pub fn fallback(self, route: Route<P>) -> Self {
        self.set(None, Some(route));
        self
    }

    /// Short for [`fallback`](Self::fallback) and [`Route::new`].
    pub fn fallback_fn(
        self,
        handler: impl AsyncFn(Request<P>) -> Result<P::Reply, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        self.fallback(Route::new(handler))
    }

    /// Adds a hook, unless this very one has been added. It runs for every route that this router
    /// serves, and stays with the routes that this router adds for its clones to serve.
    ///
    /// A running server serves a route from the moment it is added, so add the hook first.
    pub fn hook(mut self, hook: Arc<impl Hook<P>>) -> Self {
        let hook: Arc<dyn AnyHook<P>> = hook;
        for entry in lock(&self.table.routes).values_mut() {
            if entry.added_by == Some(self.id) {
                add_hooks(&mut entry.hooks, [&hook]);
            }
        }
        self.table.note_change();
        add_hooks(&mut self.hooks, [&hook]);
        self
    }

    /// Adds or replaces a route, and returns whether it replaced one.
    ///
    /// A handler that holds a clone of its own router keeps all its routes alive until it is removed.
    pub fn insert(&self, key: impl Into<P::Route>, route: Route<P>) -> bool {
        self.set(Some(key.into()), Some(route))
    }

    /// Removes a route, and returns whether there was one. Requests under way run to their end,
    /// and the handler is dropped after the last. That may be on a core, so its `Drop` must not block.
    pub fn remove(&self, key: impl Into<P::Route>) -> bool {
        self.set(Some(key.into()), None)
    }

    /// This router, with the hooks of `earlier` ahead of its own.
    pub(crate) fn behind(mut self, earlier: &Self) -> Self {
        let own = std::mem::replace(&mut self.hooks, earlier.hooks.clone());
        add_hooks(&mut self.hooks, &own);
        self
    }

    pub(crate) fn has_hooks(&self) -> bool {
        !self.hooks.is_empty()
    }

    /// Only its own hooks count. Those that came with routes would miss a route that is added later.
    pub(super) fn authenticates(&self) -> bool {
        self.hooks.iter().any(|hook| hook.authenticates())
    }

    /// Changes whenever the routes do.
    pub(super) fn version(&self) -> u64 {
        self.table.version.load(Ordering::Acquire)
    }

    pub(super) fn changes(&self) -> Arc<Notify> {
        self.table.changes.clone()
    }

    /// The routes, with the fallback under `None`.
    pub(super) fn entries(&self) -> Entries<P> {
        lock(&self.table.routes).clone()
    }

    /// The hooks that a route passes when this router serves it.
    pub(super) fn hooks_of(&self, entry: &Entry<P>) -> HookList<P> {
        let mut hooks = self.hooks.clone();
        add_hooks(&mut hooks, &entry.hooks);
        hooks
    }

    fn set(&self, key: Option<P::Route>, route: Option<Route<P>>) -> bool {
        let entry = route.map(|route| Entry {
            route: Arc::new(route),
            hooks: self.hooks.clone(),
            added_by: (Arc::strong_count(&self.table) > 1).then_some(self.id),
        });
        let replaced = match entry {
            Some(entry) => lock(&self.table.routes).insert(key, entry),
            None => lock(&self.table.routes).remove(&key),
        };
        self.table.note_change();
        replaced.is_some()
    }
}

impl<P: Protocol> Clone for Router<P> {
    fn clone(&self) -> Self {
        Self {
            protocol: self.protocol.clone(),
            hooks: self.hooks.clone(),
            table: self.table.clone(),
            id: self.table.clones.fetch_add(1, Ordering::Relaxed) + 1,
        }
    }
}

impl<P: Protocol> Default for Router<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Protocol> fmt::Debug for Router<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Router({}, {} routes)", P::NAME, self.entries().len())
    }
}

/// A handler, and where and when it runs.
///
/// Every request that expects a reply gets exactly one: a handler's error or panic becomes the
/// protocol's failure reply. A disconnect never cancels a handler.
pub struct Route<P: Protocol> {
    kind: Kind<P>,
    pool: Option<Pool>,
    order: Option<Inspect<P, u64>>,
    pub(super) reject: Option<Inspect<P, bool>>,
    pub(super) prepare: Option<Prepare<P>>,
}

impl<P: Protocol> Route<P> {
    /// An async handler. It runs on its connection's core. It may use tokio, its future need not be
    /// `Send`, and it must not block.
    pub fn new(
        handler: impl AsyncFn(Request<P>) -> Result<P::Reply, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        Self::of(Kind::OnCore(Box::new(move |mark| {
            handler::in_place(handler.clone(), mark)
        })))
    }

    /// An async handler that answers through a [`Responder`], now or at any later time and from any
    /// thread. This is how a long poll is parked.
    pub fn deferred(
        handler: impl AsyncFn(Request<P>, Responder<P>) + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        Self::of(Kind::OnCore(Box::new(move |mark| {
            handler::deferred(handler.clone(), mark)
        })))
    }

    /// A [deferred](Self::deferred) handler that can use `?`. If it fails while it still has the
    /// responder, the caller gets that error. A later error is logged.
    pub fn try_deferred(
        handler: impl AsyncFn(Request<P>, Responder<P>) -> Result<(), HandlerError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::deferred(async move |request, mut responder| {
            let failure = responder.watch_failure();
            if let Err(error) = handler(request, responder).await {
                failure.set(error);
            }
        })
    }

    /// A synchronous handler. It runs on the pool given to [`on`](Self::on), or else where the
    /// [`Dispatch`](crate::Dispatch) mode puts it, which by default is the public pool.
    pub fn blocking(
        handler: impl Fn(Request<P>) -> Result<P::Reply, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Kind::Blocking(Arc::new(handler)))
    }

    /// Runs a blocking handler on this pool. When the pool is full, calls are answered busy and
    /// one-way requests wait.
    ///
    /// # Panics
    ///
    /// If the handler is async. Those await [`Pool::run`] instead.
    #[track_caller]
    pub fn on(mut self, pool: &Pool) -> Self {
        self.assert_blocking("on");
        self.pool = Some(pool.clone());
        self
    }

    /// Has a blocking handler take requests with equal keys one at a time, in order of arrival.
    /// For order within each connection, the key is `request.channel().id()`. It then runs on a pool
    /// even under [`Dispatch::Direct`](crate::Dispatch::Direct).
    ///
    /// # Panics
    ///
    /// If the handler is async.
    #[track_caller]
    pub fn in_order_by<K: Hash>(
        mut self,
        key: impl Fn(&Request<P>) -> K + Send + Sync + 'static,
    ) -> Self {
        self.assert_blocking("in_order_by");
        let hash = move |request: &Request<P>| rustc_hash::FxBuildHasher.hash_one(key(request));
        self.order = Some(Arc::new(hash));
        self
    }

    /// Answers busy, or drops a one-way request, whenever `check` says so. It runs on the core, ahead of hooks and queues.
    pub fn reject_if(
        mut self,
        check: impl Fn(&Request<P>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.reject = Some(Arc::new(check));
        self
    }

    /// Has `convert` run off the core for a large request that `is_slow`, after its hooks and in its
    /// turn. The handler gets the result from [`Request::take_prepared`], and converts others itself.
    pub(crate) fn preparing<T: Send + 'static>(
        mut self,
        is_slow: fn(&P::Request) -> bool,
        convert: impl Fn(&Request<P>) -> T + Send + Sync + 'static,
    ) -> Self {
        let work = Arc::new(move |request: &mut Request<P>| request.set_prepared(convert(request)));
        let choose = move |request: &Request<P>| is_slow(request).then(|| work.clone() as _);
        self.prepare = Some(Arc::new(choose));
        self
    }

    /// Hands each request to the handler of the route whose index `choose` gives, so that handlers of
    /// different kinds can share a key. `choose` runs on the core, perhaps repeatedly, and must not panic.
    pub(crate) fn one_of(
        routes: Vec<Self>,
        choose: impl Fn(&Request<P>) -> usize + Send + Sync + 'static,
    ) -> Self {
        debug_assert!(routes.iter().all(|route| route.reject.is_none()));
        let choose = Arc::new(choose);
        let each = Vec::from_iter(routes.iter().map(|route| route.prepare.clone()));
        let mut route = Self::of(Kind::OneOf(routes, choose.clone()));
        route.prepare = Some(Arc::new(move |it| each[choose(it)].as_ref()?(it)));
        route
    }

    /// The pools that it names.
    pub(super) fn pools(&self) -> Vec<Pool> {
        match &self.kind {
            Kind::OneOf(routes, _) => routes.iter().flat_map(Self::pools).collect(),
            _ => Vec::from_iter(self.pool.clone()),
        }
    }

    /// A core's instance of the handler.
    pub(super) fn instantiate(&self, owner: &Owner, mark: &RouteMark) -> Box<dyn Handler<P>> {
        // Cores cannot take turns with a key.
        let workers = (self.order.as_ref()).map_or(owner.handler_pool(), |_| Some(&owner.workers));
        match &self.kind {
            Kind::OnCore(make) => make(mark.clone()),
            Kind::Blocking(handler) => Box::new(Blocking {
                handler: Arc::new(handler.clone()),
                pool: self.pool.as_ref().or(workers).cloned(),
                order: self.order.clone(),
            }),
            Kind::OneOf(routes, choose) => Box::new(OneOf {
                handlers: routes
                    .iter()
                    .map(|it| it.instantiate(owner, mark))
                    .collect(),
                choose: choose.clone(),
            }),
        }
    }

    fn of(kind: Kind<P>) -> Self {
        Self {
            kind,
            pool: None,
            order: None,
            reject: None,
            prepare: None,
        }
    }

    #[track_caller]
    fn assert_blocking(&self, method: &str) {
        let blocking = matches!(self.kind, Kind::Blocking(_));
        assert!(blocking, "Route::{method} needs a Route::blocking handler");
    }
}

enum Kind<P: Protocol> {
    /// Makes each core its own instance.
    OnCore(Box<dyn Fn(RouteMark) -> Box<dyn Handler<P>> + Send + Sync>),
    Blocking(BlockingFn<P>),
    OneOf(Vec<Route<P>>, Inspect<P, usize>),
}

struct Table<P: Protocol> {
    routes: Mutex<Entries<P>>,
    /// Cores look at this for each read, and wait on `changes` in between.
    version: AtomicU64,
    changes: Arc<Notify>,
    clones: AtomicU64,
}

impl<P: Protocol> Table<P> {
    fn note_change(&self) {
        self.version.fetch_add(1, Ordering::Release);
        self.changes.notify_waiters();
    }
}

type Entries<P> = HashMap<Option<<P as Protocol>::Route>, Entry<P>>;

pub(super) struct Entry<P: Protocol> {
    pub(super) route: Arc<Route<P>>,
    hooks: HookList<P>,
    /// The router that added it, if that had clones by then. Its later hooks then guard the route too.
    /// A route from before the first clone is every clone's own, and takes no other's hooks.
    added_by: Option<u64>,
}

impl<P: Protocol> Clone for Entry<P> {
    fn clone(&self) -> Self {
        Self {
            route: self.route.clone(),
            hooks: self.hooks.clone(),
            added_by: self.added_by,
        }
    }
}

type HookList<P> = Vec<Arc<dyn AnyHook<P>>>;

/// Each hook runs once, in the place where it was first added.
fn add_hooks<'a, P: Protocol>(
    hooks: &mut HookList<P>,
    more: impl IntoIterator<Item = &'a Arc<dyn AnyHook<P>>>,
) {
    for hook in more {
        if !hooks.iter().any(|other| Arc::ptr_eq(other, hook)) {
            hooks.push(hook.clone());
        }
    }
}
