//! How each kind of handler is started on a core.

use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;

use super::answer::Outcome;
use super::responder::{Responder, panicked};
use super::tasks::Tasks;
use crate::activity::RouteMark;
use crate::rpc::request::Request;
use crate::{Pool, Protocol, panic};

/// One core's instance of a route's handler.
pub(super) trait Handler<P: Protocol> {
    /// `defer` makes the request's responder. It is called once, unless the result is
    /// [`Started::Done`]: a request that is answered at once is never counted or boxed.
    fn start(&self, request: Request<P>, defer: &mut dyn FnMut() -> Responder<P>) -> Started<P>;
}

pub(super) enum Started<P: Protocol> {
    Done(Outcome<P>),
    /// Its responder will answer.
    Running,
    /// It is one-way and its pool is full. The future queues it, and no later handler may start first.
    AwaitsRoom(BoxFuture<'static, ()>),
}

pub(super) fn in_place<P: Protocol>(
    handler: Arc<impl AsyncFn(Request<P>) -> Outcome<P> + 'static>,
    mark: RouteMark,
) -> Box<dyn Handler<P>> {
    Box::new(InPlace(Tasks::new(mark, handler, |it| Err(panicked(it)))))
}

struct InPlace<P: Protocol>(Tasks<Request<P>, Outcome<P>, Responder<P>>);

impl<P: Protocol> Handler<P> for InPlace<P> {
    fn start(&self, request: Request<P>, defer: &mut dyn FnMut() -> Responder<P>) -> Started<P> {
        let code = request.code_of_handler();
        match self.0.start(code, request, defer) {
            Poll::Ready(outcome) => Started::Done(outcome),
            Poll::Pending => Started::Running,
        }
    }
}

pub(super) fn deferred<P: Protocol>(
    handler: Arc<impl AsyncFn(Request<P>, Responder<P>) + 'static>,
    mark: RouteMark,
) -> Box<dyn Handler<P>> {
    let call = async move |(mut request, mut responder): (Request<P>, Responder<P>)| {
        let _running = responder.part_with_handler(&mut request);
        handler(request, responder).await;
    };
    // After a panic the responder has answered, or whoever has it will.
    Box::new(Deferred(Tasks::new(mark, Arc::new(call), drop)))
}

struct Deferred<P: Protocol>(Tasks<(Request<P>, Responder<P>), (), ()>);

impl<P: Protocol> Handler<P> for Deferred<P> {
    fn start(&self, request: Request<P>, defer: &mut dyn FnMut() -> Responder<P>) -> Started<P> {
        let code = request.code_of_handler();
        _ = self.0.start(code, (request, defer()), || ());
        Started::Running
    }
}

/// Starts the handler whose index `choose` gives.
pub(super) struct OneOf<P: Protocol> {
    pub(super) handlers: Vec<Box<dyn Handler<P>>>,
    pub(super) choose: Inspect<P, usize>,
}

impl<P: Protocol> Handler<P> for OneOf<P> {
    fn start(&self, request: Request<P>, defer: &mut dyn FnMut() -> Responder<P>) -> Started<P> {
        self.handlers[(self.choose)(&request)].start(request, defer)
    }
}

pub(super) struct Blocking<P: Protocol> {
    /// The outer pointer is this core's own, and half the size.
    pub(super) handler: Arc<BlockingFn<P>>,
    /// With none, it runs on the core.
    pub(super) pool: Option<Pool>,
    pub(super) order: Option<Inspect<P, u64>>,
}

pub(super) type BlockingFn<P> = Arc<dyn Fn(Request<P>) -> Outcome<P> + Send + Sync>;
/// Gives the work, if any, that a large request needs off the core before its handler starts.
pub(super) type Prepare<P> = Inspect<P, Option<Conversion<P>>>;
pub(super) type Conversion<P> = Arc<dyn Fn(&mut Request<P>) + Send + Sync>;
pub(super) type Inspect<P, T> = Arc<dyn Fn(&Request<P>) -> T + Send + Sync>;

impl<P: Protocol> Handler<P> for Blocking<P> {
    fn start(&self, request: Request<P>, defer: &mut dyn FnMut() -> Responder<P>) -> Started<P> {
        let Some(pool) = &self.pool else {
            let outcome = panic::catch(|| (self.handler)(request));
            return Started::Done(outcome.unwrap_or_else(|it| Err(panicked(it))));
        };
        let order = match panic::catch(|| self.order.as_ref().map(|key| key(&request))) {
            Ok(order) => order,
            Err(message) => return Started::Done(Err(panicked(message))),
        };
        let handler = self.handler.clone();
        let waiting = defer().run_on(pool, order, true, move || handler(request));
        waiting.map_or(Started::Running, Started::AwaitsRoom)
    }
}
