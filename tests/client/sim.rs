//! Named servers and their clients, on the virtual clock.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use ringwire::rocketmq::{Client, Command, RocketMq, Router, code};
use ringwire::testing::{self, World};
use ringwire::{
    CallError, ClientBuilder, ClientSettings, Dispatch, Endpoint, Route, Server, ServerBuilder,
};
pub use tokio::time::{Instant, sleep};

pub const A: &str = "10.0.0.1:9876";
pub const B: &str = "10.0.0.2:9876";
pub const C: &str = "10.0.0.3:9876";

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn simulate(test: impl AsyncFnOnce(Sim)) {
    static LOGGING: Once = Once::new();
    LOGGING.call_once(|| {
        let lines = tracing_subscriber::fmt().with_writer(|| ThreadLog);
        lines.with_ansi(false).without_time().init();
    });
    LOG.take();
    testing::simulate(1, async |world| {
        let ended = tokio::time::timeout(secs(24 * 3600), test(Sim(world))).await;
        ended.expect("the test waits for something that never happens");
    });
}

pub struct Sim(pub World);

impl Sim {
    pub fn node(&self, address: &str) -> Node {
        self.node_with(address, |server| server)
    }

    pub fn node_with(
        &self,
        address: &str,
        build: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Node {
        let (seen, mood) = (Record::new(), Arc::new(Mutex::new(Mood::Serve)));
        let (record, current, name) = (seen.clone(), mood.clone(), address.to_owned());
        let route = Route::<RocketMq>::new(async move |request| {
            record.push(Command::clone(&request));
            let mood = *current.lock().unwrap();
            if let Some(delay) = request.ext_opt("delay") {
                sleep(ms(delay.parse()?)).await;
            }
            match mood {
                Mood::Serve => {}
                Mood::Slow(delay) => sleep(delay).await,
                Mood::Answer(code) => return Ok(Command::new(code)),
                Mood::Hang => std::future::pending().await,
                Mood::HangUp => {
                    request.channel().close();
                    std::future::pending().await
                }
            }
            Ok(Command::new(code::SUCCESS).with_remark(&name))
        });
        let server = Server::builder().runtime(self.0.runtime());
        let server = server.configure(|settings| settings.dispatch = Some(Dispatch::Direct));
        let server = build(server.router(Router::new().fallback(route)));
        let server = server.bind(socket(address)).unwrap().start().unwrap();
        Node { server, seen, mood }
    }

    pub fn builder(
        &self,
        addresses: &[&str],
        change: impl FnOnce(&mut ClientSettings),
    ) -> ClientBuilder<RocketMq> {
        let client = Client::builder().runtime(self.0.runtime());
        let client = client.configure(|settings| settings.dispatch = Some(Dispatch::Direct));
        client.endpoints(endpoints(addresses)).configure(change)
    }

    pub fn client(&self, addresses: &[&str], change: impl FnOnce(&mut ClientSettings)) -> Client {
        self.builder(addresses, change).build().unwrap()
    }

    /// A client of `name:9876`, which is [`A`]. Each attempt to connect shows as a look-up.
    pub fn watched(&self, change: impl FnOnce(&mut ClientSettings)) -> (Client, Record<()>) {
        let attempts = Record::new();
        let record = attempts.clone();
        let client = self.builder(&["name:9876"], change).resolver(move |_| {
            record.push(());
            async { Ok(vec![socket(A)]) }
        });
        (client.build().unwrap(), attempts)
    }

    pub fn cut(&self, address: &str) {
        self.0.set_reachable(socket(address), false);
    }

    pub fn mend(&self, address: &str) {
        self.0.set_reachable(socket(address), true);
    }
}

/// A server that answers with its own address.
pub struct Node {
    pub server: Server,
    pub seen: Record<Command>,
    mood: Arc<Mutex<Mood>>,
}

impl Node {
    pub fn set(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }

    pub fn accepted(&self) -> u64 {
        self.server.metrics().connections_opened
    }

    pub fn connections(&self) -> usize {
        self.server.channels().len()
    }

    pub async fn stop(&self) {
        self.server.stop().await;
        settle().await;
    }
}

#[derive(Clone, Copy)]
pub enum Mood {
    Serve,
    Slow(Duration),
    Answer(i32),
    Hang,
    HangUp,
}

/// Things that happened, and when.
#[derive(Clone)]
pub struct Record<T>(Arc<Mutex<Vec<(Instant, T)>>>);

impl<T: Clone> Record<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push((Instant::now(), item));
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn items(&self) -> Vec<T> {
        let all = self.0.lock().unwrap();
        all.iter().map(|(_, item)| item.clone()).collect()
    }

    pub fn gaps(&self) -> Vec<Duration> {
        let all = self.0.lock().unwrap();
        all.windows(2).map(|pair| pair[1].0 - pair[0].0).collect()
    }
}

pub fn socket(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

pub fn endpoint(address: &str) -> Endpoint {
    address.parse().unwrap()
}

pub fn endpoints(addresses: &[&str]) -> Vec<Endpoint> {
    addresses.iter().copied().map(endpoint).collect()
}

pub fn ask() -> Command {
    Command::new(1)
}

pub fn slow(delay: Duration) -> Command {
    ask().with_ext("delay", delay.as_millis())
}

/// The node that served a call.
#[track_caller]
pub fn by(outcome: Result<Command, CallError>) -> String {
    let reply = outcome.unwrap();
    assert_eq!(reply.code(), code::SUCCESS);
    reply.remark().unwrap().to_owned()
}

pub async fn who(client: &Client) -> String {
    by(client.call(ask()).await)
}

/// How many of `calls` calls in a row go to [`A`], [`B`] and [`C`].
pub async fn shares(client: &Client, calls: usize) -> [usize; 3] {
    let mut shares = [0; 3];
    for _ in 0..calls {
        let node = who(client).await;
        shares[[A, B, C].iter().position(|name| *name == node).unwrap()] += 1;
    }
    shares
}

/// Starts a call, and lets it get as far as it can.
pub async fn launch<C: IntoFuture<IntoFuture: 'static> + 'static>(
    call: C,
) -> impl Future<Output = C::Output> {
    let task = tokio::task::spawn_local(call.into_future());
    settle().await;
    async { task.await.unwrap() }
}

/// Lets everything happen that needs no time.
pub async fn settle() {
    sleep(ms(1)).await;
}

/// Asserts that it takes `expected`, give or take the timers' rounding.
pub async fn taking<F: IntoFuture>(expected: Duration, future: F) -> F::Output {
    let start = Instant::now();
    let output = future.await;
    let took = start.elapsed();
    assert!(
        took.abs_diff(expected) <= ms(10),
        "took {took:?}, not {expected:?}"
    );
    output
}

pub async fn at_once<F: IntoFuture>(future: F) -> F::Output {
    taking(Duration::ZERO, future).await
}

/// What the client layer has logged in this simulation.
pub fn log() -> Vec<String> {
    let all = LOG.with_borrow(|log| String::from_utf8(log.clone()).unwrap());
    let ours = all.lines().filter(|line| line.contains("ringwire::client"));
    ours.map(|line| line.trim().to_owned()).collect()
}

struct ThreadLog;

impl std::io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}
