//! A client's hooks, beside failover and closing.

use std::sync::Arc;

use ringwire::rocketmq::{Command, RocketMq, code};
use ringwire::{Channel, Hook};

use crate::sim::*;

#[test]
fn a_call_moves_on_from_a_server_that_is_too_busy_for_a_hook_s_login() {
    struct Login;

    impl Hook<RocketMq> for Login {
        async fn before_send(&self, to: &Channel, request: &mut Command) -> Result<(), Command> {
            if request.code() != ask().code() {
                return Ok(());
            }
            let reply = to.call(Command::new(7)).await.unwrap();
            (reply.code() == code::SUCCESS).then_some(()).ok_or(reply)
        }
    }

    simulate(async |sim| {
        let nodes = [A, B].map(|it| sim.node(it));
        let client = sim.builder(&[A, B], |_| {}).hook(Arc::new(Login));
        let client = client.build().unwrap();
        let first = who(&client).await;
        nodes[usize::from(first == B)].set(Mood::Answer(code::SYSTEM_BUSY));
        assert_ne!(who(&client).await, first);
    });
}

#[test]
fn close_waits_for_a_request_s_hooks_although_its_connection_retires_meanwhile() {
    struct SlowLogin;

    impl Hook<RocketMq> for SlowLogin {
        async fn before_send(&self, to: &Channel, request: &mut Command) -> Result<(), Command> {
            if request.code() == ask().code() {
                sleep(secs(1)).await;
                to.call(Command::new(7))
                    .await
                    .map_err(|_| Command::new(1))?;
            }
            Ok(())
        }
    }

    simulate(async |sim| {
        let _node = sim.node(A);
        let client = sim.builder(&[A], |_| {}).hook(Arc::new(SlowLogin));
        let client = client.build().unwrap();
        client.connect().await.unwrap();
        let sent = launch(client.send(ask())).await;
        tokio::join!(biased; client.close(), async {
            sleep(ms(100)).await;
            client.disconnect();
        });
        sent.await.unwrap();
    });
}

#[test]
fn close_waits_for_a_reply_s_hooks() {
    struct Audit(Record<()>);

    impl Hook<RocketMq> for Audit {
        async fn after_reply(&self, _: &Channel, _: &Command, _: &mut Command) {
            sleep(secs(2)).await;
            self.0.push(());
        }
    }

    simulate(async |sim| {
        let (_a, audited) = (sim.node(A), Record::new());
        let hook = Arc::new(Audit(audited.clone()));
        let client = sim.builder(&[A], |_| {}).hook(hook).build().unwrap();
        client.call(ask()).forget().unwrap();
        sleep(secs(1)).await;
        client.close().await;
        assert_eq!(audited.len(), 1);
    });
}
