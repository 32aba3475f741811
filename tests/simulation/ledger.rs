//! What each call asked for, how often it ran and how it ended.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use ringwire::CallError;
use ringwire::rocketmq::{Command, code};
use tokio::time::Instant;

use crate::support::pattern;

/// How many calls ended in each way.
pub type Tally = BTreeMap<String, u64>;

/// Only records while the run lasts, since the engine would contain a handler's or callback's panic.
#[derive(Clone)]
pub struct Ledger {
    entries: Arc<Mutex<Vec<Entry>>>,
    history: Arc<Mutex<Vec<String>>>,
    start: Instant,
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            entries: Arc::default(),
            history: Arc::default(),
            start: Instant::now(),
        }
    }

    /// Adds a line to the history, with the virtual time.
    pub fn note(&self, what: impl Display) {
        let line = format!("{:?} {what}", self.start.elapsed());
        self.history.lock().unwrap().push(line);
    }

    pub fn history(&self) -> Vec<String> {
        self.history.lock().unwrap().clone()
    }

    /// A request whose body no other in the run has.
    pub fn open(&self, code: i32, size: usize) -> (usize, Command) {
        static NOISE: LazyLock<Bytes> = LazyLock::new(|| pattern(0, 1 << 20));
        let mut entries = self.entries.lock().unwrap();
        let number = entries.len();
        self.note(format_args!("{number} asks {code} with {size} bytes"));
        let body = NOISE.slice(number..number + size.max(8));
        entries.push(Entry {
            body: body.clone(),
            runs: Vec::new(),
            outcomes: Vec::new(),
        });
        (
            number,
            Command::new(code).with_ext("n", number).with_body(body),
        )
    }

    /// Notes that a handler has the request, and returns its echo.
    pub fn run(&self, request: &Command) -> Command {
        let number: usize = request.ext("n").unwrap().parse().unwrap();
        self.note(format_args!("{number} runs"));
        let entry = &mut self.entries.lock().unwrap()[number];
        entry.runs.push(request.body() == entry.body);
        Command::new(code::SUCCESS)
            .with_remark(number)
            .with_body(request.body_bytes())
    }

    pub fn close(&self, number: usize, outcome: Outcome) {
        match &outcome {
            Outcome::Reply(reply) => self.note(format_args!("{number} gets {}", reply.code())),
            other => self.note(format_args!("{number} ends as {other:?}")),
        }
        self.entries.lock().unwrap()[number].outcomes.push(outcome);
    }

    /// Checks every call, and lets go of the replies.
    pub fn audit(&self) -> Tally {
        let mut tally = Tally::new();
        for (number, entry) in self.entries.lock().unwrap().drain(..).enumerate() {
            *tally.entry(entry.audit(number)).or_default() += 1;
        }
        tally
    }
}

#[derive(Debug)]
pub enum Outcome {
    Reply(Command),
    Written,
    Error(CallError),
    Dropped,
}

struct Entry {
    body: Bytes,
    /// For each time that a handler had it, whether it was whole.
    runs: Vec<bool>,
    outcomes: Vec<Outcome>,
}

impl Entry {
    fn audit(&self, number: usize) -> String {
        let [outcome] = &self.outcomes[..] else {
            panic!("call {number} has not one outcome: {:?}", self.outcomes);
        };
        let (name, runs) = match outcome {
            Outcome::Reply(reply) if reply.code() == code::SYSTEM_BUSY => ("busy".into(), 0..=0),
            Outcome::Reply(reply) if reply.code() == code::SYSTEM_ERROR => ("failed".into(), 1..=1),
            Outcome::Reply(reply) => {
                let ours = reply.remark() == Some(&number.to_string()) && reply.body() == self.body;
                assert!(ours, "call {number} got another's reply: {reply:?}");
                ("echoed".into(), 1..=1)
            }
            Outcome::Written => ("written".into(), 0..=1),
            Outcome::Dropped => ("dropped".into(), 0..=1),
            Outcome::Error(error) => (error.kind().to_string(), 0..=error.may_have_run().into()),
        };
        let ran = self.runs.len();
        assert!(
            runs.contains(&ran),
            "call {number} ran {ran} times: {outcome:?}"
        );
        assert!(!self.runs.contains(&false), "call {number} arrived damaged");
        name
    }
}
