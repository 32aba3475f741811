//! Rust functions as Java methods.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::bad_request;
use super::signature::for_each_arity;
use super::{Dubbo, Exception, Reply, Request, status};
use crate::java::Text;
use crate::{HandlerError, Pool, Route};

/// A function that implements a Java method, and where and how often it runs.
///
/// The function takes up to eight parameters of serde types, where a [`Value`](crate::java::Value)
/// stands for any Java type. It may take the [`Request`] before them, for its attachments and
/// channel; it then accepts further arguments too, which is how overloads are served.
///
/// It returns a serde type, or a [`Reply`] to send attachments. An error that is an [`Exception`]
/// is thrown as it is. Any other, or a panic, is logged and thrown as a `RuntimeException`.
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
        let function = Arc::new(function);
        Self::of(false, move |admission| {
            let function = function.clone();
            Route::new(async move |request| match admission.admit(&request) {
                Ok(_running) => function.invoke(request).await,
                Err(why) => Ok(Reply::failure(status::SERVICE_ERROR, why)),
            })
        })
    }

    /// A synchronous function. It runs where [`Route::blocking`] would.
    pub fn blocking<Parameters>(function: impl BlockingMethod<Parameters>) -> Self {
        let function = Arc::new(function);
        Self::of(true, move |admission| {
            let function = function.clone();
            Route::blocking(move |request| match admission.admit(&request) {
                Ok(_running) => function.invoke(request),
                Err(why) => Ok(Reply::failure(status::SERVICE_ERROR, why)),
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

    pub(super) fn route(&self, token: Option<Text>, executes: usize) -> Route<Dubbo> {
        let route = (self.route)(Admission {
            token,
            executes: self.executes.unwrap_or(executes),
            running: AtomicUsize::new(0),
        });
        match &self.pool {
            Some(pool) => route.on(pool),
            None => route,
        }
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

/// An async function of the shape that [`Method`] describes.
#[diagnostic::on_unimplemented(
    note = "write each parameter's type, which must be `DeserializeOwned`, after an optional `Request`",
    note = "return `Result<T, HandlerError>`, where `T` is `Serialize` or a `Reply`"
)]
pub trait AsyncMethod<Parameters>: Send + Sync + 'static {
    /// Converts the arguments, calls the function and converts its result.
    fn invoke(&self, request: Request) -> impl Future<Output = Result<Reply, HandlerError>>;
}

/// A synchronous function of the shape that [`Method`] describes.
#[diagnostic::on_unimplemented(
    note = "write each parameter's type, which must be `DeserializeOwned`, after an optional `Request`",
    note = "return `Result<T, HandlerError>`, where `T` is `Serialize` or a `Reply`"
)]
pub trait BlockingMethod<Parameters>: Send + Sync + 'static {
    /// Converts the arguments, calls the function and converts its result.
    fn invoke(&self, request: Request) -> Result<Reply, HandlerError>;
}

/// What a [`Method`] can return: any serde type, or a [`Reply`].
pub trait IntoReply {
    /// Makes the reply.
    fn into_reply(self) -> Reply;
}

impl IntoReply for Reply {
    fn into_reply(self) -> Reply {
        self
    }
}

impl<T: Serialize> IntoReply for T {
    fn into_reply(self) -> Reply {
        Reply::of(&self).unwrap_or_else(|error| {
            let message = format!("Java cannot express the result: {error}");
            Reply::failure(status::BAD_RESPONSE, message)
        })
    }
}

/// Implements one of the two traits for one list of parameters, with or without the request.
macro_rules! implement {
    (
        $trait:ident, $callable:ident, [$($async:tt $await:tt)?], $marker:ty,
        $request:ident, [$($passed:ident: $Request:ty)?], $open_ended:literal,
        $($type:ident $name:ident),*
    ) => {
        impl<Function, Returned, $($type),*> $trait<($marker, $($type),*)> for Function
        where
            Function: $callable($($Request,)? $($type),*) -> Result<Returned, HandlerError>,
            Function: Send + Sync + 'static,
            Returned: IntoReply,
            $($type: DeserializeOwned,)*
        {
            $($async)? fn invoke(&self, $request: Request) -> Result<Reply, HandlerError> {
                let mut arguments = Cursor { request: &$request, taken: 0 };
                let mut convert = || {
                    arguments.expect(<[&str]>::len(&[$(stringify!($name)),*]), $open_ended)?;
                    Ok::<_, String>(($(arguments.take::<$type>()?,)*))
                };
                match convert() {
                    Ok(($($name,)*)) => conclude(self($($passed,)? $($name),*)$(.$await)?),
                    Err(cause) => Ok(bad_request(&cause)),
                }
            }
        }
    };
}

macro_rules! methods {
    ($($parameters:tt)*) => {
        implement!(AsyncMethod, AsyncFn, [async await], (), request, [], false, $($parameters)*);
        implement!(BlockingMethod, Fn, [], (), request, [], false, $($parameters)*);
        implement!(AsyncMethod, AsyncFn, [async await], Request, request, [request: Request], true, $($parameters)*);
        implement!(BlockingMethod, Fn, [], Request, request, [request: Request], true, $($parameters)*);
    };
}
for_each_arity!(methods);

/// Hands out a request's arguments in turn.
struct Cursor<'a> {
    request: &'a Request,
    taken: usize,
}

impl Cursor<'_> {
    #[inline]
    fn expect(&mut self, parameters: usize, open_ended: bool) -> Result<(), String> {
        let (method, given) = (self.request.key(), self.request.arguments().len());
        match given == parameters || (open_ended && given > parameters) {
            true => Ok(()),
            false => Err(format!(
                "{method} takes {parameters} argument(s), not {given}"
            )),
        }
    }

    #[inline]
    fn take<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        self.taken += 1;
        let located = |error| format!("argument {} of {}: {error}", self.taken, self.request.key());
        self.request.argument(self.taken - 1).map_err(located)
    }
}

/// An exception is a result. Other errors go to the engine, which logs and counts them.
#[inline]
fn conclude(outcome: Result<impl IntoReply, HandlerError>) -> Result<Reply, HandlerError> {
    match outcome {
        Ok(returned) => Ok(returned.into_reply()),
        Err(error) => Ok(Reply::thrown(*error.into_inner().downcast::<Exception>()?)),
    }
}

/// What a call must pass before its method runs.
struct Admission {
    token: Option<Text>,
    /// Zero for no limit.
    executes: usize,
    running: AtomicUsize,
}

impl Admission {
    #[inline]
    fn admit(&self, request: &Request) -> Result<Option<Running<'_>>, String> {
        if let Some(token) = &self.token {
            let given = request.attachments().get("token").unwrap_or_default();
            verify_slices_are_equal(token.as_bytes(), given.as_bytes())
                .map_err(|_| format!("Invalid token! It does not allow {}", request.key()))?;
        }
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
}

struct Running<'a>(&'a AtomicUsize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
