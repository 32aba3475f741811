//! What the example broker keeps through power cuts, kills, full disks and damage.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Buf;
use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command};
use ringwire::testing::{Faults, World, simulate};
use ringwire::{Runtime, Server};
use tempfile::tempdir;
use tokio::time::{sleep, timeout};

use crate::common::wire::{SendHeader, checksum, code};
use crate::handlers::{Broker, await_one_way_producers};
use crate::log::Limits;
use crate::store::{Flush, Options, QUEUES_PER_TOPIC, Store};
use crate::support::{client_of, on_each_backend, start};

pub fn options(directory: &Path, flush: Flush) -> Options {
    Options {
        directory: directory.into(),
        topics: vec!["orders".into()],
        flush,
        limits: Limits {
            segment: 20_000,
            capacity: 1 << 30,
        },
    }
}

struct Running {
    client: Client,
    server: Server,
    broker: &'static Broker,
}

impl Running {
    async fn on(runtime: &Runtime, options: Options) -> anyhow::Result<Self> {
        let opened = Store::open(runtime, options).await;
        let broker = Broker::new(opened.inspect_err(|_| runtime.shutdown())?);
        let server = start(runtime, Server::builder().router(broker.router()));
        Ok(Self {
            client: client_of(&server),
            server,
            broker,
        })
    }

    /// On any number of cores, and with a client that outlives them.
    async fn new(world: &World, directory: &Path, flush: Flush) -> anyhow::Result<Self> {
        let mut this = Self::on(
            &world.new_runtime(fastrand::usize(1..4)),
            options(directory, flush),
        )
        .await?;
        let client = Client::builder().runtime(world.runtime());
        this.client = client.endpoints([this.server.local_addr()]).build()?;
        Ok(this)
    }

    async fn kill(self) {
        self.server.runtime().shutdown();
        sleep(Duration::from_secs(1)).await;
    }

    /// Yields its offset, the reason for a refusal, or `Err(None)` if no reply came.
    async fn send(&self, queue_id: u16, body: &str) -> Result<u64, Option<String>> {
        let header = SendHeader {
            topic: "orders",
            queue_id,
            ..SendHeader::default()
        };
        let request = Command::new(code::SEND_V2).with_ext_from(&header).unwrap();
        let reply = self
            .client
            .call(request.with_body(body.to_owned()))
            .await
            .map_err(|_| None)?;
        match reply.code() {
            code::SUCCESS => Ok(reply.parse_ext("queueOffset").unwrap()),
            code::SERVICE_NOT_AVAILABLE => Err(reply.remark().map(Into::into)),
            _ => Err(None),
        }
    }

    /// The bodies in a queue, each checked as a consumer would.
    async fn read(&self, queue: u16) -> Vec<String> {
        let mut bodies = Vec::new();
        loop {
            let fields = [
                ("queueOffset", bodies.len()),
                ("maxMsgNums", 32),
                ("sysFlag", 0),
                ("suspendTimeoutMillis", 0),
            ];
            let pull = fields
                .iter()
                .fold(about(code::PULL, queue), |it, (key, value)| {
                    it.with_ext(*key, *value)
                });
            let reply = self.client.call(pull).await.unwrap();
            if reply.code() == code::PULL_NOT_FOUND {
                return bodies;
            }
            assert_eq!(reply.code(), code::SUCCESS);
            let mut records = reply.body();
            while !records.is_empty() {
                let record = records.split_off(..{ records }.get_u32() as usize).unwrap();
                let body = &record[88..][..(&record[84..]).get_u32() as usize];
                assert_eq!((&record[8..]).get_u32(), checksum(body));
                assert_eq!((&record[20..]).get_u64(), bodies.len() as u64);
                bodies.push(String::from_utf8(body.into()).unwrap());
            }
        }
    }

    async fn commit(&self, queue: u16, offset: u64) -> bool {
        let reply = self
            .client
            .call(about(code::COMMIT_OFFSET, queue).with_ext("commitOffset", offset));
        reply.await.is_ok_and(|reply| reply.code() == code::SUCCESS)
    }

    async fn committed(&self, queue: u16) -> Option<u64> {
        self.client
            .call(about(code::QUERY_OFFSET, queue))
            .await
            .unwrap()
            .parse_ext("offset")
            .ok()
    }
}

fn about(code: i32, queue: u16) -> Command {
    Command::new(code)
        .with_ext("topic", "orders")
        .with_ext("queueId", queue)
        .with_ext("consumerGroup", "g")
}

fn set_faults(world: &World, disk_full: f64, failed_sync: f64) {
    let mut faults = Faults::default();
    (faults.disk_full, faults.failed_sync) = (disk_full, failed_sync);
    world.set_faults(faults);
}

/// Crashes a broker under load again and again. Returns how many messages were acknowledged, and how
/// many of them or of the committed offsets were then missing.
fn crash_repeatedly(seed: u64, flush: Flush, cuts_power: bool, fault: f64) -> (usize, usize) {
    simulate(seed, async |world| {
        let directory = tempdir().unwrap();
        let acknowledged = RefCell::new(BTreeMap::new());
        let committed = RefCell::new([None; QUEUES_PER_TOPIC as usize]);
        let (mut total, mut lost) = (0, 0);
        for round in 0..5 {
            let running = Running::new(&world, directory.path(), flush).await.unwrap();
            let stored = join_all((0..QUEUES_PER_TOPIC).map(|queue| running.read(queue))).await;
            acknowledged
                .borrow_mut()
                .retain(|&(queue, offset): &(u16, u64), body| {
                    let is_there = stored[usize::from(queue)].get(offset as usize) == Some(body);
                    lost += usize::from(!is_there);
                    is_there
                });
            for queue in 0..QUEUES_PER_TOPIC {
                let expected = committed.borrow()[usize::from(queue)];
                lost += usize::from(running.committed(queue).await < expected);
            }

            set_faults(&world, 10.0 * fault, fault);
            let before = acknowledged.borrow().len();
            let sender = async |sender: u16| {
                for number in 0.. {
                    let queue = fastrand::u16(..QUEUES_PER_TOPIC);
                    let body = format!(
                        "{round} {sender} {number} {}",
                        "x".repeat(fastrand::usize(..900))
                    );
                    match running.send(queue, &body).await {
                        Ok(offset) => assert_eq!(
                            acknowledged.borrow_mut().insert((queue, offset), body),
                            None
                        ),
                        Err(Some(_)) => sleep(Duration::from_millis(1)).await,
                        Err(None) => return,
                    }
                    let offset = round * 1000 + number;
                    if sender == queue && running.commit(queue, offset).await {
                        committed.borrow_mut()[usize::from(queue)] = Some(offset);
                    }
                }
            };
            let crash = async {
                sleep(Duration::from_millis(fastrand::u64(..80))).await;
                match cuts_power && fastrand::u8(..4) > 0 {
                    true => world.cut_power(running.server.runtime()),
                    false => running.server.runtime().shutdown(),
                }
            };
            tokio::join!(join_all((0..8).map(sender)), crash);
            total += acknowledged.borrow().len() - before;
            running.kill().await;
            set_faults(&world, 0.0, 0.0);
        }
        (total, lost)
    })
}

fn sum(seeds: u64, run: impl Fn(u64) -> (usize, usize)) -> (usize, usize) {
    (0..seeds)
        .map(run)
        .fold((0, 0), |sum, run| (sum.0 + run.0, sum.1 + run.1))
}

#[test]
fn no_acknowledgement_precedes_its_sync() {
    let (acknowledged, lost) = sum(20, |seed| crash_repeatedly(seed, Flush::Sync, true, 0.0));
    assert!(acknowledged > 2000, "{acknowledged}");
    assert_eq!(lost, 0);
}

#[test]
fn full_disks_and_failed_syncs_acknowledge_nothing_falsely() {
    let (acknowledged, lost) = sum(20, |seed| crash_repeatedly(seed, Flush::Sync, true, 0.02));
    assert!(acknowledged > 1000, "{acknowledged}");
    assert_eq!(lost, 0);
}

#[test]
fn async_flush_loses_messages_to_a_power_cut_and_none_to_a_kill() {
    assert_ne!(
        sum(4, |seed| crash_repeatedly(seed, Flush::Async, true, 0.0)).1,
        0
    );
    assert_eq!(
        sum(4, |seed| crash_repeatedly(seed, Flush::Async, false, 0.0)).1,
        0
    );
}

#[test]
fn async_flush_syncs_within_a_second_and_when_it_stops() {
    for (seed, stops) in (0..8).zip([true, false].into_iter().cycle()) {
        simulate(seed, async |world| {
            let directory = tempdir().unwrap();
            let running = Running::new(&world, directory.path(), Flush::Async)
                .await
                .unwrap();
            running.send(0, "kept").await.unwrap();
            if stops {
                running.broker.store.close().await.unwrap();
                assert_eq!(running.broker.store.flush().await.unwrap(), 1);
            } else {
                sleep(Duration::from_secs(1)).await;
            }
            world.cut_power(running.server.runtime());
            let running = Running::new(&world, directory.path(), Flush::Async)
                .await
                .unwrap();
            assert_eq!(running.read(0).await, ["kept"]);
        });
    }
}

#[test]
fn a_full_disk_refuses_sends_until_there_is_room_and_a_failed_sync_until_a_restart() {
    simulate(1, async |world| {
        let directory = tempdir().unwrap();
        let running = Running::new(&world, directory.path(), Flush::Sync)
            .await
            .unwrap();
        let refusal = async || running.send(0, "refused").await.unwrap_err().unwrap();
        assert_eq!(running.send(0, "first").await, Ok(0));
        set_faults(&world, 1.0, 0.0);
        assert!(refusal().await.contains("No space left"));
        assert!(!running.commit(0, 1).await);
        set_faults(&world, 0.0, 0.0);
        assert_eq!(running.send(0, "second").await, Ok(1));

        set_faults(&world, 0.0, 1.0);
        assert!(refusal().await.contains("Input/output error"));
        set_faults(&world, 0.0, 0.0);
        assert!(refusal().await.contains("earlier failure"));
        assert_eq!(running.read(0).await, ["first", "second"]);
        running.kill().await;

        let running = Running::new(&world, directory.path(), Flush::Sync)
            .await
            .unwrap();
        assert_eq!(running.send(0, "third").await, Ok(2));
        assert_eq!(running.read(0).await, ["first", "second", "third"]);
    });
}

#[test]
fn a_stopping_broker_serves_on_only_for_a_one_way_producer_that_stays() {
    for (is_oneway, leaves_after, waits) in [(false, 60, 0), (true, 5, 5), (true, 60, 31)] {
        simulate(1, async |world| {
            let directory = tempfile::tempdir().unwrap();
            let running = Running::new(&world, directory.path(), Flush::Async).await;
            let Running { client, server, .. } = running.unwrap();
            let header = SendHeader {
                topic: "orders",
                ..SendHeader::default()
            };
            let message = Command::new(code::SEND_V2)
                .with_ext_from(&header)
                .unwrap()
                .with_body("a");
            if is_oneway {
                client.send(message.clone()).await.unwrap();
            }
            client.call(message).await.unwrap().success().unwrap();
            let since = tokio::time::Instant::now();
            tokio::spawn(async move {
                sleep(Duration::from_secs(leaves_after)).await;
                drop(client);
            });
            await_one_way_producers(&server).await;
            assert_eq!(since.elapsed().as_secs(), waits);
        });
    }
}

#[test]
fn a_consumer_sees_no_message_before_it_is_stored() {
    simulate(1, async |world| {
        let directory = tempdir().unwrap();
        let running = Running::new(&world, directory.path(), Flush::Sync)
            .await
            .unwrap();
        set_faults(&world, 0.0, 1.0);
        let pull = timeout(Duration::from_secs(2), running.client.call(long_poll()));
        let (pulled, sent) = tokio::join!(pull, running.send(0, "lost"));
        assert!(pulled.is_err() && sent.is_err());
    });
}

#[test]
fn one_message_answers_more_parked_polls_than_one_turn_takes() {
    simulate(1, async |world| {
        let directory = tempdir().unwrap();
        let running = Running::new(&world, directory.path(), Flush::Sync)
            .await
            .unwrap();
        let polls = join_all((0..500).map(|_| running.client.call(long_poll()).into_future()));
        let send = async {
            sleep(Duration::from_millis(200)).await;
            running.send(0, "news").await.unwrap();
        };
        let (replies, ()) = tokio::join!(polls, send);
        assert!(
            replies
                .into_iter()
                .all(|it| it.unwrap().code() == code::SUCCESS)
        );
    });
}

fn long_poll() -> Command {
    about(code::PULL, 0)
        .with_ext("queueOffset", 0)
        .with_ext("maxMsgNums", 1)
        .with_ext("sysFlag", 2)
        .with_ext("suspendTimeoutMillis", 9000)
}

#[test]
fn a_store_at_its_capacity_refuses_sends_and_still_keeps_offsets() {
    simulate(1, async |world| {
        let directory = tempdir().unwrap();
        let mut options = options(directory.path(), Flush::Sync);
        options.limits.capacity = 1000;
        let running = Running::on(world.runtime(), options).await.unwrap();
        assert_eq!(running.send(0, &"x".repeat(900)).await, Ok(0));
        assert!(
            running
                .send(0, "small")
                .await
                .unwrap_err()
                .unwrap()
                .contains("capacity")
        );
        assert!(running.commit(0, 1).await);
    });
}

#[test]
fn every_back_end_keeps_messages_in_order_and_refuses_a_second_broker() {
    let (directory, expected) = (tempdir().unwrap(), RefCell::new(Vec::new()));
    on_each_backend(|runtime| {
        ringwire::block_on(async {
            let open = || options(directory.path(), Flush::Sync);
            let running = Running::on(runtime, open()).await.unwrap();
            let error = Store::open(runtime, open()).await.err().unwrap();
            assert!(
                error.to_string().contains("another broker is using"),
                "{error}"
            );
            for _ in 0..10 {
                let bodies =
                    Vec::from_iter((0..20).map(|_| fastrand::u64(..).to_string().repeat(20)));
                let sent = join_all(bodies.iter().map(|body| running.send(1, body))).await;
                assert!(sent.iter().all(Result::is_ok));
                expected.borrow_mut().extend(bodies);
            }
            let stored = running.read(1).await;
            assert_eq!(stored, *expected.borrow());
        });
    });
}

/// A copy of a directory that a broker of format 1 wrote, with two logs.
fn recorded() -> tempfile::TempDir {
    let (copy, source) = (tempdir().unwrap(), Path::new("tests/examples/format-1"));
    for name in files_in(source) {
        let target = copy.path().join(name.strip_prefix(source).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(name, target).unwrap();
    }
    copy
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let paths = directory.read_dir().unwrap().map(|it| it.unwrap().path());
    let mut files =
        Vec::from_iter(paths.flat_map(|it| if it.is_dir() { files_in(&it) } else { vec![it] }));
    files.sort();
    files
}

#[test]
fn a_directory_of_format_1_opens_however_its_format_file_was_saved() {
    for (seed, text) in (0..).zip([
        None,
        Some("Format  1\r\nLOGS\t2\r\n Salt 4711"),
        Some("\u{feff}format 1\nlogs 2\nsalt 4711\n\n"),
    ]) {
        simulate(seed, async |world| {
            let directory = recorded();
            text.inspect(|text| fs::write(directory.path().join("format"), text).unwrap());
            let running = Running::new(&world, directory.path(), Flush::Sync)
                .await
                .unwrap();
            for queue in 0..QUEUES_PER_TOPIC {
                let expected =
                    Vec::from_iter((0..3).map(|number| format!("message {number} of {queue}")));
                assert_eq!(running.read(queue).await, expected);
                assert_eq!(running.committed(queue).await, Some(queue.into()));
            }
        });
    }
}

#[test]
fn damage_to_what_was_synced_stops_the_start_and_is_left_as_it_is() {
    let flip = |path: &Path| {
        let mut bytes = fs::read(path).unwrap();
        bytes[60] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let segments = |directory: &Path| files_in(&directory.join("log-0"));
    type Damage<'a> = &'a dyn Fn(&Path);
    let cases: [(Damage, &str); 8] = [
        (
            &|it| fs::remove_dir_all(it.join("log-1")).unwrap(),
            "is missing",
        ),
        (
            &|it| fs::write(it.join("format"), "format 1 logs 3 salt 4711").unwrap(),
            "is missing",
        ),
        (
            &|it| flip(segments(it).last().unwrap()),
            "is damaged at byte 0",
        ),
        (&|it| flip(&segments(it)[0]), "missing or damaged"),
        (
            &|it| fs::remove_file(&segments(it)[0]).unwrap(),
            "missing or damaged",
        ),
        (
            &|it| fs::write(it.join("format"), "format 2\n").unwrap(),
            "in format \"2\"",
        ),
        (
            &|it| fs::write(it.join("format"), "").unwrap(),
            "the number of logs",
        ),
        (
            &|it| fs::write(it.join("format"), "format 1 logs 1 salt 4711").unwrap(),
            "too few logs",
        ),
    ];
    for (damage, why) in cases {
        simulate(1, async |world| {
            let directory = recorded();
            damage(directory.path());
            let contents = || {
                Vec::from_iter(
                    segments(directory.path())
                        .iter()
                        .map(|it| fs::read(it).unwrap()),
                )
            };
            let before = contents();
            let error = Running::new(&world, directory.path(), Flush::Sync)
                .await
                .err()
                .unwrap();
            assert!(format!("{error:#}").contains(why), "{error:#}");
            assert!(contents() == before);
        });
    }
}

#[test]
fn a_wrong_salt_stops_the_start_even_after_a_single_batch() {
    simulate(1, async |world| {
        let directory = tempdir().unwrap();
        let start = async || Running::new(&world, directory.path(), Flush::Sync).await;
        let running = start().await.unwrap();
        running.send(0, "kept").await.unwrap();
        running.kill().await;

        let format = directory.path().join("format");
        let right = fs::read_to_string(&format).unwrap();
        let (rest, salt) = right.trim().rsplit_once(' ').unwrap();
        let wrong = salt.parse::<u32>().unwrap() ^ 1;
        fs::write(&format, format!("{rest} {wrong}")).unwrap();
        let error = start().await.err().unwrap();
        assert!(format!("{error:#}").contains("the salt"), "{error:#}");

        sleep(Duration::from_secs(1)).await;
        fs::write(&format, right).unwrap();
        assert_eq!(start().await.unwrap().read(0).await, ["kept"]);
    });
}
