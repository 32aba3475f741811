//! Redis's protocol, versions 2 and 3, for servers and clients.
//!
//! It has no call ids and no length in front of a frame, and `HELLO` changes how a connection spells
//! its replies. So it sets `ORDER`, and has a value for each connection.

use std::fmt;

use bytes::Bytes;
use ringwire::protocol::{BadFrame, Extent, Frame, Order, Output, Protocol, Refusal, RequestOf};

use crate::value::{MAX_FRAME, Scan, Value, Words, line, malformed, put_bulk, put_number};

#[derive(Default)]
pub struct Resp {
    is_client: bool,
    is_resp3: bool,
    scan: Scan,
}

impl Protocol for Resp {
    const NAME: &'static str = "redis";
    const MAX_ID: u64 = 0;
    const ORDER: Order = Order::Serial;
    const FOR_CONNECTION: Option<fn(&Self, bool) -> Self> = Some(|_, is_client| Self {
        is_client,
        ..Self::default()
    });

    type Request = Command;
    type Reply = Value;
    type Route = Name;
    type Ticket = ();

    fn recognizes(head: &[u8]) -> Option<bool> {
        head.first()
            .map(|first| *first == b'*' || first.is_ascii_alphabetic())
    }

    fn measure(&self, head: &[u8]) -> Result<Extent<Self>, BadFrame> {
        self.afresh().measure_mut(head)
    }

    fn decode(&self, frame: Bytes) -> Result<Frame<Self>, BadFrame> {
        let mut codec = self.afresh();
        codec
            .measure_mut(&frame)
            .and_then(|_| codec.decode_mut(frame))
    }

    fn measure_mut(&mut self, head: &[u8]) -> Result<Extent<Self>, BadFrame> {
        let len = match self.is_client || head.starts_with(b"*") {
            true => self.scan.resume(head)?,
            // An inline command, as typed into telnet.
            false => line(head)?.map(|(_, len)| len),
        };
        Ok(len.map_or(Extent::Unknown, Extent::Known))
    }

    #[inline]
    fn decode_mut(&mut self, frame: Bytes) -> Result<Frame<Self>, BadFrame> {
        let scan = std::mem::take(&mut self.scan);
        let words = match (self.is_client, frame[0]) {
            (false, b'*') => scan.into_words(&frame)?,
            (false, _) => return Command::inline(&frame).map(|it| it.into_frame(false)),
            (true, kind) => match Value::read(&frame, &mut 0, 0)? {
                // The push that confirms a subscription is the only answer that the command gets.
                Value::Pushes(one) if !is_confirmation(&one[0]) => scan.into_words(&frame)?,
                reply => {
                    // A server that has switched answers `HELLO` with a map.
                    self.is_resp3 |= kind == b'%';
                    return Ok(Frame::Reply { id: 0, reply });
                }
            },
        };
        Ok(Command::of(frame, words).into_frame(self.is_client))
    }

    fn encode_request(
        &self,
        _: u64,
        oneway: bool,
        command: &Command,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        let is_safe = match (&*command.name.to_string(), command.arity()) {
            ("" | "RESET" | "MONITOR", _) => false,
            ("HELLO", 1..) => !self.is_resp3 || command.arg(0) == b"3",
            (name, arity) => !name.ends_with("SUBSCRIBE") || (self.is_resp3 && arity == 1),
        };
        // Only a server's pushes are one-way, and only in version 3 can a client tell them from replies.
        if oneway == self.is_client || !is_safe {
            return Err(malformed("it might get more or fewer replies than one"));
        }
        let kind = if oneway && self.is_resp3 { b'>' } else { b'*' };
        put_number(output, kind, command.words.len() as i64);
        (0..command.words.len()).for_each(|index| put_bulk(output, &command.word(index)));
        Ok(())
    }

    fn encode_reply(&self, (): (), reply: &Value, output: &mut Output) -> Result<(), BadFrame> {
        if reply.weight() > MAX_FRAME {
            return Err(malformed("it is over 32 MiB"));
        }
        reply.write(self.is_resp3, output);
        Ok(())
    }

    /// The switch happens here and not in the handler, so it falls between the right two frames.
    fn encode_reply_mut(
        &mut self,
        (): (),
        reply: &Value,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        if let Value::Hello(Some(version)) = reply {
            self.is_resp3 = *version == 3;
        }
        self.encode_reply((), reply, output)
    }

    fn route(command: &Command) -> &Name {
        &command.name
    }

    fn weight(command: &Command) -> usize {
        command.bytes.len() + size_of_val(&*command.words)
    }

    fn reply_weight(reply: &Value) -> usize {
        reply.weight()
    }

    fn refusal(&self, refusal: Refusal, detail: &str) -> Value {
        Value::Error(match refusal {
            Refusal::Unsupported => format!("ERR unknown command '{detail}'"),
            Refusal::Rejected | Refusal::Overloaded | Refusal::Expired => format!("BUSY {detail}"),
            _ => format!("ERR {detail}"),
        })
    }

    fn last_reply(&self, cause: &BadFrame) -> Option<((), Value)> {
        Some(((), Value::Error(format!("ERR Protocol error: {cause}"))))
    }

    fn counts_as(reply: &Value) -> Option<Refusal> {
        matches!(reply, Value::Error(_)).then_some(Refusal::Failed)
    }
}

impl Resp {
    fn afresh(&self) -> Self {
        let scan = Scan::default();
        Self { scan, ..*self }
    }
}

fn is_confirmation(push: &[Value]) -> bool {
    matches!(push.first(), Some(Value::Bulk(kind)) if kind.ends_with(b"subscribe"))
}

/// A client's command, or a message that a server pushes. One that was received is a view of its buffer.
#[derive(Clone)]
pub struct Command {
    pub name: Name,
    bytes: Bytes,
    words: Words,
}

impl Command {
    pub fn new(words: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let (mut bytes, mut ranges) = (Vec::new(), Words::new());
        for word in words {
            let start = bytes.len() as u32;
            bytes.extend(word.as_ref());
            ranges.push(start..bytes.len() as u32);
        }
        Self::of(bytes.into(), ranges)
    }

    pub fn arity(&self) -> usize {
        self.words.len().saturating_sub(1)
    }

    pub fn arg(&self, index: usize) -> &[u8] {
        let word = &self.words[index + 1];
        &self.bytes[word.start as usize..word.end as usize]
    }

    /// A view that can be kept. The name is word 0.
    pub fn word(&self, index: usize) -> Bytes {
        let word = &self.words[index];
        self.bytes.slice(word.start as usize..word.end as usize)
    }

    #[inline(always)]
    fn of(bytes: Bytes, words: Words) -> Self {
        let first = words
            .first()
            .map_or(0..0, |it| it.start as usize..it.end as usize);
        Self {
            name: Name::of(&bytes[first]),
            bytes,
            words,
        }
    }

    fn inline(line: &[u8]) -> Result<Self, BadFrame> {
        // With `POST`, a web page could have a browser send commands to this machine.
        if line.starts_with(b"POST ") || line.contains(&b'"') || line.contains(&b'\'') {
            return Err(malformed(
                "an inline command cannot be HTTP, or have quotes",
            ));
        }
        Ok(Self::new(
            line.split(u8::is_ascii_whitespace)
                .filter(|it| !it.is_empty()),
        ))
    }

    #[inline(always)]
    fn into_frame(self, oneway: bool) -> Frame<Resp> {
        match self.words.is_empty() {
            true => Frame::Ignored,
            false => Frame::Request {
                ticket: (),
                oneway,
                request: self,
            },
        }
    }
}

impl RequestOf for Command {
    type Protocol = Resp;
}

/// The start of a command's name in upper case, behind a 1. As a number it is quick to route by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(u128);

impl Name {
    fn of(word: &[u8]) -> Self {
        let letters = word.iter().take(15).map(u8::to_ascii_uppercase);
        Self(letters.fold(1, |name, letter| name << 8 | u128::from(letter)))
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self::of(name.as_bytes())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.0.leading_zeros() as usize / 8 + 1;
        self.0.to_be_bytes()[start..].escape_ascii().fmt(f)
    }
}
