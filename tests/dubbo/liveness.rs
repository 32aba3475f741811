//! Heartbeats, timeouts and drains, on the virtual clock.

use std::time::Duration;

use ringwire::dubbo::{Consumer, Invocation, Request, Service, status};
use ringwire::java::{List, Value};
use ringwire::testing::{World, simulate};
use ringwire::{CallErrorKind, CloseReason, Server, ServerSettings};
use tokio::time::{Instant, sleep};

use crate::wire::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn an_unanswered_request_is_charged_for_what_it_decodes_to() {
    simulate(1, async |world| {
        let service = greeter().method("hold", async |_: Value| {
            sleep(Duration::from_millis(500)).await;
            Ok(())
        });
        let _server = serve_in(&world, 1, service, |settings: &mut ServerSettings| {
            settings.connection.max_unanswered_bytes = 100_000;
        });
        let consumer = consumer_in(&world, "127.0.0.1:1", "retries=0");
        let text = Value::from("x".repeat(2000));
        let lists = List::new((0..6000).map(|_| List::new([0; 0]))).into();
        for (argument, expected) in [(text, status::OK), (lists, status::THREADPOOL_EXHAUSTED)] {
            let held = consumer.invoke(Invocation::new("hold(Object)", vec![argument]));
            let (held, next) = tokio::join!(held.into_future(), async {
                sleep(Duration::from_millis(100)).await;
                consumer.invoke(hi("Bo")).await
            });
            assert_eq!(held.unwrap().status(), status::OK);
            assert_eq!(next.unwrap().status(), expected);
        }
    });
}

#[test]
fn heartbeats_from_either_side_keep_an_idle_connection_open() {
    let minute = Some(Duration::from_secs(60));
    let cases = [
        ("", None, true),
        ("heartbeat=0", minute, true),
        ("heartbeat=0", None, false),
    ];
    for (query, from_the_provider, survives) in cases {
        simulate(1, async |world| {
            let heartbeat = |settings: &mut ServerSettings| {
                settings.connection.heartbeat = from_the_provider;
            };
            let _server = serve_in(&world, 1, greeter(), heartbeat);
            let consumer = consumer_in(&world, "127.0.0.1:1", query);
            consumer.invoke(hi("Bo")).await.unwrap();
            let channel = consumer.client().channels().remove(0);
            sleep(HOUR).await;
            assert_eq!(
                channel.is_connected(),
                survives,
                "{query} {from_the_provider:?}"
            );
            assert_eq!(consumer.client().metrics().unmatched_replies, 0);
        });
    }
}

#[test]
fn a_consumer_that_was_frozen_sends_a_heartbeat_before_it_gives_a_provider_up() {
    simulate(1, async |world| {
        let _server = serve_in(&world, 1, greeter(), |_| {});
        let consumer = consumer_in(&world, "127.0.0.1:1", "heartbeat=1000");
        consumer.invoke(hi("Bo")).await.unwrap();
        let channel = consumer.client().channels().remove(0);
        tokio::time::advance(Duration::from_secs(10)).await;
        sleep(Duration::from_secs(10)).await;
        assert!(channel.is_connected());
    });
}

#[test]
fn a_silent_provider_is_given_up_after_the_heartbeat_timeout() {
    for (query, limit) in [
        ("", 180),
        ("heartbeat=2000", 6),
        ("heartbeat=2000&heartbeat.timeout=5000", 5),
    ] {
        simulate(1, async |world| {
            let server = serve_in(&world, 1, greeter(), |_| {});
            // A cut pipe takes no bytes, as a socket would, so these two limits would come first.
            let client = Consumer::client_builder().runtime(world.runtime());
            let client = client.configure(|settings| {
                settings.connection.stall_timeout = Duration::ZERO;
                settings.connection.idle_timeout = Duration::ZERO;
            });
            let url = format!("dubbo://127.0.0.1:1/a.Hi?lazy=true&{query}");
            let consumer = Consumer::with_client(client, &url).unwrap();
            consumer.invoke(hi("Bo")).await.unwrap();
            world.set_reachable(server.local_addr(), false);
            let cut = Instant::now();
            let reason = consumer.client().channels()[0].closed().await;
            assert!(matches!(reason, CloseReason::Unresponsive), "{reason}");
            assert_eq!(cut.elapsed().as_secs(), limit, "{query}");
        });
    }
}

#[test]
fn a_provider_that_works_through_one_way_requests_is_not_given_up() {
    simulate(1, async |world| {
        let service = Service::new("a.Hi").method("hi", async |_: String| {
            sleep(Duration::from_millis(500)).await;
            Ok(())
        });
        let server = serve_in(&world, 1, service, |it| it.connection.max_unanswered = 1);
        let consumer = consumer_in(&world, "127.0.0.1:1", "timeout=3600000");
        let send = || consumer.send(hi(&"x".repeat(4000)));
        (0..5000).for_each(|_| send().forget().unwrap());
        send().await.unwrap();
        sleep(Duration::from_secs(30)).await;
        assert_eq!(server.metrics().connections_opened, 1);
    });
}

#[test]
fn a_method_s_timeout_overrides_the_url_s_and_the_provider_hears_of_it() {
    simulate(1, async |world| {
        let stall = async || {
            sleep(HOUR).await;
            Ok(())
        };
        let budget = async |request: Request| {
            let left = request.deadline().map(|at| at - request.arrived());
            Ok(left.map(|left| left.as_millis() as i64))
        };
        let service = Service::new("a.Hi").method("a", stall).method("b", stall);
        let _server = serve_in(&world, 1, service.method("budget", budget), |_| {});
        let query = "timeout=700&b.timeout=4000&budget.timeout=900";
        let (plain, tuned) = ["", query]
            .map(|it| consumer_in(&world, "127.0.0.1:1", it))
            .into();

        let a = || Invocation::new("a()", ());
        let cases = [
            (plain.invoke(a()), 1000),
            (tuned.invoke(a()), 700),
            (tuned.invoke(Invocation::new("b()", ())), 4000),
            (tuned.invoke(a().with_attachment("timeout", "2000")), 2000),
        ];
        for (call, millis) in cases {
            let started = Instant::now();
            assert_eq!(call.await.unwrap_err().kind(), CallErrorKind::TimedOut);
            let waited = started.elapsed().as_millis();
            assert!(
                (millis..millis + 50).contains(&waited),
                "{waited} for {millis}"
            );
            // A connection on which nothing is answered would be replaced.
            assert_eq!(
                tuned.call::<Option<i64>>("budget()", ()).await.unwrap(),
                Some(900)
            );
        }
        let told = |consumer: &Consumer| consumer.call::<Option<i64>>("budget()", ());
        let longer = told(&tuned).timeout(Duration::from_secs(9));
        assert_eq!(longer.await.unwrap(), Some(9000));
        let changed = consumer_in(&world, "127.0.0.1:1", "timeout=700");
        changed.client().set_timeout(Duration::from_secs(5));
        assert_eq!(told(&changed).await.unwrap(), Some(5000));
    });
}

#[test]
fn the_url_s_timeout_can_be_reset_while_running() {
    simulate(1, async |world| {
        let slow = async |_: String| {
            sleep(Duration::from_secs(5)).await;
            Ok(())
        };
        let _server = serve_in(&world, 1, Service::new("a.Hi").method("hi", slow), |_| {});
        let consumer = consumer_in(&world, "127.0.0.1:1", "timeout=700");
        consumer.invoke(hi("Bo")).await.unwrap_err();
        consumer.client().set_timeout(Duration::from_secs(6));
        consumer.invoke(hi("Bo")).await.unwrap();
    });
}

#[test]
fn read_only_moves_new_calls_away_while_one_in_flight_finishes() {
    simulate(1, async |world| {
        let named = |name: &'static str| {
            Service::new("a.Hi").method("after", async move |seconds: u64| {
                sleep(Duration::from_secs(seconds)).await;
                Ok(name)
            })
        };
        let leaving = serve_in(&world, 1, named("leaving"), |_| {});
        let _staying = serve_in(&world, 2, named("staying"), |_| {});
        let both = consumer_in(&world, "127.0.0.1:1,127.0.0.1:2", "timeout=60000&retries=0");
        let after = |to: &Consumer, seconds| to.call::<String>("after(long)", (seconds,));

        let slow = after(&both.at("127.0.0.1:1"), 10);
        let (slow, (), ()) = tokio::join!(slow, drain_after_a_second(&leaving), async {
            sleep(Duration::from_secs(2)).await;
            assert!(leaving.channels()[0].is_connected());
            for _ in 0..40 {
                assert_eq!(after(&both, 0).await.unwrap(), "staying");
            }
        });
        assert_eq!(slow.unwrap(), "leaving");
    });
}

async fn drain_after_a_second(server: &Server) {
    sleep(Duration::from_secs(1)).await;
    server.drain().await;
}

pub fn serve_in(
    world: &World,
    port: u16,
    service: Service,
    configure: impl FnOnce(&mut ServerSettings),
) -> Server {
    let server = Server::builder().runtime(world.runtime()).router(service);
    let bound = server.configure(configure).bind(("127.0.0.1", port));
    bound.unwrap().start().unwrap()
}

pub fn consumer_in(world: &World, hosts: &str, query: &str) -> Consumer {
    let client = Consumer::client_builder().runtime(world.runtime());
    Consumer::with_client(client, &format!("dubbo://{hosts}/a.Hi?lazy=true&{query}")).unwrap()
}
