//! Frames of any protocol, without a connection.

use bytes::Bytes;
use ringwire::protocol::{BadFrame, Extent, Frame, Output, Protocol};

/// The bytes that `write` appends.
pub(crate) fn encoded(
    write: impl FnOnce(&mut Output) -> Result<(), BadFrame>,
) -> Result<Bytes, BadFrame> {
    let mut output = Output::new();
    write(&mut output)?;
    Ok(output.into_bytes().unwrap())
}

/// Decodes a frame that the library wrote, which must be whole and sound.
pub(crate) fn read_back<P: Protocol>(frame: Bytes) -> Frame<P> {
    let codec = P::default();
    assert!(matches!(codec.measure(&frame), Ok(Extent::Known(len)) if len == frame.len()));
    codec.decode(frame).expect("our own frame is unreadable")
}

/// Corrects the lengths of a Dubbo or RocketMQ frame, so that a mutation can resize what it holds.
pub(crate) fn mended(frame: &[u8]) -> Vec<u8> {
    let (mut frame, len) = (frame.to_vec(), frame.len() as u32);
    match frame[..] {
        [0xda, 0xbb, ..] if len >= 16 => frame[12..16].copy_from_slice(&(len - 16).to_be_bytes()),
        [_, _, _, _, format, high, middle, low, ..] => {
            let header_len = u32::from_be_bytes([0, high, middle, low]).min(len - 8);
            frame[..4].copy_from_slice(&(len - 4).to_be_bytes());
            frame[4..8].copy_from_slice(&header_len.to_be_bytes());
            frame[4] = format;
        }
        _ => {}
    }
    frame
}
