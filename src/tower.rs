//! A client as a `tower` service, and a service as a route.

use std::future::poll_fn;
use std::task::{Context, Poll};

use tower_service::Service;

use crate::{CallError, CallFuture, Client, HandlerError, Protocol, Request, Route};

/// Makes two-way calls that are not idempotent, with the client's timeout.
///
/// It is always ready: a call that finds the client at its limits waits within its own deadline.
/// [`Client::call`] hides the trait's method, so write `Service::call(&mut client, request)` or use
/// `tower::ServiceExt`.
impl<P: Protocol> Service<P::Request> for Client<P> {
    type Response = P::Reply;
    type Error = CallError;
    type Future = CallFuture<P>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: P::Request) -> Self::Future {
        Client::call(self, request).into_future()
    }
}

impl<P: Protocol> Route<P> {
    /// A `tower` service as an async handler. Needs the `tower` feature.
    ///
    /// Each request waits for a clone of it to be ready and calls that, on the connection's core.
    /// An error from either step becomes the protocol's failure reply.
    pub fn service<S>(service: S) -> Self
    where
        S: Service<Request<P>, Response = P::Reply> + Clone + Send + Sync + 'static,
        S::Error: Into<HandlerError>,
    {
        Self::new(async move |request| {
            let mut service = service.clone();
            let ready = poll_fn(|cx| service.poll_ready(cx)).await;
            ready.map_err(Into::into)?;
            service.call(request).await.map_err(Into::into)
        })
    }
}
