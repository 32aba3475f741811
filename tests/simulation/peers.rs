//! Peers that do what ringwire's client would not. Each fails if it is not treated as promised, which
//! only a lossy network excuses.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;

use tokio::time::{Instant, sleep, timeout};

use crate::dice::{one_in, pick, up_to};
use crate::ledger::{self, Change, Conditions, Outcome, saw};
use crate::raw::{Raw, Received};
use crate::spec::{Code, Mishap, Spec};
use crate::system::{MAX_CALLS, MEMORY_BUDGET, System};

/// Plays one of the peers that keep to the protocol, or none.
pub async fn play_polite(system: &System) {
    let peers = [
        ("a peer closed its side", half_close(system).boxed_local()),
        (
            "a handler closed its channel",
            hear_farewell(system).boxed_local(),
        ),
        (
            "a reply took longer than idle_timeout",
            outwait_idle_timeout(system).boxed_local(),
        ),
        (
            "a Drop panicked on a core",
            provoke_panic_in_drop(system).boxed_local(),
        ),
    ];
    play_one_of(peers).await;
}

/// Plays one of the peers that would take more than the server's memory budget, or none.
pub async fn play_greedy(system: &System) {
    let peers = [
        ("a peer flooded the server", flood(system).boxed_local()),
        ("a peer never read", never_read(system).boxed_local()),
        (
            "peers left parked requests behind",
            park_and_leave(system).boxed_local(),
        ),
        (
            "a peer left a huge frame unfinished",
            never_finish_frame(system).boxed_local(),
        ),
    ];
    play_one_of(peers).await;
}

async fn play_one_of<const N: usize>(peers: [(&str, impl Future<Output = Result<()>>); N]) {
    let chosen = fastrand::usize(..N + 2);
    sleep(up_to(50)).await;
    for (index, (situation, peer)) in peers.into_iter().enumerate() {
        let result = if index == chosen {
            Some(peer.await)
        } else {
            None
        };
        saw(situation, matches!(result, Some(Ok(()))));
        if let Some(Err(error)) = result {
            assert!(
                ledger::conditions() == Conditions::Lossy,
                "{situation}: {error}"
            );
        }
    }
}

async fn half_close(system: &System) -> Result<()> {
    let raw = Raw::connect(system).await?;
    let slow = raw.send(Spec::call(Code::Parked).delay(3 * SECOND)).await?;
    let mut too_slow = Vec::new();
    if one_in(3) {
        too_slow.push(raw.send(Spec::call(Code::Async).delay(8 * SECOND)).await?);
    }
    for _ in 0..fastrand::usize(..20) {
        raw.send(Spec::any(one_in(4))).await?;
    }
    raw.stream.shutdown().await?;
    let shut_down = ledger::now().time;

    raw.receive_to_end().await?;
    let unanswered = raw.unanswered();
    ensure!(
        unanswered == too_slow,
        "promise 4: no replies to {unanswered:?}"
    );
    let end = ledger::entry(slow)
        .end
        .context("the first call was refused")?;
    let changes = &ledger::connections()[&end];
    let closed = changes.iter().find(|it| matches!(it.1, Change::Closed(_)));
    ensure!(
        closed.is_some_and(|(moment, _)| moment.time < shut_down + 2 * SECOND),
        "promise 4: Closed waited for the replies: {changes:?}"
    );
    Ok(())
}

async fn hear_farewell(system: &System) -> Result<()> {
    use Received::{Reply, Request};

    let raw = Raw::connect(system).await?;
    (raw.send(Spec::call(Code::Farewell).delay(up_to(pick([0, 20]))))).await?;
    let received = raw.receive_to_end().await?;
    ensure!(
        matches!(received[..], [Request(first), Reply(_, Outcome::Echoed), Request(last)] if first < last),
        "promises 3 and 4: send, reply, send and close arrived as {received:?}"
    );
    Ok(())
}

async fn outwait_idle_timeout(system: &System) -> Result<()> {
    let (raw, idle_timeout) = (
        Raw::connect(system).await?,
        system.settings.connection.idle_timeout,
    );
    // The clients' connections do idle out. This ends midway between two such times.
    let spec = Spec::call(pick([Code::Async, Code::Parked])).delay(idle_timeout * 5 / 4);
    let number = raw.send(spec).await?;
    // Even if the connection is lost, the calm must not begin while the handler runs.
    sleep(spec.delay).await;
    ensure!(
        raw.receive().await? == Some(Received::Reply(number, Outcome::Echoed)),
        "promise 4: closed as idle with a request unanswered"
    );
    Ok(())
}

/// Promise 7 allows this connection to be lost. The checks on all others show that no more is.
async fn provoke_panic_in_drop(system: &System) -> Result<()> {
    let raw = Raw::connect(system).await?;
    let mishap = pick(Mishap::COST_A_CONNECTION);
    // A large body is dropped by the driver, and a small one as soon as it is copied.
    let spec = Spec::any(one_in(4)).size(pick([10, 10_000]));
    let talk = async {
        // The calm shows whether the requests around it are still accounted for.
        for spec in [
            Spec::any(false),
            spec.mishap(mishap),
            Spec::any(false),
            Spec::any(false),
        ] {
            raw.send(spec).await?;
        }
        while !raw.unanswered().is_empty() && raw.receive().await?.is_some() {}
        anyhow::Ok(())
    };
    let ended = timeout(5 * SECOND, talk).await;
    ensure!(ended.is_ok(), "promise 7: neither replies nor a close");
    Ok(())
}

async fn flood(system: &System) -> Result<()> {
    let (raw, code) = (
        Raw::connect(system).await?,
        pick([Code::Async, Code::Store]),
    );
    let spec = Spec::oneway(code).size(PIECE).delay(SECOND / 10);
    let start = Instant::now();
    for _ in 0..PIECES {
        raw.send(spec).await?;
        assert_within_budget(system);
    }
    saw("a flood was slowed", start.elapsed() > SECOND);
    Ok(())
}

async fn never_read(system: &System) -> Result<()> {
    let raw = Raw::connect(system).await?;
    let write = async {
        for _ in 0..PIECES {
            raw.send(Spec::call(Code::Async).size(PIECE)).await?;
        }
        anyhow::Ok(())
    };
    // It gets to the end if most of its calls are refused, since those replies are short.
    saw(
        "a peer that never read was paused",
        timeout(2 * SECOND, write).await.is_err(),
    );
    assert_within_budget(system);
    Ok(())
}

async fn park_and_leave(system: &System) -> Result<()> {
    for _ in 0..6 {
        let raw = Raw::connect(system).await?;
        let poll = Spec::call(Code::Parked).size(MEMORY_BUDGET / 5);
        raw.send(poll.delay(FOR_EVER)).await?;
        for _ in 0..=MAX_CALLS {
            raw.send(Spec::oneway(Code::Parked).delay(FOR_EVER)).await?;
        }
        raw.send(Spec::call(Code::Async)).await?;
        let reply = timeout(5 * SECOND, raw.receive()).await;
        reply.context("parked responders have paused their connection")??;
    }
    assert_within_budget(system);
    Ok(())
}

async fn never_finish_frame(system: &System) -> Result<()> {
    let raw = Raw::connect(system).await?;
    let mut frame = vec![0; 2 * MEMORY_BUDGET];
    frame[..4].copy_from_slice(&(3 * MEMORY_BUDGET as u32).to_be_bytes());
    _ = timeout(5 * SECOND, raw.stream.write_all(&frame)).await;
    let other = Raw::connect(system).await?;
    other.send(Spec::call(Code::Async)).await?;
    let reply = timeout(SECOND, other.receive()).await;
    reply.context("promise 6: a partial frame holds up others")??;
    Ok(())
}

fn assert_within_budget(system: &System) {
    let held = system.server.metrics().memory_bytes;
    assert!(held <= MEMORY_BUDGET, "promise 6: {held} bytes are held");
}

const SECOND: Duration = Duration::from_secs(1);
const FOR_EVER: Duration = Duration::from_secs(3600);
/// Together these are half as much again as the budget.
const PIECE: usize = MEMORY_BUDGET / 32;
const PIECES: usize = 48;
