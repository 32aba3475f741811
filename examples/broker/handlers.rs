//! Which request goes where, and what each one means.
//!
//! Every handler starts on the core that read its request. It sends the work on a queue to the
//! core that owns that queue.

use std::time::Duration;

use ringwire::rocketmq::{Command, Request, Responder, Route, Router};
use ringwire::{HandlerError, Server};
use serde::Deserialize;

use crate::common::Reply;
use crate::common::wire::{SendHeader, code};
use crate::groups::Groups;
use crate::message::{self, Records};
use crate::partition::Partition;
use crate::queue::{Poll, QueueId};
use crate::store::Store;

pub struct Broker {
    pub groups: Groups,
    pub store: Store,
}

impl Broker {
    /// It lives as long as the process, so handlers can share a plain reference.
    pub fn new(store: Store) -> &'static Self {
        let groups = Groups::default();
        Box::leak(Box::new(Self { groups, store }))
    }

    pub fn router(&'static self) -> Router {
        let send = || Route::new(async |request| self.send(&request).await);
        // A pull may have to wait for a message, so it takes a responder and answers later.
        let pull = || Route::try_deferred(async |request, to| self.pull(request, to).await);
        let groups = &self.groups;
        Router::new()
            .with(code::SEND, send())
            .with(code::SEND_V2, send())
            .with(code::SEND_BATCH, send())
            .with(code::PULL, pull())
            .with(code::LITE_PULL, pull())
            .route(code::QUERY_OFFSET, async |r| self.query_offset(&r).await)
            .route(code::COMMIT_OFFSET, async |r| self.commit_offset(&r).await)
            .route(code::GET_MIN_OFFSET, async |_| offset(0))
            .route(code::GET_MAX_OFFSET, async |r| self.max_offset(&r).await)
            .route(code::HEARTBEAT, async |r| groups.heartbeat(&r))
            .route(code::UNREGISTER_CLIENT, async |r| groups.unregister(&r))
            .route(code::GET_CONSUMER_LIST, async |r| groups.list(&r))
    }

    /// A connection's handlers start in order and `at` keeps that, so its sends are stored in order.
    async fn send(&self, request: &Request) -> Reply {
        if request.is_oneway() && request.channel().attribute::<SendsOneWay>().is_none() {
            request.channel().set_attribute(SendsOneWay);
        }
        let header: SendHeader = request.ext_as()?;
        let queue = self.store.queue(header.topic, header.queue_id)?;
        let records = Records::of(&header, request.body(), request.channel())?;
        let append = move |partition: &mut Partition| partition.append(Some((queue, records)));
        let stored = match self.store.at(queue, append).await?.await? {
            Ok(stored) => stored,
            Err(why) => return Ok(unavailable(&why)),
        };
        Ok(Command::new(code::SUCCESS)
            .with_ext("msgId", message::ids(request.channel(), &stored.places))
            .with_ext("queueId", header.queue_id)
            .with_ext("queueOffset", stored.first_offset))
    }

    async fn pull(&self, request: Request, responder: Responder) -> Result<(), HandlerError> {
        let (queue, header) = (self.queue_of(&request)?, request.ext_as::<PullHeader>()?);
        if header.sys_flag & COMMITS != 0 {
            // A failed commit does not fail the pull. Consumers also commit separately, and get the error then.
            _ = self.commit(queue, &request).await;
        }
        let wait = match header.sys_flag & MAY_WAIT {
            0 => Duration::ZERO,
            _ => Duration::from_millis(header.suspend_timeout_millis.into()).min(MAX_WAIT),
        };
        let poll = Poll {
            offset: header.queue_offset,
            most: header.max_msg_nums,
            deadline: (request.arrived() + wait).into(),
        };
        Ok(self
            .store
            .at(queue, move |it| it.pull(queue, poll, responder))
            .await?)
    }

    async fn query_offset(&self, request: &Request) -> Reply {
        let (queue, group) = (
            self.queue_of(request)?,
            request.ext("consumerGroup")?.to_owned(),
        );
        let committed = self.store.at(queue, move |it| {
            it.queue(queue).committed.get(&group).copied()
        });
        committed
            .await?
            .map_or_else(|| Ok(Command::new(code::QUERY_NOT_FOUND)), offset)
    }

    /// Unlike the offset that comes with a pull, this one is answered when it is stored.
    async fn commit_offset(&self, request: &Request) -> Reply {
        let queue = self.queue_of(request)?;
        self.commit(queue, request).await?;
        let saved = self.store.at(queue, |it| it.append(None)).await?.await?;
        Ok(saved.map_or_else(|why| unavailable(&why), |_| Command::new(code::SUCCESS)))
    }

    async fn max_offset(&self, request: &Request) -> Reply {
        let queue = self.queue_of(request)?;
        offset(
            self.store
                .at(queue, move |it| it.queue(queue).end())
                .await?,
        )
    }

    async fn commit(&self, queue: QueueId, request: &Request) -> Result<(), HandlerError> {
        let group = request.ext("consumerGroup")?.to_owned();
        let offset = request.parse_ext("commitOffset")?;
        Ok(self
            .store
            .at(queue, move |it| it.commit(queue, group, offset))
            .await??)
    }

    fn queue_of(&self, request: &Request) -> Result<QueueId, HandlerError> {
        (self.store).queue(request.ext("topic")?, request.parse_ext("queueId")?)
    }
}

/// Marks a producer that would not notice if this broker were gone.
struct SendsOneWay;

/// Waits until such producers have left, or have had the time to learn that this broker has left the routes.
pub async fn await_one_way_producers(server: &Server) {
    const ROUTES_POLLED_WITHIN: Duration = Duration::from_secs(31);
    let have_left = async {
        for channel in server.channels() {
            if channel.attribute::<SendsOneWay>().is_some() {
                tracing::info!(peer = %channel.peer_addr(), "serving a one-way producer until it has new routes");
                channel.closed().await;
            }
        }
    };
    _ = tokio::time::timeout(ROUTES_POLLED_WITHIN, have_left).await;
}

fn offset(offset: u64) -> Reply {
    Ok(Command::new(code::SUCCESS).with_ext("offset", offset))
}

/// What a stock broker says when its disk is full. Producers then try another.
fn unavailable(why: &str) -> Command {
    Command::new(code::SERVICE_NOT_AVAILABLE).with_remark(format!("the store failed: {why}"))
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
/// Stock consumers ask for 20 seconds at most.
const MAX_WAIT: Duration = Duration::from_secs(60);
