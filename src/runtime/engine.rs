//! A core's loop, the same for every driver.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::task::JoinSet;

use super::core::{Adoption, Core, Link, Message, Seat, Session};
use crate::buffer::Buffers;
use crate::connection::{Connection, Receive, Transmit};
use crate::context;
use crate::driver::{Alarm, Completion, Driver, file, has_undelivered, prefetch};
use crate::log::limited;
use crate::units::now;
use crate::{CallError, CloseReason};

pub(super) struct Engine<D> {
    core: Arc<Core>,
    driver: D,
    buffers: Buffers,
    residents: Slab<Box<Resident>>,
    /// Connections that messages or timers have touched in this turn.
    touched: Vec<usize>,
    /// Transmits that involve files.
    files: JoinSet<Completion>,
    timers: BTreeSet<(Instant, usize)>,
    alarm: Alarm,
    alarm_at: Option<Instant>,
    next_trim: Option<Instant>,
    stop_by: Option<Instant>,
    now: Instant,
    last_work: Instant,
}

impl<D: Driver> Engine<D> {
    pub(super) fn new(core: Arc<Core>, driver: D, alarm: Alarm, buffers: Buffers) -> Self {
        Self {
            core,
            driver,
            buffers,
            residents: Slab::new(),
            touched: Vec::new(),
            files: JoinSet::new(),
            timers: BTreeSet::new(),
            alarm,
            alarm_at: None,
            next_trim: None,
            stop_by: None,
            now: now(),
            last_work: now(),
        }
    }

    /// Serves until told to stop. Between time slices other tasks and tokio's reactor get a turn.
    pub(super) async fn run(mut self, busy_poll: Duration) {
        while tokio::task::unconstrained(poll_fn(|cx| self.poll_slice(cx, busy_poll))).await
            == Slice::Spent
        {
            tokio::task::yield_now().await;
        }
    }

    fn poll_slice(&mut self, cx: &mut Context<'_>, busy_poll: Duration) -> Poll<Slice> {
        self.now = now();
        let slice_end = self.now + SLICE;
        for _ in 0..TURNS_PER_SLICE {
            self.core.wake_up();
            let drained = context::turn(|| self.turn(cx, slice_end));
            let stopped = |by| self.residents.is_empty() || by <= self.now;
            if self.stop_by.is_some_and(stopped) {
                return Poll::Ready(Slice::Stopped);
            }
            if drained && self.now.saturating_duration_since(self.last_work) < busy_poll {
                break;
            }
            if drained && self.set_alarm(cx) && self.core.try_sleep(cx.waker()) {
                return Poll::Pending;
            }
            self.now = now();
            if self.now >= slice_end {
                break;
            }
        }
        self.driver.submit();
        self.watch_buffers();
        Poll::Ready(Slice::Spent)
    }

    /// Does a bounded amount of each kind of work, and returns whether the driver has no more.
    fn turn(&mut self, cx: &mut Context<'_>, slice_end: Instant) -> bool {
        for _ in 0..MESSAGES_PER_TURN {
            let Some(message) = self.core.next_message() else {
                break;
            };
            self.handle_message(message);
        }
        self.fire_timers();
        while let Some(key) = self.touched.pop() {
            self.pump(key);
        }
        for _ in 0..COMPLETIONS_PER_TURN {
            let Some(completion) = self.next_completion(cx) else {
                return true;
            };
            self.look_ahead();
            self.complete(completion);
            if self.now >= slice_end {
                break;
            }
        }
        self.driver.submit();
        false
    }

    fn handle_message(&mut self, message: Message) {
        match message {
            Message::Adopt(adoption) => self.adopt(*adoption),
            Message::Call(link, call) => match self.find(link) {
                Some(connection) => connection.call(call),
                None => call.request.finish(Err(CallError::stale(None))),
            },
            Message::Visit(link, visit) => {
                let connection = self.find(link);
                if catch_unwind(AssertUnwindSafe(|| visit(connection))).is_err()
                    && let Some(connection) = self.find(link)
                {
                    connection.abort(protocol_panicked());
                }
            }
            Message::Run(run) => run(),
            Message::Stop => {
                self.stop_by.get_or_insert(self.now + STOP_WITHIN);
                let keys: Vec<usize> = self.residents.iter().map(|(key, _)| key).collect();
                for key in keys {
                    self.touch(key).stop(CloseReason::Stopped);
                }
            }
        }
    }

    fn adopt(&mut self, adoption: Adoption) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let key = self.residents.vacant_key();
        if self.stop_by.is_some() {
            return;
        }
        if let Err(error) = self.driver.attach(key, adoption.socket) {
            return limited!(warn, %error, "cannot take over a connection");
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (settings, opening) = (adoption.settings, adoption.opening);
        self.residents.insert(Box::new(Resident {
            id,
            _seat: adoption.seat,
            connection: Connection::new(settings, opening, &self.buffers, self.now),
            session: (adoption.session)(Link { key, id }),
            timer: None,
            touched: false,
        }));
        self.touch(key);
    }

    fn find(&mut self, link: Link) -> Option<&mut Connection> {
        (self.residents.get(link.key)?.id == link.id).then(|| self.touch(link.key))
    }

    /// The connection, which will be pumped later in this turn.
    fn touch(&mut self, key: usize) -> &mut Connection {
        let resident = &mut self.residents[key];
        if !std::mem::replace(&mut resident.touched, true) {
            self.touched.push(key);
        }
        resident.connection.set_time(self.now);
        &mut resident.connection
    }

    fn next_completion(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        if !self.files.is_empty()
            && let Poll::Ready(Some(Ok(completion))) = self.files.poll_join_next(cx)
        {
            return Some(completion);
        }
        self.driver.poll(cx)
    }

    /// Fetches a connection two completions ahead, and the session that it points to one ahead.
    fn look_ahead(&self) {
        let [next, later] = self.driver.upcoming().map(|key| self.residents.get(key?));
        next.inspect(|resident| prefetch(&*resident.session));
        later.inspect(|resident| prefetch::<Resident>(resident));
    }

    fn complete(&mut self, completion: Completion) {
        let (Completion::Received(key, _) | Completion::Sent(key, ..)) = completion;
        let connection = &mut self.residents[key].connection;
        connection.set_time(self.now);
        match completion {
            Completion::Received(_, received) => connection.handle_received(received),
            Completion::Sent(_, output, result) => connection.handle_sent(output, result),
        }
        self.pump(key);
    }

    /// Serves what a connection has received, and starts whatever it wants next.
    fn pump(&mut self, key: usize) {
        let resident = &mut *self.residents[key];
        let connection = &mut resident.connection;
        resident.touched = false;

        let transmit = catch_unwind(AssertUnwindSafe(|| {
            resident.session.serve(connection);
            connection.poll_transmit()
        }));
        self.now = self.now.max(connection.now());
        self.last_work = self.now;
        match transmit {
            Ok(Some(Transmit::Send(output))) if output.has_files() => {
                let duplicate = self
                    .driver
                    .descriptor(key)
                    .map(|fd| fd.try_clone_to_owned());
                match duplicate {
                    Some(Ok(socket)) => _ = self.files.spawn_local(file::send(key, socket, output)),
                    _ if output.leading_file().is_none() => self.driver.send(key, output),
                    _ => _ = self.files.spawn_local(file::load(key, output)),
                }
            }
            Ok(Some(Transmit::Send(output))) => self.driver.send(key, output),
            Ok(Some(Transmit::Load(output))) => _ = self.files.spawn_local(file::load(key, output)),
            Ok(None) => {}
            Err(_) => connection.abort(protocol_panicked()),
        }
        match connection.poll_receive() {
            Some(Receive::Once(into)) => self.driver.receive(key, into),
            Some(Receive::Standing) => self.driver.keep_receiving(key),
            Some(Receive::Stop) => self.driver.stop_receiving(key),
            None => {}
        }
        if let Some(how) = connection.poll_shutdown() {
            self.driver.shutdown(key, how);
        }
        resident.session.observe(connection);

        if connection.is_finished() {
            resident
                .timer
                .inspect(|at| _ = self.timers.remove(&(*at, key)));
            self.driver.detach(key);
            self.residents.remove(key);
        } else if let Some(deadline) = connection.deadline()
            && resident.timer.is_none_or(|at| deadline < at)
        {
            // A deadline that moves away leaves its timer alone, to fire early and be set again.
            if let Some(later) = resident.timer.replace(deadline) {
                self.timers.remove(&(later, key));
            }
            self.timers.insert((deadline, key));
        }
    }

    fn fire_timers(&mut self) {
        while let Some(&(at, key)) = self.timers.first()
            && at <= self.now
        {
            self.timers.pop_first();
            self.residents[key].timer = None;
            self.touch(key);
            let connection = &mut self.residents[key].connection;
            connection.linger_while(|| self.driver.descriptor(key).is_some_and(has_undelivered));
            connection.handle_timeout();
        }
        if self.next_trim.take_if(|at| *at <= self.now).is_some() {
            self.buffers.trim();
        }
    }

    fn watch_buffers(&mut self) {
        let usage = self.buffers.usage();
        self.core.publish(usage);
        if usage.idle + usage.pinned > 0 {
            self.next_trim.get_or_insert_with(|| self.now + TRIM_PERIOD);
        }
    }

    /// Arranges to be woken for the earliest timer. Returns false if that is due already.
    fn set_alarm(&mut self, cx: &mut Context<'_>) -> bool {
        self.watch_buffers();
        let first_timer = self.timers.first().map(|(at, _)| *at);
        let earliest = [first_timer, self.next_trim, self.stop_by];
        let Some(earliest) = earliest.into_iter().flatten().min() else {
            return true;
        };
        if self
            .alarm_at
            .is_some_and(|at| self.now < at && at <= earliest)
        {
            return true;
        }
        self.alarm_at = self.alarm.set(earliest, cx).then_some(earliest);
        self.alarm_at.is_some()
    }
}

impl<D> Drop for Engine<D> {
    fn drop(&mut self) {
        self.core.close();
    }
}

fn protocol_panicked() -> CloseReason {
    std::io::Error::other("its protocol panicked").into()
}

/// A connection that lives on this core.
struct Resident {
    id: u64,
    _seat: Seat,
    connection: Connection,
    session: Box<dyn Session>,
    timer: Option<Instant>,
    touched: bool,
}

#[derive(PartialEq)]
enum Slice {
    Spent,
    Stopped,
}

const SLICE: Duration = Duration::from_millis(1);
/// Ends a slice where the clock cannot, as in a simulation.
const TURNS_PER_SLICE: usize = 16;
const MESSAGES_PER_TURN: usize = 1024;
const COMPLETIONS_PER_TURN: usize = 128;
const TRIM_PERIOD: Duration = Duration::from_secs(1);
/// How long a stopping core waits for the kernel, or a disk, to give its buffers back.
const STOP_WITHIN: Duration = Duration::from_secs(5);
