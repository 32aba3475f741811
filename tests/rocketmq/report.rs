//! What Java says of a command. The scenarios in `tests/rocketmq_peers` use this too.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use ringwire::protocol::{Frame, Protocol};
use ringwire::rocketmq::{Command, Header, RocketMq};

/// A `Message` of `ci/peers/rocketmq`.
#[derive(Clone, Default, PartialEq)]
pub struct Report {
    pub fields: BTreeMap<String, String>,
    pub body: Bytes,
}

impl Report {
    pub fn parse(line: &str, body: impl Into<Bytes>) -> Self {
        Self {
            fields: form_urlencoded::parse(line.as_bytes())
                .into_owned()
                .collect(),
            body: body.into(),
        }
    }

    /// The code, remark, ext fields and body.
    pub fn of_content(command: &Command) -> Self {
        let mut report = Self::default().with("code", command.code());
        report.body = command.body_bytes();
        if let Some(remark) = command.remark() {
            report = report.with("remark", remark);
        }
        command.ext_fields().fold(report, |report, (key, value)| {
            report.with(&format!("ext.{key}"), value)
        })
    }

    /// What Java would say of a frame if it read it as we do.
    pub fn of_frame(frame: Bytes) -> Self {
        let (opaque, flag, command) = match RocketMq::new().decode(frame).unwrap() {
            Frame::Request {
                ticket,
                oneway,
                request,
            } => (ticket.id() as i32, if oneway { 2 } else { 0 }, request),
            Frame::Reply { id, reply } => (id as i32, 1, reply),
            _ => panic!("neither a request nor a reply"),
        };
        Self::of_content(&command)
            .with("flag", flag)
            .with("header", java_name(command.header()))
            .with(
                "language",
                format!("{:?}", command.language()).to_uppercase(),
            )
            .with("opaque", opaque)
            .with("version", command.version())
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.fields.insert(key.into(), value.to_string());
        self
    }

    /// The fields, as [`Self::parse`] reads them.
    pub fn line(&self) -> String {
        let mut line = form_urlencoded::Serializer::new(String::new());
        line.extend_pairs(&self.fields).finish()
    }
}

impl std::ops::Index<&str> for Report {
    type Output = str;

    #[track_caller]
    fn index(&self, key: &str) -> &str {
        match self.fields.get(key) {
            Some(value) => value,
            None => panic!("no `{key}` in {self:?}"),
        }
    }
}

/// Shortens the body, which may have megabytes.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, start) = (self.body.len(), self.body.slice(..self.body.len().min(32)));
        write!(f, "{:?} and {len} bytes from {start:?}", self.fields)
    }
}

pub fn java_name(header: Header) -> &'static str {
    match header {
        Header::Json => "JSON",
        Header::Binary => "ROCKETMQ",
        _ => panic!("Java has no name for {header:?}"),
    }
}
