//! Links our spans to OpenTelemetry's. Without its layer in the subscriber, this does nothing.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Parent;

/// Must come before the span is first entered.
pub(super) fn adopt(span: &Span, parent: &Parent) {
    let trace = TraceId::from_hex(parent.trace_id());
    let flags = u8::from_str_radix(&parent.id[53..], 16);
    if let (Ok(trace), Ok(caller), Ok(flags)) = (trace, SpanId::from_hex(&parent.id[36..52]), flags)
    {
        let state = parent.state.as_ref().and_then(|it| it.parse().ok());
        let remote = SpanContext::new(
            trace,
            caller,
            TraceFlags::new(flags),
            true,
            state.unwrap_or_default(),
        );
        _ = span.set_parent(Context::new().with_remote_span_context(remote));
    }
}

pub(super) fn is_in_span() -> bool {
    !Span::current().is_none() || Context::current().has_active_span()
}

pub(super) fn describe(span: &Span) -> Option<Parent> {
    let own = span.context().span().span_context().clone();
    own.is_valid().then(|| Parent {
        id: format!(
            "00-{}-{}-{:02x}",
            own.trace_id(),
            own.span_id(),
            own.trace_flags()
        ),
        state: Some(own.trace_state().header()).filter(|it| !it.is_empty()),
    })
}
