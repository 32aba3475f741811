//! The same work in every kind of handler.

use std::ops::Range;

use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Command, Request, Responder, RocketMq};
use ringwire::{HandlerError, Pool, PoolSettings, Route, Runtime, Server, ServerBuilder};

use crate::kit::{Latch, Record, WORK};
use crate::support::{echo_router, on_each_backend};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Async,
    /// Hands its responder to another task, and returns.
    Deferred,
    Blocking,
    PoolRun,
    ResumeOn,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Async,
        Self::Deferred,
        Self::Blocking,
        Self::PoolRun,
        Self::ResumeOn,
    ];
    pub const ON_POOL: &[Self] = &[Self::Blocking, Self::PoolRun, Self::ResumeOn];
}

/// Runs `test` on each back end for each of `kinds`, with a server whose `WORK` route is of that kind.
pub fn for_each_kind(kinds: &[Kind], test: impl Fn(&Runtime, ServerBuilder, &Work)) {
    on_each_backend(|runtime| {
        for &kind in kinds {
            println!("with {kind:?}");
            let work = Work {
                latch: Latch::default(),
                pool: Pool::new("work", PoolSettings::default()).unwrap(),
                done: Record::new(),
            };
            let router = echo_router().with(WORK, work.clone().route(kind));
            test(runtime, Server::builder().router(router), &work);
            work.latch.open();
        }
    });
}

/// Waits for the latch, and then notes the number of a [`numbered`] request.
#[derive(Clone)]
pub struct Work {
    pub latch: Latch,
    pub pool: Pool,
    pub done: Record<usize>,
}

impl Work {
    /// Waits until the requests below `count` have run, each of them once.
    #[track_caller]
    pub fn assert_done(&self, count: usize) {
        let mut done = self.done.take_at(count);
        done.sort_unstable();
        assert!(done.into_iter().eq(0..count));
    }

    fn route(self, kind: Kind) -> Route<RocketMq> {
        let pool = self.pool.clone();
        match kind {
            Kind::Async => Route::new(async move |request: Request| {
                self.latch.opened().await;
                self.run(&request)
            }),
            Kind::Deferred => Route::deferred(async move |request: Request, to: Responder| {
                let work = self.clone();
                tokio::spawn(async move {
                    work.latch.opened().await;
                    to.reply(work.run(&request).unwrap());
                });
            }),
            Kind::Blocking => Route::blocking(move |request| self.run(&request)).on(&pool),
            Kind::PoolRun => Route::new(async move |request: Request| {
                let work = self.clone();
                pool.run(move || work.run(&request)).await?
            }),
            Kind::ResumeOn => Route::deferred(async move |request: Request, to: Responder| {
                let work = self.clone();
                to.resume_on(&pool, move || work.run(&request));
            }),
        }
    }

    fn run(&self, request: &Request) -> Result<Command, HandlerError> {
        self.latch.wait();
        self.done.push(request.parse_ext("n")?);
        Ok(Command::new(0))
    }
}

pub fn numbered(n: usize) -> Command {
    Command::new(WORK).with_ext("n", n)
}

/// The frames of [`numbered`] calls, with ids from zero.
pub fn calls(numbers: Range<usize>) -> Vec<u8> {
    frames(false, numbers.map(numbered))
}

/// The frames of [`numbered`] one-way requests.
pub fn one_way(numbers: Range<usize>) -> Vec<u8> {
    frames(true, numbers.map(numbered))
}

pub fn frames(oneway: bool, requests: impl IntoIterator<Item = Command>) -> Vec<u8> {
    let (codec, mut output) = (RocketMq::new(), Output::new());
    for (id, request) in (0..).zip(requests) {
        (codec.encode_request(id, oneway, &request, &mut output)).unwrap();
    }
    output.into_bytes().unwrap().into()
}
