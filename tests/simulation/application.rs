//! The users' code at both ends: handlers, hooks and the listener. It notes what it is asked to do, and
//! misbehaves where a request's [`Spec`] says so.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ringwire::rocketmq::{Command, Request, Responder, RocketMq, Router, code};
use ringwire::testing::World;
use ringwire::{Body, Busy, Channel, Event, Handled, HandlerError, Hook, PoolSettings, Route};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::dice::{one_in, up_to};
use crate::ledger::{self, Change, End, Outcome, Step, note, number_of, saw};
use crate::spec::{Code, Mishap, Spec};

pub fn router(world: &World, has_hooks: bool) -> Router {
    let crowded = world.pool("crowded", PoolSettings::limited(1)).unwrap();
    let mut store = PoolSettings::fixed(3);
    // The least of which an eighth is kept for calls.
    store.queue = 8;
    let store = world.pool("store", store).unwrap();

    let blocking = |pool| {
        let route = Route::blocking(|request| end(begin(&request))).on(pool);
        route.in_order_by(|request| End::of(request.channel()))
    };
    let pool = crowded.clone();
    let offload = async move |request: Request| {
        let number = begin(&request);
        let ran = pool.run(|| ()).await;
        let is_full = saw("a handler met a full pool", ran.is_err());
        assert!(
            !(is_full && request.is_oneway()),
            "promise 5: a one-way handler did not wait"
        );
        let reply = end(number);
        ran?;
        reply
    };
    let pool = crowded.clone();
    let resume = async move |request: Request, responder: Responder| {
        responder.resume_on(&pool, move || end(begin(&request)));
    };

    let mut public = Router::new();
    if has_hooks {
        public = public.hook(Arc::new(Observer));
    }
    for (code, route) in [
        (Code::Async, Route::new(wait_and_echo)),
        (Code::Parked, Route::deferred(park)),
        (Code::Forgotten, Route::deferred(forget)),
        (Code::Crowded, blocking(&crowded)),
        (Code::Offloaded, Route::new(offload)),
        (Code::Resumed, Route::deferred(resume)),
        (Code::Store, blocking(&store)),
        (Code::Rejected, Route::new(wait_and_echo)),
        (Code::Farewell, Route::deferred(say_farewell)),
    ] {
        public.insert(code as i32, route.reject_if(admit));
    }
    let guarded = Route::new(wait_and_echo).reject_if(admit);
    (public.clone().hook(Arc::new(Guard))).insert(Code::Guarded as i32, guarded);
    public
}

pub fn listener(channel: &Channel, event: Event) {
    let end = End::of(channel);
    match event {
        Event::Connected => {
            channel.set_attribute(Attribute(channel.clone()));
            ledger::note_change(end, Change::Connected);
        }
        Event::Closed(reason) => ledger::note_change(end, Change::Closed(reason.to_string())),
        _ => {}
    }
    sometimes_panic("a listener panicked");
}

/// For code whose panic must cost nothing at all.
pub fn sometimes_panic(situation: &str) {
    if saw(situation, one_in(8)) {
        panic_quietly();
    }
}

/// Skips the panic hook, which prints and fails the run.
fn panic_quietly() -> ! {
    resume_unwind(Box::new("as planned"))
}

/// As a `reject_if`, it sees requests in order of arrival, with or without hooks.
fn admit(request: &Request) -> bool {
    let number = number_of(request);
    note(number, Step::Admitted);
    ledger::set_end(number, End::of(request.channel()));
    ledger::spec(number).code == Code::Rejected
}

async fn wait_and_echo(request: Request) -> Result<Command, HandlerError> {
    let number = begin(&request);
    wait(ledger::spec(number).delay).await;
    end(number)
}

async fn park(request: Request, responder: Responder) {
    let number = begin(&request);
    let outcome = end(number);
    spawn_local(async move {
        wait(ledger::spec(number).delay).await;
        match outcome {
            Ok(reply) => responder.reply(reply),
            Err(error) => responder.fail(error),
        }
    });
}

async fn forget(request: Request, _responder: Responder) {
    _ = wait_and_echo(request).await;
}

async fn say_farewell(request: Request, responder: Responder) {
    let (number, channel) = (begin(&request), request.channel());
    wait(ledger::spec(number).delay).await;
    let send = || {
        let (number, notice) = ledger::open(Spec::oneway(Code::Async));
        let sent = channel.send(notice).forget();
        assert!(sent.is_ok() || !channel.is_connected());
        // Only the raw peer can tell what became of it.
        ledger::close(number, Outcome::Abandoned);
    };
    send();
    responder.reply(end(number).unwrap());
    send();
    channel.close();
}

fn begin(request: &Request) -> usize {
    let number = number_of(request);
    assert!(ledger::is_intact(request), "{number} arrived damaged");
    note(number, Step::Began);
    number
}

fn end(number: usize) -> Result<Command, HandlerError> {
    note(number, Step::Ended);
    panic_if(number, Mishap::HandlerPanics);
    if meets(number, Mishap::HandlerSaysBusy) {
        return Err(Busy.into());
    }
    let reply = Command::new(code::SUCCESS).with_ext("n", number);
    Ok(reply.with_body(body(number)))
}

/// Of a request and of its echo.
pub fn body(number: usize) -> Body {
    let mut body = Body::from(match meets(number, Mishap::BodyOwnerPanics) {
        true => Bytes::from_owner(PanicsInDrop(ledger::body(number))),
        false => ledger::body(number),
    });
    if meets(number, Mishap::BodyGuardPanics) {
        body.push_guard(PanicsInDrop(Bytes::new()));
    }
    body
}

/// Even a sleep of no length would take a handler off the path of those that answer at once.
async fn wait(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

fn meets(number: usize, mishap: Mishap) -> bool {
    let meets = ledger::spec(number).mishap == Some(mishap);
    if meets {
        note(number, Step::Met(mishap));
    }
    meets
}

fn panic_if(number: usize, mishap: Mishap) {
    if meets(number, mishap) {
        panic_quietly();
    }
}

/// A hook of every route and call.
struct Observer;

impl Hook<RocketMq> for Observer {
    async fn before_handle(&self, request: &mut Request) -> Result<(), Command> {
        let number = number_of(request);
        request.extensions_mut().insert(number);
        if meets(number, Mishap::ExtensionPanics) {
            request.extensions_mut().insert(PanicsInDrop(Bytes::new()));
        }
        run_hook(number, Step::BeforeHandle).await;
        panic_if(number, Mishap::BeforeHandlePanics);
        Ok(())
    }

    async fn before_reply(&self, handled: &Handled<RocketMq>, _: &mut Command) {
        let number = *handled.extensions.get().unwrap();
        run_hook(number, Step::BeforeReply).await;
        panic_if(number, Mishap::BeforeReplyPanics);
    }

    async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
        run_hook(number_of(request), Step::BeforeSend).await;
        panic_if(number_of(request), Mishap::BeforeSendPanics);
        Ok(())
    }

    async fn after_reply(&self, _: &Channel, request: &Command, _: &mut Command) {
        run_hook(number_of(request), Step::AfterReply).await;
    }
}

/// The hook of [`Code::Guarded`] alone.
struct Guard;

impl Hook<RocketMq> for Guard {
    async fn before_handle(&self, request: &mut Request) -> Result<(), Command> {
        if meets(number_of(request), Mishap::Forbidden) {
            return Err(Command::new(code::NO_PERMISSION));
        }
        run_hook(number_of(request), Step::PassedGuard).await;
        Ok(())
    }
}

/// Only some wait, so that later requests get the chance to overtake.
async fn run_hook(number: usize, step: Step) {
    note(number, step);
    if one_in(4) {
        sleep(up_to(10)).await;
        note(number, Step::HookWaited);
    }
}

/// It holds its own channel, so only the engine can end it.
struct Attribute(Channel);

impl Drop for Attribute {
    fn drop(&mut self) {
        ledger::note_change(End::of(&self.0), Change::AttributeDropped);
        sometimes_panic("an attribute panicked in its Drop");
    }
}

struct PanicsInDrop(Bytes);

impl AsRef<[u8]> for PanicsInDrop {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for PanicsInDrop {
    fn drop(&mut self) {
        // A panic during another would abort the process, which no library can prevent.
        if !std::thread::panicking() {
            panic_quietly();
        }
    }
}
