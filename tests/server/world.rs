//! A simulation neither hides a loss nor invents one, and repeats.

use std::fs;

use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command, Router};
use ringwire::testing::{World, simulate};
use ringwire::{File, Pool, PoolSettings, Route, Runtime, Server, block_on};
use tokio::time::sleep;

use crate::kit::{Record, SECOND, WORK, assert_contains, client_with, simulated};
use crate::pki::Authority;
use crate::support::{echo, echo_router, on_each_backend, serve};

#[test]
fn a_power_cut_takes_the_jobs_that_its_machine_has_queued_and_leaves_the_pool() {
    simulate(1, async |world| {
        let pool = world.pool("store", PoolSettings::fixed(1)).unwrap();
        let (runtime, stored) = (world.new_runtime(1), Record::new());
        let (jobs, list) = (pool.clone(), stored.clone());
        let queue = runtime.spawn(0, async move || {
            for list in vec![list; 100] {
                drop(jobs.run(move || list.push(())));
            }
        });
        queue.await.unwrap();
        world.cut_power(&runtime);
        let at_the_cut = stored.len();
        assert!(at_the_cut < 100);
        assert_eq!(pool.run(move || stored.len()).await, Ok(at_the_cut));
    });
}

#[test]
fn a_blocking_handler_on_a_real_thread_calls_by_the_virtual_clock() {
    simulate(1, async |world| {
        let upstream = world.serve(Router::new().route(WORK, async |_| {
            sleep(SECOND).await;
            Ok(Command::new(7))
        }));
        let forward = Route::blocking(move |_| Ok(upstream.call(Command::new(WORK)).wait()?));
        let client = world.serve(Router::new().with(WORK, forward));
        for _ in 0..20 {
            sleep(10 * SECOND).await;
            assert_eq!(client.call(Command::new(WORK)).await.unwrap().code(), 7);
        }
    });
}

#[test]
fn a_power_cut_spares_a_file_that_another_machine_has_opened_since() {
    for seed in 0..10 {
        simulate(seed, async |world| {
            let folder = tempfile::tempdir().unwrap();
            let [old, new] = ["old", "new"].map(|name| folder.path().join(name));
            let [a, b] = [1, 1].map(|cores| world.new_runtime(cores));
            drop(File::open_or_create(&a, &old).await.unwrap());
            // The same number as if the file system had reused it.
            fs::rename(old, &new).unwrap();
            let file = File::open_or_create(&b, &new).await.unwrap();
            file.write_at(0, "message").await.unwrap();
            world.cut_power(&a);
            assert_eq!(fs::read(new).unwrap(), b"message");
        });
    }
}

#[test]
fn a_power_cut_damages_a_file_although_the_test_has_read_it() {
    let survives = |seed| {
        simulate(seed, async |world| {
            let folder = tempfile::tempdir().unwrap();
            let (runtime, path) = (world.new_runtime(1), folder.path().join("log"));
            let file = File::open_or_create(&runtime, &path).await.unwrap();
            file.write_at(0, "message").await.unwrap();
            drop(file);
            let reader = File::open_or_create(world.runtime(), &path).await.unwrap();
            world.cut_power(&runtime);
            reader.read_at(0, 7).await.unwrap() == "message"
        })
    };
    assert!(!(0..10).all(survives));
}

#[test]
fn the_clock_stands_still_for_a_job_that_another_has_queued() {
    simulate(1, async |world| {
        let store = Pool::new("store", PoolSettings::fixed(1)).unwrap();
        let append = Route::blocking(move |_| {
            block_on(store.run(|| std::thread::sleep(SECOND / 100)))?;
            Ok(Command::new(0))
        });
        let client = world.serve(Router::new().with(WORK, append));
        client.call(Command::new(WORK)).await.unwrap();
    });
}

#[test]
fn a_runtime_that_has_shut_down_has_no_port_no_lock_and_no_write_under_way() {
    simulate(1, async |world| {
        let folder = tempfile::tempdir().unwrap();
        let (runtime, path) = (world.new_runtime(1), folder.path().join("log"));
        let file = File::open_or_create(&runtime, &path).await.unwrap();
        file.as_std().lock().unwrap();
        let server = serve(&runtime, echo_router());

        let (written, ()) = tokio::join!(biased; file.write_at(0, "begun"), async {
            runtime.shutdown();
            fs::File::open(&path).unwrap().try_lock().unwrap();
            assert_eq!(fs::read(&path).unwrap(), b"begun");
            let next = Server::builder().runtime(world.runtime());
            drop(next.router(echo_router()).bind(server.local_addr()).unwrap());
        });
        written.unwrap();
        file.write_at(0, "later").await.unwrap_err();
    });
}

#[test]
fn a_client_without_power_dials_no_more() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let runtime = world.new_runtime(1);
        let client = client_on(&runtime, &server.local_addr().to_string());
        client.connect().await.unwrap();
        world.cut_power(&runtime);
        sleep(60 * SECOND).await;
        assert_eq!(server.metrics().connections_opened, 1);
    });
}

#[test]
fn a_server_on_the_wildcard_address_is_reached_at_loopback_and_leaves_other_addresses_free() {
    simulate(1, async |world| {
        let bind = |address| {
            let server = Server::builder().runtime(world.runtime());
            server.router(echo_router()).bind(address)
        };
        let server = bind("0.0.0.0:10911").unwrap().start().unwrap();
        assert!(bind("127.0.0.1:10911").is_err() && bind("10.0.0.2:10911").is_ok());
        let client = client_on(world.runtime(), "127.0.0.1:10911");
        client.call(echo("")).await.unwrap();
        world.set_reachable(server.local_addr(), false);
        client.call(echo("")).await.unwrap_err();
    });
}

#[test]
fn a_seed_gives_the_same_channel_ids_whatever_has_run_before() {
    let id = async |world: World| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let client = client_with(&server, |_| {});
        client.call(echo("")).await.unwrap();
        server.channels()[0].id()
    };
    assert_eq!(simulate(1, id), simulate(1, id));
}

#[test]
fn a_seed_repeats_with_tls_and_routes_that_change() {
    let authority = Authority::new("ca");
    let run = async |world: World| {
        let (router, order) = (echo_router(), Record::new());
        let server = Server::builder().runtime(&world.new_runtime(4));
        let server = server.configure(|it| it.tls = authority.server_tls());
        let server = server.router(router.clone()).bind("127.0.0.1:0");
        let server = server.unwrap().start().unwrap();
        let calls = (0..16).map(async |number| {
            let client = client_with(&server, |it| it.tls = Some(authority.client_tls(None)));
            for _ in 0..8 {
                client.call(echo("")).await.unwrap();
                router.insert(WORK, Route::new(async |_| Ok(Command::new(0))));
                order.push(number);
            }
        });
        join_all(calls).await;
        order.take()
    };
    let first = simulate(1, run);
    (0..4).for_each(|_| assert_eq!(simulate(1, run), first));
}

#[test]
fn no_server_starts_on_a_runtime_that_has_shut_down() {
    let refuses = |runtime: &Runtime| {
        let server = || Server::builder().runtime(runtime).router(echo_router());
        let bound = server().bind("127.0.0.1:0").unwrap();
        runtime.shutdown();
        assert_contains(bound.start().unwrap_err(), &["runtime has shut down"]);
        let error = server().bind("127.0.0.1:0").unwrap_err();
        assert_contains(error, &["runtime has shut down"]);
    };
    on_each_backend(refuses);
    simulate(1, async |world| refuses(&world.new_runtime(1)));
}

fn client_on(runtime: &Runtime, address: &str) -> Client {
    let client = Client::builder().runtime(runtime);
    client.addresses(address).build().unwrap()
}
