//! Peers that use the library's client.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use ringwire::rocketmq::Client;
use ringwire::tls::ClientTls;
use ringwire::{CallErrorKind, Runtime};

use crate::job::Job;
use crate::load::{Deed, Load, up_to};
use crate::support::PATIENCE;

pub fn run(load: &Load, runtime: &Runtime) -> Result<()> {
    let seat = async |_| {
        load.rest(load.plan.pause).await;
        while !load.is_over() {
            live(load, runtime).await?;
        }
        Ok(())
    };
    let seats: FuturesUnordered<_> = (0..load.plan.clients).map(seat).collect();
    let mut executor = tokio::runtime::Builder::new_current_thread();
    executor
        .enable_time()
        .build()?
        .block_on(seats.try_collect())
}

/// One client with one connection, which must last until the client is closed or dropped.
async fn live(load: &Load, runtime: &Runtime) -> Result<()> {
    let client = Client::builder().runtime(runtime).endpoints([load.server]);
    let client = client.configure(|settings| {
        (settings.calls.timeout, settings.connect_timeout) = (PATIENCE, PATIENCE);
        (settings.reconnect, settings.retries) = (false, 0);
        settings.tls = load.draw_tls().then(|| {
            let mut tls = ClientTls::default();
            tls.ca = Some(load.authority.clone());
            tls
        });
    });
    let client = client.build()?;
    call(load, &client).await?;
    let channel = client.channels().pop().context("a connection was lost")?;

    let end = Instant::now() + up_to(load.plan.life);
    while load.rest(load.plan.pause).await && Instant::now() < end {
        let burst = (0..fastrand::u8(1..=4)).map(|_| call(load, &client));
        if fastrand::u8(..20) == 0 {
            tokio::try_join!(call_impatiently(load, &client), try_join_all(burst))?;
        } else {
            try_join_all(burst).await?;
        }
    }
    ensure!(
        channel.is_connected(),
        "a connection was lost: {}",
        channel.closed().await
    );
    if fastrand::bool() {
        within_patience(client.close()).await?;
    }
    load.count(Deed::Close);
    Ok(())
}

async fn call(load: &Load, client: &Client) -> Result<()> {
    let job = Job::random();
    let outcome = within_patience(client.call(job.request())).await?;
    job.check(&outcome.with_context(|| format!("{job:?} got no reply"))?)?;
    load.count(Deed::ClientCall);
    Ok(())
}

/// A call that may time out at any stage. Its late reply must reach none of its neighbours.
async fn call_impatiently(load: &Load, client: &Client) -> Result<()> {
    let job = Job::random();
    let timeout = Duration::from_millis(fastrand::u64(1..10));
    match within_patience(client.call(job.request()).timeout(timeout)).await? {
        Ok(reply) => job.check(&reply)?,
        Err(error) if error.kind() == CallErrorKind::TimedOut => {}
        Err(error) => bail!("{job:?} neither got a reply nor timed out: {error}"),
    }
    load.count(Deed::ImpatientCall);
    Ok(())
}

/// The library's own deadlines are under test, so they are not relied on.
async fn within_patience<T>(work: impl IntoFuture<Output = T>) -> Result<T> {
    let outcome = tokio::time::timeout(2 * PATIENCE, work).await;
    outcome.context("a call or a close has no outcome")
}
