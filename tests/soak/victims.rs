//! Peers in processes of their own, which are killed in the middle of their calls.

use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringwire::Backend;
use ringwire::tls::Pem;

use crate::child::{Child, Link};
use crate::load::{Deed, Load, Plan, runtime, up_to};
use crate::support::eventually;
use crate::{clients, sockets};

pub const ROLE: &str = "victim";

pub fn kill_in_turn(load: &Load, test: &str) -> Result<()> {
    let Pem::Text(authority) = &load.authority else {
        bail!("the authority is not in memory");
    };
    while !load.is_over() {
        let mut victim = Child::start(test, ROLE)?;
        victim.link.send((load.server, authority))?;
        let working = victim.link.receive::<()>();
        working.context("a peer failed before it could be killed")?;
        thread::sleep(up_to(Duration::from_millis(200)));
        victim.process.kill()?;
        let status = victim.process.wait()?;
        ensure!(
            status.signal() == Some(libc::SIGKILL),
            "a peer failed: {status}"
        );
        load.count(Deed::Kill);
        thread::sleep(up_to(load.plan.pause / 4));
    }
    Ok(())
}

/// Works until it is killed, finds a fault or loses its parent.
pub fn run(backend: Backend) -> Result<()> {
    let mut parent = Link::to_parent()?;
    let (server, authority) = parent.receive()?;
    let plan = Plan {
        pause: Duration::from_millis(20),
        ..Plan::brief(Duration::MAX)
    };
    let load = Load::new(plan, server, Pem::Text(authority));
    let runtime = runtime(backend, 1)?;
    let mut hanging = TcpStream::connect(server)?;
    sockets::leave_hanging(&mut hanging)?;
    thread::scope(|scope| {
        scope.spawn(|| clients::run(&load, &runtime).unwrap());
        load.take_part(|| {
            eventually("calls are answered", || load.calls() >= plan.clients as u64);
            parent.send(())?;
            parent.receive()
        });
    });
    load.verdict()
}
