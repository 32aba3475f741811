//! The example server of Redis's protocol, byte for byte.

use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use ringwire::protocol::{Extent, Protocol};
use ringwire::testing::{Faults, RawStream, World, simulate};
use ringwire::{CallErrorKind, Client, Server};
use tokio::time::{sleep, timeout};

use crate::commands::router;
use crate::protocol::{Command, Resp};
use crate::shard::Shard;
use crate::support::start;
use crate::value::{MAX_FRAME, Value};

fn serve(world: &World) -> Server {
    let runtime = world.new_runtime(3);
    start(&runtime, Server::builder().router(router(&runtime)))
}

struct Peer(RawStream);

impl Peer {
    async fn of(world: &World, server: &Server) -> Self {
        Self(world.connect(server.local_addr()).await.unwrap())
    }

    /// Sends `requests`, and expects `replies` and then silence. In both, `|` stands for a line's end.
    async fn expect(&self, requests: &str, replies: &str) {
        let [requests, replies] = [requests, replies].map(|text| text.replace('|', "\r\n"));
        let (mut got, mut buffer) = (Vec::new(), [0; 4096]);
        let read = async {
            while let Ok(Ok(len @ 1..)) =
                timeout(Duration::from_secs(1), self.0.read(&mut buffer)).await
            {
                got.extend(&buffer[..len]);
            }
        };
        tokio::join!(self.0.write_all(requests.as_bytes()), read)
            .0
            .unwrap();
        assert_eq!(String::from_utf8(got).unwrap(), replies);
    }
}

#[test]
fn commands_take_effect_and_are_answered_in_order_across_cores_and_refusals() {
    for seed in 0..5 {
        simulate(seed, async |world| {
            let server = serve(&world);
            let mut faults = Faults::default();
            faults.short_write = 0.9;
            world.set_faults(faults);
            let (mut requests, mut replies) = (String::new(), String::new());
            for key in 10..99 {
                requests += &format!(
                    "SET {key} {key}|nothing|incr {key}|GET|MGET {key} {}|",
                    key + 1
                );
                replies += &format!("+OK|-ERR unknown command 'NOTHING'|:{0}|", key + 1);
                replies += &format!(
                    "-ERR wrong number of arguments for 'get' command|*2|$2|{}|$-1|",
                    key + 1
                );
            }
            Peer::of(&world, &server)
                .await
                .expect(&requests, &replies)
                .await;
        });
    }
}

#[test]
fn commands_wait_behind_a_blpop() {
    simulate(1, async |world| {
        let server = serve(&world);
        let (waiter, other) = (
            Peer::of(&world, &server).await,
            Peer::of(&world, &server).await,
        );
        waiter
            .expect("PING|BLPOP a b c 0|SET after 1|nothing|", "+PONG|")
            .await;
        other
            .expect("GET after|RPUSH b 1 2|RPUSH c 3|", "$-1|:2|:1|")
            .await;
        waiter
            .expect("", "*2|$1|b|$1|1|+OK|-ERR unknown command 'NOTHING'|")
            .await;
        other
            .expect(
                "BLPOP c b 0|BLPOP c b 0|BLPOP c b 0.5|",
                "*2|$1|c|$1|3|*2|$1|b|$1|2|*-1|",
            )
            .await;
    });
}

#[test]
fn only_the_blpop_that_finds_a_string_fails() {
    simulate(1, async |world| {
        let server = serve(&world);
        let (waiter, other) = (
            Peer::of(&world, &server).await,
            Peer::of(&world, &server).await,
        );
        waiter.expect("BLPOP a 0|", "").await;
        let wrong = "-WRONGTYPE Operation against a key holding the wrong kind of value";
        other
            .expect(
                "SET a 1|BLPOP a 0|DEL a|RPUSH a 2|",
                &format!("+OK|{wrong}|:1|:1|"),
            )
            .await;
        waiter.expect("", "*2|$1|a|$1|2|").await;
    });
}

#[test]
fn the_commands_behind_a_waiter_that_has_left_take_no_item() {
    simulate(1, async |world| {
        let server = serve(&world);
        let (leaver, other) = (
            Peer::of(&world, &server).await,
            Peer::of(&world, &server).await,
        );
        other.expect("RPUSH jobs 1|", ":1|").await;
        leaver.expect("BLPOP empty 0|BLPOP jobs 0|", "").await;
        drop(leaver);
        sleep(Duration::from_secs(10)).await;
        let twice = "BLPOP jobs 1e-10|BLPOP jobs 1e-10|";
        other.expect(twice, "*2|$4|jobs|$1|1|*-1|").await;
    });
}

#[test]
fn a_list_takes_no_item_that_is_too_large_to_pop() {
    let item = vec![0; MAX_FRAME - 60];
    let reply = Shard::default().push(&Command::new([&b"RPUSH"[..], b"a", &item]));
    assert!(matches!(reply, Value::Error(_)));
}

#[test]
fn a_waiter_that_has_left_takes_no_item() {
    simulate(1, async |world| {
        let server = serve(&world);
        Peer::of(&world, &server)
            .await
            .expect("BLPOP a 0|PING|", "")
            .await;
        sleep(Duration::from_secs(1)).await;
        let other = Peer::of(&world, &server).await;
        other
            .expect("RPUSH a 1|BLPOP a 0|", ":1|*2|$1|a|$1|1|")
            .await;
    });
}

#[test]
fn hello_switches_one_connection_between_two_replies() {
    simulate(1, async |world| {
        let server = serve(&world);
        let (new, old) = (
            Peer::of(&world, &server).await,
            Peer::of(&world, &server).await,
        );
        let hello = format!(
            "$6|server|$8|ringwire|$7|version|$5|{}|$5|proto|",
            env!("CARGO_PKG_VERSION")
        );
        let replies = format!("$-1|-NOPROTO unsupported protocol version|$-1|%3|{hello}:3|_|");
        new.expect("GET a|HELLO 4|GET b|HELLO 3|GET c|", &replies)
            .await;
        old.expect("GET a|HELLO|", &format!("$-1|*6|{hello}:2|"))
            .await;

        new.expect(
            "SUBSCRIBE t u|",
            ">3|$9|subscribe|$1|t|:1|>3|$9|subscribe|$1|u|:2|",
        )
        .await;
        old.expect("SUBSCRIBE t|", "*3|$9|subscribe|$1|t|:1|").await;
        let publisher = Peer::of(&world, &server).await;
        publisher.expect("PUBLISH t 1|", ":2|").await;
        new.expect("", ">3|$7|message|$1|t|$1|1|").await;
        old.expect("", "*3|$7|message|$1|t|$1|1|").await;
        drop(old);
        sleep(Duration::from_secs(1)).await;
        publisher.expect("PUBLISH t 2|", ":1|").await;
    });
}

#[test]
fn bad_input_gets_its_cause_after_the_earlier_replies() {
    let cases = [
        ("*1|$x|", "invalid length"),
        (
            "*1|$1|abc|",
            "expected bulk strings of the lengths announced",
        ),
        ("*1|:1|", "expected bulk strings of the lengths announced"),
        ("*65537|", "a frame may have 32 MiB and 65,536 values"),
        ("*1|$33554432|", "a frame may have 32 MiB and 65,536 values"),
        (
            "POST / HTTP/1.1|",
            "an inline command cannot be HTTP, or have quotes",
        ),
        (&"x".repeat(4096), "a line may have 4096 bytes"),
        (
            &("*1|".repeat(40) + ":1|"),
            "expected bulk strings of the lengths announced",
        ),
    ];
    for (input, cause) in cases {
        simulate(1, async |world| {
            let server = serve(&world);
            let (requests, replies) = (
                format!("BLPOP a 0.1|{input}"),
                format!("*-1|-ERR Protocol error: {cause}|"),
            );
            Peer::of(&world, &server)
                .await
                .expect(&requests, &replies)
                .await;
        });
    }
}

#[test]
fn a_late_reply_goes_to_nobody() {
    simulate(1, async |world| {
        let client: Client<Resp> = world.serve(router(world.runtime()));
        let error = client
            .call(Command::new(["BLPOP", "a", "4"]))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::TimedOut);
        assert_eq!(
            client.call(Command::new(["ECHO", "mine"])).await.unwrap(),
            Value::Bulk("mine".into())
        );
    });
}

/// Whatever a scan has passed is overwritten, so it would fail if it looked there again.
#[test]
fn a_command_of_10_mb_that_comes_in_pieces_is_scanned_once() {
    let word = format!("$160\r\n{}\r\n", "x".repeat(160));
    let mut command = format!("*60000\r\n{}", word.repeat(60_000)).into_bytes();
    let mut codec = Resp::default();
    for end in (1000..command.len() - 200).step_by(1000) {
        assert!(matches!(
            codec.measure_mut(&command[..end]),
            Ok(Extent::Unknown)
        ));
        command[end.saturating_sub(1200).max(1)..end - 200].fill(b'\n');
    }
    assert!(matches!(codec.measure_mut(&command), Ok(Extent::Known(len)) if len == command.len()));
}

proptest! {
    #[test]
    fn no_input_makes_the_codec_panic(
        input in r"([*$%>~=:_+,!-](-1|[0-3]|4294967295)?\r?\n|[a-c]{0,3}\r?\n?){1,12}",
        is_client: bool,
    ) {
        let mut codec = Resp::FOR_CONNECTION.unwrap()(&Resp::default(), is_client);
        let mut input = Bytes::from(input);
        while let Ok(Extent::Known(len)) = codec.measure_mut(&input) && len <= input.len() {
            prop_assert!(len > 0);
            _ = codec.decode_mut(input.split_to(len));
        }
    }
}
