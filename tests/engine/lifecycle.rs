//! Ports, sockets and threads, from start to stop.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use ringwire::{
    CallErrorKind, ConnectionSettings, Dispatch, Error, Metrics, Server, Stage, block_on,
};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use socket2::Socket;

use crate::fixtures::*;
use crate::support::process::*;
use crate::support::*;

#[test]
fn a_second_server_on_a_port_fails_with_address_in_use() {
    on_each_backend(|runtime| {
        let first = serve(runtime, echo_router());
        let second = Server::builder().runtime(runtime).router(echo_router());
        let Err(Error::Bind { address, cause, .. }) = second.bind(first.local_addr()) else {
            panic!("the port was shared");
        };
        assert_eq!(address, first.local_addr().to_string());
        assert_eq!(cause.kind(), ErrorKind::AddrInUse);
    });
}

#[test]
fn eight_connections_land_on_four_cores_two_each() {
    on_each_backend_with(
        |settings| settings.cores = 4,
        |runtime| {
            let server = serve(runtime, echo_router());
            let mut peers = [(); 8].map(|()| Raw::connect(server.local_addr()));
            for peer in &mut peers {
                peer.call(&echo(""));
            }
            let cores = server.metrics().cores.into_iter();
            assert_eq!(
                cores.map(|core| core.connections).collect::<Vec<_>>(),
                [2; 4]
            );
        },
    );
}

#[test]
fn socket_options_reach_both_ends() {
    let tune = |settings: &mut ConnectionSettings| {
        (settings.no_delay, settings.tcp_keep_alive) = (false, Duration::from_secs(77));
        (settings.send_buffer, settings.receive_buffer) = (20_000, 30_000);
    };
    alone(|| {
        on_each_backend(|runtime| {
            for tuned in [false, true] {
                let change = |settings: &mut _| _ = tuned.then(|| tune(settings));
                let server = Server::builder().router(echo_router());
                let server = start(runtime, server.configure(|s| change(&mut s.connection)));
                let client = client_with(&server, |s| change(&mut s.connection));
                client.call(echo("")).wait().unwrap();

                let ends = [server.local_addr(), client.channels()[0].local_addr()];
                for [local, peer] in [ends, [ends[1], ends[0]]] {
                    let socket = match own_socket(local, peer) {
                        Ok(socket) => socket,
                        Err(error) => return skip(format_args!("pidfd_getfd: {error}")),
                    };
                    assert_eq!(socket.tcp_nodelay().unwrap(), !tuned);
                    assert_eq!(socket.keepalive().unwrap(), tuned);
                    assert_eq!(socket.tcp_keepalive_time().unwrap().as_secs() == 77, tuned);
                    // The kernel doubles what it is given.
                    assert_eq!(socket.send_buffer_size().unwrap() == 40_000, tuned);
                    assert_eq!(socket.recv_buffer_size().unwrap() == 60_000, tuned);
                }
            }
        });
    });
}

/// A second descriptor for one of this process's own connections.
fn own_socket(local: SocketAddr, peer: SocketAddr) -> std::io::Result<Socket> {
    let this = pidfd_open(getpid(), PidfdFlags::empty())?;
    let copy = |fd| pidfd_getfd(&this, fd, PidfdGetfdFlags::empty());
    copy(std::os::fd::AsRawFd::as_raw_fd(&this))?;
    let numbers = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers: Vec<RawFd> = numbers
        .flat_map(|fd| fd.file_name().to_str()?.parse().ok())
        .collect();
    let mut sockets = numbers.into_iter().flat_map(copy).map(Socket::from);
    let ends = |socket: &Socket| socket.local_addr().ok().zip(socket.peer_addr().ok());
    Ok(sockets
        .find(|socket| ends(socket) == Some((local.into(), peer.into())))
        .unwrap())
}

#[test]
fn the_backlog_holds_as_many_connections_as_it_is_set_to() {
    on_each_backend(|runtime| {
        let server = Server::builder().runtime(runtime).router(echo_router());
        let bound = server
            .configure(|s| s.backlog = 3)
            .bind("127.0.0.1:0")
            .unwrap();
        // Linux admits one more than it is asked to.
        let mut waiting = [(); 4].map(|()| Raw::connect(bound.local_addr()));
        let excess = TcpStream::connect_timeout(&bound.local_addr(), millis(50));
        assert_eq!(excess.unwrap_err().kind(), ErrorKind::TimedOut);

        let _server = bound.start().unwrap();
        for peer in &mut waiting {
            assert_eq!(peer.call(&echo("early")).body(), b"early");
        }
    });
}

#[test]
fn starts_and_stops_under_incoming_connections_leak_no_descriptor() {
    alone(|| {
        on_each_backend(|runtime| {
            with_cores_held(runtime, || {});
            let (port, baseline) = (Port::reserve(), descriptors());
            let done = AtomicBool::new(false);
            let accepted = thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.load(Relaxed) {
                        if let Ok(stream) = TcpStream::connect_timeout(&port.address, millis(20)) {
                            // A reset leaves no port waiting.
                            _ = Socket::from(stream).set_linger(Some(Duration::ZERO));
                        }
                        thread::sleep(Duration::from_micros(100));
                    }
                });
                let cycle = |_| {
                    let server = port.serve(runtime, echo_router());
                    let mut peer = Raw::connect(port.address);
                    block_on(server.stop());
                    assert!(peer.sees_close());
                    server.metrics().connections_opened
                };
                let accepted = scope
                    .spawn(move || rounds(1000).map(cycle).sum::<u64>())
                    .join();
                done.store(true, Relaxed);
                accepted.unwrap()
            });
            assert!(accepted > 0);
            eventually("the descriptors are back", || descriptors() <= baseline);
        });
    });
}

#[test]
fn stop_settles_every_call_and_frees_the_port_before_it_returns() {
    alone(|| {
        on_each_backend(|runtime| {
            let port = Port::reserve();
            let (router, parked) = router();
            let server = port.serve(runtime, router.clone());
            let client = client(runtime, port.address).router(router);
            let client = client.build().unwrap();
            let inward = launch(client.call(park()));
            let (request, _unanswered) = parked.next();
            let outward = launch(request.channel().call(park()));
            let _unanswered = parked.next();

            block_on(server.stop());
            assert_eq!(server.stage(), Stage::Stopped);
            assert!(!request.channel().is_connected());
            assert_eq!(pending(&server.metrics()), 0);
            drop(TcpListener::bind(port.address).unwrap());
            for error in [inward().unwrap_err(), outward().unwrap_err()] {
                assert_eq!(fate(&error), (CallErrorKind::ConnectionClosed, true));
            }

            let _restarted = port.serve(runtime, echo_router());
            eventually("the client is back", || {
                client.call(echo("")).wait().is_ok()
            });
        });
    });
}

#[test]
fn closing_a_client_settles_its_calls_and_refuses_new_ones() {
    on_each_backend(|runtime| {
        let (router, parked) = router();
        let server = serve(runtime, router);
        let client = client_with(&server, |_| {});
        let call = launch(client.call(park()));
        let (request, _unanswered) = parked.next();

        block_on(client.close());
        assert_eq!(connections(&client.metrics()), 0);
        assert_eq!(
            fate(&call().unwrap_err()),
            (CallErrorKind::ConnectionClosed, true)
        );
        let refused = client.call(echo("")).wait().unwrap_err();
        assert_eq!(fate(&refused), (CallErrorKind::NotSent, false));
        eventually("the server sees it", || !request.channel().is_connected());
    });
}

#[test]
fn shutting_a_runtime_down_ends_its_calls_threads_and_descriptors() {
    alone(|| {
        let mut baseline = None;
        let threads_before = threads();
        // The first round lets tokio open what it keeps for the whole process.
        for _ in 0..2 {
            on_each_backend(|runtime| {
                let (router, parked) = router();
                let server = Server::builder().router(router).on_event(|_, _| {});
                let server = start(runtime, server);
                let client = client_with(&server, |_| {});
                let mut peer = Raw::connect(server.local_addr());
                peer.request(0, &fetch(15 * MIB));
                let call = launch(client.call(park()));
                let (_, responder) = parked.next();

                runtime.shutdown();
                let error = call().unwrap_err();
                assert_eq!(fate(&error), (CallErrorKind::ConnectionClosed, true));
                assert!(!block_on(responder.reply_confirmed(echo(""))));
                assert!(client.call(echo("")).wait().is_err());
                // The kernel lists a thread for a moment after it can be joined.
                eventually("the threads are gone", || threads() == threads_before);
            });
            assert_eq!(*baseline.get_or_insert(descriptors()), descriptors());
        }
    });
}

/// The callback would run on the caller's stack, and one that makes the next call would overflow that.
#[test]
fn a_callback_is_refused_once_its_threads_have_been_shut_down() {
    for dispatch in [None, Some(Dispatch::Direct)] {
        on_each_backend(|runtime| {
            let server = serve(runtime, echo_router());
            let client = client_with(&server, |it| it.dispatch = dispatch);
            runtime.shutdown();
            let error = client.call(echo("")).then(drop).unwrap_err();
            assert_eq!(fate(&error), (CallErrorKind::NotSent, false));
        });
    }
}

#[test]
fn the_metrics_port_is_free_as_soon_as_it_is_dropped() {
    let reserved = Port::reserve();
    for _ in 0..20 {
        let port = Metrics::serve(reserved.address, || unreachable!()).unwrap();
        assert_eq!(port.local_addr(), reserved.address);
    }
}

#[test]
fn a_bind_is_retried_while_a_dying_process_holds_the_port() {
    on_each_backend(|runtime| {
        let port = Port::reserve();
        // Each try has the holder let go while the bind is under way, unless the machine stalls.
        eventually("a bind outlasts the holder", || {
            let Ok(holder) = TcpListener::bind(port.address) else {
                return false;
            };
            let server = Server::builder().runtime(runtime).router(echo_router());
            thread::scope(|scope| {
                let release = scope.spawn(|| (thread::sleep(millis(50)), drop(holder)));
                let contended = !release.is_finished();
                server.bind(port.address).is_ok() && contended
            })
        });
    });
}
