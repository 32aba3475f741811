//! State on each core, and connections that are placed on one.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command, Route, Router};
use ringwire::testing::simulate;
use ringwire::{CoreStopped, PerCore, Runtime, Server, block_on, current_core};
use tokio::task::coop::consume_budget;
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep;

use crate::kit::{Latch, Record, WORK, assert_contains, client_with};
use crate::support::{PATIENCE, eventually, on_each_backend, start};

/// Runs a test on two cores of each back end, and of a simulation.
pub fn everywhere(test: impl AsyncFn(&Runtime)) {
    on_each_backend(|runtime| block_on(test(runtime)));
    simulate(1, async |world| test(&world.new_runtime(2)).await);
}

/// Not `Send`. It tells where it is dropped.
struct Value(Rc<Cell<usize>>, Record<Option<usize>>);

impl Drop for Value {
    fn drop(&mut self) {
        self.1.push(current_core());
    }
}

fn values(runtime: &Runtime) -> (PerCore<Value>, Record<Option<usize>>) {
    let dropped = Record::new();
    let list = dropped.clone();
    let make = move |core| {
        assert_eq!(current_core(), Some(core));
        Value(Rc::new(Cell::new(10 * core)), list.clone())
    };
    (PerCore::new(runtime, make), dropped)
}

#[test]
fn each_value_is_built_used_and_dropped_on_its_core() {
    everywhere(async |runtime| {
        let (values, dropped) = values(runtime);
        assert_eq!(current_core(), None);
        assert_eq!(
            values.on(3, |it| (it.0.replace(11), current_core())).await,
            Ok((10, Some(1)))
        );
        assert_eq!(values.on_all(|it| it.0.get()).await, Ok(vec![0, 11]));
        let from_a_task = runtime.spawn(1, async move || {
            let task = spawn_local(async move {
                sleep(Duration::from_millis(1)).await;
                (
                    values.with(|it| it.0.get()),
                    values.on_all(|_| current_core()).await,
                )
            });
            task.await.unwrap()
        });
        assert_eq!(from_a_task.await, Some((11, Ok(vec![Some(0), Some(1)]))));
        for core in 0..2 {
            runtime.spawn(core, async || ()).await;
        }
        let mut dropped = dropped.take();
        dropped.sort();
        assert_eq!(dropped, [Some(0), Some(1)]);
    });
}

#[test]
fn keys_are_shared_out_evenly() {
    simulate(1, async |world| {
        let (state, mut counts) = (PerCore::new(&world.new_runtime(6), |_| ()), [[0; 6]; 3]);
        for key in 0..6000_u64 {
            counts[0][state.core_of(key)] += 1;
            counts[1][state.core_of(key << 40)] += 1;
            counts[2][state.core_of(format!("key:{key:012}"))] += 1;
        }
        assert!(
            counts
                .as_flattened()
                .iter()
                .all(|count| (800..1200).contains(count)),
            "{counts:?}"
        );
    });
}

#[test]
fn a_panic_costs_the_request_and_not_the_core_or_its_value() {
    everywhere(async |runtime| {
        let (values, _) = values(runtime);
        let (kept, misused) = (values.clone(), values.clone());
        let router = Router::new()
            .route(WORK, async move |request| {
                Ok(values
                    .on(request.parse_ext("core")?, |_| panic!("on purpose"))
                    .await?)
            })
            .with(
                WORK + 1,
                Route::blocking(move |_| Ok(misused.with(|_| Command::new(0)))),
            );
        let server = start(runtime, Server::builder().router(router));
        let client = client_with(&server, |_| {});
        for core in 0..2 {
            let reply = client
                .call(Command::new(WORK).with_ext("core", core))
                .await
                .unwrap();
            assert_contains(reply.remark().unwrap(), &["panicked: on purpose"]);
        }
        let reply = client.call(Command::new(WORK + 1)).await.unwrap();
        assert_contains(reply.remark().unwrap(), &["must be called on a core"]);
        assert_eq!(kept.on_all(|it| it.0.get()).await, Ok(vec![0, 10]));
    });
}

#[test]
fn closures_keep_their_order_in_both_directions_when_the_queues_are_full() {
    const COUNT: u32 = 40_000;
    everywhere(async |runtime| {
        let lists = PerCore::new(runtime, |_| Vec::new());
        let flood = |from: usize| {
            let lists = lists.clone();
            runtime.spawn(from, async move || {
                let mut pushes = Vec::new();
                for number in 0..COUNT {
                    let mut push = Box::pin(lists.on(1 - from, move |list| list.push(number)));
                    // With no budget left, and now and then while earlier ones are woken.
                    match push.as_mut().now_or_never() {
                        Some(done) => done.unwrap(),
                        // The first few are dropped, and run all the same.
                        None => pushes.extend((number >= 10).then_some(push)),
                    }
                    if number > 30_000 && number % 100 == 0 {
                        yield_now().await;
                    }
                }
                join_all(pushes.into_iter().map(|push| push.map(drop))).await;
            })
        };
        assert_eq!(tokio::join!(flood(0), flood(1)), (Some(()), Some(())));
        let is_in_order = |list: &mut Vec<u32>| list.iter().copied().eq(0..COUNT);
        assert_eq!(lists.on_all(is_in_order).await, Ok(vec![true; 2]));
    });
}

/// It stays blocked until the latch is opened.
fn block_first_core(runtime: &Runtime) -> Latch {
    let (latch, held) = (Latch::default(), Record::new());
    let (waits, tells) = (latch.clone(), held.clone());
    runtime.spawn(0, async move || {
        tells.push(());
        waits.wait();
    });
    held.take_at(1);
    latch
}

#[test]
fn a_blocked_core_does_not_keep_a_drain_from_ending() {
    on_each_backend(|runtime| {
        // One of them accepts on that core.
        let servers = [(); 2].map(|()| {
            let server = Server::builder().configure(|it| it.grace = Duration::from_millis(100));
            start(runtime, server.router(Router::new()))
        });
        let latch = block_first_core(runtime);
        let probe = runtime.spawn(0, async || ());
        block_on(join_all(servers.iter().map(Server::drain)));
        assert!(probe.now_or_never().is_none(), "it is still blocked");
        latch.open();
    });
}

#[test]
fn a_core_queues_only_so_many_closures_whose_futures_are_gone() {
    on_each_backend(|runtime| {
        let (counts, latch) = (PerCore::new(runtime, |_| 0), block_first_core(runtime));
        let step = Arc::new(1);
        for _ in 0..20_000 {
            let step = step.clone();
            let add = std::pin::pin!(counts.on(0, move |count| *count += *step));
            assert!(
                add.poll(&mut Context::from_waker(Waker::noop()))
                    .is_pending()
            );
        }
        assert_eq!(Arc::strong_count(&step), 1 + 16_384);
        latch.open();
        assert_eq!(block_on(counts.on(0, |count| *count)), Ok(16_384));
    });
}

#[test]
fn closures_that_wait_in_line_hold_up_nobody_while_their_futures_are_not_polled() {
    on_each_backend(|runtime| {
        let (counts, latch) = (PerCore::new(runtime, |_| 0), block_first_core(runtime));
        let mut kept =
            Vec::from_iter((0..17_000).map(|_| Box::pin(counts.on(0, |count| *count += 1))));
        assert!(kept.iter_mut().all(|add| add.now_or_never().is_none()));
        latch.open();
        assert_eq!(block_on(counts.on(0, |count| *count)), Ok(17_000));
    });
}

#[test]
fn a_closure_cannot_use_up_the_cooperative_budget_of_the_cores_loop() {
    on_each_backend(|runtime| {
        let spend = |(): &mut ()| (0..1000).all(|_| consume_budget().now_or_never().is_some());
        assert_eq!(block_on(PerCore::new(runtime, drop).on(0, spend)), Ok(true));
    });
}

#[test]
fn a_shutdown_drops_the_values_and_ends_every_wait() {
    on_each_backend(|runtime| {
        let (values, dropped) = values(runtime);
        block_on(values.on_all(|_| ())).unwrap();
        runtime.shutdown();
        assert_eq!(dropped.len(), 2);
        for _ in 0..20_000 {
            assert_eq!(block_on(values.on(1, |_| ())), Err(CoreStopped));
        }
    });
}

#[test]
fn at_a_shutdown_a_value_s_drop_can_use_the_values_that_are_older() {
    struct Index(PerCore<Value>, Record<usize>);

    impl Drop for Index {
        fn drop(&mut self) {
            self.1.push(self.0.with(|log| log.0.get()));
        }
    }

    everywhere(async |runtime| {
        let ((log, _), seen) = (values(runtime), Record::new());
        log.on_all(|log| log.0.set(7)).await.unwrap();
        let list = seen.clone();
        let index = PerCore::new(runtime, move |_| Index(log.clone(), list.clone()));
        index.on_all(|_| ()).await.unwrap();

        runtime.shutdown();
        for _ in 0..100 {
            if seen.len() < 2 {
                yield_now().await;
            }
        }
        assert_eq!(seen.take(), [7, 7]);
    });
}

fn where_it_runs() -> Router {
    Router::new().route(WORK, async |request| {
        assert_eq!(current_core(), Some(request.channel().core()));
        Ok(Command::new(request.channel().core() as i32).with_ext("id", request.channel().id()))
    })
}

#[test]
fn the_application_can_choose_a_connections_core() {
    everywhere(async |runtime| {
        let server = start(
            runtime,
            Server::builder().router(where_it_runs()).choose_core(|_| 5),
        );
        let clients = [(); 4].map(|()| client_with(&server, |_| {}));
        for client in &clients {
            assert_eq!(client.call(Command::new(WORK)).await.unwrap().code(), 1);
        }
    });
}

#[test]
fn a_client_can_keep_each_cores_calls_on_that_core_from_the_first() {
    everywhere(async |runtime| {
        let server = start(runtime, Server::builder().router(where_it_runs()));
        let client = client_with(&server, |settings| settings.per_core = true);
        let calls_from = |core| {
            let client: Client = client.clone();
            runtime.spawn(core, async move || {
                let call = |_| {
                    client
                        .call(Command::new(WORK))
                        .timeout(PATIENCE)
                        .into_future()
                };
                let replies = join_all((0..20).map(call)).await.into_iter();
                let mut ids =
                    Vec::from_iter(replies.map(|it| it.unwrap().parse_ext::<u64>("id").unwrap()));
                ids.dedup();
                ids
            })
        };
        let cores = || Vec::from_iter(client.channels().iter().map(|it| it.core()));
        let of_one = calls_from(1).await.unwrap();
        assert_eq!((of_one.len(), cores()), (1, vec![1]));
        let of_zero = calls_from(0).await.unwrap();
        assert_eq!((of_zero.len(), cores()), (1, vec![1, 0]));
        assert_ne!(of_zero, of_one);
        assert_eq!(calls_from(1).await.unwrap(), of_one);
        let from_outside = client.call(Command::new(WORK)).await.unwrap();
        assert_eq!([from_outside.parse_ext::<u64>("id").unwrap()], of_zero[..]);
    });
}

#[test]
fn a_core_whose_connection_is_refused_uses_another_cores() {
    on_each_backend(|runtime| {
        let server = Server::builder().router(where_it_runs());
        let server = start(
            runtime,
            server.configure(|settings| settings.max_connections = 1),
        );
        let client = client_with(&server, |settings| settings.per_core = true);
        client.call(Command::new(WORK)).wait().unwrap();
        eventually("a call of core 1 is answered", || {
            let call = client.call(Command::new(WORK));
            block_on(runtime.spawn(1, async || call.await.is_ok())).unwrap()
        });
    });
}
