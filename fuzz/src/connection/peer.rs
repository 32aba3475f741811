//! A peer that writes any bytes, and keeps a transcript of each of its connections.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use ringwire::protocol::{BadFrame, Extent, Frame, Output, Protocol, Refusal, RequestOf};
use ringwire::{Channel, ConnectionSettings, Request, Router};

#[derive(Clone, Default)]
pub(super) struct Peer(Arc<Mutex<BTreeMap<u64, Transcript>>>);

impl Peer {
    /// The routes of the client or server that plays this peer.
    pub(super) fn router(&self) -> Router<Raw> {
        let peer = self.clone();
        Router::new().route(0, async move |request: Request<Raw>| {
            peer.note(request.channel(), |it| {
                it.read.extend_from_slice(&request.0)
            });
            Ok(())
        })
    }

    /// Its connection settings, with which it never gives up by itself.
    pub(super) fn settings() -> ConnectionSettings {
        let mut settings = ConnectionSettings::default();
        (settings.idle_timeout, settings.stall_timeout) = (Duration::ZERO, Duration::ZERO);
        settings
    }

    pub(super) async fn write(&self, channel: &Channel, bytes: Vec<u8>) {
        if bytes.is_empty() {
            return;
        }
        self.note(channel, |it| it.written.extend_from_slice(&bytes));
        // The other end is free to close at any time.
        _ = channel.send(Chunk(bytes.into())).await;
    }

    pub(super) fn transcripts(&self) -> impl Iterator<Item = Transcript> {
        self.0.lock().unwrap().clone().into_values()
    }

    fn note(&self, channel: &Channel, note: impl FnOnce(&mut Transcript)) {
        let mut transcripts = self.0.lock().unwrap();
        note(transcripts.entry(channel.id()).or_insert(Transcript {
            channel: channel.clone(),
            written: Vec::new(),
            read: Vec::new(),
        }));
    }

    /// Lets go of the channels, which hold the router, which holds this peer.
    pub(super) fn forget(&self) {
        self.0.lock().unwrap().clear();
    }
}

#[derive(Clone)]
pub(super) struct Transcript {
    pub(super) channel: Channel,
    pub(super) written: Vec<u8>,
    pub(super) read: Vec<u8>,
}

/// The protocol in which whatever has arrived is a one-way request.
#[derive(Default)]
pub(super) struct Raw;

#[derive(Clone)]
pub(super) struct Chunk(Bytes);

impl RequestOf for Chunk {
    type Protocol = Raw;
}

impl Protocol for Raw {
    const NAME: &'static str = "raw";
    const MAX_ID: u64 = u32::MAX as u64;

    type Request = Chunk;
    type Reply = ();
    type Route = u8;
    type Ticket = ();

    fn recognizes(_: &[u8]) -> Option<bool> {
        Some(true)
    }

    fn measure(&self, head: &[u8]) -> Result<Extent<Self>, BadFrame> {
        Ok(Extent::Known(head.len()))
    }

    fn decode(&self, frame: Bytes) -> Result<Frame<Self>, BadFrame> {
        Ok(Frame::Request {
            ticket: (),
            oneway: true,
            request: Chunk(frame),
        })
    }

    fn encode_request(
        &self,
        _: u64,
        _: bool,
        request: &Chunk,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        output.buffer().extend_from_slice(&request.0);
        Ok(())
    }

    fn encode_reply(&self, (): (), (): &(), _: &mut Output) -> Result<(), BadFrame> {
        Ok(())
    }

    fn route(_: &Chunk) -> &u8 {
        &0
    }

    fn weight(request: &Chunk) -> usize {
        request.0.len()
    }

    fn refusal(&self, _: Refusal, detail: &str) {
        panic!("the transcript has lost bytes: {detail}")
    }
}
