//! Decimals as plain digits.

use std::fmt::Write;

/// Appends `unscaled` × 10^−`scale`, with all `scale` digits after the point.
pub fn write_decimal(out: &mut String, unscaled: i128, scale: usize) {
    let sign = if unscaled < 0 { "-" } else { "" };
    let _ = write!(out, "{sign}{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        out.insert(out.len() - scale, '.');
    }
}

/// A finite decimal, less the zeros that carry no value.
pub(crate) struct Digits<'a> {
    negative: bool,
    pub whole: &'a str,
    pub fraction: &'a str,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()).then(|| Self {
            negative: unsigned.len() < text.len(),
            whole: whole.trim_start_matches('0'),
            fraction: fraction.trim_end_matches('0'),
        })
    }

    /// The value × 10^`scale`, unless that would round or overflow.
    pub fn unscaled(&self, scale: usize) -> Option<i128> {
        let padding = std::iter::repeat_n(b'0', scale.checked_sub(self.fraction.len())?);
        let mut digits = self.whole.bytes().chain(self.fraction.bytes()).chain(padding);
        let value = digits.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit - b'0')))?;
        Some(if self.negative { -value } else { value })
    }
}
