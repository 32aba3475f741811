//! Kinds of pool, resizing, and order.

use std::io::Write;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use ringwire::rocketmq::{Command, Router};
use ringwire::{Dispatch, Pool, PoolError, PoolSettings, Route, Server, block_on, current_core};

use crate::kit::{Latch, Record, WORK};
use crate::support::{PATIENCE, Raw, client_of, eventually, on_each_backend, serve, start};
use crate::work::frames;

#[test]
fn a_fixed_pool_fills_its_threads_then_its_queue_then_refuses() {
    let (pool, latch) = pool(PoolSettings::fixed(2), |it| it.queue = 3);
    hold(&pool, &latch, 5);
    settles_at(&pool, (2, 2, 3));
    let full = "pool test is full: 2 of 2 threads busy, 3 of 3 queued";
    assert_eq!(block_on(pool.run(|| ())), Err(PoolError::Full(full.into())));
    latch.open();
    settles_at(&pool, (2, 0, 0));
}

#[test]
fn a_cached_pool_hands_off_directly_and_lets_idle_threads_go() {
    let (pool, latch) = pool(PoolSettings::cached(3), |it| it.keep_alive = MOMENT);
    hold(&pool, &latch, 3);
    settles_at(&pool, (3, 3, 0));
    assert!(matches!(block_on(pool.run(|| ())), Err(PoolError::Full(_))));
    latch.open();
    settles_at(&pool, (0, 0, 0));
    assert_eq!(block_on(pool.run(|| 7)), Ok(7));
}

#[test]
fn a_light_load_does_not_keep_the_threads_of_a_burst() {
    let (pool, latch) = pool(PoolSettings::eager(8), |it| it.keep_alive = 50 * MOMENT);
    hold(&pool, &latch, 8);
    settles_at(&pool, (8, 8, 0));
    latch.open();
    eventually("the spare threads have gone", || {
        block_on(pool.run(|| ())).unwrap();
        pool.metrics().threads <= 2
    });
}

#[test]
fn calls_that_keep_a_pool_full_do_not_starve_a_one_way_request() {
    on_each_backend(|runtime| {
        let (pool, ran) = (
            pool(PoolSettings::fixed(1), |it| it.queue = 64).0,
            Record::new(),
        );
        let list = ran.clone();
        let route = Route::blocking(move |_| {
            list.push(());
            Ok(Command::new(0))
        });
        let server = serve(runtime, Router::new().with(WORK, route.on(&pool)));
        // One-way requests get in while there are fewer than 57.
        let calling = Arc::new(());
        (0..62).for_each(|_| call_again_and_again(pool.clone(), Arc::downgrade(&calling)));
        let mut peer = Raw::connect(server.local_addr());
        peer.0
            .write_all(&frames(true, [Command::new(WORK)]))
            .unwrap();
        assert_eq!(ran.take_at(1), [()]);
        assert_eq!(pool.metrics().rejected, 0);
    });
}

#[test]
fn a_limited_pool_grows_past_its_core_only_when_the_queue_is_full() {
    let (pool, latch) = pool(PoolSettings::limited(3), |it| {
        (it.core_threads, it.queue) = (Some(1), 2)
    });
    hold(&pool, &latch, 3);
    settles_at(&pool, (1, 1, 2));
    hold(&pool, &latch, 2);
    settles_at(&pool, (3, 3, 2));
    latch.open();
    settles_at(&pool, (3, 0, 0));
}

#[test]
fn an_eager_pool_starts_threads_before_it_queues() {
    let (pool, latch) = pool(PoolSettings::eager(3), |it| {
        (it.core_threads, it.keep_alive) = (Some(1), MOMENT)
    });
    hold(&pool, &latch, 4);
    settles_at(&pool, (3, 3, 1));
    latch.open();
    settles_at(&pool, (1, 0, 0));
}

#[test]
fn a_pool_is_resized_while_it_runs() {
    let (pool, latch) = pool(PoolSettings::fixed(1), |_| {});
    hold(&pool, &latch, 4);
    settles_at(&pool, (1, 1, 3));
    pool.resize(PoolSettings::fixed(4)).unwrap();
    settles_at(&pool, (4, 4, 0));
    latch.open();
    settles_at(&pool, (4, 0, 0));
    pool.resize(PoolSettings::fixed(1)).unwrap();
    settles_at(&pool, (1, 0, 0));
    assert!(pool.resize(PoolSettings::fixed(0)).is_err());
    assert_eq!(block_on(pool.run(|| 7)), Ok(7));
}

#[test]
fn a_panic_costs_no_thread_and_a_shutdown_runs_what_is_queued() {
    let (pool, _) = pool(PoolSettings::fixed(1), |_| {});
    let outcome = block_on(pool.run::<(), _>(|| panic!("oops")));
    assert_eq!(outcome, Err(PoolError::Panicked("oops".into())));
    let jobs: Vec<_> = (0..100).map(|n| pool.run(move || n)).collect();
    pool.shutdown();
    assert!(jobs.into_iter().map(block_on).eq((0..100).map(Ok)));
    assert_eq!(block_on(pool.run(|| ())), Err(PoolError::Stopped));
}

#[test]
fn requests_with_one_key_run_in_order_while_other_keys_go_on() {
    on_each_backend(|runtime| {
        let (latch, ran) = (Latch::default(), Record::new());
        let (gate, list) = (latch.clone(), ran.clone());
        let route = Route::<ringwire::rocketmq::RocketMq>::blocking(move |request| {
            let (key, n) = (request.ext("key")?.to_owned(), request.ext("n")?.parse()?);
            if (&*key, n) == ("a", 0) {
                gate.wait();
            }
            list.push((key, n));
            Ok(Command::new(0))
        });
        let route = route.in_order_by(|request| request.ext_opt("key").map(str::to_owned));
        let server = serve(runtime, Router::new().with(WORK, route));
        let mut peer = Raw::connect(server.local_addr());
        for n in 0..200 {
            for key in ["a", "b"] {
                peer.request(n, &Command::new(WORK).with_ext("key", key).with_ext("n", n));
            }
        }
        let all_of = |key: &str| Vec::from_iter((0..200).map(|n| (key.to_owned(), n)));
        assert_eq!(ran.take_at(200), all_of("b"));
        for n in 0..5000 {
            let request = Command::new(WORK).with_ext("key", n).with_ext("n", n);
            peer.request(200 + n, &request);
        }
        assert_eq!(ran.take_at(5000).len(), 5000);
        latch.open();
        assert_eq!(ran.take_at(200), all_of("a"));
    });
}

#[test]
fn requests_that_expire_behind_a_stuck_key_leave_the_pool_to_other_keys() {
    on_each_backend(|runtime| {
        let (pool, latch) = pool(PoolSettings::fixed(2), |it| it.max_wait = PATIENCE);
        let route = latch.route().on(&pool).in_order_by(|_| 0);
        let server = serve(runtime, Router::new().with(WORK, route));
        let mut peer = Raw::connect(server.local_addr());
        (0..50).for_each(|n| peer.request(n, &Command::new(WORK)));
        settles_at(&pool, (2, 1, 49));
        let mut settings = PoolSettings::fixed(2);
        settings.max_wait = Duration::from_millis(1);
        pool.resize(settings).unwrap();
        settles_at(&pool, (2, 1, 1));
        eventually("all have expired", || pool.metrics().expired == 49);
        latch.open();
    });
}

#[test]
fn a_route_with_keys_has_a_pool_even_where_handlers_run_on_the_cores() {
    on_each_backend(|runtime| {
        let route = Route::blocking(|_| Ok(Command::new(current_core().is_some().into())));
        let server = Server::builder().router(Router::new().with(WORK, route.in_order_by(|_| 0)));
        let server = start(
            runtime,
            server.configure(|it| it.dispatch = Some(Dispatch::Direct)),
        );
        assert_eq!(
            Raw::connect(server.local_addr())
                .call(&Command::new(WORK))
                .code(),
            0
        );
    });
}

#[test]
fn a_job_that_can_expire_does_not_wait_for_the_end_of_its_cores_turn() {
    on_each_backend(|runtime| {
        let (pool, ran) = pool(PoolSettings::fixed(1), |it| it.max_wait = 3 * PATIENCE);
        let opens = ran.clone();
        let first = Route::blocking(move |_| {
            opens.open();
            Ok(Command::new(0))
        });
        let router = Router::new()
            .with(WORK, first.on(&pool))
            .route(2, async move |_| {
                ran.wait();
                Ok(Command::new(0))
            });
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        peer.0
            .write_all(&frames(false, [WORK, 2].map(Command::new)))
            .unwrap();
        assert_eq!([peer.reply().1.code(), peer.reply().1.code()], [0, 0]);
    });
}

fn pool(mut settings: PoolSettings, change: impl FnOnce(&mut PoolSettings)) -> (Pool, Latch) {
    change(&mut settings);
    (Pool::new("test", settings).unwrap(), Latch::default())
}

fn hold(pool: &Pool, latch: &Latch, jobs: usize) {
    for _ in 0..jobs {
        let latch = latch.clone();
        drop(pool.run(move || latch.wait()));
    }
}

fn call_again_and_again(pool: Pool, wanted: Weak<()>) {
    drop(pool.clone().run(move || {
        thread::sleep(Duration::from_millis(1));
        if wanted.strong_count() > 0 {
            call_again_and_again(pool, wanted);
        }
    }));
}

/// Waits for so many threads, running jobs and queued jobs.
#[track_caller]
fn settles_at(pool: &Pool, expected: (usize, usize, usize)) {
    eventually(&format!("the pool is at {expected:?}"), || {
        let now = pool.metrics();
        (now.threads, now.active, now.queued) == expected
    });
}

const MOMENT: Duration = Duration::from_millis(20);

#[test]
fn a_shutdown_ends_although_its_jobs_shut_the_pool_down_too_and_a_second_one_waits() {
    let pool = Pool::new("twice", PoolSettings::fixed(2)).unwrap();
    let (latch, ended) = (Latch::default(), Record::new());
    let _jobs = [(); 2].map(|()| {
        let (own, latch, ended) = (pool.clone(), latch.clone(), ended.clone());
        pool.run(move || {
            latch.wait();
            own.shutdown();
            ended.push("job");
        })
    });
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                pool.shutdown();
                ended.push("shutdown");
            });
        }
        std::thread::sleep(Duration::from_millis(100));
        latch.open();
    });
    assert_eq!(ended.take(), ["job", "job", "shutdown", "shutdown"]);
}

#[test]
fn a_large_pool_that_shuts_down_while_jobs_arrive_starts_no_threads_in_a_loop() {
    on_each_backend(|runtime| {
        let (pool, ran) = (
            Pool::new("large", PoolSettings::fixed(200)).unwrap(),
            Latch::default(),
        );
        let first = ran.clone();
        let route = Route::blocking(move |_| {
            first.open();
            Ok(Command::new(0))
        });
        let server = serve(runtime, Router::new().with(WORK, route.on(&pool)));
        let client = client_of(&server);
        (0..1000).for_each(|_| client.send(Command::new(WORK)).forget().unwrap());
        ran.wait();
        let shutdown = thread::spawn(move || pool.shutdown());
        eventually("it has shut down", || shutdown.is_finished());
    });
}

#[test]
fn a_shutdown_runs_the_job_whose_thread_a_core_has_yet_to_start() {
    on_each_backend(|runtime| {
        let router = Router::new().route(WORK, async |_| {
            let (pool, ran) = (Pool::new("late", PoolSettings::fixed(1))?, Record::new());
            let list = ran.clone();
            let _job = pool.run(move || list.push(()));
            pool.shutdown();
            Ok(Command::new(0).with_remark(ran.len()))
        });
        let server = serve(runtime, router);
        let reply = Raw::connect(server.local_addr()).call(&Command::new(WORK));
        assert_eq!(reply.remark(), Some("1"));
    });
}
