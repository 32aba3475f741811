//! A server under churn, slow readers and dying peers, with every body checked, and a server whose
//! peers want more memory than its budget.
//!
//! `cargo test` runs it small and short. `ci/soak.sh` sets `RINGWIRE_SOAK` to a duration, which
//! runs it at full size and also demands that the server's use of resources levels off, and that its
//! memory stays within the documented bound.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "only certificates and a TLS peer are needed")]
#[path = "../server/pki.rs"]
mod pki;

mod child;
mod clients;
mod job;
mod load;
mod pressure;
mod server;
mod sockets;
mod victims;
mod watch;

use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use ringwire::Backend;

use load::{Load, Plan};
use pki::Authority;
use server::ServerProcess;

#[test]
fn on_uring() -> Result<()> {
    soak(Backend::Uring)
}

#[test]
fn on_tokio_uring() -> Result<()> {
    soak(Backend::TokioUring)
}

#[test]
fn on_epoll() -> Result<()> {
    soak(Backend::Epoll)
}

#[test]
fn pressure_on_uring() -> Result<()> {
    press(Backend::Uring)
}

#[test]
fn pressure_on_tokio_uring() -> Result<()> {
    press(Backend::TokioUring)
}

#[test]
fn pressure_on_epoll() -> Result<()> {
    press(Backend::Epoll)
}

fn press(backend: Backend) -> Result<()> {
    if child::role().is_some() {
        return pressure::server::run(backend);
    }
    if let Err(error) = load::runtime(backend, 1) {
        support::skip(error);
        return Ok(());
    }
    match env::var("RINGWIRE_SOAK") {
        Ok(duration) => pressure::full(backend, humantime::parse_duration(&duration)? / 3),
        Err(_) => pressure::brief(backend),
    }
}

fn soak(backend: Backend) -> Result<()> {
    match child::role().as_deref() {
        Some(server::ROLE) => return server::run(backend),
        Some(victims::ROLE) => return victims::run(backend),
        _ => {}
    }
    let (plan, full) = match env::var("RINGWIRE_SOAK") {
        Ok(duration) => (Plan::full(humantime::parse_duration(&duration)?), true),
        Err(_) => (Plan::brief(Duration::from_secs(2)), false),
    };
    let runtime = match load::runtime(backend, 1) {
        Ok(runtime) => runtime,
        Err(error) => {
            support::skip(error);
            return Ok(());
        }
    };

    let authority = Authority::new("soak");
    let mut server = ServerProcess::start(&authority)?;
    let baseline = server.sample()?;
    let load = Load::new(plan, server.address(), authority.pem());
    let test = child::test_name();
    let mut samples = Vec::new();
    thread::scope(|scope| {
        let (load, authority) = (&load, &authority);
        scope.spawn(|| load.take_part(|| clients::run(load, &runtime)));
        scope.spawn(|| load.take_part(|| victims::kill_in_turn(load, &test)));
        for _ in 0..plan.socket_threads {
            scope.spawn(|| load.take_part(|| sockets::run(load, authority)));
        }
        load.take_part(|| watch::during(backend, load, &mut server, &mut samples));
    });
    load.verdict()?;

    println!("{backend}: {}", load.summary());
    watch::until_settled(backend, &mut server, &baseline, full)?;
    runtime.shutdown();
    if full {
        watch::judge(backend, &plan, &samples)?;
    }
    server.stop()
}
