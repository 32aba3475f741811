//! A response, and its body.
//!
//! ```text
//! status 20:  kind | the value or the exception, unless null | attachments, for kinds 3 to 5
//! any other:  message
//! ```

use std::fmt;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachments::Stamp;
use super::header::Header;
use super::{Attachments, Error, Exception, PROTOCOL_VERSION, Ticket, fastjson2, status};
use crate::java::{self, Format, Limits, Position, Reader, Text, Value, Writer};
use crate::protocol::{BadFrame, CONVERT_APART_FROM, Refusal};

/// What came of an invocation: a value, an exception, or a [status] that says why neither.
///
/// A reply that was received is sent on byte for byte, but for any attachments that have changed, if the
/// caller can read that.
#[derive(Clone)]
pub struct Reply {
    outcome: Outcome,
    /// Boxed, because a reply is moved several times on its way, and most that we send have none.
    extras: Option<Box<Extras>>,
}

impl Reply {
    /// The method returned this. A `void` method returns [`Value::Null`].
    #[inline]
    pub fn new(value: impl Into<Value>) -> Self {
        Self::with(Outcome::Returned(value.into()))
    }

    /// The method returned this serde type.
    #[inline]
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Result<Self, java::Error> {
        java::to_value(value).map(Self::new)
    }

    /// The method threw. A Java consumer rethrows the exception, and does not try again.
    pub fn thrown(exception: impl Into<Exception>) -> Self {
        Self::with(Outcome::Threw(exception.into()))
    }

    /// The method was not run, or its result is lost. A Java consumer may try another provider.
    ///
    /// # Panics
    ///
    /// If the status is [`OK`](status::OK).
    #[track_caller]
    pub fn failure(status: u8, message: impl Into<Text>) -> Self {
        assert_ne!(status, status::OK, "a failure needs another status");
        Self::with(Outcome::Failed(
            status,
            Box::new(message.into()),
            Origin::Own,
        ))
    }

    /// Sets an attachment. Callers older than Dubbo 2.6.3 get none, and nor does a failure carry any.
    #[must_use]
    pub fn with_attachment(mut self, key: impl Into<Text>, value: impl Into<Text>) -> Self {
        self.attachments_mut().insert(key, value);
        self
    }

    /// One of the constants in [`status`], usually.
    #[inline]
    pub fn status(&self) -> u8 {
        match self.outcome {
            Outcome::Failed(status, ..) => status,
            Outcome::Denied(_) => status::SERVICE_ERROR,
            _ => status::OK,
        }
    }

    /// The returned value, or else the exception or the failure.
    #[inline]
    pub fn value(&self) -> Result<&Value, Error> {
        match &self.outcome {
            Outcome::Returned(value) => Ok(value),
            Outcome::Threw(exception) => Err(Error::Thrown(exception.clone())),
            Outcome::Failed(_, message, _) | Outcome::Denied(message) => Err(Error::Status {
                status: self.status(),
                message: message.to_string(),
            }),
        }
    }

    /// Converts the returned [value](Self::value) to a serde type.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(java::from_value_with_limits(self.value()?, self.limits())?)
    }

    /// The attachments.
    #[inline]
    pub fn attachments(&self) -> &Attachments {
        static NONE: Attachments = Attachments::NONE;
        (self.extras.as_ref()).map_or(&NONE, |extras| &extras.attachments)
    }

    /// The attachments, for a hook to change.
    pub fn attachments_mut(&mut self) -> &mut Attachments {
        let extras = self.extras.get_or_insert_default();
        if let Some(received) = &mut extras.received {
            extras.attachments.stamp(&mut received.stamp);
        }
        &mut extras.attachments
    }

    /// The body as it was received, undecoded, and its serialization.
    pub fn body(&self) -> Option<(Format, &Bytes)> {
        let received = self.received()?;
        Some((received.format, &received.body))
    }

    /// What its value is converted within.
    pub(crate) fn limits(&self) -> Limits {
        self.received().map(|it| it.limits).unwrap_or_default()
    }

    pub(super) fn denied(message: String) -> Self {
        Self::with(Outcome::Denied(Box::new(message.into())))
    }

    /// The error that it stands for, if it is another provider's status.
    #[inline]
    pub(super) fn received_failure(&self) -> Option<Error> {
        matches!(self.outcome, Outcome::Failed(.., Origin::Received)).then(|| self.value().err())?
    }

    /// An exception is the method's result, and so no failure of the server's.
    #[inline]
    pub(super) fn counts_as(&self) -> Option<Refusal> {
        match self.outcome {
            Outcome::Returned(_) | Outcome::Threw(_) => None,
            Outcome::Denied(_) => Some(Refusal::Rejected),
            Outcome::Failed(status::THREADPOOL_EXHAUSTED, ..) => Some(Refusal::Overloaded),
            Outcome::Failed(..) => Some(Refusal::Failed),
        }
    }

    pub(super) fn weight(&self) -> usize {
        let outcome = match &self.outcome {
            Outcome::Returned(value) => value.memory(),
            Outcome::Threw(thrown) => Value::from(thrown.object().clone()).memory(),
            Outcome::Failed(_, message, _) | Outcome::Denied(message) => message.len(),
        };
        let body = self.received().map_or(0, |received| received.body.len());
        body.max(outcome + self.attachments().memory())
    }

    #[inline]
    pub(super) fn is_slow_to_write(&self) -> bool {
        let outcome_is = match &self.outcome {
            Outcome::Returned(value) => value.is_slow_to_write(),
            Outcome::Threw(thrown) => Value::from(thrown.object().clone()).is_slow_to_write(),
            Outcome::Failed(_, message, _) | Outcome::Denied(message) => message.len() > 1 << 20,
        };
        outcome_is || self.attachments().is_slow_to_write()
    }

    /// Whether [`Self::decode`] could take a millisecond, for one that was received.
    #[inline]
    pub(super) fn is_slow_to_decode(&self) -> bool {
        self.received()
            .is_some_and(|it| it.body.len() > CONVERT_APART_FROM)
            && self.value().is_ok_and(Value::is_slow_to_convert)
    }

    #[inline]
    pub(super) fn read(format: Format, body: Bytes, limits: Limits) -> Result<Self, BadFrame> {
        let mut reader = Reader::with_limits(format, body.clone(), limits);
        let kind = reader.read_byte()?;
        let has_attachments = kind >= WITH_ATTACHMENTS;
        let outcome = match kind.checked_sub(WITH_ATTACHMENTS).unwrap_or(kind) {
            NULL => Outcome::Returned(Value::Null),
            VALUE => Outcome::Returned(reader.read_value()?),
            EXCEPTION => match reader.read_value()? {
                Value::Object(thrown) => Outcome::Threw(thrown.into()),
                _ => return Err(BadFrame::Malformed("the exception is no object".into())),
            },
            _ => return Err(BadFrame::Malformed(format!("{kind} is no kind of result"))),
        };
        let attachments_at = has_attachments.then(|| reader.position()).flatten();
        let extras = Some(Box::new(Extras {
            attachments: match has_attachments {
                true => Attachments::read(&mut reader)?,
                false => Attachments::default(),
            },
            received: Some(Received {
                format,
                limits: limits.for_body(body.len()),
                body,
                has_attachments,
                attachments_at,
                stamp: Stamp::NONE,
            }),
        }));
        Ok(Self { outcome, extras })
    }

    /// Reads the body that comes with any status but 20.
    #[cold]
    pub(super) fn read_failure(
        header: Header,
        body: Bytes,
        limits: Limits,
    ) -> Result<Self, BadFrame> {
        let message = match header.serialization() {
            fastjson2::ID => fastjson2::read_string(&body)
                .ok_or_else(|| BadFrame::Malformed("it is no fastjson2 string".into()))?
                .into(),
            _ => {
                let format = header.format().map_err(BadFrame::Malformed)?;
                let message = Reader::with_limits(format, body, limits).read_string()?;
                message.unwrap_or_default()
            }
        };
        Ok(Self::with(Outcome::Failed(
            header.status,
            Box::new(message),
            Origin::Received,
        )))
    }

    /// What is `kept` comes from [`Self::reusable`].
    #[inline]
    pub(super) fn write(
        &self,
        ticket: Ticket,
        kept: Option<(&Bytes, Position)>,
        limits: Limits,
        writer: &mut Writer<'_>,
    ) -> Result<(), java::Error> {
        let offset = WITH_ATTACHMENTS * u8::from(ticket.takes_attachments);
        let mut result = |kind: u8, value: &Value| {
            writer.write_byte(kind + offset);
            writer.write_value(value)
        };
        match (&self.outcome, self.must_be_generic(ticket)) {
            _ if let Some((body, position)) = kept => writer.continue_from(body, position),
            (Outcome::Failed(_, message, _) | Outcome::Denied(message), _) => {
                return writer.write_string(message);
            }
            (Outcome::Returned(Value::Null), _) => writer.write_byte(NULL + offset),
            (Outcome::Returned(value), false) => result(VALUE, value)?,
            (Outcome::Returned(value), true) => result(VALUE, &value.generalize_result(limits)?)?,
            (Outcome::Threw(thrown), false) => result(EXCEPTION, &thrown.object().clone().into())?,
            (Outcome::Threw(thrown), true) => result(EXCEPTION, &thrown.generalize().into())?,
        }
        if ticket.takes_attachments {
            let own = [("dubbo", Some(PROTOCOL_VERSION))];
            self.attachments().write(&own, writer)?;
        }
        Ok(())
    }

    /// How much of the received body still holds, and suits this caller.
    #[inline]
    pub(super) fn kept_body(&self, ticket: Ticket, format: Format) -> KeptBody<'_> {
        let Some(received) = self.suitable(ticket, format) else {
            return KeptBody::Part(None);
        };
        match !ticket.takes_attachments || self.attachments().is_as_received(received.stamp) {
            true => KeptBody::Whole(&received.body),
            false => KeptBody::Part(received.attachments_at.map(|at| (&received.body, at))),
        }
    }

    /// What was received, if this caller can read it as it is.
    #[inline]
    fn suitable(&self, ticket: Ticket, format: Format) -> Option<&Received> {
        let received = self.received()?;
        let is_generalized = || match &self.outcome {
            Outcome::Returned(value) => value.is_generalized(),
            Outcome::Threw(thrown) => thrown.is_generic(),
            Outcome::Failed(..) | Outcome::Denied(_) => true,
        };
        let suits = received.format == format
            && (ticket.takes_attachments || !received.has_attachments)
            && (!self.must_be_generic(ticket) || is_generalized());
        suits.then_some(received)
    }

    #[inline]
    fn must_be_generic(&self, ticket: Ticket) -> bool {
        match self.outcome {
            Outcome::Threw(_) => ticket.generic_exception,
            _ => ticket.generic_result,
        }
    }

    #[inline]
    fn with(outcome: Outcome) -> Self {
        Self {
            outcome,
            extras: None,
        }
    }

    #[inline]
    fn received(&self) -> Option<&Received> {
        self.extras.as_ref()?.received.as_ref()
    }
}

/// Leaves out a returned value, so that payloads stay out of logs.
impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("error", &self.value().err())
            .field("attachments", self.attachments())
            .finish_non_exhaustive()
    }
}

pub(super) enum KeptBody<'a> {
    Whole(&'a Bytes),
    /// What lies before the attachments, or nothing.
    Part(Option<(&'a Bytes, Position)>),
}

#[derive(Clone)]
enum Outcome {
    Returned(Value),
    Threw(Exception),
    /// The texts are boxed so that a reply is hardly larger than its value.
    Failed(u8, Box<Text>, Origin),
    /// Status 70, because the service has turned the call away.
    Denied(Box<Text>),
}

#[derive(Clone)]
enum Origin {
    Own,
    Received,
}

#[derive(Clone, Default)]
struct Extras {
    attachments: Attachments,
    received: Option<Received>,
}

#[derive(Clone)]
struct Received {
    format: Format,
    body: Bytes,
    limits: Limits,
    has_attachments: bool,
    attachments_at: Option<Position>,
    stamp: Stamp,
}

const EXCEPTION: u8 = 0;
const VALUE: u8 = 1;
const NULL: u8 = 2;
/// Added to any of the three kinds above.
const WITH_ATTACHMENTS: u8 = 3;
