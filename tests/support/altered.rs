//! RocketMQ with some of its behaviour changed, for what that protocol itself never does.

use std::time::Duration;

use bytes::Bytes;
use ringwire::protocol::{BadFrame, Extent, Frame, Output, Protocol, Refusal, Signal};
use ringwire::rocketmq::{Command, RocketMq, Ticket};

pub trait Alteration: Default + Send + Sync + 'static {
    const MAX_ID: u64 = RocketMq::MAX_ID;
    /// The code of a call that is sent as a heartbeat.
    const HEARTBEAT: Option<i32> = None;

    fn is_slow_to_encode(_request: &Command) -> bool {
        false
    }

    fn is_readable(_reply: &Command) -> bool {
        true
    }

    /// The request that is sent in place of this one.
    fn encodes_request(&self, request: Command) -> Command {
        request
    }

    /// Runs when the reply has been appended.
    fn encoded_reply(&self, _reply: &Command) {}
}

#[derive(Default)]
pub struct Altered<A>(pub A, pub RocketMq);

impl<A: Alteration> Protocol for Altered<A> {
    const NAME: &'static str = "altered";
    const MAX_ID: u64 = A::MAX_ID;

    type Request = Command;
    type Reply = Command;
    type Route = i32;
    type Ticket = Ticket;

    fn recognizes(head: &[u8]) -> Option<bool> {
        RocketMq::recognizes(head)
    }

    fn measure(&self, head: &[u8]) -> Result<Extent<Self>, BadFrame> {
        Ok(match self.1.measure(head)? {
            Extent::Known(len) => Extent::Known(len),
            _ => Extent::Unknown,
        })
    }

    fn decode(&self, frame: Bytes) -> Result<Frame<Self>, BadFrame> {
        Ok(match self.1.decode(frame)? {
            Frame::Reply { id, reply } if A::is_readable(&reply) => Frame::Reply { id, reply },
            Frame::Reply { id, .. } => {
                let cause = BadFrame::Malformed("unreadable".into());
                Frame::BadReply { id, cause }
            }
            Frame::Request {
                ticket,
                oneway,
                request,
            } => Frame::Request {
                ticket,
                oneway,
                request,
            },
            _ => Frame::Ignored,
        })
    }

    fn is_slow_to_encode_request(request: &Command) -> bool {
        A::is_slow_to_encode(request)
    }

    fn encode_request(
        &self,
        id: u64,
        oneway: bool,
        request: &Command,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        let request = self.0.encodes_request(request.clone());
        self.1.encode_request(id, oneway, &request, output)
    }

    fn encode_reply(
        &self,
        ticket: Ticket,
        reply: &Command,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        self.1.encode_reply(ticket, reply, output)?;
        self.0.encoded_reply(reply);
        Ok(())
    }

    fn encode_signal(&self, id: u64, signal: Signal, output: &mut Output) {
        if let (Signal::Heartbeat, Some(code)) = (signal, A::HEARTBEAT) {
            (self
                .1
                .encode_request(id, false, &Command::new(code), output))
            .unwrap();
        }
    }

    fn heartbeat_interval(&self) -> Option<Duration> {
        A::HEARTBEAT.map(|_| Duration::from_secs(3600))
    }

    fn route(request: &Command) -> &i32 {
        RocketMq::route(request)
    }

    fn weight(request: &Command) -> usize {
        RocketMq::weight(request)
    }

    fn refusal(&self, refusal: Refusal, detail: &str) -> Command {
        self.1.refusal(refusal, detail)
    }
}
