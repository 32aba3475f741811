//! Promise 2: a drain, with work under way and peers that have not heard of it.

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{OptionFuture, join, join_all, join4, try_join};
use ringwire::Stage;
use ringwire::rocketmq::code::GO_AWAY;
use tokio::time::sleep;

use crate::clients::{Handle, flood, make_request};
use crate::dice::{one_in, pick, up_to};
use crate::ledger::{self, Conditions, Outcome, Step, saw};
use crate::raw::{Raw, Received};
use crate::spec::{Code, Spec};
use crate::system::{GRACE, System};

pub async fn run(system: &System) -> Result<()> {
    ledger::set_conditions(Conditions::Draining);
    let endless = pick([0, 0, 1, 3]);
    leave_work_behind(system, endless).await?;
    let has_sender = saw("a peer sent on through a drain", one_in(2));

    let traffic = async {
        let requests = (0..fastrand::usize(..10)).map(async |_| {
            sleep(up_to(50)).await;
            make_request(Handle::Client(system.any_client())).await;
        });
        let flood = one_in(2).then(|| flood(Handle::Client(system.any_client())));
        join(join_all(requests), OptionFuture::from(flood)).await;
    };
    // The raw peers get to connect first.
    let lead = Duration::from_millis(1) + up_to(50);
    let halfway = ledger::now().time + lead + GRACE / 2;
    let drain = async {
        sleep(lead).await;
        let start = ledger::now();
        system.server.drain().await;
        (start, ledger::now())
    };
    let sent = OptionFuture::from(has_sender.then(|| keep_sending(system, halfway)));
    let ((start, end), (), told, sent) = join4(drain, traffic, hear_notice(system), sent).await;
    told.and(sent.unwrap_or(Ok(())))?;

    let requests = ledger::requests();
    let began = requests.iter().filter(|entry| entry.did(Step::Began));
    let ends: Vec<_> = began.map(|entry| entry.when(Step::Ended)).collect();
    let running = ends
        .iter()
        .filter(|it| it.is_none_or(|at| at > end))
        .count();
    let (took, cut_off) = (end.time - start.time, system.server.cut_off());
    ensure!(
        running == endless,
        "it ended with {running} handlers running, {endless} of them endless"
    );

    if saw("a drain ended at grace", endless > 0) {
        ensure!(
            GRACE <= took && took < GRACE + SLACK,
            "it gave up after {took:?}"
        );
        let left = cut_off.map(|left| (left.requests, left.connections));
        ensure!(
            left == Some((endless, 0)),
            "it reports {cut_off:?}, not {endless} requests"
        );
    } else {
        let last_end = ends.into_iter().flatten().fold(start, Ord::max);
        ensure!(
            cut_off.is_none(),
            "it reports {cut_off:?}, with no work left"
        );
        ensure!(
            end.time < last_end.time + SLACK,
            "it ended at {end:?}, and the work at {last_end:?}"
        );
        saw("a drain waited for work alone", !has_sender && took > SLACK);
    }
    Ok(())
}

/// Sends one-way requests and leaves. Of these, `endless` outlast the grace period.
async fn leave_work_behind(system: &System, endless: usize) -> Result<()> {
    let raw = Raw::connect(system).await?;
    for _ in 0..fastrand::usize(..30) {
        raw.send(Spec::any(true)).await?;
    }
    let spec = Spec::oneway(Code::Async);
    raw.send(spec.delay(up_to(10_000))).await?;
    for _ in 0..endless {
        raw.send(spec.delay(GRACE + SLACK)).await?;
    }
    Ok(())
}

/// RocketMQ's notice is the reply to a call.
async fn hear_notice(system: &System) -> Result<()> {
    let raw = Raw::connect(system).await?;
    system.server.reached(Stage::Draining).await;
    // The connections learn of it within the same instant.
    sleep(Duration::from_millis(1)).await;
    let number = raw.send(Spec::call(Code::Async)).await?;
    let received = raw.receive_to_end().await?;
    let notice = Received::Reply(number, Outcome::Answered(GO_AWAY));
    ensure!(received == [notice], "a call in a drain got {received:?}");
    Ok(())
}

/// Never falls quiet, and takes a moment to leave at the end of the stream. The audit sees to it that all
/// it has written is handled.
async fn keep_sending(system: &System, halfway: Duration) -> Result<()> {
    let (raw, delay) = (Raw::connect(system).await?, up_to(22_000));
    let call = raw.send(Spec::call(Code::Parked).delay(delay)).await?;
    let told = OnceCell::new();
    let listen = async {
        raw.receive_to_end().await?;
        anyhow::Ok(*told.get_or_init(|| ledger::now().time))
    };
    let send = async {
        while told.get().is_none() {
            sleep(up_to(700)).await;
            raw.send(Spec::any(true)).await?;
        }
        Ok(())
    };
    let (told, ()) = try_join(listen, send).await?;
    ensure!(
        raw.unanswered().is_empty(),
        "the stream ended with a reply owed"
    );
    // The call may also have come too late, and been sent away.
    let parked = ledger::entry(call).when(Step::Began);
    let due = parked.map_or(halfway, |parked| halfway.max(parked.time + delay));
    saw(
        "a reply held back a drain's end of stream",
        due > halfway + SLACK,
    );
    ensure!(
        due <= told && told < due + SLACK,
        "a sender was told at {told:?}, not {due:?}"
    );
    Ok(())
}

/// A connection must be quiet for a second, and then waits another for its peer to close.
const SLACK: Duration = Duration::from_secs(3);
