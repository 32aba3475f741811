//! Methods: where they run, and which calls they admit.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use aws_lc_rs::constant_time::verify_slices_are_equal;

use super::codec::bad_request;
use super::{AsyncMethod, BlockingMethod, Dubbo, Invocation, Reply, Request};
use crate::java::{Text, Value};
use crate::{Pool, Route};

/// A function that implements a Java method, and where and how often it runs.
///
/// The function takes up to eight parameters of serde types, where a [`Value`](crate::java::Value)
/// stands for any Java type. It may take the [`Request`] before them, for its attachments and
/// channel; it then accepts further arguments too.
///
/// It returns a serde type, or a [`Reply`] to send attachments. An error that is an
/// [`Exception`](super::Exception) is thrown as it is, and [`Busy`](crate::Busy) gives status 100.
/// Any other, or a panic, is logged and thrown as a `RuntimeException`.
///
/// ```
/// use ringwire::dubbo::{Exception, Method, Reply, Request, Service};
///
/// let accounts = Service::new("com.example.Accounts")
///     .method("half", async |amount: i64| match amount % 2 {
///         0 => Ok(amount / 2),
///         _ => Err(Exception::new("java.lang.IllegalArgumentException", "odd").into()),
///     })
///     .method("trace", async |request: Request| {
///         let trace = request.attachments().get("trace").unwrap_or("none");
///         Ok(Reply::new(trace).with_attachment("served-by", "rust"))
///     })
///     .with("motd", Method::blocking(|| Ok(std::fs::read_to_string("/etc/motd")?)).executes(4));
/// ```
#[derive(Clone)]
pub struct Method {
    route: Arc<dyn Fn(Admission) -> Route<Dubbo> + Send + Sync>,
    blocks: bool,
    pool: Option<Pool>,
    executes: Option<usize>,
}

impl Method {
    /// An async function. It runs on its connection's core, and must not block.
    pub fn new<Parameters>(function: impl AsyncMethod<Parameters>) -> Self {
        Self::of_async(Arc::new(function))
    }

    /// A synchronous function. It runs where [`Route::blocking`] would.
    pub fn blocking<Parameters>(function: impl BlockingMethod<Parameters>) -> Self {
        let function = Arc::new(function);
        Self::of(true, move |admission| {
            let function = function.clone();
            Route::blocking(move |request| match admission.admit(&request) {
                Ok(_running) => function.invoke(request),
                Err(why) => Ok(Reply::denied(why)),
            })
        })
    }

    /// Runs a blocking function on this pool. When the pool is full, calls get status 100.
    ///
    /// # Panics
    ///
    /// If the function is async. Those await [`Pool::run`] instead.
    #[must_use]
    #[track_caller]
    pub fn on(mut self, pool: &Pool) -> Self {
        assert!(self.blocks, "Method::on needs a Method::blocking function");
        self.pool = Some(pool.clone());
        self
    }

    /// Overrides [the service's limit](super::Service::executes) for this method.
    #[must_use]
    pub fn executes(mut self, limit: usize) -> Self {
        self.executes = Some(limit);
        self
    }

    pub(super) fn route(
        &self,
        token: Option<Text>,
        executes: usize,
        running: Arc<AtomicUsize>,
    ) -> Route<Dubbo> {
        let route = (self.route)(Admission {
            token,
            executes: self.executes.unwrap_or(executes),
            running,
        });
        match &self.pool {
            Some(pool) => route.on(pool),
            None => route,
        }
    }

    fn of_async<Parameters, F: AsyncMethod<Parameters>>(function: Arc<F>) -> Self {
        let convert: fn(&Request) -> Result<_, String> = |request| {
            let (arguments, copied) = F::convert(request)?;
            Ok((arguments, request.charge_copies(copied)))
        };
        Self::of(false, move |admission| {
            let (function, guard) = (function.clone(), admission.clone());
            let route = Route::new(async move |request: Request| {
                let _running = match admission.admit(&request) {
                    Ok(running) => running,
                    Err(why) => return Ok(Reply::denied(why)),
                };
                match (request.take_prepared()).unwrap_or_else(|| convert(&request)) {
                    Ok((arguments, _copies)) => function.invoke(request, arguments).await,
                    Err(cause) => Ok(bad_request(&cause)),
                }
            });
            // Converting runs the user's code, and takes a thread.
            route.preparing(is_slow_to_convert, move |request| {
                guard.check_token(request).and_then(|()| convert(request))
            })
        })
    }

    fn of(blocks: bool, route: impl Fn(Admission) -> Route<Dubbo> + Send + Sync + 'static) -> Self {
        Self {
            route: Arc::new(route),
            blocks,
            pool: None,
            executes: None,
        }
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Method")
            .field("blocks", &self.blocks)
            .finish_non_exhaustive()
    }
}

fn is_slow_to_convert(call: &Invocation) -> bool {
    call.arguments().iter().any(Value::is_slow_to_convert)
}

/// What a call must pass before its method runs.
#[derive(Clone)]
struct Admission {
    token: Option<Text>,
    /// Zero for no limit.
    executes: usize,
    running: Arc<AtomicUsize>,
}

impl Admission {
    #[inline(always)]
    fn admit(&self, request: &Request) -> Result<Option<Running<'_>>, String> {
        self.check_token(request)?;
        let limit = self.executes;
        if limit == 0 {
            return Ok(None);
        }
        let enter = |running| (running < limit).then_some(running + 1);
        match self.running.fetch_update(Relaxed, Relaxed, enter) {
            Ok(_) => Ok(Some(Running(&self.running))),
            Err(_) => Err(format!(
                "{} is at its limit of executes={limit}",
                request.key()
            )),
        }
    }

    #[inline(always)]
    fn check_token(&self, request: &Request) -> Result<(), String> {
        let Some(token) = &self.token else {
            return Ok(());
        };
        let given = request.attachments().get("token").unwrap_or_default();
        verify_slices_are_equal(token.as_bytes(), given.as_bytes())
            .map_err(|_| format!("Invalid token! It does not allow {}", request.key()))
    }
}

struct Running<'a>(&'a AtomicUsize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
