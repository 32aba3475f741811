use ringwire::rocketmq::Client;
use ringwire::{CallErrorKind, Discovery, Endpoint, Start};
use tokio::sync::mpsc;

use crate::sim::*;

struct Feed(mpsc::Receiver<Vec<Endpoint>>);

impl Discovery for Feed {
    async fn watch(mut self, update: impl Fn(Vec<Endpoint>) + Send + Sync + 'static) {
        while let Some(list) = self.0.recv().await {
            update(list);
        }
    }
}

fn following(sim: &Sim) -> (Client, mpsc::Sender<Vec<Endpoint>>) {
    let (lists, feed) = mpsc::channel(1);
    let client = sim.builder(&[], |s| s.start = Start::Background);
    (client.discovery(Feed(feed)).build().unwrap(), lists)
}

#[test]
fn a_broadcast_waits_for_the_first_list() {
    simulate(async |sim| {
        let (_a, (client, lists)) = (sim.node(A), following(&sim));
        let (outcomes, ()) = tokio::join!(client.broadcast(|one| one.call(ask())), async {
            sleep(secs(1)).await;
            lists.send(endpoints(&[A])).await.unwrap();
        });
        assert_eq!(Vec::from_iter(outcomes.into_iter().map(|it| by(it.1))), [A]);
    });
}

#[test]
fn calls_wait_for_the_first_list_and_follow_later_ones() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        let (client, lists) = following(&sim);
        let early = launch(client.call(ask())).await;
        sleep(secs(1)).await;
        lists.send(endpoints(&[A])).await.unwrap();
        assert_eq!(by(at_once(early).await), A);

        lists.send(endpoints(&[B])).await.unwrap();
        settle().await;
        assert_eq!((a.connections(), b.connections()), (0, 1));
        drop(lists);
        settle().await;
        assert_eq!(who(&client).await, B, "the last list outlives its source");
    });
}

#[test]
fn with_an_empty_list_a_call_fails_at_its_deadline() {
    simulate(async |sim| {
        let (client, _lists) = following(&sim);
        let error = taking(secs(3), client.call(ask())).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
        assert!(error.to_string().contains("no endpoint"), "{error}");
    });
}

#[test]
fn closing_ends_the_watch_and_the_calls_that_wait_for_it() {
    simulate(async |sim| {
        let (client, lists) = following(&sim);
        let waiting = launch(client.call(ask())).await;
        client.close().await;
        let error = at_once(waiting).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::NotSent);
        at_once(lists.closed()).await;
    });
}

#[test]
fn a_discovery_that_panics_is_logged_and_leaves_its_last_list() {
    struct Broken;

    impl Discovery for Broken {
        async fn watch(self, update: impl Fn(Vec<Endpoint>) + Send + Sync + 'static) {
            update(endpoints(&[A]));
            panic!("on purpose");
        }
    }

    simulate(async |sim| {
        let (_a, client) = (sim.node(A), sim.builder(&[], |_| {}).discovery(Broken));
        assert_eq!(who(&client.build().unwrap()).await, A);
        assert!(log()[0].contains("discovery panicked: on purpose"));
    });
}

#[test]
fn a_kept_update_does_not_keep_the_client_s_parts() {
    type Update = Box<dyn Fn(Vec<Endpoint>) + Send + Sync>;
    struct Listeners(mpsc::Sender<Update>);

    impl Discovery for Listeners {
        async fn watch(self, update: impl Fn(Vec<Endpoint>) + Send + Sync + 'static) {
            _ = self.0.send(Box::new(update)).await;
        }
    }

    simulate(async |sim| {
        let ((listeners, mut kept), (part, mut gone)) = (mpsc::channel(1), mpsc::channel(1));
        let client = sim.builder(&[], |_| {}).discovery(Listeners(listeners));
        let client = client.on_event(move |_, _| _ = part.try_send(())).build();
        let update = kept.recv().await.unwrap();
        drop(client);
        assert_eq!(at_once(gone.recv()).await, None);
        update(endpoints(&[A]));
    });
}
