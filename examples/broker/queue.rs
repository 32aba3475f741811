//! One queue of a topic: where its messages are in the log, and who waits for the next.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use ringwire::Body;
use ringwire::rocketmq::{Command, Responder};

use crate::common::wire::{MASTER, code};

/// The cores take this lock, so nobody holds it while waiting for the disk.
pub struct Queue(Mutex<State>);

/// What a consumer asks of a queue.
pub struct Poll {
    pub offset: u64,
    pub most: usize,
    /// When to answer even if there is nothing new.
    pub deadline: Instant,
}

impl Queue {
    pub fn new(log: Arc<File>) -> Self {
        Self(Mutex::new(State {
            log,
            records: Vec::new(),
            parked: Vec::new(),
            committed: HashMap::new(),
            closed: false,
        }))
    }

    /// The offset that the next message will get.
    pub fn end(&self) -> u64 {
        self.0.lock().end()
    }

    /// Answers now, or parks the poll. A parked one has no task, timer or request bytes.
    pub fn pull(&self, poll: Poll, responder: Responder) {
        let mut state = self.0.lock();
        if poll.offset == state.end() && poll.deadline > Instant::now() && !state.closed {
            state.parked.push((poll, responder));
        } else {
            responder.reply(state.answer(&poll));
        }
    }

    /// Adds records that have been written to the log.
    pub fn publish(&self, records: Vec<Range<u64>>) {
        let mut state = self.0.lock();
        state.records.extend(records);
        state.release(|_, _| true);
    }

    /// Lets go of the polls whose time is up or whose consumer has gone.
    pub fn expire_polls(&self) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state
            .release(|poll, responder| poll.deadline <= now || !responder.channel().is_connected());
    }

    /// Turns away the parked polls and all later ones.
    pub fn close(&self) {
        let mut state = self.0.lock();
        state.closed = true;
        state.release(|_, _| true);
    }

    /// How far a consumer group has come.
    pub fn committed(&self, group: &str) -> Option<u64> {
        self.0.lock().committed.get(group).copied()
    }

    pub fn commit(&self, group: &str, offset: u64) -> Result<(), &'static str> {
        let committed = &mut self.0.lock().committed;
        if group.len() > MAX_GROUP_NAME {
            return Err("the group's name is too long");
        }
        if committed.len() == MAX_GROUPS && !committed.contains_key(group) {
            return Err("the queue has too many consumer groups");
        }
        committed.insert(group.to_owned(), offset);
        Ok(())
    }
}

struct State {
    log: Arc<File>,
    /// Each message's place in the log, by its offset in the queue.
    records: Vec<Range<u64>>,
    /// The server's `max_unanswered` bounds what each connection can add.
    parked: Vec<(Poll, Responder)>,
    committed: HashMap<String, u64>,
    closed: bool,
}

impl State {
    fn end(&self) -> u64 {
        self.records.len() as u64
    }

    fn release(&mut self, is_due: impl Fn(&Poll, &Responder) -> bool) {
        let due = self.parked.extract_if(.., |(poll, to)| is_due(poll, to));
        for (poll, responder) in due.collect::<Vec<_>>() {
            responder.reply(self.answer(&poll));
        }
    }

    fn answer(&self, poll: &Poll) -> Command {
        if self.closed {
            // After "nothing new" a consumer would ask again at once. After an error it backs off.
            return Command::new(code::SERVICE_NOT_AVAILABLE).with_remark("the broker is stopping");
        }
        // The body names ranges of the log, which the kernel sends straight from the file.
        let (mut body, mut next) = (Body::new(), poll.offset.min(self.end()));
        for record in self.records[next as usize..]
            .iter()
            .take(poll.most.min(MAX_MESSAGES))
        {
            body.push_file(self.log.clone(), record.clone());
            next += 1;
            if body.len() >= ENOUGH_BYTES {
                break;
            }
        }
        let code = match body.is_empty() {
            false => code::SUCCESS,
            true if poll.offset > next => code::PULL_OFFSET_MOVED,
            true => code::PULL_NOT_FOUND,
        };
        Command::new(code)
            .with_ext("nextBeginOffset", next)
            .with_ext("minOffset", 0)
            .with_ext("maxOffset", self.end())
            .with_ext("suggestWhichBrokerId", MASTER)
            .with_body(body)
    }
}

/// A reply ends at this many messages, or with the one that makes it this long.
const MAX_MESSAGES: usize = 32;
const ENOUGH_BYTES: usize = 256 << 10;
const MAX_GROUPS: usize = 1024;
const MAX_GROUP_NAME: usize = 255;
