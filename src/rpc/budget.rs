//! What accepted requests count for, and the memory that all of a server's connections share.

use std::mem;
use std::ops::{AddAssign, SubAssign};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::sync::{Arc, Once};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use crate::buffer::stop_allocator_retention;
use crate::transport::Transport;
use crate::waiters::Waiters;

/// The accepted requests of one kind on one connection, or one request's part in that.
///
/// A request usually gives all of it back with its reply. A deferred one does so in pieces, as its
/// handler ends, its bytes are dropped and its responder answers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub(super) oneway: bool,
    /// Requests that are running, unanswered or both.
    pub(super) requests: u32,
    /// Requests whose handler has not ended, or not begun.
    pub(super) running: u32,
    pub(super) unanswered: u32,
    pub(super) bytes: usize,
}

impl Load {
    /// Nothing, of the given kind.
    pub(super) fn none(oneway: bool) -> Self {
        Self {
            oneway,
            ..Self::default()
        }
    }

    /// A handler, of a request that is counted otherwise.
    pub(super) fn running(oneway: bool) -> Self {
        Self {
            running: 1,
            ..Self::none(oneway)
        }
    }

    /// A request that has just been admitted.
    #[inline]
    pub(super) fn admitted(oneway: bool, bytes: usize) -> Self {
        Self {
            oneway,
            requests: 1,
            running: 1,
            unanswered: 1,
            bytes,
        }
    }

    /// A responder gives up `requests` just before its reply gives up `unanswered`.
    #[inline]
    pub(super) fn unfinished(&self) -> usize {
        self.requests.max(self.unanswered) as usize
    }

    /// A parked responder counts for nothing: it lives in the application's memory.
    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.bytes + self.running as usize * TASK_SIZE
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.running += other.running;
        self.unanswered += other.unanswered;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Load {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.requests -= other.requests;
        self.running -= other.running;
        self.unanswered -= other.unanswered;
        self.bytes -= other.bytes;
    }
}

/// A server's `memory_budget`.
///
/// As memory runs short, those who want much give way first, in steps of an eighth:
///
/// | Held | What stops |
/// |---|---|
/// | 6/8, or 4/8 in partial frames | Large frames grow one at a time, unless they are modest beside what is left |
/// | 7/8, less a quarter of what it holds itself | A connection that holds much gets no more |
/// | 8/8 | No connection does |
///
/// That cannot deadlock. Requests and output go away by themselves, and partial frames count as half
/// at most, so there is always room again for the next frame to finish.
pub(super) struct MemoryBudget {
    eighth: usize,
    /// Decoded requests, whether or not their connections are still there, and unsent output.
    requests: Total,
    /// Input that has not been decoded.
    frames: Total,
    /// The one frame that grows beyond the budget, which is held against nobody.
    finishing: Total,
    is_finishing: AtomicBool,
    /// Connections whose frames cannot grow.
    waiters: Waiters,
    /// The part of `requests` that is frames which wait to be decoded, and their line.
    undecoded: Total,
    decoders: Waiters,
}

impl MemoryBudget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            eighth: limit / 8,
            requests: Total::default(),
            frames: Total::default(),
            finishing: Total::default(),
            is_finishing: AtomicBool::new(false),
            waiters: Waiters::default(),
            undecoded: Total::default(),
            decoders: Waiters::default(),
        })
    }

    pub(super) fn held(&self) -> usize {
        self.requests.get() + self.frames.get() + self.finishing.get()
    }

    /// For a request that has outlived its session.
    pub(super) fn release(&self, bytes: usize) {
        self.change(&self.requests, bytes, 0);
    }

    /// Room for a large reply on its way to its connection, under the rule by which it is then queued.
    pub(super) fn reserve_for_reply(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        (self.has_room(SMALL + 1, 7, || self.frames.get()))
            .then(|| Reservation::new(self, |it| &it.requests, bytes))
    }

    /// Waits in line until a frame of `len` bytes, which is charged as a request, may grow to `weight`.
    pub(super) async fn room_to_decode(self: Arc<Self>, len: usize, weight: usize) -> Reservation {
        let _waiting = Reservation::new(&self, |it| &it.undecoded, len);
        self.decoders.notify();
        let take = || {
            // Those who wait here free nothing, so they cannot be what the first of them waits for.
            let is_idle = self.requests.get().saturating_sub(self.undecoded.get()) <= self.eighth;
            (is_idle || self.has_room(weight, 7, || self.frames.get()))
                .then(|| Reservation::new(&self, |it| &it.requests, weight))
        };
        self.decoders.wait(take).await
    }

    /// Whether requests and output may take `more`, up to so many `eighths` with `frames` counted in.
    /// While little is held they may, so that a request is served however large it is.
    #[inline]
    fn has_room(&self, more: usize, eighths: usize, frames: impl FnOnce() -> usize) -> bool {
        let requests = self.requests.get();
        requests <= self.eighth
            || requests + more + frames().min(4 * self.eighth) <= eighths * self.eighth
    }

    fn lets_frames_grow(&self, more: usize) -> bool {
        let frames = self.frames.get() + more;
        frames <= 4 * self.eighth && frames + self.requests.get() <= 6 * self.eighth
    }

    /// Whether a frame is so much smaller than what is left that it need not wait in line. The line moves
    /// slowly if its peers have vanished, since each is found out only when its turn comes.
    fn is_modest(&self, frame_len: usize) -> bool {
        let frames = self.frames.get() + frame_len.saturating_mul(16);
        frames <= 6 * self.eighth && frames + self.requests.get() <= 7 * self.eighth
    }

    /// Whether anybody waits for memory or would be refused it, or small frames have overrun it.
    fn is_short(&self) -> bool {
        let frames = self.frames.get();
        !self.waiters.is_empty() || !self.has_room(SMALL, 7, || frames) || frames > 7 * self.eighth
    }

    /// Waits in line until a frame may grow by `more`. Yields a permit if only that lets it. None is
    /// given in the last eighth, which one-way requests would fill, since they cannot be refused.
    async fn room_for_frame(self: Arc<Self>, more: usize) -> Option<FinishPermit> {
        let take = || match self.lets_frames_grow(more) {
            true => Some(None),
            false => (self.has_room(0, 7, || self.frames.get())
                && !self.is_finishing.swap(true, SeqCst))
            .then(|| Some(FinishPermit(self.clone()))),
        };
        self.waiters.wait(take).await
    }

    fn change(&self, total: &Total, from: usize, to: usize) {
        if from != to {
            total.0.fetch_add(to.wrapping_sub(from) as isize, SeqCst);
        }
        if to < from {
            self.waiters.notify();
            self.decoders.notify();
        }
    }
}

/// Bytes that count towards one of the budget's totals until this is dropped.
pub(super) struct Reservation {
    budget: Arc<MemoryBudget>,
    total: fn(&MemoryBudget) -> &Total,
    bytes: usize,
}

impl Reservation {
    fn new(budget: &Arc<MemoryBudget>, total: fn(&MemoryBudget) -> &Total, bytes: usize) -> Self {
        budget.change(total(budget), 0, bytes);
        Self {
            budget: budget.clone(),
            total,
            bytes,
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        (self.budget).change((self.total)(&self.budget), self.bytes, 0);
    }
}

/// One connection's part of the budget.
pub(super) struct Share {
    budget: Arc<MemoryBudget>,
    /// What it has added to the budget's `requests`, `frames` and `finishing`.
    charged: [usize; 3],
    is_charged: bool,
    growth: Growth,
    /// When it was last found to hold memory for too long, while nobody needed that.
    excused: Instant,
    /// Since when it had been overdue at that time.
    overdue: Option<Instant>,
}

enum Growth {
    Free,
    Waiting(BoxFuture<'static, Option<FinishPermit>>),
    /// Until the frame of this number has been decoded.
    Finishing(
        u32,
        #[expect(dead_code, reason = "held for its Drop")] FinishPermit,
    ),
}

impl Share {
    pub(super) fn new(budget: Arc<MemoryBudget>, now: Instant) -> Self {
        Self {
            budget,
            charged: [0; 3],
            is_charged: false,
            growth: Growth::Free,
            excused: now,
            overdue: None,
        }
    }

    /// Whether the connection may have `more` bytes beside the `own` that it holds in requests and
    /// output. Its input is left out, since that is where a new request's bytes come from.
    #[inline]
    pub(super) fn has_room(&self, own: impl FnOnce() -> usize, more: usize) -> bool {
        let budget = &self.budget;
        budget.requests.get() <= budget.eighth || {
            let frames = || budget.frames.get().saturating_sub(self.charged[1]);
            let own = own();
            // A connection stops at four times what is left, so that no single one takes it all.
            budget.has_room(more + own / 4, 7, frames)
                || (own + more <= SMALL && budget.has_room(more, 8, frames))
        }
    }

    /// Sets what the connection holds: the transport's buffers, and this much in requests.
    #[inline]
    pub(super) fn charge(&mut self, transport: &Transport, requests: usize) {
        let requests = (requests + transport.output_memory()) / GRANULE * GRANULE;
        let input = transport.input_memory() / GRANULE * GRANULE;
        if requests | input == 0 && !self.is_charged {
            return;
        }
        let held = match self.growth {
            Growth::Finishing(..) => [requests, 0, input],
            _ => [requests, input, 0],
        };
        if held != self.charged {
            self.set(held);
        }
    }

    /// Leaves these bytes of requests charged, for [`MemoryBudget::release`], and nothing else.
    pub(super) fn leave(&mut self, requests: usize) {
        self.set([requests, 0, 0]);
    }

    /// Whether [`Self::pace`] has anything to do.
    #[inline]
    pub(super) fn needs_pacing(&self, transport: &Transport) -> bool {
        transport.partial_frame().is_some() || !matches!(self.growth, Growth::Free)
    }

    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.growth, Growth::Waiting(_))
    }

    /// Whether others wait for this connection to finish its partial frame.
    pub(super) fn is_finishing(&self, transport: &Transport) -> bool {
        matches!(self.growth, Growth::Finishing(it, _) if Some(it) == transport.partial_frame())
    }

    /// Finds memory for the next read, if one is `wanted`, and returns whether it may happen.
    ///
    /// What has been decoded must be charged by now, or the next frame to finish would take its room.
    /// For the same reason a frame that `is_decoding` off the core has not finished.
    pub(super) fn pace(
        &mut self,
        transport: &mut Transport,
        wanted: bool,
        is_decoding: bool,
        cx: &mut Context<'_>,
    ) -> bool {
        let frame = transport.partial_frame();
        if matches!(self.growth, Growth::Finishing(it, _) if Some(it) == frame || is_decoding) {
            return wanted;
        }
        let before = mem::replace(&mut self.growth, Growth::Free);
        let Some(number) = frame.filter(|_| wanted) else {
            return wanted;
        };
        let mut waiting = match before {
            Growth::Waiting(waiting) => waiting,
            _ => match self.shortfall(transport) {
                Some(more) => Box::pin(self.budget.clone().room_for_frame(more)),
                None => return true,
            },
        };
        let Poll::Ready(permit) = waiting.as_mut().poll(cx) else {
            self.growth = Growth::Waiting(waiting);
            return false;
        };
        self.growth = permit.map_or(Growth::Free, |permit| Growth::Finishing(number, permit));
        transport.grow_input();
        true
    }

    /// When to ask [`Self::must_yield`].
    #[inline]
    pub(super) fn deadline(&self, transport: &Transport) -> Option<Instant> {
        let overdue = self.is_charged.then(|| transport.overdue_at())??;
        Some(overdue.max(self.excused + RECHECK))
    }

    /// Whether the peer has sat on memory for too long, and others need it.
    pub(super) fn must_yield(&mut self, transport: &Transport) -> bool {
        let now = transport.now();
        if self.deadline(transport).is_none_or(|at| now < at) {
            return false;
        }
        self.excused = now;
        // It takes two looks. After a handler has held up the core, timers fire before the news of
        // what the peer did meanwhile.
        let overdue = transport.overdue_at();
        mem::replace(&mut self.overdue, overdue) == overdue && self.budget.is_short()
    }

    /// The memory that the partial frame has to wait for. If there is none, it has what it needs.
    fn shortfall(&self, transport: &mut Transport) -> Option<usize> {
        let budget = &self.budget;
        transport.set_read_ahead(true);
        let more = transport.input_growth()?;
        if !(budget.waiters.is_empty() && budget.lets_frames_grow(more)) {
            transport.set_read_ahead(false);
            // A small frame never waits, or tricklers would hold up everybody's ordinary traffic.
            let len = transport.frame_len();
            if len > SMALL && !budget.is_modest(len) {
                return transport.input_growth();
            }
        }
        transport.grow_input();
        None
    }

    fn set(&mut self, held: [usize; 3]) {
        self.is_charged = held != [0; 3];
        let (budget, before) = (&self.budget, mem::replace(&mut self.charged, held));
        budget.change(&budget.requests, before[0], held[0]);
        budget.change(&budget.frames, before[1], held[1]);
        budget.change(&budget.finishing, before[2], held[2]);
        // Reuse is quicker than fresh pages, so the allocator is left alone while memory is plentiful.
        if budget.held() > 4 * budget.eighth {
            static ONCE: Once = Once::new();
            ONCE.call_once(stop_allocator_retention);
        }
    }
}

/// The right to finish one frame although there is no room for it.
struct FinishPermit(Arc<MemoryBudget>);

impl Drop for FinishPermit {
    fn drop(&mut self) {
        self.0.is_finishing.store(false, SeqCst);
        self.0.waiters.notify();
    }
}

/// A sum of bytes that several threads change. One may subtract before another has added.
#[derive(Default)]
struct Total(AtomicIsize);

impl Total {
    #[inline]
    fn get(&self) -> usize {
        self.0.load(SeqCst).max(0) as usize
    }
}

/// Roughly what a task or a job costs beside its request's own bytes.
const TASK_SIZE: usize = 256;
/// Memory is charged in these steps, so that small traffic never touches the shared totals.
pub(super) const GRANULE: usize = 4096;
/// The most that a frame, or all that a connection holds, can be and still count as small.
pub(super) const SMALL: usize = 32 << 10;
/// How often a connection that sits on memory looks whether others have come to need it.
const RECHECK: Duration = Duration::from_millis(250);
