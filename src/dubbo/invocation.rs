//! A request, and its body.
//!
//! ```text
//! protocol version | service | version | method | descriptor | each argument | attachments
//! ```

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::attachments::Stamp;
use super::signature::{self, Arguments};
use super::target::{MAX_DESCRIPTOR, Target, copy_name};
use super::{Attachments, Error, MethodKey, PROTOCOL_VERSION, ServiceKey};
use crate::affinity::drop_off_core;
use crate::java::{self, Format, Limits, List, Position, Reader, Text, Value, Writer};
use crate::protocol::BadFrame;
use crate::units::{Instant, now};

/// A call of one method, with its arguments and attachments.
///
/// A generic call (`$invoke`) appears as a call of the method that it names. An invocation that was
/// received is sent on byte for byte, but for any attachments that have changed, unless it is readdressed.
///
/// ```
/// use ringwire::dubbo::Invocation;
///
/// let invocation = Invocation::new("greet(String, int)", ("Bo", 7))
///     .to("com.example.Greeter")
///     .with_attachment("trace", "4bf92f");
/// assert_eq!(invocation.descriptor(), "Ljava/lang/String;I");
/// ```
#[derive(Clone)]
pub struct Invocation(Box<Parts>);

impl Invocation {
    /// A call of the method with this signature, whose types are spelled as for
    /// [`descriptor`](super::descriptor).
    ///
    /// If the signature is malformed or the arguments do not go with it, sending it fails and says
    /// why.
    pub fn new(signature: &str, arguments: impl Arguments) -> Self {
        let parts = Parts::new(signature, arguments).unwrap_or_else(|fault| {
            let mut parts = Parts::default();
            parts.fault = Some(Box::new(fault));
            parts
        });
        Self(Box::new(parts))
    }

    /// Addresses it to a service. A [`Consumer`](super::Consumer) does that itself.
    #[must_use]
    pub fn to(mut self, service: impl Into<ServiceKey>) -> Self {
        let service = service.into();
        if *self.service() != service {
            self.0.readdressed = true;
            Arc::make_mut(&mut self.0.target).key.service = service;
        }
        self
    }

    /// Makes it a generic call, in which objects travel both ways as maps with a `class` key.
    #[must_use]
    pub fn generic(mut self) -> Self {
        self.0.made_generic |= !mem::replace(&mut self.0.generic, true);
        self
    }

    /// Sets an attachment.
    #[must_use]
    pub fn with_attachment(mut self, key: impl Into<Text>, value: impl Into<Text>) -> Self {
        self.0.attachments.insert(key, value);
        self
    }

    /// Gives it only the time until `deadline`, such as [that of the request](crate::Request::deadline)
    /// which is being handled. A Java provider passes what is left of that on to its own calls.
    #[must_use]
    pub fn with_deadline(mut self, deadline: impl Into<Option<std::time::Instant>>) -> Self {
        let Some(deadline) = deadline.into() else {
            return self;
        };
        self.0.deadline = Some(deadline);
        let left = Instant::from(deadline) - now();
        self.with_attachment(Text::from_static("_TO"), left.as_millis().to_string())
    }

    /// The service that it is for.
    #[inline]
    pub fn service(&self) -> &ServiceKey {
        self.key().service()
    }

    /// The method's name.
    #[inline]
    pub fn method(&self) -> &str {
        self.key().method()
    }

    /// The JVM's descriptor of the parameters, which tells overloads apart. It is empty for a
    /// generic call that names no types.
    #[inline]
    pub fn descriptor(&self) -> &str {
        &self.0.target.descriptor
    }

    /// Whether it is a generic call.
    pub fn is_generic(&self) -> bool {
        self.0.generic
    }

    /// The arguments.
    #[inline]
    pub fn arguments(&self) -> &[Value] {
        &self.0.arguments
    }

    /// Converts the argument at `index`. One that is missing counts as null.
    #[inline]
    pub fn argument<T: DeserializeOwned>(&self, index: usize) -> Result<T, java::Error> {
        let argument = self.0.arguments.get(index).unwrap_or(&Value::Null);
        java::from_value_with_limits(argument, self.0.limits)
    }

    /// The attachments.
    #[inline]
    pub fn attachments(&self) -> &Attachments {
        &self.0.attachments
    }

    /// The attachments, for a hook to change.
    pub fn attachments_mut(&mut self) -> &mut Attachments {
        let parts = &mut *self.0;
        if parts.body.is_some() {
            parts.attachments.stamp(&mut parts.stamp);
        }
        &mut parts.attachments
    }

    /// The body as it was received, undecoded, and its serialization.
    pub fn body(&self) -> Option<(Format, &Bytes)> {
        let (format, body) = self.0.body.as_ref()?;
        Some((*format, body))
    }

    /// What its values are converted within.
    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.0.limits
    }

    /// Also tells whether the caller can read attachments in a reply.
    #[inline]
    pub(super) fn read(
        format: Format,
        body: Bytes,
        limits: Limits,
    ) -> Result<(Self, bool), BadFrame> {
        let mut reader = Reader::with_limits(format, body.clone(), limits);
        let target = Target::read(&mut reader)?;
        let (count, takes_attachments) = (target.parameters, target.takes_attachments);
        // Boxed first, so that the rest is read into its place.
        let mut parts = Box::new(Parts {
            target,
            arguments: SmallVec::new(),
            attachments: Attachments::NONE,
            stamp: Stamp::NONE,
            weight: body.len() + size_of::<Parts>() + size_of::<Target>(),
            limits: limits.for_body(body.len()),
            body: Some((format, body)),
            attachments_at: None,
            generic: false,
            made_generic: false,
            readdressed: false,
            fault: None,
            deadline: None,
        });
        if count > INLINE_ARGUMENTS {
            parts.arguments.reserve_exact(count);
            parts.weight += count * size_of::<Value>();
        }
        for _ in 0..count {
            parts.arguments.push(reader.read_value()?);
        }
        parts.attachments_at = reader.position();
        parts.attachments = Attachments::read(&mut reader)?;
        parts.target.settle(&parts.attachments)?;
        parts.weight += reader.memory();
        if matches!(parts.target.key.method(), INVOKE | INVOKE_ASYNC) {
            parts.unwrap_generic()?;
        }
        Ok((Self(parts), takes_attachments))
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> Result<(), BadFrame> {
        let (parts, service) = (&*self.0, self.service());
        if let Some(fault) = &parts.fault {
            return Err(malformed(fault));
        }
        let (path, version) = (service.path(), service.version_on_the_wire());
        let interface = self.interface();
        if let Some((body, position)) = self.kept_arguments() {
            writer.continue_from(body, position);
        } else {
            let (method, descriptor, arguments) = match parts.generic {
                true => (INVOKE, INVOKE_DESCRIPTOR, parts.wrap_generic()?.into()),
                false => (
                    self.method(),
                    self.descriptor(),
                    Cow::from(self.arguments()),
                ),
            };
            for text in [PROTOCOL_VERSION, interface, version, method, descriptor] {
                writer.write_string(text)?;
            }
            for argument in &*arguments {
                writer.write_value(argument)?;
            }
        }
        let generic = || parts.attachments.get("generic").unwrap_or("true");
        let own = [
            ("path", Some(path)),
            ("interface", Some(interface)),
            ("version", Some(version)),
            ("group", service.group()),
            ("generic", parts.generic.then(generic)),
        ];
        Ok(parts.attachments.write(&own, writer)?)
    }

    /// A received `interface` that only repeated its path goes with that, if the call is readdressed to
    /// another service. It stays if the new path merely has a context in front.
    #[inline]
    fn interface(&self) -> &str {
        let (attachments, path) = (&self.0.attachments, self.service().path());
        attachments.added("interface").unwrap_or_else(|| {
            let applies = |it: &&str| {
                path.rsplit('/').next() == Some(it) || attachments.get("path") != Some(it)
            };
            attachments.get("interface").filter(applies).unwrap_or(path)
        })
    }

    #[inline]
    pub(super) fn is_slow_to_write(&self) -> bool {
        let arguments_are = || match self.kept_arguments() {
            Some((body, _)) => body.len() > MAX_QUICK_COPY,
            None => Value::are_slow_to_write(self.arguments()),
        };
        self.verbatim().is_none() && (arguments_are() || self.0.attachments.is_slow_to_write())
    }

    /// The received body and where its attachments begin, if all that comes before those still holds.
    #[inline]
    fn kept_arguments(&self) -> Option<(&Bytes, Position)> {
        let (parts, position) = (&*self.0, self.0.attachments_at?);
        let is_readdressed = parts.is_changed() || parts.attachments.added("interface").is_some();
        Some((self.body().filter(|_| !is_readdressed)?.1, position))
    }

    /// The received body, if that still says it all.
    pub(super) fn verbatim(&self) -> Option<(Format, &Bytes)> {
        let unchanged = !self.0.is_changed() && self.0.attachments.is_as_received(self.0.stamp);
        self.body().filter(|_| unchanged)
    }

    #[inline]
    pub(super) fn key(&self) -> &MethodKey {
        &self.0.target.key
    }

    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.0.weight + self.0.attachments.added_bytes()
    }

    /// Whether the caller wants objects in the result as maps.
    #[inline]
    pub(super) fn wants_generic_result(&self) -> bool {
        self.0.generic && self.0.attachments.get("generic") != Some(RAW_RETURN)
    }

    pub(super) fn is_readdressed(&self) -> bool {
        self.0.readdressed
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<std::time::Instant> {
        self.0.deadline
    }

    /// `_TO` is what is left of a timeout that counts down along a chain of calls.
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.time_under("_TO")
            .or_else(|| self.time_under("timeout"))
    }

    /// Makes a deadline of a `_TO` that was attached or received.
    pub(super) fn start_countdown(&mut self) {
        let from_now = || self.time_under("_TO").map(|left| (now() + left).into_std());
        self.0.deadline = self.0.deadline.or_else(from_now);
    }

    fn time_under(&self, key: &str) -> Option<Duration> {
        let attachments = &self.0.attachments;
        let millis = match attachments.get(key) {
            Some(text) => text.parse().ok(),
            None => attachments.received(key)?.as_i64()?.try_into().ok(),
        };
        millis.map(Duration::from_millis)
    }

    /// Under the key that the caller chose, since `_TO` also limits a Java provider's own calls.
    pub(super) fn set_timeout(&mut self, left: Duration) {
        // Java reads it as an `int`.
        let millis = left.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128);
        let attachments = &self.0.attachments;
        let counts_down = attachments.get("_TO").is_some() || attachments.received("_TO").is_some();
        let key = if counts_down { "_TO" } else { "timeout" };
        // Any change costs a gateway a copy of the whole body.
        if self.timeout().is_none_or(|it| it.as_millis() != millis) {
            let millis = itoa::Buffer::new().format(millis as u32).to_owned();
            (self.0.attachments).insert(Text::from_static(key), millis);
        }
    }

    /// Its arguments and attachments are views of the body, so it is read again from a copy.
    pub(super) fn detach(&mut self) {
        let Some((format, body)) = self.body() else {
            return;
        };
        if let Ok((mut copy, _)) = Self::read(format, Bytes::copy_from_slice(body), self.0.limits) {
            let read = mem::replace(&mut copy.0.attachments, mem::take(&mut self.0.attachments));
            copy.0.attachments.detach(self.0.stamp, read);
            (copy.0.stamp, copy.0.deadline) = (self.0.stamp, self.0.deadline);
            if self.0.is_changed() {
                Arc::make_mut(&mut copy.0.target).key.service = self.service().clone();
                (copy.0.generic, copy.0.made_generic) = (self.0.generic, self.0.made_generic);
                copy.0.readdressed = self.0.readdressed;
            }
            *self = copy;
        }
    }
}

/// Leaves out the arguments, so that payloads stay out of logs.
impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invocation")
            .field("method", &self.key().to_string())
            .field("descriptor", &self.descriptor())
            .field("attachments", &self.0.attachments)
            .finish_non_exhaustive()
    }
}

/// Boxed, because a request is moved several times on its way to a handler.
#[derive(Clone, Default)]
struct Parts {
    target: Arc<Target>,
    arguments: SmallVec<[Value; INLINE_ARGUMENTS]>,
    attachments: Attachments,
    stamp: Stamp,
    weight: usize,
    body: Option<(Format, Bytes)>,
    attachments_at: Option<Position>,
    limits: Limits,
    generic: bool,
    /// Whether the kind of call differs from what `body` says.
    made_generic: bool,
    /// Whether the service does.
    readdressed: bool,
    /// Why it cannot be sent.
    fault: Option<Box<Error>>,
    deadline: Option<std::time::Instant>,
}

/// A large value sees to its own freeing, but a body can be split into many that are just too small for that.
impl Drop for Parts {
    #[inline]
    fn drop(&mut self) {
        if self.weight > MAX_QUICK_DROP && self.arguments.len() > 1 {
            drop_off_core(mem::take(&mut self.arguments));
        }
    }
}

impl Parts {
    #[inline]
    fn is_changed(&self) -> bool {
        self.made_generic || self.readdressed
    }

    fn new(signature: &str, arguments: impl Arguments) -> Result<Self, Error> {
        let (target, arguments) = (Target::of(signature)?, arguments.into_values()?);
        if target.parameters != arguments.len() {
            let given = arguments.len();
            let cause = format!("{signature} does not take {given} argument(s)");
            return Err(Error::Signature(cause));
        }
        Ok(Self {
            target,
            weight: ENVELOPE + arguments.iter().map(Value::weight).sum::<usize>(),
            arguments: arguments.into(),
            attachments: Attachments::NONE,
            stamp: Stamp::NONE,
            body: None,
            attachments_at: None,
            limits: Limits::default(),
            generic: false,
            made_generic: false,
            readdressed: false,
            fault: None,
            deadline: None,
        })
    }

    /// Turns `$invoke(method, types, arguments)` into the call that it stands for.
    #[cold]
    fn unwrap_generic(&mut self) -> Result<(), BadFrame> {
        // A gateway refuses other modes too. Left wrapped, a call would pass the guards of the method it names.
        if let Some(mode) = self.attachments.get("generic")
            && !matches!(mode, "" | "true" | RAW_RETURN)
        {
            let cause = "only the generic modes \"true\" and \"raw.return\" are supported";
            return Err(malformed(cause));
        }
        let misshapen = || malformed("$invoke takes a name, an array of types and one of values");
        let items = |array: &Value| match array {
            Value::Null => Ok(Vec::new()),
            Value::List(list) if list.len() > signature::MAX_PARAMETERS => Err(malformed(
                "$invoke has more arguments than a method can have",
            )),
            Value::List(list) => Ok(list.iter().collect()),
            _ => Err(misshapen()),
        };
        let [Value::String(method), types, arguments] = &mem::take(&mut self.arguments)[..] else {
            return Err(misshapen());
        };
        let (types, arguments): (Vec<Value>, _) = (items(types)?, items(arguments)?);
        if !types.is_empty() && types.len() != arguments.len() {
            return Err(malformed("$invoke has not as many types as values"));
        }
        let mut descriptor = String::new();
        for name in &types {
            // The names may be references to one long string.
            let name = name.as_str().ok_or_else(misshapen)?;
            if name.len() > MAX_TYPE_NAME {
                return Err(malformed("$invoke has a type name over 1024 bytes"));
            }
            descriptor += &signature::of_class_name(name)
                .ok_or_else(|| malformed("$invoke names a type that is not Java's"))?;
            if descriptor.len() > MAX_DESCRIPTOR {
                return Err(malformed("$invoke names more types than a method can have"));
            }
        }
        self.weight += descriptor.capacity() + arguments.capacity() * size_of::<Value>();
        let target = Arc::make_mut(&mut self.target);
        (target.key.method, target.descriptor) = (copy_name(method)?, descriptor.into());
        (self.arguments, self.generic) = (arguments.into(), true);
        Ok(())
    }

    fn wrap_generic(&self) -> Result<Vec<Value>, java::Error> {
        let types = signature::type_names(&self.target.descriptor)
            .filter(|types| types.len() == self.arguments.len())
            .map(|types| List::typed("[string", types));
        let generalize = |argument: &Value| argument.generalize(self.limits);
        let arguments: Result<Vec<_>, _> = self.arguments.iter().map(generalize).collect();
        let arguments = List::typed("[object", arguments?);
        let method = self.target.key.method.clone();
        Ok(vec![method.into(), types.into(), arguments.into()])
    }
}

#[cold]
fn malformed(cause: impl ToString) -> BadFrame {
    BadFrame::Malformed(cause.to_string())
}

const INVOKE: &str = "$invoke";
const INVOKE_ASYNC: &str = "$invokeAsync";
const INVOKE_DESCRIPTOR: &str = "Ljava/lang/String;[Ljava/lang/String;[Ljava/lang/Object;";
const RAW_RETURN: &str = "raw.return";
const MAX_TYPE_NAME: usize = 1024;
const INLINE_ARGUMENTS: usize = 2;
/// Roughly what a frame holds beside its arguments.
const ENVELOPE: usize = 200;
const MAX_QUICK_COPY: usize = 1 << 20;
/// Values of this weight can take about a millisecond to free.
const MAX_QUICK_DROP: usize = 4 << 20;
