use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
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
    pub(super) async fn run(mut self, mut open: watch::Receiver<bool>) {
        let runtime = self.connections.runtime();
        let _reloading = self.tls.clone().map(|tls| runtime.own(tls.watch()));
        tokio::select! {
            biased;
            _ = open.wait_for(|open| !open) => {}
            () = self.accept_forever() => {}
        }
        // Closing resets whatever waits in the backlog, where peers may have sent requests already.
        tokio::task::yield_now().await;
        for _ in 0..self.backlog {
            match tokio::task::unconstrained(self.listener.accept()).now_or_never() {
                Some(Ok(established)) => self.admit(established),
                Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Some(Err(error)) if self.listener.has_backlog() => {
                    tracing::warn!(
                        "closing the port on connections that cannot be accepted: {error}"
                    );
                    self.connections.set.count_lost_backlog();
                    break;
                }
                _ => break,
            }
        }
        drop(self);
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
        let sender = peer.ip().to_canonical();
        let preamble = Preamble {
            proxy: self.proxies.iter().any(|network| network.contains(&sender)),
            proxy_optional: !self.require_proxy_header,
            tls: self.tls.as_ref().and_then(|tls| tls.config()),
            tls_required: self.tls.as_ref().is_some_and(|tls| tls.is_required()),
        };
        let mut core = None;
        if let Some(choose) = &self.choose_core {
            panic::contain("choose_core", || core = Some(choose(peer)));
        }
        self.connections
            .adopt(established, core, Opening::Accepted(preamble), |_| {});
    }
}

/// Between attempts while descriptors or memory are short.
const PAUSE: Duration = Duration::from_millis(50);
