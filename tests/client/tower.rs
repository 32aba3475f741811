use std::task::{Context, Poll};

use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command, Request, Router, code};
use ringwire::{CallErrorKind, Route, Server};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use crate::sim::*;
use crate::support::{client_of, echo, echo_router, on_each_backend, serve};

fn front(sim: &Sim, route: Route<ringwire::rocketmq::RocketMq>) -> (Server, Client) {
    let server = Server::builder().runtime(sim.0.runtime());
    let server = server.router(Router::new().fallback(route)).bind(socket(C));
    (server.unwrap().start().unwrap(), sim.client(&[C], |_| {}))
}

#[test]
fn a_client_serves_the_tasks_of_a_multi_threaded_runtime() {
    on_each_backend(|runtime| {
        let server = serve(runtime, echo_router());
        let service = ServiceBuilder::new()
            .concurrency_limit(8)
            .map_request(|number: u32| echo(number.to_string()))
            .service(client_of(&server));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let calls = (0..200).map(|number| tokio::spawn(service.clone().oneshot(number)));
            for (number, reply) in join_all(calls).await.into_iter().enumerate() {
                assert_eq!(
                    reply.unwrap().unwrap().body(),
                    number.to_string().as_bytes()
                );
            }
        });
    });
}

#[test]
fn a_client_fails_with_its_own_error() {
    simulate(async |sim| {
        let error = sim.client(&[A], |_| {}).oneshot(ask()).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
    });
}

#[test]
fn a_route_waits_for_its_service_to_be_ready_and_reports_its_errors() {
    simulate(async |sim| {
        let _a = sim.node(A);
        let proxy = ServiceBuilder::new()
            .concurrency_limit(2)
            .timeout(secs(1))
            .map_request(Request::into_message)
            .service(sim.client(&[A], |_| {}));
        let (_server, client) = front(&sim, Route::service(proxy));

        let calls = (0..6).map(|_| client.call(slow(ms(500))).into_future());
        let replies = taking(ms(1500), join_all(calls)).await;
        assert!(replies.into_iter().all(|reply| by(reply) == A));

        let reply = taking(secs(1), client.call(slow(secs(2)))).await.unwrap();
        assert_eq!(reply.code(), code::SYSTEM_ERROR);
        assert!(reply.remark().unwrap().contains("timed out"));
    });
}

#[test]
fn a_service_that_cannot_become_ready_is_not_called() {
    #[derive(Clone)]
    struct Broken;

    impl Service<Request> for Broken {
        type Response = Command;
        type Error = BoxError;
        type Future = std::future::Ready<Result<Command, BoxError>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            Poll::Ready(Err("the store is gone".into()))
        }

        fn call(&mut self, _: Request) -> Self::Future {
            std::future::ready(Ok(Command::new(code::SUCCESS)))
        }
    }

    simulate(async |sim| {
        let (_server, client) = front(&sim, Route::service(Broken));
        let reply = client.call(ask()).await.unwrap();
        assert_eq!(reply.code(), code::SYSTEM_ERROR);
        assert!(reply.remark().unwrap().contains("the store is gone"));
    });
}
