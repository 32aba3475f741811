//! GO_AWAY, which 5.x acts on and 4.9 does not know.

use ringwire::rocketmq::{Command, code};
use ringwire::{Runtime, Server, Stage, block_on};

use crate::calls::assert_mirrored;
use crate::java::{self, Java, Options};
use crate::ours::{self, Inbox, PARK};
use crate::support::{eventually, on_each_backend, serve};
use crate::{FORMATS, plain};

#[test]
#[ignore = "needs Java"]
fn our_drain_moves_java_5_to_the_next_server_and_goes_on_serving_java_4() {
    on_each_backend(|runtime| {
        while_draining(runtime, &[], |java, old, old_inbox| {
            let (router, new_inbox) = ours::router();
            let next = Server::builder().runtime(runtime).router(router);
            let _next = next.bind(old.local_addr()).unwrap().start().unwrap();

            assert_mirrored(java.call(&plain("late")), &plain("late"));
            let (serving, spared) = match java::is_5x() {
                true => (&new_inbox, old_inbox),
                false => (old_inbox, &new_inbox),
            };
            assert_eq!(serving.mirrored().body(), b"late");
            assert!(spared.is_empty());
        });
    });
}

#[test]
#[ignore = "needs Java"]
fn only_java_5_reports_our_go_away_when_it_may_not_reconnect() {
    on_each_backend(|runtime| {
        let options = [("enableReconnectForGoAway", "false")];
        while_draining(runtime, &options, |java, _, inbox| {
            // A sync call would close the connection on this error, and the parked call with it.
            let outcome = java.try_call(&plain("late"));
            if java::is_5x() {
                let error = outcome.unwrap_err();
                assert!(error.contains("GO_AWAY"), "{error}");
                assert!(inbox.is_empty());
            } else {
                assert_mirrored(outcome.unwrap(), &plain("late"));
            }
        });
    });
}

#[test]
#[ignore = "needs Java"]
fn our_client_leaves_a_java_server_that_stops() {
    on_each_backend(|runtime| {
        let graceful = [
            ("enableShutdownGracefully", "true"),
            ("shutdownWaitTimeSeconds", "600"),
        ];
        let (leaving, first) = Java::server(&graceful);
        let (staying, second) = Java::server(&[]);
        let client = ours::client(runtime, first).build().unwrap();
        client.call(plain("early")).wait().unwrap();
        assert_eq!(leaving.received().body, "early");
        client.set_endpoints([first, second]);

        let probe = ours::client(runtime, first).configure(|settings| settings.retries = 0);
        let probe = probe.build().unwrap();
        drop(leaving);
        eventually("Java turns calls away", || {
            match probe.call(plain("probe")).wait() {
                Ok(reply) => reply.code() == code::GO_AWAY,
                Err(error) => !java::is_5x() && !error.may_have_run(),
            }
        });

        // 4.9 gives no warning, so there a call may cross the close.
        let mut call = client.call(plain("late"));
        if !java::is_5x() {
            call = call.idempotent();
        }
        assert_eq!(call.wait().unwrap().body(), b"late");
        assert_eq!(staying.received().body, "late");
    });
}

/// Runs `scenario` while our server drains and a call from Java is parked, which must survive.
fn while_draining(runtime: &Runtime, options: Options, scenario: impl Fn(&Java, &Server, &Inbox)) {
    for header in FORMATS {
        let (router, inbox) = ours::router();
        let server = serve(runtime, router);
        let java = Java::client(server.local_addr(), options).writing(header);
        java.begin(&Command::new(PARK));
        let (_, parked) = inbox.parked();

        let draining = server.clone();
        let drained = runtime.spawn(0, async move || draining.drain().await);
        block_on(server.reached(Stage::Draining));
        scenario(&java, &server, &inbox);

        parked.reply(Command::new(19));
        assert_eq!(&java.outcome()["code"], "19");
        drop(java);
        block_on(drained);
        assert_eq!(server.stage(), Stage::Stopped);
    }
}
