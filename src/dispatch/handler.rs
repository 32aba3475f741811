//! How each kind of handler is started on a core.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::task::spawn_local;

use super::router::{Blocking, Kind};
use super::{Request, Responder, Route};
use crate::{HandlerError, Pool, Protocol};

pub(super) type Outcome<P> = Result<<P as Protocol>::Reply, HandlerError>;

/// Makes the request's responder. A handler that calls it has taken on the duty to reply.
pub(super) type Defer<'a, P> = &'a mut dyn FnMut() -> Responder<P>;

pub(super) trait Handler<P: Protocol> {
    /// Returns the outcome if it is known at once, and otherwise calls `defer`.
    fn start(&self, request: Request<P>, defer: Defer<'_, P>) -> Option<Outcome<P>>;

    /// Whether even a reply that is ready at once goes through the core's inbox.
    fn is_roundabout(&self) -> bool {
        false
    }
}

/// A core's instance of a route's handler. `unplaced` is for a blocking one that names no pool.
pub(super) fn instantiate<P: Protocol>(
    route: &Arc<Route<P>>,
    unplaced: Option<&Pool>,
) -> Box<dyn Handler<P>> {
    match &route.kind {
        Kind::OnCore(make) => make(),
        Kind::Blocking(handler) => Box::new(Synchronous {
            handler: handler.clone(),
            pool: route.pool.as_ref().or(unplaced).cloned(),
            route: route.clone(),
        }),
    }
}

pub(super) fn in_place<P: Protocol>(
    handler: Arc<impl AsyncFn(Request<P>) -> Outcome<P> + 'static>,
) -> Box<dyn Handler<P>> {
    // Counting references on the core's own `Rc` keeps the cores off a shared cache line.
    let handler = Rc::new(handler);
    Box::new(InPlace {
        call: move |request| {
            let handler = handler.clone();
            async move { handler(request).await }
        },
        spare: Cell::new(None),
    })
}

pub(super) fn deferred<P: Protocol>(
    handler: Arc<impl AsyncFn(Request<P>, Responder<P>) + 'static>,
) -> Box<dyn Handler<P>> {
    Box::new(Deferred(handler))
}

/// Polls a future now, and makes it a task only if it has to wait.
pub(super) fn run_eagerly(future: impl Future<Output = ()> + 'static) {
    let mut future = Box::pin(future);
    if matches!(poll_once(future.as_mut()), Ok(Poll::Pending)) {
        spawn_local(future);
    }
}

/// Turns a panic into a handler's error.
#[inline]
pub(super) fn guarded<T>(run: impl FnOnce() -> T) -> Result<T, HandlerError> {
    crate::panic::catch(run).map_err(panicked)
}

struct InPlace<F, Fut> {
    call: F,
    /// The box of the last future that finished at once, for the next.
    spare: Cell<Option<Pin<Box<Option<Fut>>>>>,
}

impl<P, F, Fut> Handler<P> for InPlace<F, Fut>
where
    P: Protocol,
    F: Fn(Request<P>) -> Fut,
    Fut: Future<Output = Outcome<P>> + 'static,
{
    fn start(&self, request: Request<P>, defer: Defer<'_, P>) -> Option<Outcome<P>> {
        let mut slot = self.spare.take().unwrap_or_else(|| Box::pin(None));
        slot.set(Some((self.call)(request)));
        let outcome = match poll_once(slot.as_mut().as_pin_mut()?) {
            Ok(Poll::Ready(outcome)) => outcome,
            Err(panic) => Err(panic),
            Ok(Poll::Pending) => {
                let responder = defer();
                spawn_local(async move {
                    if let Some(future) = slot.as_mut().as_pin_mut() {
                        let outcome = crate::panic::catch_async(future).await;
                        responder.conclude(outcome.unwrap_or_else(|panic| Err(panicked(panic))));
                    }
                });
                return None;
            }
        };
        self.spare.set(Some(slot));
        Some(outcome)
    }
}

struct Deferred<F>(Arc<F>);

impl<P: Protocol, F: AsyncFn(Request<P>, Responder<P>) + 'static> Handler<P> for Deferred<F> {
    fn start(&self, request: Request<P>, defer: Defer<'_, P>) -> Option<Outcome<P>> {
        let (handler, responder) = (self.0.clone(), defer());
        run_eagerly(async move { handler(request, responder).await });
        None
    }

    fn is_roundabout(&self) -> bool {
        true
    }
}

struct Synchronous<P: Protocol> {
    handler: Blocking<P>,
    /// With none, it runs on the core.
    pool: Option<Pool>,
    route: Arc<Route<P>>,
}

impl<P: Protocol> Handler<P> for Synchronous<P> {
    fn start(&self, request: Request<P>, defer: Defer<'_, P>) -> Option<Outcome<P>> {
        let Some(pool) = &self.pool else {
            return Some(guarded(|| (self.handler)(request)).flatten());
        };
        let order = self
            .route
            .order
            .as_ref()
            .map(|key| guarded(|| key(&request)));
        match order.transpose() {
            Ok(order) => {
                let handler = self.handler.clone();
                defer().run_on(pool, order, move || handler(request));
                None
            }
            Err(panic) => Some(Err(panic)),
        }
    }
}

#[inline]
pub(super) fn poll_once<F: Future>(future: Pin<&mut F>) -> Result<Poll<F::Output>, HandlerError> {
    guarded(|| future.poll(&mut Context::from_waker(Waker::noop())))
}

#[cold]
fn panicked(panic: String) -> HandlerError {
    format!("the handler panicked: {}", panic).into()
}
