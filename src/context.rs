//! What a core's thread keeps for the code that runs on it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::panic;
use crate::timers::Timers;
use crate::units::{Instant, real_now};

/// What a thread is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Thread {
    Other,
    Core,
    /// All the cores of a simulation, and its test.
    Simulation,
}

/// The kinds of users' code for which the engine behaves differently.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Code {
    Other,
    /// The handler or a hook of a one-way request. Nobody can be told if it fails, so it waits for a
    /// full pool.
    Oneway,
    /// A hook that holds up the connection's output, or that one of those may wait for. Its own calls cannot wait their turn.
    OutputHook,
    Callback,
}

/// Marks this thread for the duration of `run`.
pub(crate) fn run_as<T>(thread: Thread, run: impl FnOnce() -> T) -> T {
    CONTEXT.with(|context| with_value(&context.thread, thread, run))
}

pub(crate) fn thread() -> Thread {
    let thread = CONTEXT.try_with(|context| context.thread.get());
    thread.unwrap_or(Thread::Other)
}

/// Whether this thread runs a core, which must never block.
pub(crate) fn on_core() -> bool {
    thread() != Thread::Other
}

/// The index of the core that runs the calling code, or `None` on any other thread.
pub fn current_core() -> Option<usize> {
    with_core(|core| core.index)
}

/// Waits on the calling core's own timer, which costs less than tokio's and is finer.
///
/// The time counts from the core's next look at its timers after this call, so a wait is never cut short.
/// It is rounded up by at most an eighth or 16 µs, whichever is more, and never by more than a millisecond.
///
/// It is for async handlers and the tasks of a core. It is not `Send`, so a hook takes tokio's timer.
///
/// # Panics
///
/// If the calling code does not run on a core.
#[inline]
#[track_caller]
pub fn sleep(wait: Duration) -> impl Future<Output = ()> + Unpin {
    timers().sleep(wait)
}

#[inline]
#[track_caller]
pub(crate) fn timers() -> Timers {
    with_core(|core| core.timers.clone()).expect("`ringwire::sleep` works only on a core")
}

/// What tells the calling core from those of other runtimes.
#[inline]
pub(crate) fn core_id() -> Option<u64> {
    with_core(|core| core.id)
}

pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// One core's identity, and its users' values and timers. A simulation's thread has several, one at a time.
pub(crate) struct CoreLocal {
    id: u64,
    index: usize,
    values: RefCell<FxHashMap<u64, Rc<dyn Any>>>,
    timers: Timers,
}

impl CoreLocal {
    pub(crate) fn new(id: u64, index: usize) -> Rc<Self> {
        Rc::new(Self {
            id,
            index,
            values: RefCell::default(),
            timers: Timers::new(),
        })
    }

    /// Makes this the calling thread's core, until the result is dropped.
    pub(crate) fn enter(self: Rc<Self>) -> impl Sized {
        struct Leave(Option<Rc<CoreLocal>>);

        impl Drop for Leave {
            fn drop(&mut self) {
                CONTEXT.with(|context| context.core.replace(self.0.take()));
            }
        }

        Leave(CONTEXT.with(|context| context.core.replace(Some(self))))
    }
}

impl Drop for CoreLocal {
    fn drop(&mut self) {
        self.values.take().into_values().for_each(panic::discard);
    }
}

/// The calling core's value under `key`. `make` may use the core's other values.
#[inline]
pub(crate) fn core_value<T: Any>(key: u64, make: impl FnOnce() -> T) -> Rc<T> {
    let known = with_core(|core| core.values.borrow().get(&key).cloned()).flatten();
    let value = known.unwrap_or_else(|| {
        let value: Rc<dyn Any> = Rc::new(make());
        with_core(|core| core.values.borrow_mut().insert(key, value.clone()));
        value
    });
    value.downcast().expect("a key has one type")
}

/// The newest first, since it may use an older one as it is dropped.
pub(crate) fn drop_core_values() {
    let keys = with_core(|core| BTreeSet::from_iter(core.values.borrow().keys().copied()));
    keys.into_iter().flatten().rev().for_each(drop_core_value);
}

pub(crate) fn drop_core_value(key: u64) {
    panic::discard(with_core(|core| core.values.borrow_mut().remove(&key)));
}

#[inline]
fn with_core<T>(look: impl FnOnce(&CoreLocal) -> T) -> Option<T> {
    let look = |context: &Context| context.core.borrow().as_deref().map(look);
    CONTEXT.try_with(look).ok()?
}

/// Marks the code that this thread runs, until the result is dropped.
#[inline]
pub(crate) fn mark(code: Code) -> impl Sized {
    struct Unmark(Code);

    impl Drop for Unmark {
        fn drop(&mut self) {
            CONTEXT.with(|context| context.code.set(self.0));
        }
    }

    (code != Code::Other).then(|| Unmark(CONTEXT.with(|context| context.code.replace(code))))
}

pub(crate) fn code() -> Code {
    let code = CONTEXT.try_with(|context| context.code.get());
    code.unwrap_or(Code::Other)
}

#[inline]
pub(crate) fn in_output_hook() -> bool {
    code() == Code::OutputHook
}

/// Runs one turn of a core's loop, and then the wake-ups that were put off until its end.
#[inline]
pub(crate) fn turn<T>(turn: impl FnOnce() -> T) -> T {
    CONTEXT.with(|context| {
        let output = with_value(&context.turn, Some(None), turn);
        while let Some(waker) = { context.after_turn.borrow_mut().pop() } {
            waker.wake();
        }
        output
    })
}

/// Within a turn, has `waker` woken once at its end. Returns the time, which is read once a turn.
pub(crate) fn wake_after_turn(waker: &Waker) -> Option<Instant> {
    let put_off = |context: &Context| {
        let time = context.turn.get()?.unwrap_or_else(real_now);
        context.turn.set(Some(Some(time)));
        let mut wakers = context.after_turn.borrow_mut();
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        Some(time)
    };
    CONTEXT.try_with(put_off).ok()?
}

/// Says whether handlers that were woken together have yet to finish, and should go before the loop.
pub(crate) fn set_handlers_due(are_due: bool) {
    CONTEXT.with(|context| context.handlers_due.set(are_due));
}

#[inline]
pub(crate) fn take_handlers_due() -> bool {
    CONTEXT.with(|context| context.handlers_due.take())
}

/// Sets the task that [`wake_sleeper`] wakes.
pub(crate) fn set_sleeper(waker: &Waker) {
    CONTEXT.with(|context| context.sleeper.borrow_mut().clone_from(waker));
}

pub(crate) fn wake_sleeper() {
    CONTEXT.with(|context| context.sleeper.borrow().wake_by_ref());
}

/// Has the core call `release` once, when it next gives back the memory that it has not needed.
pub(crate) fn at_next_trim(release: impl FnOnce() + 'static) {
    CONTEXT.with(|context| context.at_next_trim.borrow_mut().push(Box::new(release)));
}

pub(crate) fn awaits_trim() -> bool {
    CONTEXT.with(|context| !context.at_next_trim.borrow().is_empty())
}

pub(crate) fn trim() {
    for release in CONTEXT.with(|context| context.at_next_trim.take()) {
        release();
    }
}

/// This thread's value under `key`, which lives for as long as anything holds it.
pub(crate) fn shared<T: Any>(key: [usize; 2], make: impl FnOnce() -> T) -> Rc<T> {
    CONTEXT.with(|context| {
        let values = &context.shared;
        values.borrow_mut().retain(|(_, it)| it.strong_count() > 0);
        let known = (values.borrow().iter())
            .filter(|(other, _)| *other == key)
            .find_map(|(_, value)| value.upgrade()?.downcast().ok());
        known.unwrap_or_else(|| {
            let value = Rc::new(make());
            values.borrow_mut().push((key, Rc::downgrade(&value) as _));
            value
        })
    })
}

struct Context {
    thread: Cell<Thread>,
    core: RefCell<Option<Rc<CoreLocal>>>,
    code: Cell<Code>,
    /// Set during a turn, to the time once somebody has asked for it.
    turn: Cell<Option<Option<Instant>>>,
    after_turn: RefCell<Vec<Waker>>,
    handlers_due: Cell<bool>,
    sleeper: RefCell<Waker>,
    at_next_trim: RefCell<Vec<Box<dyn FnOnce()>>>,
    shared: RefCell<Vec<Shared>>,
}

type Shared = ([usize; 2], Weak<dyn Any>);

thread_local! {
    static CONTEXT: Context = Context {
        thread: Cell::new(Thread::Other),
        core: RefCell::new(None),
        code: Cell::new(Code::Other),
        turn: Cell::new(None),
        after_turn: RefCell::default(),
        handlers_due: Cell::new(false),
        sleeper: RefCell::new(Waker::noop().clone()),
        at_next_trim: RefCell::default(),
        shared: RefCell::default(),
    };
}

/// Puts the old value back afterwards, also if `run` panics.
#[inline]
fn with_value<V: Copy, T>(cell: &Cell<V>, value: V, run: impl FnOnce() -> T) -> T {
    struct Restore<'a, V: Copy>(&'a Cell<V>, V);

    impl<V: Copy> Drop for Restore<'_, V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(cell, cell.replace(value));
    run()
}
