//! What a sink can name and hold.

use crate::LogicalType::{self, *};
use crate::MAX_FIXED_PRECISION;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest name, in bytes.
    pub name_bytes: usize,
    /// Whether names that differ only in the case of ASCII letters collide.
    pub folds_case: bool,
    /// Column names that the sink keeps for itself.
    pub reserved: &'static [&'static str],
    /// The most digits that a decimal column may declare.
    pub decimal_precision: u16,
    pub has_unbounded_decimal: bool,
    pub has_jsonb: bool,
    pub text_holds_nul: bool,
    /// The size, as read from a source, of the batches that this sink applies best.
    pub batch_bytes: usize,
}

impl Limits {
    /// The type of the column that stores values of `ty`. A `roomy` decimal takes all the digits it can, so that it
    /// is altered less often as values grow.
    pub fn store(&self, ty: &LogicalType, roomy: bool) -> LogicalType {
        match ty {
            Decimal { digits, scale } if digits.saturating_add(*scale) > self.decimal_precision => {
                self.store(&Numeric, roomy)
            }
            Decimal { scale, .. } if roomy => Decimal { digits: MAX_FIXED_PRECISION - scale, scale: *scale },
            Numeric if !self.has_unbounded_decimal => Text,
            Jsonb if !self.has_jsonb => Json,
            List(element) if self.store(element, false) != **element => Json,
            other => other.clone(),
        }
    }

    pub fn same_name(&self, a: &str, b: &str) -> bool {
        if self.folds_case { a.eq_ignore_ascii_case(b) } else { a == b }
    }

    /// `wanted` if the sink allows it and it is free, else a shortened form with a suffix that depends only on `wanted`.
    pub fn free_name(&self, wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let mut name = wanted.to_owned();
        let mut attempt = 0;
        while name.is_empty() || name.len() > self.name_bytes || is_taken(&name) {
            let suffix = format!("_{:06x}", stable_hash(wanted).wrapping_add(attempt) & 0xff_ffff);
            name = format!("{}{suffix}", &wanted[..wanted.floor_char_boundary(self.name_bytes - suffix.len())]);
            attempt += 1;
        }
        name
    }
}

/// FNV-1a. Names are built from it, so it may never change, which the standard library's hashers do not promise.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub const NARROW: Limits = Limits {
        name_bytes: 24,
        folds_case: true,
        reserved: &[],
        decimal_precision: 38,
        has_unbounded_decimal: false,
        has_jsonb: false,
        text_holds_nul: true,
        batch_bytes: 1,
    };

    #[test]
    fn long_names_are_cut_between_characters_and_stay_distinct() {
        let names = ["żółć".repeat(4) + "a", "żółć".repeat(4) + "b"].map(|name| NARROW.free_name(&name, |_| false));
        assert_ne!(names[0], names[1]);
        assert!(names.iter().all(|name| name.len() <= 24 && name.starts_with("żółćżółć_")), "{names:?}");
    }

    #[test]
    fn the_hash_is_fnv_1a() {
        assert_eq!(stable_hash("a"), 0xaf63_dc4c_8601_ec8c);
    }

    #[test]
    fn what_the_sink_cannot_hold_is_stored_as_text() {
        assert_eq!(NARROW.store(&Decimal { digits: 37, scale: 2 }, false), Text);
        assert_eq!(NARROW.store(&List(Box::new(Numeric)), false), Json);
    }
}
