use std::sync::mpsc;

use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command};
use ringwire::{Route, block_on};

use crate::support::*;

#[test]
fn bodies_of_every_size_come_back_whole() {
    on_each_backend(|runtime| {
        let server = serve(runtime, echo_router());
        let client = client_of(&server);
        let sizes = [0, 1, 128, 4095, 4096, 32 << 10, 65_537, 1 << 20, 15 << 20];
        let bodies = sizes.map(|size| pattern(size as u64, size));
        let calls = bodies
            .iter()
            .map(|body| client.call(echo(body.clone())).into_future());
        for (reply, body) in block_on(join_all(calls)).into_iter().zip(&bodies) {
            assert!(reply.unwrap().body() == body, "{} bytes", body.len());
        }
    });
}

#[test]
fn all_four_call_forms_reach_the_handler() {
    on_each_backend(|runtime| {
        let (seen, arrivals) = mpsc::channel();
        let note = Route::blocking(move |request: ringwire::rocketmq::Request| {
            seen.send((request.body().to_vec(), request.is_oneway()))?;
            Ok(Command::new(7))
        });
        let server = serve(runtime, echo_router().with(1, note));
        let client = client_of(&server);
        let request = |form: &'static str| Command::new(1).with_body(form);
        let next = || arrivals.recv_timeout(PATIENCE).unwrap();

        assert_eq!(block_on(client.call(request("await"))).unwrap().code(), 7);
        assert_eq!(next(), (b"await".to_vec(), false));

        assert_eq!(client.call(request("wait")).wait().unwrap().code(), 7);
        assert_eq!(next(), (b"wait".to_vec(), false));

        let (done, outcome) = mpsc::channel();
        client
            .call(request("then"))
            .then(move |reply| done.send(reply).unwrap())
            .unwrap();
        assert_eq!(outcome.recv_timeout(PATIENCE).unwrap().unwrap().code(), 7);
        assert_eq!(next(), (b"then".to_vec(), false));

        client.send(request("oneway")).wait().unwrap();
        assert_eq!(next(), (b"oneway".to_vec(), true));
    });
}

#[test]
fn a_handler_can_call_its_own_caller() {
    on_each_backend(|runtime| {
        let router = echo_router().route(1, async |request| {
            Ok(request
                .channel()
                .call(echo("from the server"))
                .timeout(PATIENCE)
                .await?)
        });
        let server = serve(runtime, router);
        let client = Client::builder().runtime(runtime).router(echo_router());
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        let reply = client
            .call(Command::new(1))
            .timeout(PATIENCE)
            .wait()
            .unwrap();
        assert_eq!(reply.body(), b"from the server");
    });
}
