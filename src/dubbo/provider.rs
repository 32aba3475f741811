//! Services, and the routes that they become.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use super::overloads::Overloads;
use super::{AsyncMethod, Error, Method, Router, ServiceKey, signature};
use crate::java::{Text, Value};
use crate::lock;

/// A Java interface, implemented by Rust functions.
///
/// Methods are found by name or [by signature](Self::with), also through `$invoke`, and every service
/// answers `$echo`.
///
/// Give a service to [`ServerBuilder::router`](crate::ServerBuilder::router), or several to a [`Provider`].
#[derive(Clone)]
#[must_use]
pub struct Service {
    key: ServiceKey,
    methods: BTreeMap<Text, Overloads>,
    token: Option<Text>,
    executes: usize,
}

impl Service {
    /// A service with no methods, under a path such as the interface's name or a whole key.
    pub fn new(key: impl Into<ServiceKey>) -> Self {
        Self {
            key: key.into(),
            methods: BTreeMap::new(),
            token: None,
            executes: 0,
        }
    }

    /// Serves only consumers that ask for this version.
    pub fn version(mut self, version: impl Into<Text>) -> Self {
        self.key = self.key.with_version(version);
        self
    }

    /// Serves only consumers that ask for this group.
    pub fn group(mut self, group: impl Into<Text>) -> Self {
        self.key = self.key.with_group(group);
        self
    }

    /// Answers calls whose `token` attachment is not this one with status 70.
    ///
    /// # Panics
    ///
    /// If it is empty, which would admit every call that has none.
    #[track_caller]
    pub fn token(mut self, token: impl Into<Text>) -> Self {
        let token = token.into();
        assert!(!token.is_empty(), "the token of {} is empty", self.key);
        self.token = Some(token);
        self
    }

    /// Answers with status 70 while a method is running this many times. Zero, the default, is no
    /// limit. Each overload is counted apart.
    pub fn executes(mut self, limit: usize) -> Self {
        self.executes = limit;
        self
    }

    /// Short for [`with`](Self::with) and [`Method::new`].
    #[track_caller]
    pub fn method<Parameters>(self, name: &str, function: impl AsyncMethod<Parameters>) -> Self {
        self.with(name, Method::new(function))
    }

    /// Adds a method, under a name such as `"find"` or a signature such as `"find(long)"`.
    ///
    /// A signature serves one overload, with types spelled as for [`descriptor`](super::descriptor).
    /// A bare name serves the calls that fit no signature. Without one, they get status 70.
    ///
    /// ```
    /// use ringwire::dubbo::{Method, Service};
    ///
    /// let users = Service::new("com.example.Users")
    ///     .method("find(long)", async |id: i64| Ok(format!("user {id}")))
    ///     .with("find(String)", Method::blocking(|name: String| Ok(name)));
    /// ```
    ///
    /// # Panics
    ///
    /// If it has that name or signature already, or the signature is malformed.
    #[track_caller]
    pub fn with(mut self, name: &str, method: Method) -> Self {
        let (bare, descriptor) = match name_and_descriptor(name) {
            Ok(parts) => parts,
            Err(error) => panic!("{error}"),
        };
        let overloads = self.methods.entry(bare.into()).or_default();
        let replaced = overloads.insert(descriptor, method);
        assert!(!replaced, "{}#{name} is added twice", self.key);
        self
    }

    /// Its path, version and group.
    pub fn key(&self) -> &ServiceKey {
        &self.key
    }

    /// The names of its methods in order, as a registry lists them.
    pub fn methods(&self) -> impl Iterator<Item = &str> {
        self.methods.keys().map(Text::as_str)
    }

    /// The [token](Self::token) that callers need, which a registry passes on to them.
    #[cfg(feature = "zookeeper")]
    pub(crate) fn required_token(&self) -> Option<&str> {
        self.token.as_deref()
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Service({}, {:?})", self.key, self.methods.keys())
    }
}

impl From<Service> for Router {
    fn from(service: Service) -> Self {
        Provider::new().with(service).into()
    }
}

/// The services of one port.
///
/// Clones share their services, so one kept aside can [`insert`](Self::insert) and
/// [`remove`](Self::remove) them while a server runs.
///
/// ```
/// use ringwire::Server;
/// use ringwire::dubbo::{Provider, Service};
///
/// # fn main() -> Result<(), ringwire::Error> {
/// let clock = |version| Service::new("a.Clock").version(version).method("now", async || Ok(0));
/// let provider = Provider::new().with(clock("1"));
/// let server = Server::builder().router(provider.clone()).bind("127.0.0.1:0")?.start()?;
///
/// provider.insert(clock("2"));
/// provider.remove(clock("1").key());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Provider {
    router: Router,
    exports: Arc<Mutex<Exports>>,
}

#[derive(Debug, Default)]
struct Exports {
    services: BTreeMap<ServiceKey, Service>,
    /// How many calls run, by name and descriptor. A count outlives its service for as long as those calls do.
    running: BTreeMap<(ServiceKey, Text, Option<String>), Arc<AtomicUsize>>,
}

impl Provider {
    /// No services, and the protocol's default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// A provider that exports into `router`, which brings the protocol's settings, hooks and any
    /// fallback.
    pub fn from_router(router: Router) -> Self {
        let exports = Arc::default();
        Self { router, exports }
    }

    /// Adds a service.
    ///
    /// # Panics
    ///
    /// If it has one with that key already.
    #[must_use]
    #[track_caller]
    pub fn with(self, service: Service) -> Self {
        let key = service.key.clone();
        assert!(!self.insert(service), "{key} is exported twice");
        self
    }

    /// Adds or replaces a service, and returns whether it replaced one. A method that both have
    /// stays available throughout.
    pub fn insert(&self, service: Service) -> bool {
        let mut exports = lock(&self.exports);
        let Exports { services, running } = &mut *exports;
        let key = &service.key;
        let earlier = services.remove(key);
        running.retain(|_, count| Arc::strong_count(count) > 1);
        if !service.methods.contains_key(ECHO) {
            let echo = Method::new(async |value: Value| Ok(value)).route(None, 0, Arc::default());
            self.router.insert((key.clone(), ECHO), echo);
        }
        for (name, overloads) in &service.methods {
            let route = overloads.route(|method, descriptor| {
                let count = running
                    .entry((key.clone(), name.clone(), descriptor.cloned()))
                    .or_default();
                method.route(service.token.clone(), service.executes, count.clone())
            });
            self.router.insert((key.clone(), name.clone()), route);
        }
        let is_gone = |name: &&str| *name != ECHO && !service.methods.contains_key(*name);
        for name in earlier.iter().flat_map(Service::methods).filter(is_gone) {
            self.router.remove((key.clone(), name));
        }
        services.insert(key.clone(), service);
        // What its methods have captured may use this provider as it is dropped.
        drop(exports);
        earlier.is_some()
    }

    /// Removes a service, and returns whether there was one. Calls under way run to their end.
    pub fn remove(&self, key: &ServiceKey) -> bool {
        let mut exports = lock(&self.exports);
        let Some(service) = exports.services.remove(key) else {
            return false;
        };
        for name in service.methods().chain([ECHO]) {
            self.router.remove((key.clone(), name));
        }
        drop(exports);
        true
    }

    /// The services that are exported now.
    pub fn services(&self) -> Vec<Service> {
        lock(&self.exports).services.values().cloned().collect()
    }
}

impl From<Provider> for Router {
    fn from(provider: Provider) -> Self {
        provider.router
    }
}

fn name_and_descriptor(name: &str) -> Result<(&str, Option<String>), Error> {
    if !name.contains('(') {
        return Ok((name, None));
    }
    let (name, types) = signature::split(name)?;
    Ok((name, Some(signature::descriptor(types)?)))
}

const ECHO: &str = "$echo";
