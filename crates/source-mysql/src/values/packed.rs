//! The server's packed decimals and times, which rows and JSON share.

use std::io::Write;

use crate::bytes::big_endian;

/// The bytes that so many digits take. Nine digits make a group.
const DIGIT_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub struct Decimal<'a> {
    pub bytes: &'a [u8],
    pub precision: u8,
    pub scale: u8,
}

impl Decimal<'_> {
    fn is_negative(&self) -> bool {
        self.bytes.first().is_some_and(|first| first & 0x80 == 0)
    }

    /// Calls `each` with every group's value and number of digits, from the left.
    fn groups(&self, mut each: impl FnMut(u32, usize)) -> Option<()> {
        let (whole, scale) = (usize::from(self.precision.checked_sub(self.scale)?), usize::from(self.scale));
        let sizes = [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]);
        let (mut rest, flip) = (self.bytes, if self.is_negative() { u64::MAX } else { 0 });
        for (index, digits) in sizes.filter(|digits| *digits > 0).enumerate() {
            let bits = 8 * DIGIT_BYTES[digits];
            let sign_bit = u64::from(index == 0) << (bits - 1);
            let group = (big_endian(rest.split_off(..bits / 8)?) ^ sign_bit ^ flip) & ((1 << bits) - 1);
            (group < 10u64.pow(digits as u32)).then(|| each(group as u32, digits))?;
        }
        Some(())
    }

    /// For up to 38 digits.
    pub fn unscaled(&self) -> Option<i128> {
        let mut sum = 0i128;
        self.groups(|group, digits| {
            sum = sum.wrapping_mul(10i64.pow(digits as u32).into()).wrapping_add(group.into())
        })?;
        Some(if self.is_negative() { sum.wrapping_neg() } else { sum })
    }

    pub fn write(&self, out: &mut Vec<u8>) -> Option<()> {
        let mut digits = Vec::new();
        self.groups(|group, width| drop(write!(digits, "{group:0width$}")))?;
        let (whole, fraction) = digits.split_at(digits.len() - usize::from(self.scale));
        out.extend(self.is_negative().then_some(b'-'));
        write_whole(out, whole);
        if !fraction.is_empty() {
            out.push(b'.');
            out.extend(fraction);
        }
        Some(())
    }
}

/// Appends a number that starts with its whole part, less the zeros that pad it.
pub fn write_whole(out: &mut Vec<u8>, digits: &[u8]) {
    let significant = &digits[digits.iter().take_while(|digit| **digit == b'0').count()..];
    out.extend((!significant.first().is_some_and(u8::is_ascii_digit)).then_some(b'0'));
    out.extend(significant);
}

/// The parts of a DATETIME or a TIME.
pub struct Clock {
    pub is_negative: bool,
    pub year: u64,
    pub month: u64,
    pub day: u64,
    pub hours: u64,
    pub minutes: u64,
    pub seconds: u64,
    pub micros: u64,
}

impl Clock {
    /// From a row, where `whole` bytes with a flipped sign bit come before up to three of a fraction.
    pub fn from_row(bytes: &[u8], whole: usize) -> Option<Self> {
        let fraction_bits = 8 * bytes.len().checked_sub(whole).filter(|length| *length <= 3)?;
        let value = big_endian(bytes).wrapping_sub(1 << (8 * bytes.len() - 1)) as i64;
        let fraction = (value.unsigned_abs() & ((1 << fraction_bits) - 1)) * fraction_unit(fraction_bits / 8);
        Some(Self::new(value < 0, value.unsigned_abs() >> fraction_bits, fraction, whole == 3))
    }

    pub fn from_json(packed: i64, is_time: bool) -> Self {
        Self::new(packed < 0, packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff, is_time)
    }

    fn new(is_negative: bool, whole: u64, micros: u64, is_time: bool) -> Self {
        let (months, hours) = (whole >> 22, whole >> 12 & if is_time { 0x3ff } else { 0x1f });
        let (day, minutes, seconds) = (whole >> 17 & 31, whole >> 6 & 63, whole & 63);
        Self { is_negative, year: months / 13, month: months % 13, day, hours, minutes, seconds, micros }
    }
}

/// The microseconds that one unit stands for in a fraction of so many bytes.
pub fn fraction_unit(bytes: usize) -> u64 {
    match bytes {
        1 => 10_000,
        2 => 100,
        _ => 1,
    }
}
