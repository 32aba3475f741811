//! Which request goes where, and what each one means.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::ensure;
use ringwire::rocketmq::{Command, Request, Responder, Router};
use ringwire::{HandlerError, Pool, Route};
use serde::Deserialize;

use crate::common::Reply;
use crate::common::wire::{SendHeader, code};
use crate::groups::Groups;
use crate::log::{Log, MAX_TOPIC, Message};
use crate::queue::{Poll, Queue};

pub const QUEUES_PER_TOPIC: u16 = 4;

pub struct Broker {
    pub groups: Groups,
    log: Log,
    topics: HashMap<String, Vec<Queue>>,
}

impl Broker {
    pub fn new(names: &[String]) -> anyhow::Result<Self> {
        let (groups, log) = (Groups::default(), Log::new()?);
        let mut topics = HashMap::new();
        for name in names {
            ensure!(
                name.len() <= MAX_TOPIC,
                "{name:?} is over {MAX_TOPIC} bytes"
            );
            let queues = (0..QUEUES_PER_TOPIC).map(|_| Queue::new(log.file()));
            topics.insert(name.clone(), queues.collect());
        }
        Ok(Self {
            groups,
            log,
            topics,
        })
    }

    pub fn router(&'static self, store: &Pool) -> Router {
        // A send waits for the disk, so it runs on a pool, after its connection's earlier sends.
        let send = || {
            let route = Route::blocking(|request| self.send(&request));
            route.on(store).in_order_by(|r| r.channel().id())
        };
        // A pull may have to wait for a message, so it takes a responder and answers later.
        let pull = || Route::deferred(async |request, responder| self.pull(&request, responder));
        // The rest only touch memory, and run on the core that read them.
        let groups = &self.groups;
        Router::new()
            .with(code::SEND, send())
            .with(code::SEND_V2, send())
            .with(code::SEND_BATCH, send())
            .with(code::PULL, pull())
            .with(code::LITE_PULL, pull())
            .route(code::QUERY_OFFSET, async |r| self.query_offset(&r))
            .route(code::COMMIT_OFFSET, async |r| self.commit_offset(&r))
            .route(code::GET_MIN_OFFSET, async |_| offset(0))
            .route(code::GET_MAX_OFFSET, async |r| {
                offset(self.queue_of(&r)?.end())
            })
            .route(code::HEARTBEAT, async |r| groups.heartbeat(&r))
            .route(code::UNREGISTER_CLIENT, async |r| groups.unregister(&r))
            .route(code::GET_CONSUMER_LIST, async |r| groups.list(&r))
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.topics.values().flatten()
    }

    fn send(&self, request: &Request) -> Reply {
        let header: SendHeader = request.ext_as()?;
        let queue = self.queue(header.topic, header.queue_id)?;
        let messages = Message::all_in(&header, request.body())?;
        let stored = self
            .log
            .append(queue, &header, request.channel(), &messages)?;
        Ok(Command::new(code::SUCCESS)
            .with_ext("msgId", stored.ids.join(","))
            .with_ext("queueId", header.queue_id)
            .with_ext("queueOffset", stored.first_offset))
    }

    fn pull(&self, request: &Request, responder: Responder) {
        match self.read_pull(request) {
            Ok((queue, poll)) => queue.pull(poll, responder),
            Err(error) => responder.fail(error),
        }
    }

    fn read_pull(&self, request: &Request) -> Result<(&Queue, Poll), HandlerError> {
        let (queue, header) = (self.queue_of(request)?, request.ext_as::<PullHeader>()?);
        if header.sys_flag & COMMITS != 0 {
            self.commit_offset(request)?;
        }
        let wait = match header.sys_flag & MAY_WAIT {
            0 => Duration::ZERO,
            _ => Duration::from_millis(header.suspend_timeout_millis.into()),
        };
        let poll = Poll {
            offset: header.queue_offset,
            most: header.max_msg_nums,
            deadline: request.arrived() + wait,
        };
        Ok((queue, poll))
    }

    fn query_offset(&self, request: &Request) -> Reply {
        let group = request.ext("consumerGroup")?;
        match self.queue_of(request)?.committed(group) {
            Some(committed) => offset(committed),
            None => Ok(Command::new(code::QUERY_NOT_FOUND)),
        }
    }

    fn commit_offset(&self, request: &Request) -> Reply {
        let (group, offset) = (
            request.ext("consumerGroup")?,
            request.parse_ext("commitOffset")?,
        );
        self.queue_of(request)?.commit(group, offset)?;
        Ok(Command::new(code::SUCCESS))
    }

    fn queue_of(&self, request: &Request) -> Result<&Queue, HandlerError> {
        self.queue(request.ext("topic")?, request.parse_ext("queueId")?)
    }

    fn queue(&self, topic: &str, id: u16) -> Result<&Queue, HandlerError> {
        let queue = self.topics.get(topic).and_then(|t| t.get(usize::from(id)));
        queue.ok_or_else(|| format!("there is no queue {id} of {topic:?} here").into())
    }
}

fn offset(offset: u64) -> Reply {
    Ok(Command::new(code::SUCCESS).with_ext("offset", offset))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PullHeader {
    queue_offset: u64,
    max_msg_nums: usize,
    sys_flag: u32,
    suspend_timeout_millis: u32,
}

/// Bits of [`PullHeader::sys_flag`].
const COMMITS: u32 = 1;
const MAY_WAIT: u32 = 2;
