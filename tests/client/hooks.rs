//! What a client's own hooks do is not held against its servers.

use std::sync::Arc;

use ringwire::rocketmq::{Client, Command, RocketMq, code};
use ringwire::{Channel, Hook};

use crate::sim::*;

/// Does what the fields of a request ask of it, and records each stage that it has finished.
struct Obedient(Record<&'static str>);

impl Hook<RocketMq> for Obedient {
    async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
        sleep(secs(request.parse_ext("before").unwrap_or(0))).await;
        self.0.push("before");
        match request.ext_opt("refuse") {
            Some(_) => Err(Command::new(code::SYSTEM_BUSY)),
            None => Ok(()),
        }
    }

    async fn after_reply(&self, _: &Channel, request: &Command, _: &mut Command) {
        sleep(secs(request.parse_ext("after").unwrap_or(0))).await;
        self.0.push("after");
    }
}

fn hooked(sim: &Sim) -> (Client, Record<&'static str>) {
    let stages = Record::new();
    let client = sim.builder(&[A, B], |_| {});
    let client = client.hook(Arc::new(Obedient(stages.clone())));
    (client.build().unwrap(), stages)
}

#[test]
fn a_hook_s_busy_reply_is_returned_and_not_retried() {
    simulate(async |sim| {
        let (_nodes, (client, stages)) = ([A, B].map(|it| sim.node(it)), hooked(&sim));
        let first = who(&client).await;
        for _ in 0..5 {
            let reply = client.call(ask().with_ext("refuse", true)).await;
            assert_eq!(reply.unwrap().code(), code::SYSTEM_BUSY);
        }
        assert_eq!(stages.len(), 2 + 5);
        assert_eq!(who(&client).await, first);
    });
}

#[test]
fn calls_that_time_out_in_a_hook_leave_the_client_with_its_server() {
    simulate(async |sim| {
        let (_nodes, (client, _)) = ([A, B].map(|it| sim.node(it)), hooked(&sim));
        let first = who(&client).await;
        for _ in 0..5 {
            let error = client.call(ask().with_ext("before", 9)).await.unwrap_err();
            assert!(!error.may_have_run());
        }
        assert_eq!(who(&client).await, first);
    });
}

#[test]
fn close_waits_for_a_reply_s_hooks() {
    simulate(async |sim| {
        let (_nodes, (client, stages)) = ([A, B].map(|it| sim.node(it)), hooked(&sim));
        client.call(ask().with_ext("after", 2)).forget().unwrap();
        sleep(secs(1)).await;
        client.close().await;
        assert_eq!(stages.items(), ["before", "after"]);
    });
}
