//! The method that an invocation is for. Calls of one method share it, so that it is parsed once.

use std::sync::Arc;

use bytes::Bytes;

use super::{Attachments, Error, MethodKey, ServiceKey, signature};
use crate::java::{Format, MAX_KEY_BYTES, Reader, Recent, Text, Value};
use crate::protocol::BadFrame;

#[derive(Clone, Default)]
pub(super) struct Target {
    pub(super) key: MethodKey,
    pub(super) descriptor: Text,
    /// How many arguments follow the descriptor in a body.
    pub(super) parameters: usize,
    /// Whether the caller can read attachments in a reply.
    pub(super) takes_attachments: bool,
}

impl Target {
    /// The method with this signature, of no service yet.
    pub(super) fn of(signature: &str) -> Result<Arc<Self>, Error> {
        if let Ok(Some(known)) = SIGNATURES.try_with(|recent| recent.get(signature.as_bytes())) {
            return Ok(known);
        }
        let (method, types) = signature::split(signature)?;
        let descriptor = signature::descriptor(types)?;
        let target = Arc::new(Self {
            key: (ServiceKey::default(), method).into(),
            // No list of arguments goes with more parameters than the JVM allows.
            parameters: signature::count(&descriptor).unwrap_or(usize::MAX),
            descriptor: descriptor.into(),
            takes_attachments: false,
        });
        if signature.len() <= MAX_KEY_BYTES {
            let key = Bytes::copy_from_slice(signature.as_bytes());
            _ = SIGNATURES.try_with(|recent| recent.insert(key, signature.len(), target.clone()));
        }
        Ok(target)
    }

    /// Reads the strings that a request's body starts with.
    #[inline]
    pub(super) fn read(reader: &mut Reader) -> Result<Arc<Self>, BadFrame> {
        let Some(head) = reader.peek_strings(STRINGS) else {
            return Self::parse(reader);
        };
        let known = HEADS.try_with(|recent| recent.get(head)).ok().flatten();
        let Some(target) = known.or_else(|| Self::remember(head)) else {
            return Self::parse(reader);
        };
        reader.skip(head.len());
        Ok(target)
    }

    /// The attachments win, and nearly always say the same.
    #[inline]
    pub(super) fn settle(self: &mut Arc<Self>, attachments: &Attachments) -> Result<(), BadFrame> {
        let [path, version, group] = attachments.received_texts(["path", "version", "group"]);
        let own = &self.key.service;
        let agree = path.is_none_or(|it| it == own.path().as_bytes())
            && version.is_none_or(|it| it == own.version_on_the_wire().as_bytes())
            && group.is_none();
        if !agree {
            Arc::make_mut(self).readdress(attachments)?;
        }
        Ok(())
    }

    fn readdress(&mut self, attachments: &Attachments) -> Result<(), BadFrame> {
        let other_than = |key, own: &str| match attachments.received(key)? {
            Value::String(text) if text != own => Some(copy_name(&text)),
            _ => None,
        };
        let mut service = std::mem::take(&mut self.key.service);
        if let Some(path) = other_than("path", service.path()) {
            service.path = path?;
        }
        if let Some(version) = other_than("version", service.version_on_the_wire()) {
            service = service.with_version(version?);
        }
        let group = other_than("group", "").transpose()?;
        self.key.service = service.with_group(group.unwrap_or_default());
        Ok(())
    }

    /// Parses a copy of `head` and keeps that, if it proves to be just those strings.
    #[cold]
    fn remember(head: &[u8]) -> Option<Arc<Self>> {
        let copy = (head.len() <= MAX_KEY_BYTES).then(|| Bytes::copy_from_slice(head))?;
        let mut reader = Reader::new(Format::Hessian2, copy.clone());
        let target = Self::parse(&mut reader)
            .ok()
            .filter(|_| reader.is_empty())?;
        _ = HEADS.try_with(|recent| recent.insert(copy, head.len(), target.clone()));
        Some(target)
    }

    fn parse(reader: &mut Reader) -> Result<Arc<Self>, BadFrame> {
        let mut text = || reader.read_string().map(Option::unwrap_or_default);
        let takes_attachments = takes_attachments(&text()?);
        let mut name = || copy_name(&text()?);
        let (path, version, method, descriptor) = (name()?, name()?, name()?, text()?);
        let fits = descriptor.len() <= MAX_DESCRIPTOR;
        let parameters = fits
            .then(|| signature::count(&descriptor))
            .flatten()
            .ok_or_else(|| {
                BadFrame::Malformed("the parameter types are not a JVM descriptor".into())
            })?;
        Ok(Arc::new(Self {
            key: (ServiceKey::new(path).with_version(version), method).into(),
            descriptor,
            parameters,
            takes_attachments,
        }))
    }
}

/// A key stays with a parked responder, for the hooks. As a view it would keep the whole frame there.
pub(super) fn copy_name(name: &str) -> Result<Text, BadFrame> {
    let cause = || format!("a service, version, group or method has a name over {MAX_NAME} bytes");
    (name.len() <= MAX_NAME)
        .then(|| name.into())
        .ok_or_else(|| BadFrame::Malformed(cause()))
}

/// Only 2.0.2 to 2.0.99 do. Old releases announce their release number here, such as 2.5.3.
fn takes_attachments(protocol_version: &str) -> bool {
    let patch = protocol_version.strip_prefix("2.0.");
    patch.is_some_and(|patch| matches!(patch.parse(), Ok(2..=99u8)))
}

thread_local! {
    static HEADS: Recent<Arc<Target>> = const { Recent::new() };
    static SIGNATURES: Recent<Arc<Target>> = const { Recent::new() };
}

/// The protocol's version, the service, its version, the method and the descriptor.
const STRINGS: usize = 5;
const MAX_NAME: usize = 4096;
/// The JVM's own limit.
pub(super) const MAX_DESCRIPTOR: usize = 65_535;
