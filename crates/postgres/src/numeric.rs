//! The binary form of `numeric`: a weight, a sign, a display scale, and digits in base 10,000.

use std::fmt::Write;

use bytes::BufMut;

const NEGATIVE: u16 = 0x4000;
const SPECIALS: [(u16, &str); 3] = [(0xc000, "NaN"), (0xd000, "Infinity"), (0xf000, "-Infinity")];

pub struct Numeric<'a> {
    /// The power of 10,000 of the first digit.
    weight: i32,
    sign: u16,
    scale: usize,
    digits: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([_, weight, sign, scale, digits @ ..], []) = bytes.as_chunks() else { return None };
        let (weight, scale) = (i16::from_be_bytes(*weight).into(), u16::from_be_bytes(*scale).into());
        Some(Self { weight, sign: u16::from_be_bytes(*sign), scale, digits })
    }

    /// The value × 10^`scale`, if that is a whole number of at most `precision` digits.
    pub fn unscaled(&self, precision: u32, scale: i32) -> Option<i128> {
        if self.sign & !NEGATIVE != 0 {
            return None;
        }
        let mut value = 0u128;
        for (digit, weight) in self.digits.iter().zip((i32::MIN..=self.weight).rev()) {
            let (digit, exponent) = (u16::from_be_bytes(*digit), weight * 4 + scale);
            value = value.checked_add(match usize::try_from(exponent) {
                Ok(exponent) => POWERS.get(exponent)?.checked_mul(digit.into())?,
                Err(_) => {
                    let divisor = 10u16.checked_pow(exponent.unsigned_abs())?;
                    digit.is_multiple_of(divisor).then_some(digit / divisor)?.into()
                }
            })?;
        }
        let value = (value < *POWERS.get(precision as usize)?).then_some(value as i128)?;
        Some(if self.sign == NEGATIVE { -value } else { value })
    }

    /// Appends the text that the server would give.
    pub fn write_text(&self, out: &mut String) {
        if let Some((_, name)) = SPECIALS.iter().find(|(sign, _)| *sign == self.sign) {
            return out.push_str(name);
        }
        let digit = |weight: i32| {
            let digit = usize::try_from(self.weight - weight).ok().and_then(|index| self.digits.get(index));
            digit.map_or(0, |digit| u16::from_be_bytes(*digit))
        };
        let top = self.weight.max(0);
        let _ = write!(out, "{}{}", if self.sign == NEGATIVE { "-" } else { "" }, digit(top));
        let _ = (0..top).rev().try_for_each(|weight| write!(out, "{:04}", digit(weight)));
        if self.scale > 0 {
            out.push('.');
            let end = out.len() + self.scale;
            let _ = (1..=self.scale.div_ceil(4) as i32).try_for_each(|place| write!(out, "{:04}", digit(-place)));
            out.truncate(end);
        }
    }
}

const POWERS: [u128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Appends the binary form of plain digits, `NaN` or an infinity.
pub fn encode(text: &str, out: &mut impl BufMut) {
    if let Some((sign, _)) = SPECIALS.iter().find(|(_, name)| *name == text) {
        return [0, 0, *sign, 0].into_iter().for_each(|word| out.put_u16(word));
    }
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (whole, fraction, scale) = (whole.as_bytes().rchunks(4).rev(), fraction.as_bytes().chunks(4), fraction.len());
    out.put_u16((whole.len() + fraction.len()) as u16);
    out.put_i16((whole.len() as i16).wrapping_sub(1));
    out.put_u16(if unsigned.len() < text.len() { NEGATIVE } else { 0 });
    out.put_u16(scale as u16);
    let value = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit & 0xf));
    whole.for_each(|digits| out.put_u16(value(digits)));
    fraction.for_each(|digits| out.put_u16(value(digits) * 10u16.pow(4 - digits.len() as u32)));
}

#[cfg(test)]
mod tests {
    use driftless_connector::write_decimal;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encoded(text: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(text, &mut bytes);
        bytes
    }

    #[test]
    fn the_layout_is_postgresqls() {
        assert_eq!(encoded("-12345.60"), [0, 3, 0, 1, 0x40, 0, 0, 2, 0, 1, 0x09, 0x29, 0x17, 0x70]);
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        for text in ["NaN", "-Infinity", "1.234", "1000.00"] {
            assert_eq!(Numeric::parse(&encoded(text)).unwrap().unscaled(5, 2), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_decimal_survives(value in any::<i128>(), digits in 1..=38usize, scale in 0..=38usize) {
            let value = value % POWERS[digits] as i128;
            let (mut text, mut again) = (String::new(), String::new());
            write_decimal(&mut text, value, scale);
            let bytes = encoded(&text);
            let numeric = Numeric::parse(&bytes).unwrap();
            numeric.write_text(&mut again);
            prop_assert_eq!(again, text);
            prop_assert_eq!(numeric.unscaled(38, scale as i32), Some(value));
        }
    }
}
