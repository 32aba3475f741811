//! A network inside one process, with faults drawn from a seed.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::Sleep;

use super::Progress;
use crate::lock;
use crate::simulation::Machine;
use crate::units::{Instant, narrow, now};

/// What a simulation does wrong, to every connection and every [`File`](crate::File). The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Faults {
    /// The chance that a write takes only some of its bytes, which makes the peer's read short too.
    pub short_write: f64,
    /// The chance that a read or write is delayed.
    pub delay: f64,
    /// The longest such delay.
    pub max_delay: Duration,
    /// The chance that a read or write finds the connection reset.
    pub reset: f64,
    /// The chance that a write to a file finds the disk full, after it has written some of its bytes.
    pub disk_full: f64,
    /// The chance that a sync fails, and loses some of what it should have saved.
    pub failed_sync: f64,
}

#[derive(Clone)]
pub(crate) struct Network(Arc<Mutex<State>>);

impl Network {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            listeners: HashMap::new(),
            last_port: FIRST_PORT,
            cut_off: HashSet::new(),
            stalled: Vec::new(),
            channels: 0,
        })))
    }

    pub(crate) fn set_faults(&self, faults: Faults) {
        lock(&self.0).faults = faults;
    }

    pub(crate) fn set_reachable(&self, address: SocketAddr, reachable: bool) {
        let mut state = lock(&self.0);
        if reachable {
            state.cut_off.remove(&address);
            state.stalled.drain(..).for_each(Waker::wake);
        } else {
            state.cut_off.insert(address);
        }
    }

    pub(crate) fn new_channel_id(&self) -> u64 {
        let mut state = lock(&self.0);
        state.channels += 1;
        state.channels
    }

    pub(crate) fn listen(
        &self,
        mut address: SocketAddr,
        machine: Arc<Machine>,
    ) -> io::Result<(SocketAddr, Arrivals)> {
        let mut state = lock(&self.0);
        if address.port() == 0 {
            address.set_port(state.free_port());
        }
        if state.listener(address).is_some() {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let (listener, arrivals) = mpsc::channel(BACKLOG);
        state.listeners.insert(address, (listener, machine));
        Ok((address, arrivals))
    }

    /// Returns our end and its address.
    pub(crate) async fn connect(&self, server: SocketAddr) -> io::Result<(Pipe, SocketAddr)> {
        std::future::poll_fn(|cx| lock(&self.0).poll_reachable(server, cx)).await;
        let (ours, theirs) = tokio::io::duplex(PIPE_CAPACITY);
        let [there, back] = [(); 2].map(|()| Arc::<Mutex<Flow>>::default());
        let ends = [(ours, back.clone(), there.clone()), (theirs, there, back)];
        let [ours, theirs] = ends.map(|(stream, incoming, outgoing)| Pipe {
            stream,
            incoming,
            outgoing,
            network: self.clone(),
            server,
            delays: [None, None],
        });
        let mut state = lock(&self.0);
        let local = (Ipv4Addr::LOCALHOST, state.free_port()).into();
        let listener = state.listener(server);
        listener
            .and_then(|listener| listener.try_send((theirs, local)).ok())
            .ok_or(io::ErrorKind::ConnectionRefused)?;
        Ok((ours, local))
    }
}

/// Accepted pipes, each with its peer's address.
pub(crate) type Arrivals = mpsc::Receiver<(Pipe, SocketAddr)>;
type Listener = mpsc::Sender<(Pipe, SocketAddr)>;

/// One end of a simulated connection.
pub(crate) struct Pipe {
    stream: DuplexStream,
    incoming: Arc<Mutex<Flow>>,
    outgoing: Arc<Mutex<Flow>>,
    network: Network,
    server: SocketAddr,
    /// For reading and for writing.
    delays: [Option<Pin<Box<Sleep>>>; 2],
}

impl Pipe {
    /// A pipe that is cut off takes no bytes even while it is empty, which no kernel's figures could say.
    pub(super) fn progress(&self) -> Option<Progress> {
        if lock(&self.network.0).is_cut_off(self.server) {
            return None;
        }
        let received = lock(&self.incoming).read;
        let flow = lock(&self.outgoing);
        let delivered = flow.written.min(flow.read + RECEIVE_BUFFER as u64);
        let left = narrow((flow.written - delivered) as usize);
        let has_peer = Arc::strong_count(&self.outgoing) > 1;
        let since = flow.last_move.filter(|_| left > 0 && has_peer);
        Some(Progress {
            received,
            delivered: delivered as u32,
            undelivered: since.map(|since| (left, now() - since)),
            ..Progress::default()
        })
    }

    fn poll_faults(&mut self, direction: usize, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = lock(&self.network.0);
        ready!(state.poll_reachable(self.server, cx));
        let (faults, delay) = (state.faults, &mut self.delays[direction]);
        if delay.is_none() && state.random.f64() < faults.delay {
            let wait = faults.max_delay.mul_f64(state.random.f64());
            *delay = Some(Box::pin(tokio::time::sleep(wait)));
        }
        if let Some(sleep) = delay {
            ready!(sleep.as_mut().poll(cx));
            *delay = None;
        }
        Poll::Ready(match state.random.f64() < faults.reset {
            true => Err(io::ErrorKind::ConnectionReset.into()),
            false => Ok(()),
        })
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_faults(0, cx))?;
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, into))?;
        let mut flow = lock(&self.incoming);
        flow.read += (into.filled().len() - before) as u64;
        flow.last_move = Some(now());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_faults(1, cx))?;
        let len = lock(&self.network.0).write_len(bytes.len());
        let len = ready!(Pin::new(&mut self.stream).poll_write(cx, &bytes[..len]))?;
        let mut flow = lock(&self.outgoing);
        flow.written += len as u64;
        flow.last_move = Some(now());
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// How far the bytes of one direction have got.
#[derive(Default)]
struct Flow {
    written: u64,
    read: u64,
    last_move: Option<Instant>,
}

struct State {
    random: fastrand::Rng,
    faults: Faults,
    listeners: HashMap<SocketAddr, (Listener, Arc<Machine>)>,
    last_port: u16,
    /// Servers to and from which nothing moves.
    cut_off: HashSet<SocketAddr>,
    stalled: Vec<Waker>,
    channels: u64,
}

impl State {
    fn free_port(&mut self) -> u16 {
        self.last_port = self.last_port.checked_add(1).unwrap_or(FIRST_PORT);
        self.last_port
    }

    fn listener(&self, address: SocketAddr) -> Option<&Listener> {
        [address, wildcard(address)].iter().find_map(|address| {
            let (listener, machine) = self.listeners.get(address)?;
            (!listener.is_closed() && !machine.has_stopped()).then_some(listener)
        })
    }

    fn is_cut_off(&self, server: SocketAddr) -> bool {
        self.cut_off.contains(&server) || self.cut_off.contains(&wildcard(server))
    }

    fn poll_reachable(&mut self, server: SocketAddr, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_cut_off(server) {
            return Poll::Ready(());
        }
        self.stalled.push(cx.waker().clone());
        Poll::Pending
    }

    fn write_len(&mut self, len: usize) -> usize {
        match len > 1 && self.random.f64() < self.faults.short_write {
            true => self.random.usize(1..len),
            false => len,
        }
    }
}

/// A server there is also reached at loopback. Any other address stands for another machine.
fn wildcard(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_loopback() => address,
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, address.port()).into(),
    }
}

const FIRST_PORT: u16 = 32_768;
const BACKLOG: usize = 4096;
/// What a peer that does not read can absorb, like a socket's buffers.
const PIPE_CAPACITY: usize = 64 << 10;
/// The part of that which counts as delivered. The rest stands for the sender's buffer.
const RECEIVE_BUFFER: usize = PIPE_CAPACITY / 2;
