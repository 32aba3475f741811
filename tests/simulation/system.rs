//! A server and its clients, with settings that the seed decides. Limits are low, so that little
//! traffic reaches them.

use std::time::Duration;

use ringwire::rocketmq::{Client, Header, RocketMq};
use ringwire::testing::World;
use ringwire::{CallSettings, Channel, ConnectionSettings, Dispatch, Server};

use crate::application::{listener, router, sometimes_panic};
use crate::dice::{one_in, pick};
use crate::ledger::End;
use crate::support::start;

pub struct System {
    pub world: World,
    pub server: Server,
    pub clients: Vec<Client>,
    pub settings: Settings,
}

impl System {
    pub fn start(world: World) -> Self {
        let settings = Settings::any();
        let server = Server::builder()
            .router(router(&world, settings.has_hooks))
            .on_event(listener)
            .on_sent(|_, _| sometimes_panic("on_sent panicked"))
            .configure(|server| {
                server.connection = settings.connection.clone();
                (server.calls, server.dispatch) = (settings.calls.clone(), settings.dispatch);
                (server.memory_budget, server.grace) = (MEMORY_BUDGET, GRACE);
            });
        let mut system = Self {
            server: start(&world.new_runtime(pick([1, 2, 3])), server),
            world,
            clients: Vec::new(),
            settings,
        };
        system.clients = (0..pick([1, 2])).map(|_| system.new_client()).collect();
        system
    }

    pub fn new_client(&self) -> Client {
        let runtime = match one_in(2) {
            true => self.server.runtime().clone(),
            false => self.world.new_runtime(pick([1, 2])),
        };
        let client = Client::builder()
            .runtime(&runtime)
            .endpoints([self.server.local_addr()])
            .router(router(&self.world, self.settings.has_hooks))
            .protocol(RocketMq::new().header(pick([Header::Json, Header::Binary])))
            .on_event(listener)
            .configure(|client| {
                let settings = &self.settings;
                client.connection = settings.connection.clone();
                (client.calls, client.dispatch) = (settings.calls.clone(), settings.dispatch);
                client.connections = pick([1, 1, 2]);
            });
        client.build().unwrap()
    }

    pub fn any_client(&self) -> &Client {
        fastrand::choice(&self.clients).unwrap()
    }

    pub fn is_server(&self, end: End) -> bool {
        end.local == self.server.local_addr().port()
    }

    /// The server's ends of a client's connections.
    pub fn channels_to(&self, client: &Client) -> Vec<Channel> {
        let theirs: Vec<_> = client.channels().iter().map(Channel::local_addr).collect();
        let mut ours = self.server.channels();
        ours.retain(|channel| theirs.contains(&channel.peer_addr()));
        ours
    }
}

/// The same at both ends.
pub struct Settings {
    pub has_hooks: bool,
    pub dispatch: Option<Dispatch>,
    pub connection: ConnectionSettings,
    pub calls: CallSettings,
}

impl Settings {
    fn any() -> Self {
        let (mut connection, mut calls) = (ConnectionSettings::default(), CallSettings::default());
        connection.high_watermark = pick([100, 10_000, 100_000]);
        connection.low_watermark = connection.high_watermark / 4;
        connection.max_unanswered = pick([MAX_CALLS, 1000]);
        // The proportion of the defaults.
        connection.max_unanswered_bytes = MEMORY_BUDGET / 16;
        (calls.max_calls, calls.max_oneway) = (MAX_CALLS, pick([2, 1000]));
        calls.timeout = PATIENCE;
        Self {
            has_hooks: one_in(2),
            dispatch: pick([None, None, Some(Dispatch::Direct), Some(Dispatch::All)]),
            connection,
            calls,
        }
    }
}

pub const MAX_CALLS: usize = 4;
pub const MEMORY_BUDGET: usize = 2 << 20;
pub const GRACE: Duration = Duration::from_secs(30);
/// Enough for any request, however slow the network and long the queue before it.
pub const PATIENCE: Duration = Duration::from_secs(20);
