//! The limits on what peers can make the example broker and name server remember.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringwire::Server;
use ringwire::rocketmq::{Client, Command, Request, Router};
use ringwire::testing::{World, simulate};
use serde_json::json;
use tokio::time::sleep;

use crate::common::wire::{Identity, Queues, Registration, SendHeader, Topic, Topics, code};
use crate::durability::options;
use crate::groups::Groups;
use crate::handlers::Broker;
use crate::registry::Registry;
use crate::store::{Flush, Store};
use crate::support::{client_of, start};

#[test]
fn a_name_server_takes_256_brokers_and_another_when_one_has_left() {
    simulate(1, async |world| {
        let client = name_server(&world);
        for broker in 0..256 {
            accepts(&client, register(broker, [])).await;
        }
        refuses(&client, register(256, []), "256 brokers").await;
        accepts(&client, register(0, ["known".into()])).await;

        accepts(&client, about(1, code::UNREGISTER_BROKER)).await;
        accepts(&client, register(256, [])).await;
    });
}

#[test]
fn a_name_server_takes_100_000_topics_of_a_broker_over_all_its_registrations() {
    simulate(1, async |world| {
        let client = name_server(&world);
        for batch in [0..50_000, 50_000..100_000, 0..10] {
            accepts(&client, register(0, batch.map(|n| n.to_string()))).await;
        }
        refuses(&client, register(0, ["more".into()]), "100,000 topics").await;
        refuses(&client, route("more"), "no broker has").await;
        accepts(&client, route("99999")).await;
        accepts(&client, register(1, ["more".into()])).await;
    });
}

#[test]
fn a_name_server_takes_a_million_topics_in_all() {
    simulate(1, async |world| {
        let client = name_server(&world);
        for broker in 0..10 {
            let topics = (0..100_000).map(|n| n.to_string());
            accepts(&client, register(broker, topics)).await;
        }
        refuses(&client, register(10, ["more".into()]), "a million").await;
        accepts(&client, about(0, code::UNREGISTER_BROKER)).await;
        accepts(&client, register(10, ["more".into()])).await;
    });
}

#[test]
fn a_name_server_takes_names_of_255_bytes() {
    simulate(1, async |world| {
        let client = name_server(&world);
        accepts(&client, register(0, ["t".repeat(255)])).await;
        refuses(&client, register(0, ["t".repeat(256)]), "255 bytes").await;
        for field in ["clusterName", "brokerName", "brokerAddr"] {
            let request = register(0, []).with_ext(field, "n".repeat(256));
            refuses(&client, request, "255 bytes").await;
        }
    });
}

#[test]
fn a_broker_serves_topic_names_of_127_bytes() {
    simulate(1, async |world| {
        let directory = tempfile::tempdir().unwrap();
        let open = async |len| {
            let mut options = options(directory.path(), Flush::Async);
            options.topics = vec!["t".repeat(len)];
            Store::open(world.runtime(), options).await
        };
        let error = open(128).await.err().unwrap();
        assert!(error.to_string().contains("over 127 bytes"), "{error}");
        assert!(open(0).await.is_err());
        assert!(open(127).await.is_ok());
    });
}

#[test]
fn a_heartbeat_names_at_most_1024_groups_and_255_bytes_a_name() {
    let numbered = |count| (0..count).map(|n: u32| n.to_string()).collect();
    let (longest, too_long) = ("n".repeat(255), "n".repeat(256));
    simulate(1, async |world| {
        let (client, _directory) = broker(&world).await;
        accepts(&client, heartbeat(&longest, vec![longest.clone()])).await;
        accepts(&client, heartbeat("a", numbered(1024))).await;
        refuses(&client, heartbeat("a", numbered(1025)), "1024 groups").await;
        refuses(&client, heartbeat("a", vec![too_long.clone()]), "255 bytes").await;
        refuses(&client, heartbeat(&too_long, numbered(1)), "255 bytes").await;
        accepts(&client, members("1023")).await;
        refuses(&client, members("1024"), "no consumer").await;
    });
}

#[test]
fn a_queue_keeps_the_offsets_of_1024_groups_with_names_of_255_bytes() {
    let commit = |queue: u16, group: &str| {
        Command::new(code::COMMIT_OFFSET)
            .with_ext("topic", "orders")
            .with_ext("queueId", queue)
            .with_ext("consumerGroup", group)
            .with_ext("commitOffset", 0)
    };
    simulate(1, async |world| {
        let (client, _directory) = broker(&world).await;
        for group in 0..1024 {
            accepts(&client, commit(0, &group.to_string())).await;
        }
        refuses(&client, commit(0, "more"), "too many consumer groups").await;
        accepts(&client, commit(0, "0")).await;
        accepts(&client, commit(1, &"g".repeat(255))).await;
        refuses(&client, commit(1, &"g".repeat(256)), "too long").await;
    });
}

#[test]
fn a_member_hears_of_changes_and_is_dropped_when_silent_all_the_same() {
    simulate(1, async |world| {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(world.runtime(), options(directory.path(), Flush::Async)).await;
        let broker = Broker::new(store.unwrap());
        let server = start(world.runtime(), Server::builder().router(broker.router()));
        let notices: &AtomicUsize = Box::leak(Box::default());
        let listens = Router::new().route(code::GROUP_CHANGED, async |_| {
            Ok(Command::new(notices.fetch_add(1, Relaxed) as i32))
        });
        let silent = Client::builder().runtime(world.runtime()).router(listens);
        let silent = silent.endpoints([server.local_addr()]).build().unwrap();
        let restless = client_of(&server);
        let test = async {
            accepts(&silent, heartbeat("silent", vec!["g".into()])).await;
            for _ in 0..13 {
                accepts(&restless, members("g")).await;
                for groups in [vec!["g".into()], vec![]].iter().cycle().take(200) {
                    accepts(&restless, heartbeat("restless", groups.clone())).await;
                }
                sleep(Duration::from_millis(9500)).await;
            }
            refuses(&restless, members("g"), "no consumer").await;
        };
        tokio::select! { () = test => {}, () = broker.groups.maintain() => unreachable!() }
        assert!((13..260).contains(&notices.load(Relaxed)), "{notices:?}");
    });
}

#[test]
fn a_heartbeat_that_is_handled_after_its_connection_has_closed_joins_no_group() {
    simulate(1, async |world| {
        let groups: &Groups = Box::leak(Box::default());
        let late = async |request: Request| {
            request.channel().close();
            request.channel().closed().await;
            groups.heartbeat(&request)
        };
        let router = Router::new().route(code::HEARTBEAT, late);
        let client = world.serve(router.route(code::GET_CONSUMER_LIST, async |r| groups.list(&r)));
        _ = client.call(heartbeat("a", vec!["g".into()])).await;
        sleep(Duration::from_secs(5)).await;
        refuses(&client, members("g"), "no consumer").await;
    });
}

#[test]
fn a_message_that_must_not_be_delivered_at_once_is_refused() {
    let send = |sys_flag, properties| {
        let header = SendHeader {
            topic: "orders",
            sys_flag,
            properties: Some(properties),
            ..SendHeader::default()
        };
        let request = Command::new(code::SEND_V2).with_ext_from(&header).unwrap();
        request.with_body("hello")
    };
    simulate(1, async |world| {
        let (client, _directory) = broker(&world).await;
        refuses(&client, send(4, "TRAN_MSG\x01true"), "no transactions").await;
        for delay in ["a\x01b\x02DELAY\x0110\x02", "TIMER_DELAY_SEC\x015"] {
            refuses(&client, send(0, delay), "delayed").await;
        }
        accepts(&client, send(1, "DELAY\x010\x02TAGS\x01DELAY")).await;
    });
}

fn heartbeat(id: &str, groups: Vec<String>) -> Command {
    let groups = Vec::from_iter(groups.iter().map(|name| json!({ "groupName": name })));
    let body = json!({ "clientID": id, "consumerDataSet": groups });
    Command::new(code::HEARTBEAT).with_body_from(&body).unwrap()
}

fn members(group: &str) -> Command {
    Command::new(code::GET_CONSUMER_LIST).with_ext("consumerGroup", group)
}

async fn broker(world: &World) -> (Client, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(world.runtime(), options(directory.path(), Flush::Async)).await;
    (world.serve(Broker::new(store.unwrap()).router()), directory)
}

fn name_server(world: &World) -> Client {
    let registry: &Registry = Box::leak(Box::default());
    let router = Router::new()
        .route(code::REGISTER_BROKER, async |r| registry.register(&r))
        .route(code::UNREGISTER_BROKER, async |r| registry.unregister(&r))
        .route(code::GET_ROUTE, async |r| registry.route(r.ext("topic")?));
    world.serve(router)
}

fn about(broker: u32, code: i32) -> Command {
    let identity = Identity {
        cluster_name: "cluster".into(),
        broker_name: broker.to_string(),
        broker_id: 0,
        broker_addr: "127.0.0.1:10911".into(),
    };
    Command::new(code).with_ext_from(&identity).unwrap()
}

fn register(broker: u32, topics: impl IntoIterator<Item = String>) -> Command {
    let queues = Queues {
        read_queue_nums: 1,
        write_queue_nums: 1,
        perm: 6,
    };
    let entry = |topic_name: String| (topic_name.clone(), Topic { topic_name, queues });
    let topic_config_table = topics.into_iter().map(entry).collect();
    let topics = Topics { topic_config_table };
    let request = about(broker, code::REGISTER_BROKER).with_ext("bodyCrc32", 0);
    request.with_body_from(&Registration { topics }).unwrap()
}

fn route(topic: &str) -> Command {
    Command::new(code::GET_ROUTE).with_ext("topic", topic)
}

async fn accepts(client: &Client, request: Command) {
    client.call(request).await.unwrap().success().unwrap();
}

async fn refuses(client: &Client, request: Command, why: &str) {
    let reply = client.call(request).await.unwrap();
    assert_ne!(reply.code(), code::SUCCESS);
    assert!(reply.remark().unwrap().contains(why), "{reply:?}");
}
