//! Reads the binlog's integers and strings. `None` means that the bytes ran out.

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn int(&mut self, length: usize) -> Option<u64> {
        self.take(length).map(little_endian)
    }

    /// An integer whose first byte tells its length.
    pub fn packed(&mut self) -> Option<usize> {
        let value = match self.byte()? {
            252 => self.int(2)?,
            253 => self.int(3)?,
            254 => self.int(8)?,
            small => small.into(),
        };
        value.try_into().ok()
    }

    pub fn packed_bytes(&mut self) -> Option<&'a [u8]> {
        self.packed().and_then(|length| self.take(length))
    }

    /// Bytes that follow their length, which itself takes `prefix` bytes.
    pub fn prefixed(&mut self, prefix: usize) -> Option<&'a [u8]> {
        self.int(prefix).and_then(|length| self.take(length.try_into().ok()?))
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// A little-endian integer in two's complement.
pub fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len().clamp(1, 8);
    (little_endian(bytes) << unused) as i64 >> unused
}

pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}
