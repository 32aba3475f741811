//! Spans for requests and calls, and the W3C trace context that links them across processes.
//!
//! Nothing here runs unless a subscriber wants the target `ringwire::trace` at the debug level.

#[cfg(feature = "tracing-opentelemetry-0_34")]
mod opentelemetry;

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use tracing::field::{Empty, display};
use tracing::span::Entered;
use tracing::{Level, Span};

use crate::log::Escaped;
use crate::protocol::Protocol;

/// If so, a span must be made next.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    tracing::span_enabled!(Level::DEBUG)
}

/// A test to come before [`is_on`], or in its place where no span is to be made: a layer's filter that
/// is asked about a span, which then is not made, drops the next event.
#[inline(always)]
pub(crate) fn may_be_on() -> bool {
    tracing::level_enabled!(Level::DEBUG)
}

/// The span of a request or of a call.
#[derive(Clone)]
pub(crate) struct Trace(Arc<(Span, Option<Parent>)>);

impl Trace {
    #[cold]
    pub(crate) fn of_request<P: Protocol>(
        request: &P::Request,
        route: &str,
        peer: SocketAddr,
    ) -> Self {
        let (parent, route) = (Parent::of::<P>(request), Escaped(route));
        let span = tracing::debug_span!(
            parent: None,
            "request",
            protocol = P::NAME,
            %route,
            %peer,
            trace_id = parent.as_ref().map(Parent::trace_id),
            error = Empty,
            otel.name = %format_args!("{} {route}", P::NAME),
            otel.kind = "server",
            otel.status_code = Empty,
        );
        #[cfg(feature = "tracing-opentelemetry-0_34")]
        parent
            .iter()
            .for_each(|parent| opentelemetry::adopt(&span, parent));
        Self(Arc::new((span, parent)))
    }

    /// A child of the current span. The request is told of its trace, if there is one.
    #[cold]
    pub(crate) fn of_call<P: Protocol>(request: &mut P::Request) -> Self {
        // A gateway's peers choose it.
        let route = Escaped(format!("{:.MAX_NAME$}", P::route(request).to_string()));
        let span = tracing::debug_span!(
            "call",
            protocol = P::NAME,
            %route,
            peer = Empty,
            error = Empty,
            otel.name = %format_args!("{} {route}", P::NAME),
            otel.kind = "client",
            otel.status_code = Empty,
        );
        // A service that exports no spans passes its caller's context on as it came.
        let parent = Self::current().and_then(|it| it.0.1.clone());
        #[cfg(feature = "tracing-opentelemetry-0_34")]
        let parent = {
            // Outside any span, the request's own context is all that links it to a trace.
            if let Some(given) = Parent::of::<P>(request).filter(|_| !opentelemetry::is_in_span()) {
                opentelemetry::adopt(&span, &given);
            }
            opentelemetry::describe(&span).or(parent)
        };
        if let Some(Parent { id, state }) = parent {
            for (key, value) in [(TRACE_PARENT, id), (TRACE_STATE, state.unwrap_or_default())] {
                // A forwarded request that is left alone need not be encoded again.
                if P::trace_field(request, key).unwrap_or_default() != value {
                    P::set_trace_field(request, key, &value);
                }
            }
        }
        Self(Arc::new((span, None)))
    }

    /// That of the request whose handler is running.
    #[inline(always)]
    pub(crate) fn current() -> Option<Self> {
        may_be_on().then(|| CURRENT.try_with(|it| it.borrow().clone()).ok()?)?
    }

    /// `run`, in the scope of a trace if there is one.
    #[inline(always)]
    pub(crate) fn around<T>(trace: Option<&Self>, run: impl FnOnce() -> T) -> T {
        let _scope = trace.map(Self::enter);
        run()
    }

    #[cold]
    fn enter(&self) -> Scope<'_> {
        Scope {
            before: CURRENT.replace(Some(self.clone())),
            _span: self.0.0.enter(),
        }
    }

    pub(crate) async fn instrument<F: Future>(trace: Option<Self>, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| Self::around(trace.as_ref(), || future.as_mut().poll(cx))).await
    }

    pub(crate) fn set_peer(&self, peer: impl std::fmt::Display) {
        self.0.0.record("peer", display(Escaped(peer)));
    }

    /// `outcome` is a fixed word, never a peer's text.
    #[cold]
    pub(crate) fn fail(&self, outcome: &'static str) {
        self.0
            .0
            .record("error", outcome)
            .record("otel.status_code", "error");
    }
}

/// Keeps a trace current until it is dropped.
struct Scope<'a> {
    before: Option<Trace>,
    _span: Entered<'a>,
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        CURRENT.replace(self.before.take());
    }
}

/// A caller's `traceparent`, which has been found valid, and its `tracestate`.
#[derive(Clone)]
struct Parent {
    id: String,
    state: Option<String>,
}

impl Parent {
    fn of<P: Protocol>(request: &P::Request) -> Option<Self> {
        let is_passable = |state: &&str| {
            state.len() <= MAX_STATE && state.bytes().all(|it| matches!(it, b' '..=b'~'))
        };
        Some(Self {
            id: in_version_zero(P::trace_field(request, TRACE_PARENT)?.trim())?,
            state: P::trace_field(request, TRACE_STATE)
                .filter(is_passable)
                .map(Into::into),
        })
    }

    fn trace_id(&self) -> &str {
        &self.id[3..35]
    }
}

/// A later version may add fields, and is passed on as the one that we know.
fn in_version_zero(parent: &str) -> Option<String> {
    let mut fields = parent.split('-');
    let mut hex = |len| {
        let is_hex = |it: &&str| it.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        fields.next().filter(|it| it.len() == len).filter(is_hex)
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_zero = |id: &str| id.bytes().all(|it| it == b'0');
    let is_whole = version != "ff" && (version != "00" || fields.next().is_none());
    (is_whole && !is_zero(trace) && !is_zero(span)).then(|| format!("00-{trace}-{span}-{flags}"))
}

thread_local! {
    static CURRENT: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

const TRACE_PARENT: &str = "traceparent";
const TRACE_STATE: &str = "tracestate";
/// What the standard asks everybody to pass on.
const MAX_STATE: usize = 512;
const MAX_NAME: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_parent_is_taken() {
        let valid = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        for text in [valid.to_owned(), valid.replacen("00", "01", 1) + "-more"] {
            assert_eq!(in_version_zero(&text).as_deref(), Some(valid));
        }
        for text in [
            valid.to_uppercase(),
            valid.to_owned() + "-more",
            valid.replacen("00", "ff", 1),
            valid.replace("00f067aa0ba902b7", "0000000000000000"),
            valid.replace("4b", "é"),
            valid[..54].into(),
            String::new(),
        ] {
            assert_eq!(in_version_zero(&text), None, "{text}");
        }
    }
}
