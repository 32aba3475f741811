use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::handler::{self, Handler, Outcome};
use super::hook::AnyHook;
use super::{Hook, Request, Responder};
use crate::{HandlerError, Pool, Protocol, lock};

/// Which handler gets which request.
///
/// Clones share their routes, so one kept aside can [`insert`](Self::insert) and
/// [`remove`](Self::remove) routes while a server runs.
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
    pub(super) hooks: Vec<Arc<dyn AnyHook<P>>>,
    table: Arc<Table<P>>,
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
            }),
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

    /// Adds a hook, unless this very one has been added.
    pub fn hook(mut self, hook: Arc<impl Hook<P>>) -> Self {
        self.add_hook(hook);
        self
    }

    /// Adds or replaces a route, and returns whether it replaced one.
    pub fn insert(&self, key: impl Into<P::Route>, route: Route<P>) -> bool {
        self.set(Some(key.into()), Some(route))
    }

    /// Removes a route, and returns whether there was one. Requests under way run to their end.
    pub fn remove(&self, key: impl Into<P::Route>) -> bool {
        self.set(Some(key.into()), None)
    }

    /// This router, with the hooks of `earlier` ahead of its own.
    pub(crate) fn behind(mut self, earlier: &Self) -> Self {
        for hook in std::mem::replace(&mut self.hooks, earlier.hooks.clone()) {
            self.add_hook(hook);
        }
        self
    }

    /// Changes whenever the routes do.
    pub(super) fn version(&self) -> u64 {
        self.table.version.load(Ordering::Acquire)
    }

    /// The routes, with the fallback under `None`.
    pub(super) fn routes(&self) -> Routes<P> {
        lock(&self.table.routes).clone()
    }

    fn add_hook(&mut self, hook: Arc<dyn AnyHook<P>>) {
        if !self.hooks.iter().any(|other| Arc::ptr_eq(other, &hook)) {
            self.hooks.push(hook);
        }
    }

    fn set(&self, key: Option<P::Route>, route: Option<Route<P>>) -> bool {
        let replaced = match route {
            Some(route) => lock(&self.table.routes).insert(key, Arc::new(route)),
            None => lock(&self.table.routes).remove(&key),
        };
        self.table.version.fetch_add(1, Ordering::Release);
        replaced.is_some()
    }
}

impl<P: Protocol> Clone for Router<P> {
    fn clone(&self) -> Self {
        Self {
            protocol: self.protocol.clone(),
            hooks: self.hooks.clone(),
            table: self.table.clone(),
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
        write!(f, "Router({}, {} routes)", P::NAME, self.routes().len())
    }
}

/// A handler, and where and when it runs.
///
/// Every request that expects a reply gets exactly one: a handler's error or panic becomes the
/// protocol's failure reply. A disconnect never cancels a handler.
pub struct Route<P: Protocol> {
    pub(super) kind: Kind<P>,
    pub(super) pool: Option<Pool>,
    pub(super) order: Option<Inspect<P, u64>>,
    pub(super) reject: Option<Inspect<P, bool>>,
}

impl<P: Protocol> Route<P> {
    /// An async handler. It runs on its connection's core, and becomes a task only if it has to
    /// wait. It may use tokio, its future need not be `Send`, and it must not block.
    pub fn new(
        handler: impl AsyncFn(Request<P>) -> Result<P::Reply, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        Self::of(Kind::OnCore(Box::new(move || {
            handler::in_place(handler.clone())
        })))
    }

    /// An async handler that answers through a [`Responder`], now or at any later time and from any
    /// thread. This is how a long poll is parked.
    pub fn deferred(
        handler: impl AsyncFn(Request<P>, Responder<P>) + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        Self::of(Kind::OnCore(Box::new(move || {
            handler::deferred(handler.clone())
        })))
    }

    /// A synchronous handler. It runs on the pool given to [`on`](Self::on), or else where the
    /// [`Dispatch`](crate::Dispatch) mode puts it, which by default is the public pool.
    pub fn blocking(
        handler: impl Fn(Request<P>) -> Result<P::Reply, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Kind::Blocking(Arc::new(handler)))
    }

    /// Runs a blocking handler on this pool. When the pool is full, requests are answered busy.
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
    /// For order within each connection, the key is `request.channel().id()`.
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
        self.order = Some(Box::new(hash));
        self
    }

    /// Answers busy whenever `check` says so. It runs on the core, ahead of hooks and queues.
    pub fn reject_if(
        mut self,
        check: impl Fn(&Request<P>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.reject = Some(Box::new(check));
        self
    }

    fn of(kind: Kind<P>) -> Self {
        Self {
            kind,
            pool: None,
            order: None,
            reject: None,
        }
    }

    #[track_caller]
    fn assert_blocking(&self, method: &str) {
        let blocking = matches!(self.kind, Kind::Blocking(_));
        assert!(blocking, "Route::{method} needs a Route::blocking handler");
    }
}

pub(super) enum Kind<P: Protocol> {
    /// Makes each core its own instance.
    OnCore(Box<dyn Fn() -> Box<dyn Handler<P>> + Send + Sync>),
    Blocking(Blocking<P>),
}

pub(super) type Blocking<P> = Arc<dyn Fn(Request<P>) -> Outcome<P> + Send + Sync>;
type Inspect<P, T> = Box<dyn Fn(&Request<P>) -> T + Send + Sync>;
type Routes<P> = HashMap<Option<<P as Protocol>::Route>, Arc<Route<P>>>;

struct Table<P: Protocol> {
    routes: Mutex<Routes<P>>,
    version: AtomicU64,
}
