//! What a consumer makes of its providers' own parameters.

use std::collections::BTreeSet;
use std::time::Duration;

use ringwire::dubbo::{Consumer, Invocation, Reply, Router, ServiceKey};
use ringwire::testing::{World, simulate};
use ringwire::{CallErrorKind, Endpoint, Server};
use tokio::time::{Instant, sleep};

#[test]
fn tagged_and_untagged_calls_stay_apart() {
    simulate(1, async |world| {
        let (mut servers, all) =
            providers(&world, &["", "", "dubbo.tag=canary", "dubbo.tag=other"]);
        for (query, attached, expected) in [
            ("", None, "1 2"),
            ("", Some("canary"), "3"),
            ("dubbo.tag=canary", None, "3"),
            ("dubbo.tag=canary", Some("other"), "4"),
            ("dubbo.tag=nobody", None, "1 2"),
            (
                "dubbo.tag=nobody&dubbo.force.tag=true",
                None,
                "no provider has the call's dubbo.tag",
            ),
            ("dubbo.tag=canary&sticky=true", None, "3"),
        ] {
            assert_eq!(
                reached(&consumer(&world, &all, query), attached).await,
                expected,
                "{query}"
            );
        }
        let only_tagged = consumer(&world, &all[2..], "");
        assert_eq!(
            reached(&only_tagged, None).await,
            "every provider has a dubbo.tag, and the call has none"
        );

        servers.remove(2).stop().await;
        assert_eq!(
            reached(&consumer(&world, &all, ""), Some("canary")).await,
            "1 2"
        );
        servers.drain(..2).for_each(drop);
        sleep(Duration::from_secs(1)).await;
        let error = consumer(&world, &all, "")
            .invoke(call("port"))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
    });
}

#[test]
fn a_filter_for_a_tag_tags_the_calls() {
    simulate(1, async |world| {
        let (_servers, all) = providers(&world, &["", "dubbo.tag=canary"]);
        let client = Consumer::client_builder()
            .runtime(world.runtime())
            .endpoints(all);
        let client =
            client.configure(|it| _ = it.filter.insert("dubbo.tag".into(), "canary".into()));
        let consumer = Consumer::with_client(client, "dubbo:///a.Hi?lazy=true").unwrap();
        assert_eq!(reached(&consumer, None).await, "2");
    });
}

#[test]
fn each_attempt_has_the_path_and_token_of_its_own_provider() {
    simulate(1, async |world| {
        let (_servers, all) =
            providers(&world, &["token=one&path=hi&group=x&version=1", "group=y"]);
        let any = consumer(&world, &all, "group=*&version=*&loadbalance=roundrobin");
        let ask = async |consumer: &Consumer, method| {
            consumer
                .invoke(call(method))
                .await
                .unwrap()
                .decode::<String>()
                .unwrap()
        };
        let answers = BTreeSet::from([ask(&any, "key").await, ask(&any, "key").await]);
        assert_eq!(Vec::from_iter(answers), ["x/hi:1 one", "y/a.Hi none"]);
        assert_eq!(ask(&any.at("127.0.0.1:1"), "key").await, "x/hi:1 one");
        for _ in 0..4 {
            assert_eq!(ask(&any, "busy_at_1").await, "y/a.Hi none");
        }
        let by_path = any.client().at("127.0.0.1:1");
        let by_path = by_path
            .call(call("key").to(ServiceKey::new("hi").with_group("x").with_version("1")))
            .await
            .unwrap();
        assert_eq!(by_path.decode::<String>().unwrap(), "x/hi:1 one");
        let only_y = consumer(&world, &all, "group=y&loadbalance=roundrobin");
        assert_eq!(reached(&only_y, None).await, "2");
        let other = any
            .client()
            .at("127.0.0.1:1")
            .call(call("key").to("b.Ho"))
            .await;
        assert_eq!(other.unwrap().decode::<String>().unwrap(), "b.Ho none");
    });
}

#[test]
fn a_providers_timeout_applies_unless_the_consumer_has_its_own() {
    simulate(1, async |world| {
        for (offered, query, own, millis) in [
            ("", "", None, 1000),
            ("timeout=4000", "", None, 4000),
            ("timeout=4000&hang.timeout=300", "", None, 300),
            ("timeout=soon&port.timeout=300", "", None, 1000),
            ("hang.timeout=300", "timeout=1000", None, 1000),
            ("timeout=4000", "hang.timeout=2000", None, 2000),
            ("timeout=4000", "", Some(1), 1000),
        ] {
            let (servers, all) = providers(&world, &[offered]);
            let (consumer, start) = (consumer(&world, &all, query), Instant::now());
            let mut call = consumer.invoke(call("hang"));
            if let Some(seconds) = own {
                call = call.timeout(Duration::from_secs(seconds));
            }
            assert_eq!(call.await.unwrap_err().kind(), CallErrorKind::TimedOut);
            assert_eq!(
                start.elapsed().as_millis() / 100,
                millis / 100,
                "{offered} {query}"
            );
            servers[0].stop().await;
        }
    });
}

#[test]
fn a_providers_retries_apply_unless_the_consumer_has_its_own() {
    simulate(1, async |world| {
        let (_servers, all) = providers(&world, &["busy_at_1.retries=0", ""]);
        for (query, status) in [("sticky=true", 100), ("sticky=true&retries=2", 20)] {
            let reply = consumer(&world, &all, query)
                .invoke(call("busy_at_1"))
                .await;
            assert_eq!(reply.unwrap().status(), status);
        }
    });
}

#[test]
fn a_deadline_counts_down() {
    simulate(1, async |world| {
        let (_servers, all) = providers(&world, &["timeout=4000"]);
        let deadline = || (Instant::now() + Duration::from_secs(7)).into_std();
        for (query, call, expected) in [
            ("", call("left").with_deadline(deadline()), "7000"),
            ("", call("left").with_deadline(None), "none"),
            ("enable-timeout-countdown=true", call("left"), "4000"),
            (
                "left.enable-timeout-countdown=true&timeout=50",
                call("left"),
                "50",
            ),
        ] {
            let reply = consumer(&world, &all, query).invoke(call).await.unwrap();
            assert_eq!(reply.decode::<String>().unwrap(), expected);
        }
        let late = call("left").with_deadline(Instant::now().into_std());
        let consumer = consumer(&world, &all, "");
        consumer.client().connect().await.unwrap();
        let error = consumer.invoke(late).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (CallErrorKind::TimedOut, false)
        );
    });
}

#[test]
fn a_timeout_that_counts_down_does_so_while_it_waits_and_at_any_address() {
    simulate(1, async |world| {
        let (_servers, all) = providers(&world, &["", ""]);
        let query = "enable-timeout-countdown=true&timeout=3000&actives=1&retries=0";
        let consumer = consumer(&world, &all[..1], query);
        let (_, waited) = tokio::join!(biased;
            consumer.invoke(call("late_at_1")).into_future(),
            consumer.call::<String>("left()", ()).into_future(),
        );
        assert_eq!(waited.unwrap(), "2000");
        let unlisted = consumer.at(all[1].address()).call::<String>("left()", ());
        assert_eq!(unlisted.await.unwrap(), "3000");
    });
}

#[test]
fn a_deadline_holds_whenever_and_however_the_call_is_sent() {
    simulate(1, async |world| {
        let (_servers, all) = providers(&world, &["", ""]);
        let (consumer, second) = (
            consumer(&world, &all, "sticky=true"),
            Duration::from_secs(1),
        );
        let within = |method, seconds: u32| {
            call(method).with_deadline((Instant::now() + second * seconds).into_std())
        };
        let early = within("left", 5);
        sleep(2 * second).await;
        let told = consumer.invoke(early).await.unwrap();
        assert_eq!(told.decode::<String>().unwrap(), "3000");

        let told = consumer.invoke(within("late_at_1", 5)).await.unwrap();
        assert_eq!(
            told.decode::<String>().unwrap(),
            "4000",
            "on the second attempt"
        );

        for (hang, seconds) in [
            (consumer.invoke(within("hang", 2)).timeout(9 * second), 2),
            (consumer.client().call(within("hang", 7).to("a.Hi")), 5),
            (consumer.invoke(within("hang", 99)).timeout(second), 1),
        ] {
            let start = Instant::now();
            assert_eq!(hang.await.unwrap_err().kind(), CallErrorKind::TimedOut);
            assert_eq!(start.elapsed().as_secs_f64().round() as u32, seconds);
        }
    });
}

#[test]
fn a_deadline_that_is_given_as_an_attachment_counts_down_too() {
    simulate(1, async |world| {
        let (_servers, all) = providers(&world, &["", ""]);
        let consumer = consumer(&world, &all, "sticky=true");
        for (method, left) in [("left", "5000"), ("late_at_1", "4000")] {
            let told = consumer.invoke(call(method).with_attachment("_TO", "5000"));
            assert_eq!(told.await.unwrap().decode::<String>().unwrap(), left);
        }
    });
}

/// `ci/interop/zookeeper.sh` checks that Java makes the same choices.
#[test]
fn a_key_keeps_its_provider_unless_that_leaves() {
    simulate(1, async |world| {
        let (_servers, all) = providers(
            &world,
            &["port.loadbalance=consistenthash&hash.arguments=1"; 3],
        );
        let places = async |endpoints, query| {
            let (consumer, mut ports) = (consumer(&world, endpoints, query), Vec::<String>::new());
            for key in 0..100i64 {
                let noise = fastrand::i32(..);
                ports.push(
                    consumer
                        .call("port(int, long)", (noise, key))
                        .await
                        .unwrap(),
                );
            }
            ports
        };
        let (three, two) = (places(&all, "").await, places(&all[..2], "").await);
        assert_eq!(BTreeSet::from_iter(&three).len(), 3);
        assert!(
            three
                .iter()
                .zip(&two)
                .all(|(before, after)| before == after || before == "3")
        );
        assert_eq!(places(&all, "loadbalance=consistenthash").await, three);
        assert_ne!(places(&all, "loadbalance=random").await, three);
    });
}

/// On ports from 1, each with the parameters of one query.
fn providers(world: &World, queries: &[&str]) -> (Vec<Server>, Vec<Endpoint>) {
    let start = |(query, port): (&&str, u16)| {
        let router = Router::new().fallback_fn(async move |request| {
            let attached = |key| request.attachments().get(key).unwrap_or("none");
            Ok(Reply::of(&match request.method() {
                "port" => port.to_string(),
                "late_at_1" if port == 1 => {
                    sleep(Duration::from_secs(1)).await;
                    Err(ringwire::Busy)?
                }
                "left" | "late_at_1" => attached("_TO").into(),
                "hang" => std::future::pending().await,
                "busy_at_1" if port == 1 => Err(ringwire::Busy)?,
                _ => format!("{} {}", request.service(), attached("token")),
            })?)
        });
        let server = Server::builder().runtime(world.runtime()).router(router);
        let server = server.bind(("127.0.0.1", port)).unwrap().start().unwrap();
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let endpoint = Endpoint::from(server.local_addr()).with_metadata("interface", "a.Hi");
        (
            server,
            pairs.fold(endpoint, |it, (key, value)| it.with_metadata(key, value)),
        )
    };
    queries.iter().zip(1..).map(start).unzip()
}

fn consumer(world: &World, endpoints: &[Endpoint], query: &str) -> Consumer {
    let client = Consumer::client_builder().runtime(world.runtime());
    let url = format!("dubbo:///a.Hi?lazy=true&{query}");
    Consumer::with_client(client.endpoints(endpoints.to_vec()), &url).unwrap()
}

fn call(method: &str) -> Invocation {
    Invocation::new(&format!("{method}()"), ())
}

/// The ports that some calls reach, or why they reach none.
async fn reached(consumer: &Consumer, tag: Option<&'static str>) -> String {
    let mut answers = BTreeSet::new();
    for _ in 0..40 {
        let call = tag
            .into_iter()
            .fold(call("port"), |it, tag| it.with_attachment("dubbo.tag", tag));
        answers.insert(match consumer.invoke(call).await {
            Ok(reply) => reply.decode().unwrap(),
            Err(error) => error
                .to_string()
                .replace("cannot connect: ", "")
                .replace(" (the request was not sent)", ""),
        });
    }
    Vec::from_iter(answers).join(" ")
}
