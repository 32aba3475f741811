//! A core's loop, the same for every driver.

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::mem;
use std::net::Shutdown;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::task::{waker, waker_ref};
use slab::Slab;
use tokio::task::{spawn_local, yield_now};

use super::core::{Connection, ConnectionWaker, Core, Message, Next, Open};
use super::file_bodies::FileBodies;
use super::net;
use crate::buffer::Buffers;
use crate::driver::{Alarm, Completion, Driver, Received, Socket, prefetch};
use crate::log::limited;
use crate::timers::Timers;
use crate::transport::{Receive, Transmit};
use crate::units::{Instant, now};
use crate::{CloseReason, context, coop, panic, shrink};

pub(super) struct Engine<D: Driver> {
    core: Arc<Core>,
    driver: D,
    buffers: Buffers,
    slots: Slab<Slot>,
    /// How many of them have sockets.
    sockets: usize,
    /// Connections that messages or timers have touched in this turn.
    touched: Vec<usize>,
    /// Receives of TLS handshakes, one for each at most. Each may cost a millisecond of signing.
    handshakes: VecDeque<Completion>,
    files: FileBodies,
    timers: BTreeSet<(Instant, usize)>,
    /// Until when the timers are held back, because one was found very late.
    timers_held: Option<Instant>,
    /// Those of users' code.
    sleeps: Timers,
    alarm: Alarm,
    alarm_at: Option<Instant>,
    next_trim: Option<Instant>,
    stop_by: Option<Instant>,
    now: Instant,
    last_work: Instant,
    /// How many times in a row handlers that were due have gone before a slice.
    put_off: u8,
}

impl<D: Driver> Engine<D> {
    pub(super) fn new(core: Arc<Core>, driver: D, alarm: Alarm, buffers: Buffers) -> Self {
        Self {
            files: FileBodies::new(core.disk.clone()),
            core,
            driver,
            buffers,
            slots: Slab::new(),
            sockets: 0,
            touched: Vec::new(),
            handshakes: VecDeque::new(),
            timers: BTreeSet::new(),
            timers_held: None,
            sleeps: context::timers(),
            alarm,
            alarm_at: None,
            next_trim: None,
            stop_by: None,
            now: now(),
            last_work: now(),
            put_off: 0,
        }
    }

    /// Serves until told to stop. Between time slices other tasks and tokio's reactor get a turn.
    pub(super) async fn run(mut self, busy_poll: Duration) {
        coop::note_whole_budget();
        loop {
            match tokio::task::unconstrained(poll_fn(|cx| self.poll_slice(cx, busy_poll))).await {
                Slice::Yielded => yield_now().await,
                // Any wake-up would end a yield of this task's own, before the reactor has had its turn.
                Slice::Spent => _ = spawn_local(yield_now()).await,
                Slice::Stopped => return,
            }
        }
    }

    fn poll_slice(&mut self, cx: &mut Context<'_>, busy_poll: Duration) -> Poll<Slice> {
        // Counted, because a simulation's clock would never end their round.
        if context::take_handlers_due() && self.put_off < MAX_PUT_OFF {
            self.put_off += 1;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        (self.now, self.put_off) = (now(), 0);
        let slice_end = self.now + SLICE;
        // A task that is woken as soon as it sleeps begins slice after slice, with no look at the sockets.
        let look_by = self.core.activity.turn_began().unwrap_or(self.now) + SLICE;
        for _ in 0..TURNS_PER_SLICE {
            self.core.wake_up();
            let drained = context::turn(|| self.turn(cx, slice_end));
            let stopped =
                |by| (self.sockets == 0 && !self.driver.has_file_operations()) || by <= self.now;
            if self.stop_by.is_some_and(stopped) {
                return Poll::Ready(Slice::Stopped);
            }
            let idle = || self.now - self.last_work;
            let spins = || !busy_poll.is_zero() && idle() < busy_poll;
            if drained && (!self.handshakes.is_empty() || self.now >= look_by || spins()) {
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
        let shakes_hands = !self.handshakes.is_empty();
        if shakes_hands {
            context::turn(|| self.shake_hands());
        }
        self.watch_buffers();
        Poll::Ready(match shakes_hands || self.now >= look_by {
            true => Slice::Spent,
            false => Slice::Yielded,
        })
    }

    /// Open connections go first, so handshakes get only a moment at the end of each slice.
    fn shake_hands(&mut self) {
        let end = now() + HANDSHAKES_PER_SLICE;
        while let Some(completion) = self.handshakes.pop_front() {
            self.complete(completion);
            self.now = now();
            if self.now >= end {
                break;
            }
        }
        shrink(&mut self.handshakes);
        self.driver.submit();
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
        // Completions get half a slice even if messages and timers have used it up, or only one would pass in a turn.
        let slice_end = slice_end.max(self.now + SLICE / 2);
        for _ in 0..COMPLETIONS_PER_TURN {
            let Some(completion) = self.next_completion(cx) else {
                return self.touched.is_empty();
            };
            self.look_ahead();
            match completion {
                Completion::Received(key, Received::Bytes(_)) if self.slots[key].shakes_hands => {
                    self.handshakes.push_back(completion);
                }
                _ => self.complete(completion),
            }
            if self.now >= slice_end {
                break;
            }
        }
        self.driver.submit();
        false
    }

    fn handle_message(&mut self, message: Message) {
        match message {
            Message::Adopt(socket, open, share) => self.adopt(socket, open, share),
            Message::Wake(key) => {
                if let Some(slot) = self.slots.get(key) {
                    slot.wake.rearm();
                    self.touch(key);
                }
            }
            Message::Run(job) | Message::Job(job) => panic::contain("a value's Drop", job),
            Message::File(operation) if self.stop_by.is_some() => panic::discard(operation),
            Message::File(operation) => {
                if let Some(operation) = self.driver.start_file(operation) {
                    self.core.disk.insist(|| operation.run());
                }
            }
            Message::Stop => {
                self.stop_by.get_or_insert(self.now + STOP_WITHIN);
                let keys: Vec<usize> = self.slots.iter().map(|(key, _)| key).collect();
                for key in keys {
                    self.touch(key).guard(|connection, _| connection.stop());
                }
            }
        }
    }

    fn adopt(&mut self, socket: Socket, open: Open, share: Arc<()>) {
        let key = self.slots.vacant_key();
        if self.stop_by.is_some() {
            return;
        }
        if let Err(error) = self.driver.attach(key, socket) {
            return limited!(warn, %error, "cannot take over a connection");
        }
        let wake = ConnectionWaker::new(self.core.clone(), key);
        self.sockets += 1;
        self.slots.insert(Slot {
            connection: open(
                self.core.index,
                waker(wake.clone()),
                &self.buffers,
                self.now,
            ),
            wake,
            socket: Some(share),
            timer: None,
            touched: false,
            shakes_hands: false,
            is_slow: false,
            receiving: false,
            sending: false,
            panics: 0,
        });
        self.touch(key);
    }

    /// The connection, which will have its turn later in this one of the core.
    fn touch(&mut self, key: usize) -> &mut Slot {
        let slot = &mut self.slots[key];
        if !mem::replace(&mut slot.touched, true) {
            self.touched.push(key);
        }
        slot.connection.transport().set_time(self.now);
        slot
    }

    fn next_completion(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        self.files.poll(cx).or_else(|| self.driver.poll(cx))
    }

    /// Fetches a connection two completions ahead, and what that points to one ahead.
    fn look_ahead(&self) {
        let [next, later] = self.driver.upcoming().map(|key| self.slots.get(key?));
        next.inspect(|slot| slot.connection.prefetch());
        later.inspect(|slot| prefetch(&*slot.connection));
    }

    fn complete(&mut self, completion: Completion) {
        let key = completion.key();
        let (slot, now) = (&mut self.slots[key], self.now);
        match &completion {
            Completion::Received(_, Received::More(_)) => debug_assert!(slot.receiving),
            Completion::Received(..) => toggle(&mut slot.receiving, false),
            Completion::Sent(..) => toggle(&mut slot.sending, false),
        }
        slot.guard(|connection, _| {
            let transport = connection.transport();
            transport.set_time(now);
            match completion {
                Completion::Received(_, received) => transport.handle_received(received),
                Completion::Sent(_, output, result) => transport.handle_sent(output, result),
            }
        });
        match slot.is_slow {
            true => _ = self.touch(key),
            false => self.pump(key),
        }
    }

    /// A connection's turn: it serves what has come, and the driver starts whatever it wants next.
    fn pump(&mut self, key: usize) {
        let slot = &mut self.slots[key];
        slot.touched = false;
        let (began, is_broken) = (self.now, slot.panics >= MAX_PANICS);
        let mut bytes = slot.connection.transport().input().len();
        if !is_broken {
            slot.guard(|connection, waker| connection.serve(&mut Context::from_waker(waker)));
        }
        let transport = slot.connection.transport();
        self.now = self.now.max(transport.now());
        self.last_work = self.now;
        if mem::replace(&mut slot.shakes_hands, transport.shakes_hands()) && !slot.shakes_hands {
            self.driver.descriptor(key).inspect(net::acknowledge);
        }

        if let Some(transmit) = transport.poll_transmit() {
            toggle(&mut slot.sending, true);
            bytes += transport.output_memory();
            Self::transmit(&mut self.driver, &mut self.files, key, transmit);
        }
        match transport.poll_receive() {
            Some(Receive::Once(into)) => {
                toggle(&mut slot.receiving, true);
                self.driver.receive(key, into);
            }
            Some(Receive::Standing) => {
                toggle(&mut slot.receiving, true);
                self.driver.keep_receiving(key);
            }
            Some(Receive::Stop) => self.driver.stop_receiving(key),
            None => {}
        }
        // A turn reads the clock only for its replies, and a piece of a large frame makes none.
        if bytes >= CLOCK_FROM {
            self.now = self.now.max(now());
        }
        let took_long = self.now != began && self.now > began + SLICE;
        slot.is_slow = took_long || transport.output_memory() > LONG_OUTPUT;
        if let Some(how) = transport.poll_shutdown() {
            self.driver.shutdown(key, how);
            self.files.give_up(key);
        }
        // The connection may stay for its handlers, and keeps its key meanwhile.
        if transport.is_finished() && slot.socket.take().is_some() {
            debug_assert!(
                !slot.receiving && !slot.sending,
                "the kernel still has an operation"
            );
            transport.handle_detach(|| self.driver.progress(key));
            if transport.needs_reset() {
                self.driver.descriptor(key).inspect(net::reset_if_delivered);
            }
            self.driver.detach(key);
            self.sockets -= 1;
        }

        match slot.connection.observe() {
            Next::Wait(_) if is_broken && slot.socket.is_none() => self.remove(key),
            // A deadline that moves away leaves its timer alone, to fire early and be set again.
            Next::Wait(Some(deadline)) if slot.timer.is_none_or(|at| deadline < at) => {
                // One that lies in the past would look as if the core had been away.
                let deadline = deadline.max(self.now);
                if let Some(later) = slot.timer.replace(deadline) {
                    self.timers.remove(&(later, key));
                }
                self.timers.insert((deadline, key));
            }
            Next::Wait(_) => {}
            Next::Finish => self.remove(key),
        }
    }

    #[inline]
    fn transmit(driver: &mut D, files: &mut FileBodies, key: usize, transmit: Transmit) {
        match transmit {
            Transmit::Send(output) if output.has_files() => {
                match driver.descriptor(key).map(|fd| fd.try_clone_to_owned()) {
                    Some(Ok(socket)) => files.send(key, socket, output),
                    _ if output.leading_file().is_none() => driver.send(key, output),
                    _ => files.load(key, output),
                }
            }
            Transmit::Send(output) => driver.send(key, output),
            Transmit::Load(output) => files.load(key, output),
        }
    }

    fn remove(&mut self, key: usize) {
        let slot = self.slots.remove(key);
        debug_assert!(slot.socket.is_none() && !slot.touched);
        slot.timer.inspect(|at| _ = self.timers.remove(&(*at, key)));
        panic::discard(slot);
    }

    /// After the process was frozen or the core blocked, what peers did meanwhile must be read before they are
    /// judged. Returns whether that has had its moment.
    #[inline]
    fn has_caught_up(&mut self) -> bool {
        let now = self.now;
        if self.timers_held.take_if(|until| *until <= now).is_some() {
            return true;
        }
        if (self.timers.first()).is_some_and(|(at, _)| *at + VERY_LATE < now) {
            self.timers_held.get_or_insert(now + CATCH_UP);
        }
        self.timers_held.is_none()
    }

    fn fire_timers(&mut self) {
        let has_caught_up = self.has_caught_up();
        while let Some(&(at, key)) = self.timers.first()
            && at <= self.now
            && has_caught_up
        {
            self.timers.pop_first();
            self.touch(key).timer = None;
            let slot = &mut self.slots[key];
            let driver = slot.socket.as_ref().map(|_| &self.driver);
            slot.guard(|connection, _| {
                (connection.transport()).handle_timeout(|| driver?.progress(key));
                connection.handle_timeout();
            });
            if let Some(time) = slot.connection.transport().poll_keep_alive()
                && let Some(socket) = driver.and_then(|it| it.descriptor(key))
            {
                _ = net::keep_alive(&(&socket).into(), time);
            }
        }
        self.sleeps.fire(self.now);
        if self.next_trim.take_if(|at| *at <= self.now).is_some() {
            self.driver.trim();
            self.buffers.trim();
            self.sleeps.trim();
            context::trim();
        }
    }

    fn watch_buffers(&mut self) {
        let usage = self.buffers.usage();
        self.core.publish(usage);
        let holds_buffers = usage.idle + usage.pinned > 0 || self.driver.awaits_trim();
        if holds_buffers || context::awaits_trim() || self.sleeps.awaits_trim() {
            self.next_trim.get_or_insert_with(|| self.now + TRIM_PERIOD);
        }
    }

    /// Arranges to be woken for the earliest timer. Returns false if that is due already.
    fn set_alarm(&mut self, cx: &mut Context<'_>) -> bool {
        self.watch_buffers();
        let first_timer = self.timers_held.or(self.timers.first().map(|(at, _)| *at));
        let first_sleep = self.sleeps.first_tick(cx.waker());
        let earliest = [first_timer, first_sleep, self.next_trim, self.stop_by];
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

impl<D: Driver> Drop for Engine<D> {
    fn drop(&mut self) {
        self.core.end();
        for (key, slot) in mem::take(&mut self.slots) {
            // A ring that still has operations leaks its sockets, so peers would never be told.
            if slot.socket.is_some() {
                panic::contain("a driver", || self.driver.shutdown(key, Shutdown::Both));
            }
            panic::discard(slot);
        }
    }
}

/// A connection that lives on this core.
struct Slot {
    connection: Box<dyn Connection>,
    wake: Arc<ConnectionWaker>,
    /// Counts the socket as this core's, until it is closed.
    socket: Option<Arc<()>>,
    timer: Option<Instant>,
    touched: bool,
    shakes_hands: bool,
    /// Whether its last turn took a whole slice, or left much to send. It then gets one turn in each of
    /// the core's. With one for each completion, sends that complete at once could go on for ever.
    is_slow: bool,
    /// What the driver has been given, to check its rule of one receive and one send at a time.
    receiving: bool,
    sending: bool,
    panics: u16,
}

impl Slot {
    /// Codecs, and the `Drop` of anything in a message, are users' code. A panic there costs this
    /// connection, whose session then goes on to account for its requests and calls.
    #[inline]
    fn guard(&mut self, work: impl FnOnce(&mut dyn Connection, &Waker)) {
        if let Err(message) = panic::catch(|| work(&mut *self.connection, &waker_ref(&self.wake))) {
            self.panics = self.panics.saturating_add(1);
            self.connection.abort(CloseReason::panicked(&message));
            waker_ref(&self.wake).wake_by_ref();
        }
    }
}

#[inline]
fn toggle(outstanding: &mut bool, to: bool) {
    debug_assert_ne!(
        *outstanding, to,
        "a socket has one receive and one send at a time"
    );
    *outstanding = to;
}

enum Slice {
    /// It ended before its time was up.
    Yielded,
    Spent,
    Stopped,
}

const SLICE: Duration = Duration::from_millis(1);
/// Ends a slice where the clock cannot, as in a simulation.
const TURNS_PER_SLICE: usize = 16;
const MAX_PUT_OFF: u8 = 8;
const HANDSHAKES_PER_SLICE: Duration = Duration::from_micros(250);
/// The bytes from which a turn's work dwarfs a look at the clock.
const CLOCK_FROM: usize = 16 << 10;
const LONG_OUTPUT: usize = 1 << 20;
const MESSAGES_PER_TURN: usize = 128;
const COMPLETIONS_PER_TURN: usize = 128;
/// Ends a connection whose every turn panics, without waiting for its work.
const MAX_PANICS: u16 = 1000;
const VERY_LATE: Duration = Duration::from_millis(250);
const CATCH_UP: Duration = Duration::from_millis(50);
const TRIM_PERIOD: Duration = Duration::from_secs(1);
/// How long a stopping core waits for the kernel, or a disk, to give its buffers back.
const STOP_WITHIN: Duration = Duration::from_secs(5);
