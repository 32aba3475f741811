//! Every request that arrives is counted once, under what happened to it.

use ringwire::dubbo::{Dubbo, Exception, Invocation, Service};

use crate::wire::{Peer, frame, hi, request_frame, serve};

#[test]
fn refusals_and_unreadable_requests_are_not_successes() {
    let service = (Service::new("a.Hi").token("secret"))
        .method("hi", async |name: String| Ok(name))
        .method("throw", async || {
            Err::<(), _>(Exception::runtime("no").into())
        });
    let server = serve(service);
    let mut peer = Peer::connect(&server);
    let call = |call: Invocation| {
        request_frame(
            &Dubbo::new(),
            1,
            &call.to("a.Hi").with_attachment("token", "secret"),
        )
    };
    let (one_way, two_way, heartbeat) = (0x82, 0xc2, 0xe2);
    peer.send(&frame(one_way, 0, 1, b"\xff"));
    let statuses = [
        frame(two_way, 0, 1, b"\xff"),
        frame(two_way, 0, 1, &vec![0; 9 << 20]),
        call(hi("Bo")),
        call(Invocation::new("hi(int, int)", (1, 2))),
        request_frame(&Dubbo::new(), 1, &hi("no token")),
        call(Invocation::new("throw()", ())),
    ];
    let statuses = statuses.map(|request| peer.exchange(&request).1.status());
    assert_eq!(statuses, [40, 40, 20, 40, 70, 20]);
    peer.send(&frame(heartbeat, 0, 1, b"N"));
    peer.frame();

    let routes = server.metrics().routes;
    let counts = (routes.iter()).map(|it| (it.requests, it.failed, it.refused));
    assert_eq!(Vec::from_iter(counts), [(3, 3, 0), (3, 1, 1), (1, 0, 0)]);
    assert_eq!(routes[0].route, "(unreadable)");
}
