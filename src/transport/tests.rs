//! The test is the driver, the peer and the clock.

use std::convert::Infallible;

use super::*;
use crate::buffer::Buffer;
use crate::driver::{Progress, Received};

#[test]
fn replies_congest_above_the_high_watermark_and_until_the_low_one() {
    let mut transport = open();
    queue(&mut transport, Traffic::Reply, &[0; HIGH]);
    assert!(!transport.is_congested() && !transport.is_writable());
    queue(&mut transport, Traffic::Reply, &[0]);
    assert!(transport.is_congested());
    assert!(transport.takes_requests(), "those are counted apart");

    send(&mut transport, HIGH - LOW);
    assert!(transport.is_congested() && transport.is_writable());
    send(&mut transport, 1);
    assert!(!transport.is_congested());
}

#[test]
fn our_own_requests_wait_at_the_high_watermark_and_never_congest() {
    let mut transport = open();
    queue(&mut transport, Traffic::Request, &[0; 2 * HIGH]);
    assert!(!transport.takes_requests() && !transport.is_congested());
    send(&mut transport, HIGH);
    assert!(!transport.takes_requests());
    send(&mut transport, 1);
    assert!(transport.takes_requests());
}

#[test]
fn a_short_write_resumes_where_it_stopped_and_newer_frames_wait() {
    let mut transport = open();
    queue(&mut transport, Traffic::Reply, b"first");
    let mut output = transmit(&mut transport);
    queue(&mut transport, Traffic::Request, b"second");
    assert!(transport.poll_transmit().is_none(), "one at a time");
    output.advance(2);
    transport.handle_sent(output, Ok(()));
    assert_eq!((transport.written(), transport.queued()), (2, 11));

    assert_eq!(send(&mut transport, 0), b"");
    assert_eq!(send(&mut transport, ALL), b"rst");
    assert_eq!(send(&mut transport, ALL), b"second");
    assert_eq!((transport.written(), transport.output_memory()), (11, 6));
    assert!(transport.poll_transmit().is_none());
    assert_eq!(transport.output_memory(), 0);
}

#[test]
fn what_has_been_written_of_a_batch_stays_the_memory_of_its_own_kind() {
    for (older, newer, of_requests) in [
        (Traffic::Reply, Traffic::Request, 1),
        (Traffic::Request, Traffic::Reply, 1000),
    ] {
        let mut transport = open();
        queue(&mut transport, older, &[0; 1000]);
        send(&mut transport, 990);
        queue(&mut transport, newer, &[0]);
        let memory = (transport.output_memory(), transport.request_memory());
        assert_eq!(memory, (1001, of_requests));
    }
}

#[test]
fn the_peers_end_of_stream_leaves_our_side_open() {
    let mut transport = open();
    end_stream(&mut transport);
    assert!(transport.input_has_ended() && transport.is_open());
    assert!(transport.poll_receive().is_none());
    queue(&mut transport, Traffic::Reply, b"reply");

    transport.close(CloseReason::Peer, Linger::ForPeer);
    assert_eq!(send(&mut transport, ALL), b"reply");
    assert!(transport.poll_transmit().is_none() && transport.poll_receive().is_none());
    assert_eq!(transport.poll_shutdown(), Some(Shutdown::Both));
    assert!(transport.is_finished());
}

#[test]
fn a_close_writes_what_is_queued_and_nothing_later() {
    let mut transport = open();
    queue(&mut transport, Traffic::Reply, b"before");
    transport.close(CloseReason::Local, Linger::ForPeer);
    assert_eq!(queue(&mut transport, Traffic::Reply, b"after"), 0);
    assert_eq!(send(&mut transport, 2), b"be");
    assert_eq!(transport.poll_shutdown(), None);
    assert_eq!(send(&mut transport, ALL), b"fore");
    assert!(transport.poll_transmit().is_none());
    assert_eq!(transport.poll_shutdown(), Some(Shutdown::Write));
}

#[test]
fn it_lingers_until_the_peer_has_been_silent_for_a_second() {
    let mut transport = lingering(Linger::ForPeer);
    for _ in 0..3 {
        pass(&mut transport, SECOND / 2);
        receive(&mut transport, b"more");
        assert_eq!(transport.take(4), "more");
    }
    transport.poll_receive().unwrap();
    assert_eq!(expire(&mut transport), SECOND);
    transport.handle_received(Received::End);
    assert!(transport.is_finished() && !transport.poll_cut_off());
    assert_eq!(reason(&transport), "it was closed on this side");
}

#[test]
fn it_lingers_longer_on_a_slow_network_and_while_a_segment_is_missing() {
    for (round_trip_ms, holds_input, seconds) in [(300, false, 13), (900, false, 16), (0, true, 60)]
    {
        let mut transport = lingering(Linger::ForPeer);
        let start = transport.now();
        let progress = Progress {
            holds_input,
            round_trip: Duration::from_millis(round_trip_ms),
            ..Progress::default()
        };
        while let Some(deadline) = transport.deadline() {
            transport.set_time(deadline);
            transport.handle_timeout(|| Some(progress));
        }
        assert_eq!(transport.now() - start, seconds * SECOND);
        assert_eq!(transport.poll_cut_off(), holds_input);
    }
}

#[test]
fn writes_are_no_delivery_to_an_unreachable_peer_but_are_to_one_that_does_not_read() {
    let mut transport = open();
    let start = transport.now();
    for (unreachable, last_delivery) in [(None, 20), (None, 40), (Some(15), 45), (None, 80)] {
        pass(&mut transport, 20 * SECOND);
        queue(&mut transport, Traffic::Request, b"small");
        send(&mut transport, ALL);
        let progress = Progress {
            unreachable_for: unreachable.map(Duration::from_secs),
            ..undelivered(Duration::MAX).unwrap()
        };
        transport.handle_timeout(|| Some(progress));
        assert_eq!((transport.last_delivery() - start).as_secs(), last_delivery);
    }
}

#[test]
fn a_peer_that_has_begun_a_frame_has_the_stall_timeout_to_finish_it() {
    let mut transport = lingering(Linger::ForPeer);
    receive(&mut transport, b"half");
    assert_eq!(expire(&mut transport), STALL);
    assert!(transport.poll_cut_off());
}

#[test]
fn a_fault_cuts_off_only_what_was_on_its_way() {
    for (input, output) in [(0, 0), (1, 0), (0, 1)] {
        let mut transport = open();
        (0..input).for_each(|_| receive(&mut transport, b"half"));
        (0..output).for_each(|_| _ = queue(&mut transport, Traffic::Reply, b"reply"));
        transport.deliver_and_abort(CloseReason::OverBudget(1));
        assert_eq!(transport.poll_cut_off(), input + output > 0);
    }
}

#[test]
fn a_peer_that_never_stops_sending_has_the_stall_timeout_to_leave() {
    let mut transport = lingering(Linger::ForPeer);
    let start = transport.now();
    while transport.deadline().is_some() {
        receive(&mut transport, b"more");
        transport.take(4);
        pass(&mut transport, SECOND / 2);
    }
    assert_eq!(transport.now() - start, STALL);
    assert!(transport.poll_cut_off());
}

#[test]
fn a_peer_whose_input_is_discarded_cannot_prolong_the_lingering() {
    let mut transport = lingering(Linger::ForPeer);
    transport.discard_input();
    pass(&mut transport, SECOND / 2);
    receive(&mut transport, b"more");
    assert_eq!(transport.input(), b"");
    assert_eq!(expire(&mut transport), SECOND / 2);
    assert!(transport.is_finished());
}

#[test]
fn it_lingers_for_what_the_kernel_has_yet_to_deliver_up_to_the_stall_timeout() {
    let mut transport = lingering(Linger::ForDelivery);
    let start = transport.now();
    while let Some(deadline) = transport.deadline() {
        transport.set_time(deadline);
        transport.handle_timeout(|| undelivered(Duration::MAX));
    }
    assert_eq!(transport.now() - start, STALL);
    assert!(transport.poll_cut_off());

    let mut delivered = lingering(Linger::ForDelivery);
    assert_eq!(expire(&mut delivered), Duration::ZERO);
    assert!(delivered.is_finished() && !delivered.poll_cut_off());
}

#[test]
fn once_given_up_it_lingers_only_for_what_was_marked() {
    for (written_since, lingers) in [(99, true), (100, false)] {
        let mut transport = open();
        for (len, is_marked) in [(7, true), (written_since, false)] {
            queue(&mut transport, Traffic::Request, &vec![0; len]);
            let mut output = transmit(&mut transport);
            output.advance(len);
            transport.handle_sent(output, Ok(()));
            is_marked.then(|| transport.mark_to_deliver());
        }
        transport.deliver_and_abort(CloseReason::Local);
        transport.handle_timeout(|| undelivered(SECOND));
        assert_eq!(transport.is_finished(), !lingers);
    }
}

#[test]
fn a_stall_ends_the_input_and_leaves_the_socket_ten_times_as_long_for_what_was_marked() {
    for (is_paused, reads_on) in [(false, Duration::ZERO), (true, SECOND)] {
        let mut transport = open();
        let (start, mut ended) = (transport.now(), None);
        transport.mark_to_deliver();
        transport.set_paused(is_paused);
        queue(&mut transport, Traffic::Request, b"more");
        let _output = transmit(&mut transport);
        while let Some(deadline) = transport.deadline() {
            assert_eq!(transport.is_cut_off, is_paused && transport.now() > start);
            transport.set_time(deadline);
            transport.handle_timeout(|| undelivered(Duration::MAX));
            transport.set_paused(false);
            ended = ended.or(transport.input_has_ended().then_some(deadline));
        }
        assert_eq!(ended, Some(start + STALL + reads_on));
        assert_eq!(transport.now() - start, 10 * STALL);
        assert!(transport.poll_cut_off());
    }
}

#[test]
fn what_the_kernel_delivers_of_its_own_backlog_is_progress_and_a_retransmission_is_not() {
    let mut transport = open();
    let start = transport.now();
    for (delivered, write, progress) in [(5, 9, 0), (6, 19, 19), (6, 19, 19)] {
        pass(&mut transport, 10 * SECOND);
        transport.handle_timeout(|| undelivered(SECOND).map(|it| Progress { delivered, ..it }));
        let times = [transport.last_write(), transport.last_backlog_progress()];
        assert_eq!(times.map(|at| (at - start).as_secs()), [write, progress]);
    }
}

#[test]
fn only_input_that_is_read_after_the_shutdown_calls_for_a_reset() {
    for is_late in [true, false] {
        let mut transport = open();
        transport.poll_receive().unwrap();
        is_late.then(|| transport.abort(CloseReason::Peer));
        transport.handle_received(Received::Bytes(buffer(b"x")));
        transport.abort(CloseReason::Peer);
        assert!(transport.is_finished());
        assert_eq!(transport.needs_reset(), is_late);
    }
}

#[test]
fn a_write_stalls_from_its_last_progress() {
    let mut transport = open();
    assert_eq!(transport.deadline(), None);
    queue(&mut transport, Traffic::Reply, b"reply");
    let mut output = transmit(&mut transport);
    pass(&mut transport, STALL - SECOND);
    output.advance(1);
    transport.handle_sent(output, Ok(()));

    let output = transmit(&mut transport);
    assert_eq!(expire(&mut transport), STALL);
    assert_eq!(reason(&transport), "the peer read nothing for 60s");
    assert_eq!(transport.poll_shutdown(), Some(Shutdown::Both));
    assert!(!transport.is_finished(), "the driver has the output");
    transport.handle_sent(output, Err(io::ErrorKind::BrokenPipe.into()));
    assert!(transport.is_finished());
}

#[test]
fn what_the_peer_takes_from_the_kernel_is_progress() {
    let mut transport = open();
    queue(&mut transport, Traffic::Reply, b"reply");
    let _output = transmit(&mut transport);
    transport.set_time(transport.now() + STALL);
    transport.handle_timeout(|| undelivered(SECOND));
    assert!(transport.is_open());
    assert_eq!(expire(&mut transport), STALL - SECOND);
    assert_eq!(reason(&transport), "the peer read nothing for 60s");
}

#[test]
fn a_send_whose_bytes_the_peer_has_taken_does_not_stall() {
    let mut transport = open();
    queue(&mut transport, Traffic::Reply, b"reply");
    let _output = transmit(&mut transport);
    transport.set_time(transport.now() + STALL);
    transport.handle_timeout(|| Some(Progress::default()));
    assert_eq!(transport.deadline(), Some(transport.now() + STALL));
}

#[test]
fn a_peer_is_not_silent_for_as_long_as_its_bytes_wait_for_the_core() {
    let mut transport = open();
    receive(&mut transport, b"half");
    let _lent = transport.poll_receive().unwrap();
    for _ in 0..10 {
        transport.set_time(transport.deadline().unwrap());
        transport.handle_timeout(|| received(5));
        assert_eq!(transport.silent_since(), Some(transport.now()));
    }
    transport.set_time(transport.deadline().unwrap());
    transport.handle_timeout(|| received(4));
    assert!(matches!(
        transport.close_reason(),
        Some(CloseReason::ReadStalled(_))
    ));
}

#[test]
fn a_partial_frame_is_overdue_after_its_time_in_all_without_our_pauses() {
    let mut transport = open();
    let start = transport.now();
    for _ in 0..3 {
        receive(&mut transport, b"x");
        transport.expect(5);
        pass(&mut transport, SECOND);
        transport.set_paused(true);
        assert_eq!(transport.overdue_at(), None);
        pass(&mut transport, 10 * SECOND);
        transport.set_paused(false);
    }
    assert_eq!(transport.overdue_at(), Some(transport.now() + 3 * SECOND));
    transport.set_time(start + STALL + 29 * SECOND);
    receive(&mut transport, b"x");
    assert_eq!(transport.overdue_at(), Some(start + STALL + 30 * SECOND));
    receive(&mut transport, b"x");
    transport.take(5);
    assert_eq!(transport.overdue_at(), None);
}

#[test]
fn a_frame_is_not_overdue_while_the_kernel_holds_its_rest_or_plenty_of_it() {
    let plenty = deadlines::PLENTY as u64;
    for (len, unseen, is_overdue) in [
        (100, 95, true),
        (100, 96, false),
        (1 << 20, plenty - 1, true),
        (1 << 20, plenty, false),
        (0, 96, true),
        (0, plenty, false),
    ] {
        let mut transport = open();
        receive(&mut transport, b"half");
        transport.expect(len);
        let _lent = transport.poll_receive().unwrap();
        for _ in 0..3 {
            transport.set_time(transport.now() + STALL / 2);
            transport.handle_timeout(|| received(4 + unseen));
        }
        let overdue_at = transport.overdue_at().unwrap();
        assert_eq!(overdue_at <= transport.now(), is_overdue, "{len}, {unseen}");
    }
}

#[test]
fn an_unfinished_frame_stalls_but_not_during_our_own_pause() {
    let mut transport = open();
    receive(&mut transport, b"half");
    transport.set_paused(true);
    assert!(transport.poll_receive().is_none());
    pass(&mut transport, 10 * STALL);
    assert_eq!(
        (transport.deadline(), transport.silent_since()),
        (None, None)
    );

    transport.set_paused(false);
    assert!(transport.poll_receive().is_some());
    assert_eq!(expire(&mut transport), STALL);
    assert_eq!(
        reason(&transport),
        "the peer left a frame unfinished for 60s"
    );
}

#[test]
fn a_handshake_is_timed_from_its_first_byte() {
    let mut transport = accept(Preamble {
        proxy: true,
        ..Preamble::default()
    });
    assert_eq!(transport.deadline(), None);
    pass(&mut transport, STALL);
    receive(&mut transport, b"PROXY ");
    pass(&mut transport, SECOND);
    receive(&mut transport, b"TCP4 ");
    assert!(!transport.is_open() && transport.input().is_empty());
    assert_eq!(expire(&mut transport), 9 * SECOND);
    assert_eq!(reason(&transport), "the handshake took longer than 10s");
}

#[test]
fn a_pause_stops_a_standing_receive_and_keeps_what_that_still_brings() {
    let mut transport = open();
    while let Some(Receive::Once(_)) = transport.poll_receive() {
        transport.handle_received(Received::Bytes(buffer(b"whole")));
        transport.take(5);
    }
    transport.set_paused(true);
    assert!(matches!(transport.poll_receive(), Some(Receive::Stop)));
    assert!(transport.poll_receive().is_none());
    transport.handle_received(Received::More(buffer(b"late")));
    assert!(matches!(transport.poll_receive(), Some(Receive::Stop)));
    transport.handle_received(Received::Stopped);
    assert!(transport.poll_receive().is_none());

    assert_eq!(transport.take(4), "late");
    transport.set_paused(false);
    assert!(matches!(transport.poll_receive(), Some(Receive::Once(_))));
}

#[test]
fn a_standing_receive_that_others_interrupted_stands_again_unless_it_was_told_to_stop() {
    let mut transport = open();
    for _ in 0..2 {
        assert!(matches!(transport.poll_receive(), Some(Receive::Standing)));
        transport.handle_received(Received::Interrupted);
    }
    assert!(matches!(transport.poll_receive(), Some(Receive::Standing)));
    transport.set_paused(true);
    assert!(matches!(transport.poll_receive(), Some(Receive::Stop)));
    transport.handle_received(Received::Interrupted);
    assert!(transport.poll_receive().is_none());
}

#[test]
fn a_failed_send_counts_as_unwritten_and_the_input_is_still_read() {
    let mut transport = open();
    receive(&mut transport, b"before");
    queue(&mut transport, Traffic::Request, b"lost");
    drop(transmit(&mut transport));
    queue(&mut transport, Traffic::Request, b"never left");
    // A file job that panics has no output to give back.
    transport.handle_sent(Box::default(), Err(io::Error::other("it failed")));
    assert_eq!((transport.written(), transport.may_leave()), (0, 4));
    assert_eq!(reason(&transport), "it failed");
    assert!(transport.poll_transmit().is_none());

    assert_eq!(transport.take(6), "before");
    receive(&mut transport, b"after");
    assert_eq!(transport.take(5), "after");
    end_stream(&mut transport);
    assert!(transport.poll_receive().is_none() && transport.is_finished());
}

#[test]
fn a_disk_that_gives_nothing_is_named_as_the_cause_and_not_the_peer() {
    let (mut transport, mut body) = (open(), crate::Body::default());
    body.push_file(tempfile::tempfile().unwrap().into(), 0..10);
    let Ok(_) = transport.write(Traffic::Reply, |output| {
        output.put_body(&body);
        Ok::<_, Infallible>(())
    });
    let _with_the_disk = transmit(&mut transport);
    assert_eq!(expire(&mut transport), STALL);
    assert!(reason(&transport).contains("our disk"));
}

fn received(received: u64) -> Option<Progress> {
    Some(Progress {
        received,
        ..Progress::default()
    })
}

fn undelivered(ago: Duration) -> Option<Progress> {
    Some(Progress {
        undelivered: Some((100, ago)),
        ..Progress::default()
    })
}

fn open() -> Transport {
    accept(Preamble::default())
}

fn accept(preamble: Preamble) -> Transport {
    let settings = ConnectionSettings {
        high_watermark: HIGH,
        low_watermark: LOW,
        stall_timeout: STALL,
        ..ConnectionSettings::default()
    };
    let (opening, buffers) = (Opening::Accepted(preamble), Buffers::new(0, 0));
    Transport::new(settings.into(), opening, &buffers, crate::units::now())
}

fn lingering(linger: Linger) -> Transport {
    let mut transport = open();
    transport.close(CloseReason::Local, linger);
    assert!(transport.poll_transmit().is_none());
    assert_eq!(transport.poll_shutdown(), Some(Shutdown::Write));
    transport
}

fn queue(transport: &mut Transport, traffic: Traffic, frame: &[u8]) -> usize {
    let Ok(len) = transport.write(traffic, |output| {
        output.buffer().extend(frame);
        Ok::<_, Infallible>(())
    });
    len
}

fn transmit(transport: &mut Transport) -> Box<Output> {
    match transport.poll_transmit() {
        Some(Transmit::Send(output)) => output,
        _ => panic!("there is nothing to send"),
    }
}

/// Completes a send of up to `limit` bytes, and returns them.
fn send(transport: &mut Transport, limit: usize) -> Vec<u8> {
    let mut output = transmit(transport);
    let bytes = Vec::from_iter(output.slices().flatten().copied().take(limit));
    output.advance(bytes.len());
    transport.handle_sent(output, Ok(()));
    bytes
}

fn receive(transport: &mut Transport, bytes: &[u8]) {
    let buffer = match transport.poll_receive().expect("it is not reading") {
        Receive::Once(Some(mut lent)) => {
            lent.extend_from_slice(bytes);
            lent
        }
        _ => buffer(bytes),
    };
    transport.handle_received(Received::Bytes(buffer));
}

fn end_stream(transport: &mut Transport) {
    transport.poll_receive().expect("it is not reading");
    transport.handle_received(Received::End);
}

fn buffer(bytes: &[u8]) -> Buffer {
    let mut buffer = Buffers::new(0, 0).take(4096);
    buffer.extend_from_slice(bytes);
    buffer
}

fn pass(transport: &mut Transport, time: Duration) {
    transport.set_time(transport.now() + time);
    transport.handle_timeout(|| None);
}

/// Goes to the deadline, and returns how far off it was.
fn expire(transport: &mut Transport) -> Duration {
    let wait = transport.deadline().expect("it has no deadline") - transport.now();
    pass(transport, wait);
    wait
}

fn reason(transport: &Transport) -> String {
    transport.close_reason().expect("it is open").to_string()
}

const HIGH: usize = 100;
const LOW: usize = 20;
const ALL: usize = usize::MAX;
const SECOND: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_secs(60);
