//! ZooKeeper's client protocol, as far as a registry needs it.
//!
//! Numbers are big-endian. A frame, a text and a list each come after their length, which is -1 for null.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, TryGetError};

/// Why an operation has failed.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Error {
    /// It may have had its effect.
    #[error("the connection or the session ended before an answer came")]
    Unanswered,
    #[error("no such node")]
    NoNode,
    #[error("somebody else has made or changed the node")]
    Conflict,
    #[error("the node's ACL forbids it")]
    Forbidden,
    #[error("ZooKeeper's error code {0}")]
    Other(i32),
    #[error("a reply is shorter than its contents claim")]
    Truncated,
    #[error("a reply has {0} bytes, over the limit of {MAX_REPLY}")]
    ReplyTooLarge(usize),
    #[error("it hung up on a request of {0} bytes, which may be over its jute.maxbuffer")]
    RequestTooLarge(usize),
}

impl Error {
    fn unless_zero(code: i32) -> Result<(), Self> {
        Err(match code {
            0 => return Ok(()),
            // The connection is lost, or the session has expired or moved to another server.
            -4 | -112 | -118 => Self::Unanswered,
            -101 => Self::NoNode,
            -102 => Self::Forbidden,
            // Its version differs, or it exists.
            -103 | -110 => Self::Conflict,
            code => Self::Other(code),
        })
    }
}

impl From<TryGetError> for Error {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

/// What each connection begins with: the client asks for these terms, and the server grants its own.
#[derive(Clone)]
pub(super) struct Terms {
    /// Zero asks for a new session.
    pub(super) session: i64,
    pub(super) timeout: Duration,
    password: Bytes,
}

impl Terms {
    pub(super) fn for_new_session(timeout: Duration) -> Self {
        Self {
            session: 0,
            timeout,
            password: Bytes::from_static(&[0; 16]),
        }
    }

    /// A server that has yet to see the transaction `last_seen` hangs up, so reads never go back in time.
    pub(super) fn frame(&self, last_seen: i64) -> Vec<u8> {
        framed(|out| {
            out.put_i32(0); // the protocol's version
            out.put_i64(last_seen);
            out.put_i32(self.timeout.as_millis() as i32);
            out.put_i64(self.session);
            put_sized(out, &self.password);
            out.put_u8(0); // a read-only server will not do
        })
    }

    /// Gives `None` if the session has expired.
    pub(super) fn read(mut frame: Bytes) -> Result<Option<Self>, Error> {
        let (_version, millis) = (frame.try_get_i32()?, frame.try_get_i32()?);
        let terms = Self {
            // Pings and deadlines follow from it.
            timeout: Duration::from_millis(millis.clamp(100, 3_600_000) as u64),
            session: frame.try_get_i64()?,
            password: take_sized(&mut frame)?,
        };
        Ok((millis > 0).then_some(terms))
    }
}

pub(super) struct Request {
    operation: i32,
    body: Vec<u8>,
}

impl Request {
    pub(super) const PING: Self = Self::new(11);
    pub(super) const CLOSE_SESSION: Self = Self::new(-11);

    pub(super) fn read<T: Aspect>(path: &str, watch: bool) -> Self {
        let mut request = Self::about(path, T::OPERATION);
        request.body.put_u8(watch.into());
        request
    }

    /// The node is open to all, as Java's are.
    pub(super) fn create(path: &str, data: &[u8], lifetime: Lifetime) -> Self {
        let mut request = Self::about(path, 1);
        let out = &mut request.body;
        put_sized(out, data);
        out.put_i32(1); // entries in its ACL
        out.put_i32(0b11111); // every permission
        put_sized(out, b"world");
        put_sized(out, b"anyone");
        out.put_i32(lifetime as i32);
        request
    }

    pub(super) fn delete(path: &str) -> Self {
        let mut request = Self::about(path, 2);
        request.body.put_i32(ANY_VERSION);
        request
    }

    pub(super) fn set_data(path: &str, data: &[u8], if_version: Option<i32>) -> Self {
        let mut request = Self::about(path, 5);
        put_sized(&mut request.body, data);
        request.body.put_i32(if_version.unwrap_or(ANY_VERSION));
        request
    }

    /// All steps take effect at once, or none does. [`transaction_outcome`] reads the reply.
    pub(super) fn transaction(steps: impl IntoIterator<Item = Self>) -> Self {
        let mut request = Self::new(14);
        for step in steps.into_iter().chain([Self::new(NO_OPERATION)]) {
            request.body.put_i32(step.operation);
            request.body.put_u8((step.operation == NO_OPERATION).into());
            request.body.put_i32(-1); // an error code, which only replies use
            request.body.put_slice(&step.body);
        }
        request
    }

    /// A server gives no reason when a request is too large for it.
    pub(super) fn error_if_unanswered(&self) -> Error {
        match self.body.len() {
            ..USUAL_MAX_REQUEST => Error::Unanswered,
            len => Error::RequestTooLarge(len),
        }
    }

    pub(super) fn frame(&self, id: i32) -> Vec<u8> {
        framed(|out| {
            out.put_i32(id);
            out.put_i32(self.operation);
            out.put_slice(&self.body);
        })
    }

    const fn new(operation: i32) -> Self {
        let body = Vec::new();
        Self { operation, body }
    }

    fn about(path: &str, operation: i32) -> Self {
        let mut request = Self::new(operation);
        put_sized(&mut request.body, path.as_bytes());
        request
    }
}

#[derive(Clone, Copy)]
pub(super) enum Lifetime {
    Persistent = 0,
    /// Until the session that made it ends.
    Ephemeral = 1,
}

/// What a server sends after its [`Terms`].
pub(super) enum Incoming {
    /// They come in the order of the requests.
    Reply {
        id: i32,
        last_transaction: i64,
        outcome: Result<Bytes, Error>,
    },
    Pong,
    /// Something about a watched node has changed.
    Event {
        path: String,
    },
}

impl Incoming {
    /// How much of a frame of this length is worth keeping.
    pub(super) fn kept_of(len: usize) -> usize {
        if len > MAX_REPLY { HEADER } else { len }
    }

    /// `frame` is what was kept of `len` bytes.
    pub(super) fn read(mut frame: Bytes, len: usize) -> Result<Self, Error> {
        let is_cut = frame.len() < len;
        let (id, last_transaction) = (frame.try_get_i32()?, frame.try_get_i64()?);
        let outcome = match is_cut {
            true => Err(Error::ReplyTooLarge(len)),
            false => Error::unless_zero(frame.try_get_i32()?),
        };
        Ok(match id {
            PING_ID => Self::Pong,
            EVENT_ID => {
                let (_kind, _state) = (frame.try_get_i32()?, frame.try_get_i32()?);
                let path = take_text(&mut frame)?;
                Self::Event { path }
            }
            id => Self::Reply {
                id,
                last_transaction,
                outcome: outcome.map(|()| frame),
            },
        })
    }
}

/// A transaction that has failed gives each step a code, which is zero for those before the culprit.
pub(super) fn transaction_outcome(mut reply: Bytes) -> Result<(), Error> {
    while reply.try_get_i32()? == NO_OPERATION && reply.try_get_u8()? == 0 {
        let (_also_the_code, code) = (reply.try_get_i32()?, reply.try_get_i32()?);
        Error::unless_zero(code)?;
    }
    Ok(())
}

/// What can be read of a node, and watched.
pub(super) trait Aspect: Sized {
    const OPERATION: i32;

    fn read(reply: &mut Bytes) -> Result<Self, Error>;
}

/// It is the one aspect that can be watched while there is no node.
#[derive(Clone, Copy)]
pub(super) struct Stat {
    pub(super) version: i32,
    /// The session, if the node is ephemeral.
    pub(super) owner: i64,
}

impl Aspect for Stat {
    const OPERATION: i32 = 3;

    fn read(reply: &mut Bytes) -> Result<Self, Error> {
        let _when_made_and_changed = take(reply, 4 * 8)?;
        let version = reply.try_get_i32()?;
        let _versions_of_children_and_acl = take(reply, 2 * 4)?;
        let owner = reply.try_get_i64()?;
        Ok(Self { version, owner })
    }
}

#[derive(Default)]
pub(super) struct Data {
    pub(super) bytes: Bytes,
    pub(super) version: i32,
}

impl Aspect for Data {
    const OPERATION: i32 = 4;

    fn read(reply: &mut Bytes) -> Result<Self, Error> {
        let bytes = take_sized(reply)?;
        let Stat { version, .. } = Stat::read(reply)?;
        Ok(Self { bytes, version })
    }
}

/// Their names.
#[derive(Default)]
pub(super) struct Children(pub(super) Vec<String>);

impl Aspect for Children {
    const OPERATION: i32 = 8;

    fn read(reply: &mut Bytes) -> Result<Self, Error> {
        // Collecting results reserves nothing, so a forged count costs nothing.
        let names = (0..reply.try_get_i32()?).map(|_| take_text(reply));
        names.collect::<Result<_, _>>().map(Self)
    }
}

fn framed(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (mut payload, mut frame) = (Vec::new(), Vec::new());
    write(&mut payload);
    put_sized(&mut frame, &payload);
    frame
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_i32(bytes.len() as i32);
    out.put_slice(bytes);
}

fn take(input: &mut Bytes, len: usize) -> Result<Bytes, Error> {
    match len <= input.len() {
        true => Ok(input.split_to(len)),
        false => Err(Error::Truncated),
    }
}

fn take_sized(input: &mut Bytes) -> Result<Bytes, Error> {
    let len = input.try_get_i32()?.max(0);
    take(input, len as usize)
}

fn take_text(input: &mut Bytes) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&take_sized(input)?).into())
}

/// The largest is the list of an interface's providers, whose names take about 1 KiB each.
const MAX_REPLY: usize = 32 << 20;
const USUAL_MAX_REQUEST: usize = (1 << 20) - 16;
const HEADER: usize = 16;
pub(super) const PING_ID: i32 = -2;
const EVENT_ID: i32 = -1;
const ANY_VERSION: i32 = -1;
/// In a transaction it marks the end, and in its reply also a step that has had no effect.
const NO_OPERATION: i32 = -1;
