use bytes::Bytes;
use proptest::prelude::*;
use ringwire::dubbo::{Dubbo, Invocation, Reply, ServiceKey};
use ringwire::java::Value;
use ringwire::protocol::{Extent, Frame, Output, Protocol};
use ringwire::testing::{Faults, simulate};

use crate::liveness::{consumer_in, serve_in};
use crate::wire::*;

proptest! {
    #[test]
    fn a_request_is_measured_from_any_prefix_and_read_back_whole(
        format in 0..2usize,
        id in 0..=Dubbo::MAX_ID,
        (path, version, group) in ("[a-z./]{1,9}", "[1-9.]{0,3}", ".{0,3}"),
        (text, number, attached) in any::<(String, i64, String)>(),
        generic: bool,
    ) {
        let codec = Dubbo::new().serialization(FORMATS[format].0);
        let service = ServiceKey::new(path).with_version(version).with_group(group);
        let sent = Invocation::new("f(String, long)", (text, number));
        let sent = sent.to(service).with_attachment("k", &*attached);
        let sent = if generic { sent.generic() } else { sent };
        let frame = request_frame(&codec, id, &sent);

        for cut in 0..=frame.len() {
            match codec.measure(&frame[..cut]).unwrap() {
                Extent::Unknown => prop_assert!(cut < 16),
                Extent::Known(len) => prop_assert_eq!(len, frame.len()),
                _ => prop_assert!(false),
            }
        }
        let (ticket, read) = request_in(frame);
        prop_assert_eq!((ticket.id(), read.is_generic()), (id, generic));
        prop_assert_eq!(Dubbo::route(&read), Dubbo::route(&sent));
        prop_assert_eq!(read.arguments(), sent.arguments());
        prop_assert_eq!(read.attachments().get("k"), Some(&*attached));
    }

    #[test]
    fn calls_survive_any_split_of_the_stream(seed: u64, format in 0..2usize) {
        simulate(seed, async |world| {
            let mut faults = Faults::default();
            faults.short_write = 0.9;
            world.set_faults(faults);
            let _server = serve_in(&world, 1, greeter(), |_| {});
            let consumer = consumer_in(&world, "127.0.0.1:1", FORMATS[format].1);
            let calls = (0..8).map(|n| consumer.call::<String>("text(int)", (n * 300,)));
            let texts = futures_util::future::join_all(calls.map(IntoFuture::into_future)).await;
            for (n, text) in texts.into_iter().enumerate() {
                assert_eq!(text.unwrap(), "x".repeat(n * 300));
            }
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn no_damage_to_a_body_causes_a_panic_or_closes_the_connection(
        sample in prop::sample::select(samples()),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        cut in prop::option::weighted(0.2, any::<prop::sample::Index>()),
        flags in prop::option::weighted(0.2, any::<u8>()),
    ) {
        let mut body = sample[16..].to_vec();
        for (place, byte) in damage {
            *place.get_mut(&mut body) = byte;
        }
        body.truncate(cut.map_or(usize::MAX, |cut| cut.index(body.len())));
        let (codec, mut output) = (Dubbo::new(), Output::new());
        match codec.decode(frame(flags.unwrap_or(sample[2]), sample[3], 1, &body)).unwrap() {
            Frame::Request { ticket, mut request, .. } => {
                let first = request.arguments().first().cloned();
                _ = codec.encode_reply(ticket, &Reply::new(first), &mut output);
                _ = Dubbo::timeout(&request);
                Dubbo::detach(&mut request);
                _ = codec.encode_request(1, false, &request.to("b.Other").generic(), &mut output);
            }
            Frame::Reply { reply, .. } => _ = reply.decode::<Value>().map_err(|e| format!("{e:#}")),
            Frame::Answered { ticket, reply } => {
                codec.encode_reply(ticket, &reply, &mut output).unwrap();
            }
            _ => {}
        }
    }

    #[test]
    fn no_signature_or_header_causes_a_panic(text in "[a<>\\[\\](),. é]{0,12}", head: Vec<u8>) {
        let (codec, head) = (Dubbo::new(), [&[0xda, 0xbb], &head[..]].concat());
        let invocation = Invocation::new(&format!("f({text})"), (1,)).generic();
        _ = codec.encode_request(1, false, &invocation, &mut Output::new());
        _ = codec.measure(&head);
        _ = codec.decode(head.into());
    }
}

/// What real Dubbo sent, and calls in an object stream.
fn samples() -> Vec<Bytes> {
    let recorded = [
        include_str!("../fixtures/dubbo-3.3-consumer.txt"),
        include_str!("../fixtures/dubbo-3.3-provider.txt"),
    ];
    let recorded = recorded.into_iter().flat_map(str::lines);
    let streams = Dubbo::new().serialization(FORMATS[1].0);
    let streams = [hi("Bo"), hi("Bo").generic()].map(|call| request_frame(&streams, 1, &call));
    let frames = recorded.map(|line| bytes(line.split_once(' ').unwrap().1));
    frames.chain(streams).collect()
}
