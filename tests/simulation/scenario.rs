//! One run: a storm of traffic and faults, a calm in which everything must come back, and a shutdown.

use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use ringwire::Metrics;
use ringwire::rocketmq::Client;
use ringwire::testing::{Faults, World};
use tokio::time::{sleep, timeout};

use crate::clients::{self, Handle};
use crate::dice::{one_in, pick, up_to};
use crate::ledger::{self, Conditions, Ledger, saw};
use crate::system::{PATIENCE, System};
use crate::{drain, peers, promises};

pub async fn run(world: World) -> Ledger {
    ledger::begin();
    let system = System::start(world);
    let phases = async {
        storm(&system).await;
        calm(&system).await;
        shut_down(&system).await;
    };
    // The engine's periodic timers would keep a run that is stuck going for ever.
    (timeout(Duration::from_secs(600), phases).await).expect("the run is stuck");
    promises::audit(&system);
    ledger::finish()
}

async fn storm(system: &System) {
    let is_lossy = one_in(3);
    let mut faults = slow_network();
    if is_lossy {
        ledger::set_conditions(Conditions::Lossy);
        faults.reset = pick([0.0, 0.005, 0.05]);
    }
    system.world.set_faults(faults);

    let requests = (0..fastrand::usize(4..20)).map(async |_| {
        sleep(up_to(50)).await;
        clients::make_request(Handle::any(system)).await;
    });
    let floods = one_in(3).then(|| clients::flood_both_ways(system));
    let visit = saw("a client sent and closed", one_in(4)).then(|| clients::send_and_close(system));
    tokio::join!(
        join_all(requests),
        OptionFuture::from(floods),
        OptionFuture::from(visit),
        peers::play_polite(system),
        clients::stand_by(system, peers::play_greedy(system)),
        disturb(system, is_lossy),
    );
}

/// Cuts the network for a while, or closes the server's connections, or neither.
async fn disturb(system: &System, may_lose: bool) {
    let System { world, server, .. } = system;
    sleep(up_to(50)).await;
    if one_in(4) {
        world.set_reachable(server.local_addr(), false);
        sleep(up_to(100)).await;
        world.set_reachable(server.local_addr(), true);
    } else if may_lose && one_in(2) {
        server.channels().iter().for_each(|channel| channel.close());
    }
}

async fn calm(system: &System) {
    system.world.set_faults(Faults::default());
    sleep(PATIENCE).await;
    ledger::set_conditions(Conditions::Sound);
    for client in &system.clients {
        assert_settled(&client.metrics());
        clients::assert_all_permits_work(client).await;
    }
    sleep(Duration::from_secs(1)).await;
    assert_settled(&system.server.metrics());
}

async fn shut_down(system: &System) {
    if one_in(2) {
        system.world.set_faults(slow_network());
        let drained = drain::run(system).await;
        drained.unwrap_or_else(|error| panic!("promise 2: {error}"));
    } else {
        system.server.stop().await;
    }
    join_all(system.clients.iter().map(Client::close)).await;

    // Handlers that a drain gave up on run to their end.
    sleep(Duration::from_secs(10)).await;
    let clients = system.clients.iter().map(Client::metrics);
    for metrics in clients.chain([system.server.metrics()]) {
        assert_settled(&metrics);
        for core in &metrics.cores {
            let buffers = [
                core.receiving_buffer_bytes,
                core.pinned_buffer_bytes,
                core.idle_buffer_bytes,
            ];
            assert_eq!(
                (core.connections, buffers),
                (0, [0; 3]),
                "connections and buffers"
            );
        }
    }
}

fn slow_network() -> Faults {
    let mut faults = Faults::default();
    faults.short_write = pick([0.0, 0.5, 0.9]);
    (faults.delay, faults.max_delay) = (pick([0.0, 0.1, 0.5]), up_to(20));
    faults
}

#[track_caller]
fn assert_settled(metrics: &Metrics) {
    for core in &metrics.cores {
        let held = [
            core.pending_calls,
            core.unanswered_requests,
            metrics.memory_bytes,
        ];
        assert_eq!(held, [0; 3], "pending calls, unanswered requests and bytes");
    }
}
