use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::watch;

use crate::log::limited;
use crate::panic;
use crate::rpc::Connections;
use crate::runtime::net::{Established, Listener};
use crate::tls::Acceptor;
use crate::transport::{Opening, Preamble};

/// Takes connections off a listener and hands them to the cores.
pub(super) struct AcceptLoop {
    pub(super) listener: Listener,
    pub(super) connections: Connections,
    pub(super) tls: Option<Arc<Acceptor>>,
    pub(super) proxies: Vec<IpNet>,
    pub(super) require_proxy_header: bool,
    pub(super) max_connections: usize,
    pub(super) backlog: u32,
    pub(super) choose_core: Option<ChooseCore>,
}

pub(super) type ChooseCore = Box<dyn Fn(SocketAddr) -> usize + Send + Sync>;

impl AcceptLoop {
    /// Accepts until `open` turns false. The listener is closed before `open` is dropped.
    pub(super) async fn run(self, mut open: watch::Receiver<bool>) {
        // Locals are dropped before parameters, so the listener goes before `open` also if the task is cancelled.
        let mut this = self;
        let runtime = this.connections.runtime();
        let _reloading = this.tls.clone().map(|tls| runtime.own(tls.watch()));
        tokio::select! {
            biased;
            _ = open.wait_for(|open| !open) => {}
            () = this.accept_forever() => {}
        }
        this.accept_backlog().await;
    }

    /// Closing resets whatever waits there, where peers may have sent requests already.
    async fn accept_backlog(&mut self) {
        if let Some(wait) = self.listener.stop_handshakes() {
            _ = tokio::time::timeout(wait, self.accept_forever()).await;
        }
        // The kernel is asked, since the reactor knows only what its last look found.
        let mut left = 0..=self.backlog;
        while self.listener.has_backlog() && left.next().is_some() {
            match self.listener.accept().await {
                Ok(established) => self.admit(established),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    return tracing::warn!(
                        "closing the port on connections that cannot be accepted: {error}"
                    );
                }
            }
        }
    }

    async fn accept_forever(&mut self) {
        loop {
            match self.listener.accept().await {
                Ok(established) => self.admit(established),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let advice = match error.raw_os_error() {
                        Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
                        _ => "",
                    };
                    limited!(error, "cannot accept a connection: {error}{advice}");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    fn admit(&self, established: Established) {
        let (peer, limit) = (established.peer, self.max_connections);
        if self.connections.set.connections() >= limit {
            self.connections.count_refused("cap");
            return limited!(warn, %peer, "refused a connection: max_connections is {limit}");
        }
        let sender = peer.ip();
        let preamble = Preamble {
            proxy: self.proxies.iter().any(|network| network.contains(&sender)),
            proxy_optional: !self.require_proxy_header,
            tls: self.tls.clone(),
        };
        let mut core = None;
        if let Some(choose) = &self.choose_core {
            panic::contain("choose_core", || core = Some(choose(peer)));
        }
        self.connections
            .adopt(established, core, Opening::Accepted(preamble), |_| {});
    }
}

impl Drop for AcceptLoop {
    fn drop(&mut self) {
        // A backlog counts as one connection, since its length is not known.
        if self.listener.has_backlog() {
            self.connections.set.count_dropped();
        }
    }
}

/// Between attempts while descriptors or memory are short.
const PAUSE: Duration = Duration::from_millis(50);
