//! What became of each request and each connection.
//!
//! A run has one thread, so its ledger is that thread's, and handlers need no handle to it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use ringwire::rocketmq::{Command, code};
use ringwire::{CallError, CallErrorKind, Channel};
use tokio::time::Instant;

use crate::spec::{Mishap, Spec};
use crate::support::pattern;

#[derive(Default, PartialEq)]
pub struct Ledger {
    /// By number, which is also the order in which they were made.
    pub requests: Vec<Entry>,
    pub connections: BTreeMap<End, Vec<(Moment, Change)>>,
    /// How often each situation came about that the checks are there for.
    pub situations: BTreeMap<String, usize>,
    conditions: Conditions,
    moments: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub number: usize,
    pub spec: Spec,
    pub conditions: Conditions,
    pub made: Moment,
    /// The receiving end. A client chooses that, so for its requests it is known only on admission.
    pub end: Option<End>,
    pub steps: Vec<(Moment, Step)>,
    pub outcomes: Vec<Outcome>,
}

impl Entry {
    pub fn when(&self, step: Step) -> Option<Moment> {
        let found = self.steps.iter().find(|(_, other)| *other == step);
        found.map(|(moment, _)| *moment)
    }

    pub fn count(&self, step: Step) -> usize {
        self.steps.iter().filter(|(_, it)| *it == step).count()
    }

    pub fn did(&self, step: Step) -> bool {
        self.count(step) > 0
    }

    pub fn met(&self, mishap: Mishap) -> bool {
        self.did(Step::Met(mishap))
    }

    pub fn outcome(&self) -> Outcome {
        match self.outcomes[..] {
            [outcome] => outcome,
            _ => panic!("a request has not one outcome: {self:?}"),
        }
    }
}

/// What may excuse a request that fails.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Conditions {
    #[default]
    Sound,
    /// Connections may be reset, or closed under their peers.
    Lossy,
    /// The server is leaving, so a request may find no connection.
    Draining,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    BeforeSend,
    Admitted,
    BeforeHandle,
    PassedGuard,
    HookWaited,
    Began,
    Ended,
    BeforeReply,
    AfterReply,
    Met(Mishap),
}

/// What the sender learned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Echoed,
    /// Any other reply, by its code.
    Answered(i32),
    Written,
    /// It was accepted by `forget`.
    Queued,
    /// It was refused by `forget` or `then`.
    NoRoom,
    /// The sender stopped waiting.
    Abandoned,
    /// It ran into a timeout that was meant to be too short.
    Expired {
        may_have_run: bool,
    },
    Failed {
        kind: CallErrorKind,
        may_have_run: bool,
    },
}

impl Outcome {
    pub fn of_reply(number: usize, reply: &Command) -> Self {
        if reply.code() != code::SUCCESS {
            return Self::Answered(reply.code());
        }
        let is_own = number_of(reply) == number && is_intact(reply);
        assert!(is_own, "call {number} got another's reply: {reply:?}");
        Self::Echoed
    }

    pub fn of_error(error: CallError) -> Self {
        let (kind, may_have_run) = (error.kind(), error.may_have_run());
        Self::Failed { kind, may_have_run }
    }
}

/// One end of a connection. Ports repeat from run to run, and channel ids do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    pub local: u16,
    pub peer: u16,
}

impl End {
    pub fn of(channel: &Channel) -> Self {
        let (local, peer) = (channel.local_addr().port(), channel.peer_addr().port());
        Self { local, peer }
    }

    pub fn opposite(self) -> Self {
        let (local, peer) = (self.peer, self.local);
        Self { local, peer }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Connected,
    /// With the reason.
    Closed(String),
    AttributeDropped,
}

/// Much happens at one virtual time, so moments are also numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    index: usize,
    pub time: Duration,
}

pub fn begin() {
    LEDGER.take();
    START.set(Instant::now());
}

pub fn finish() -> Ledger {
    LEDGER.take()
}

pub fn now() -> Moment {
    let index = LEDGER.with_borrow_mut(|ledger| {
        ledger.moments += 1;
        ledger.moments
    });
    let time = START.with_borrow(Instant::elapsed);
    Moment { index, time }
}

/// Sets the conditions of the requests that are made from now on.
pub fn set_conditions(conditions: Conditions) {
    LEDGER.with_borrow_mut(|ledger| ledger.conditions = conditions);
}

pub fn conditions() -> Conditions {
    LEDGER.with_borrow(|ledger| ledger.conditions)
}

/// Enters a request, which must be sent before anything is awaited. No other has its body.
pub fn open(spec: Spec) -> (usize, Command) {
    let made = now();
    let number = LEDGER.with_borrow_mut(|ledger| {
        let number = ledger.requests.len();
        ledger.requests.push(Entry {
            number,
            spec,
            conditions: ledger.conditions,
            made,
            end: None,
            steps: Vec::new(),
            outcomes: Vec::new(),
        });
        number
    });
    let request = Command::new(spec.code as i32).with_ext("n", number);
    (number, request.with_body(body(number)))
}

pub fn close(number: usize, outcome: Outcome) {
    edit(number, |entry| entry.outcomes.push(outcome));
}

pub fn note(number: usize, step: Step) {
    let moment = now();
    edit(number, |entry| entry.steps.push((moment, step)));
}

pub fn set_end(number: usize, end: End) {
    edit(number, |entry| entry.end = Some(end));
}

pub fn note_change(end: End, change: Change) {
    let change = (now(), change);
    LEDGER.with_borrow_mut(|ledger| ledger.connections.entry(end).or_default().push(change));
}

/// Counts a situation if it has `occurred`. A search fails if one is named and never counted.
pub fn saw(situation: &str, occurred: bool) -> bool {
    LEDGER.with_borrow_mut(|ledger| {
        *ledger.situations.entry(situation.into()).or_default() += usize::from(occurred);
    });
    occurred
}

pub fn requests() -> Vec<Entry> {
    LEDGER.with_borrow(|ledger| ledger.requests.clone())
}

pub fn connections() -> BTreeMap<End, Vec<(Moment, Change)>> {
    LEDGER.with_borrow(|ledger| ledger.connections.clone())
}

pub fn entry(number: usize) -> Entry {
    edit(number, |entry| entry.clone())
}

pub fn spec(number: usize) -> Spec {
    edit(number, |entry| entry.spec)
}

/// Of a request, or of its echo.
pub fn number_of(command: &Command) -> usize {
    command.parse_ext("n").unwrap()
}

pub fn is_intact(command: &Command) -> bool {
    command.body() == body(number_of(command))
}

pub fn body(number: usize) -> Bytes {
    static NOISE: LazyLock<Bytes> = LazyLock::new(|| pattern(0, 1 << 20));
    NOISE.slice(number..number + spec(number).size.max(8))
}

fn edit<T>(number: usize, edit: impl FnOnce(&mut Entry) -> T) -> T {
    LEDGER.with_borrow_mut(|ledger| edit(&mut ledger.requests[number]))
}

thread_local! {
    static LEDGER: RefCell<Ledger> = RefCell::default();
    static START: RefCell<Instant> = RefCell::new(Instant::now());
}
