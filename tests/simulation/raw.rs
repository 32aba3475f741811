//! A peer that writes and reads frames itself, and enters its requests in the ledger.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ringwire::protocol::{Frame, Output, Protocol};
use ringwire::rocketmq::RocketMq;
use ringwire::testing::RawStream;

use crate::ledger::{self, Outcome};
use crate::spec::Spec;
use crate::system::System;

pub struct Raw {
    pub stream: RawStream,
    /// Requests that have no outcome yet.
    open: RefCell<BTreeSet<usize>>,
}

#[derive(Debug, PartialEq)]
pub enum Received {
    Request(usize),
    Reply(usize, Outcome),
}

impl Raw {
    pub async fn connect(system: &System) -> Result<Self> {
        let stream = system.world.connect(system.server.local_addr()).await?;
        let open = RefCell::default();
        Ok(Self { stream, open })
    }

    /// Returns the request's number, which is also its id.
    pub async fn send(&self, spec: Spec) -> Result<usize> {
        let ((number, request), mut frame) = (ledger::open(spec), Output::new());
        self.open.borrow_mut().insert(number);
        RocketMq::new().encode_request(number as u64, spec.oneway, &request, &mut frame)?;
        self.stream.write_all(&frame.into_bytes()?).await?;
        if spec.oneway {
            self.close(number, Outcome::Written);
        }
        Ok(number)
    }

    /// `None` is the end of the stream.
    pub async fn receive(&self) -> Result<Option<Received>> {
        let mut frame = vec![0; 4];
        if self.stream.read(&mut frame[..1]).await? == 0 {
            return Ok(None);
        }
        self.fill(&mut frame[1..]).await?;
        frame.resize(4 + u32::from_be_bytes(frame[..].try_into()?) as usize, 0);
        self.fill(&mut frame[4..]).await?;
        Ok(Some(match RocketMq::new().decode(frame.into()).unwrap() {
            Frame::Request { request, .. } => Received::Request(ledger::number_of(&request)),
            Frame::Reply { id, reply } => {
                let (number, outcome) = (id as usize, Outcome::of_reply(id as usize, &reply));
                self.close(number, outcome);
                Received::Reply(number, outcome)
            }
            _ => panic!("a frame is neither a request nor a reply"),
        }))
    }

    pub async fn receive_to_end(&self) -> Result<Vec<Received>> {
        let mut all = Vec::new();
        while let Some(received) = self.receive().await? {
            all.push(received);
        }
        Ok(all)
    }

    pub fn unanswered(&self) -> Vec<usize> {
        self.open.borrow().iter().copied().collect()
    }

    async fn fill(&self, mut rest: &mut [u8]) -> Result<()> {
        while !rest.is_empty() {
            let len = self.stream.read(rest).await?;
            ensure!(len > 0, "the stream ended within a frame");
            rest = &mut rest[len..];
        }
        Ok(())
    }

    fn close(&self, number: usize, outcome: Outcome) {
        self.open.borrow_mut().remove(&number);
        ledger::close(number, outcome);
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        for number in self.open.take() {
            ledger::close(number, Outcome::Abandoned);
        }
    }
}
