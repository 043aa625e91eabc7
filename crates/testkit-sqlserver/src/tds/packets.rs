//! Messages, and the packets that they are cut into.

use std::io::{self, Read, Write};

pub const BATCH: u8 = 1;
pub const RPC: u8 = 3;
pub const REPLY: u8 = 4;
pub const LOGIN: u8 = 16;
pub const PRELOGIN: u8 = 18;

pub const PACKET_BYTES: usize = 4096;
const HEADER_BYTES: usize = 8;
const END_OF_MESSAGE: u8 = 1;

/// A message's type and payload.
pub fn read(stream: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    read_packets(stream).map(|packets| unpack(&packets))
}

/// One message's packets, with their headers.
pub fn read_packets(stream: &mut impl Read) -> io::Result<Vec<Vec<u8>>> {
    let mut packets: Vec<Vec<u8>> = Vec::new();
    while packets.last().is_none_or(|packet| packet[1] & END_OF_MESSAGE == 0) {
        let mut packet = vec![0; HEADER_BYTES];
        stream.read_exact(&mut packet)?;
        packet.resize(usize::from(u16::from_be_bytes([packet[2], packet[3]])), 0);
        stream.read_exact(packet.get_mut(HEADER_BYTES..).ok_or(io::ErrorKind::InvalidData)?)?;
        packets.push(packet);
    }
    Ok(packets)
}

pub fn unpack(packets: &[Vec<u8>]) -> (u8, Vec<u8>) {
    (packets[0][0], packets.iter().map(|packet| &packet[HEADER_BYTES..]).collect::<Vec<_>>().concat())
}

pub fn write(stream: &mut impl Write, kind: u8, payload: &[u8]) -> io::Result<()> {
    let parts = payload.chunks(PACKET_BYTES - HEADER_BYTES);
    let (count, mut packets) = (parts.len(), Vec::new());
    for (part, number) in parts.zip(1..) {
        let [high, low] = ((part.len() + HEADER_BYTES) as u16).to_be_bytes();
        packets.extend([kind, if number == count { END_OF_MESSAGE } else { 0 }, high, low, 0, 0, number as u8, 0]);
        packets.extend(part);
    }
    stream.write_all(&packets)?;
    stream.flush()
}

/// Reads a payload from its front. Numbers are little-endian.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.bytes(width)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes that follow their count.
    pub fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        self.number(width).and_then(|count| self.bytes(count))
    }
}

pub fn from_utf16(bytes: &[u8]) -> String {
    String::from_utf16_lossy(
        &bytes.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]])).collect::<Vec<_>>(),
    )
}

pub fn put_number(out: &mut Vec<u8>, width: usize, number: i128) {
    out.extend(&number.to_le_bytes()[..width]);
}

pub fn put_counted(out: &mut Vec<u8>, width: usize, bytes: &[u8]) {
    put_number(out, width, bytes.len() as i128);
    out.extend(bytes);
}

/// UTF-16 that follows its count of code units.
pub fn put_text(out: &mut Vec<u8>, width: usize, text: &str) {
    put_number(out, width, text.encode_utf16().count() as i128);
    out.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
}
