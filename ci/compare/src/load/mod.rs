//! The closed-loop generator: each reply sets off the next request.
//!
//! It is a process of its own for each server, because together their connections would pass the
//! limit on open files.

mod frames;
mod link;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};

use self::frames::Frames;
use self::link::Link;
use crate::peer::CERTIFICATE;
use crate::workload::{Format, Workload};

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Tally {
    pub answered: u64,
    pub refused: u64,
}

/// For each number of milliseconds on standard input, calls for that long and prints a [`Tally`].
pub fn run(workload: Workload, port: u16) -> Result<()> {
    let mut generator = Generator::connect(workload, port)?;
    for line in io::stdin().lines() {
        let tally = generator.burst(0, Duration::from_millis(line?.parse()?))?;
        println!("{}", serde_json::to_string(&tally)?);
    }
    Ok(())
}

struct Generator {
    workload: Workload,
    frames: Frames,
    links: Vec<Link>,
    epoll: Epoll,
    scratch: Vec<u8>,
}

impl Generator {
    fn connect(workload: Workload, port: u16) -> Result<Self> {
        let tls = (workload.format == Format::Tls)
            .then(tls_config)
            .transpose()?;
        let mut generator = Self {
            workload,
            frames: Frames::new(&workload),
            links: Vec::new(),
            epoll: Epoll::new(EpollCreateFlags::empty())?,
            scratch: vec![0; 3 << 19],
        };
        for index in 0..workload.connections {
            let link = Link::connect(port, tls.as_ref())?;
            let interest = EpollEvent::new(EpollFlags::EPOLLIN, index as u64);
            generator.epoll.add(&link.socket, interest)?;
            generator.links.push(link);
            // A reply shows that the server has caught up, so its backlog never overflows.
            if index % 100 == 99 {
                generator.burst(index, Duration::ZERO)?;
            }
        }
        Ok(generator)
    }

    /// Keeps the links from `first` on busy for `length`, then waits for the last reply.
    fn burst(&mut self, first: usize, length: Duration) -> Result<Tally> {
        let start = Instant::now();
        let mut in_flight = (self.links.len() - first) * self.workload.depth;
        for index in first..self.links.len() {
            self.send(index, self.workload.depth)?;
        }

        let mut events = [EpollEvent::empty(); 256];
        let mut total = Tally::default();
        while in_flight > 0 {
            // It spins, so that the server never pays for waking it.
            let ready = self.epoll.wait(&mut events, EpollTimeout::ZERO)?;
            let elapsed = start.elapsed();
            ensure!(
                elapsed < length + PATIENCE,
                "{in_flight} calls got no reply"
            );
            for event in &events[..ready] {
                let index = event.data() as usize;
                let tally = self.links[index].receive(&self.frames, &mut self.scratch)?;
                total.answered += tally.answered;
                total.refused += tally.refused;
                let ended = (tally.answered + tally.refused) as usize;
                let begun = if elapsed < length { ended } else { 0 };
                in_flight -= ended - begun;
                self.send(index, begun)?;
            }
        }
        Ok(total)
    }

    fn send(&mut self, index: usize, calls: usize) -> Result<()> {
        let link = &mut self.links[index];
        let was_blocked = link.is_blocked();
        link.due += calls;
        link.send(&self.frames)?;
        if link.is_blocked() != was_blocked {
            let mut flags = EpollFlags::EPOLLIN;
            flags.set(EpollFlags::EPOLLOUT, link.is_blocked());
            let mut interest = EpollEvent::new(flags, index as u64);
            self.epoll.modify(&link.socket, &mut interest)?;
        }
        Ok(())
    }
}

/// Offers one cipher suite, so that every server does the same work.
fn tls_config() -> Result<Arc<ClientConfig>> {
    let provider = CryptoProvider {
        cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..aws_lc_rs::default_provider()
    };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(CERTIFICATE)?)?;
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(config.into())
}

const PATIENCE: Duration = Duration::from_secs(15);
