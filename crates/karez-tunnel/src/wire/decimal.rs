//! Decimals as the record encoding spells them.

use arrow_array::types::{Decimal128Type, DecimalType};
use karez_core::{Error, Result};

pub(super) fn spell(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    let scale = usize::from(scale.unsigned_abs());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if unscaled < 0 { b"-" } else { b"" });
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Reads `-1.50` or `1E+3`, if the type holds it exactly.
pub(super) fn parse(text: &[u8], precision: u8, scale: i8) -> Result<i128> {
    digits_and_exponent(text)
        .and_then(|(digits, exponent)| shift(digits, exponent.checked_add(scale.into())?, precision))
        .ok_or_else(|| misfit(&text[..text.len().min(100)], precision, scale))
}

pub(crate) fn rescale(unscaled: i128, from: i8, precision: u8, scale: i8) -> Result<i128> {
    shift(unscaled, i32::from(scale) - i32::from(from), precision).ok_or_else(|| {
        let mut text = Vec::new();
        spell(unscaled, from, &mut text);
        misfit(&text, precision, scale)
    })
}

fn misfit(text: &[u8], precision: u8, scale: i8) -> Error {
    Error::data(format!("{:?} doesn't fit decimal({precision},{scale})", String::from_utf8_lossy(text)))
        .with_fix("round it yourself, or use a wider decimal or a STRING column")
}

/// `value` times ten to the `power`, if that is whole and has at most `precision` digits.
fn shift(value: i128, power: i32, precision: u8) -> Option<i128> {
    let factor = || 10_i128.checked_pow(power.unsigned_abs());
    let shifted = match power {
        _ if value == 0 || power == 0 => value,
        1.. => value.checked_mul(factor()?)?,
        _ => factor().filter(|factor| value % factor == 0).map(|factor| value / factor)?,
    };
    Decimal128Type::is_valid_decimal_precision(shifted, precision).then_some(shifted)
}

/// Trailing zeros go into the exponent, so any number of them fits.
fn digits_and_exponent(text: &[u8]) -> Option<(i128, i32)> {
    let (number, mut exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok()?.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (sign, number) = match number {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    };
    let (mut digits, mut zeros, mut in_fraction, mut seen) = (0_i128, 0_u32, false, false);
    for &byte in number {
        match byte {
            b'.' if !in_fraction => {
                in_fraction = true;
                continue;
            }
            b'0' => zeros += u32::from(digits != 0),
            b'1'..=b'9' => {
                digits = digits.checked_mul(10_i128.checked_pow(zeros + 1)?)?.checked_add((byte - b'0').into())?;
                zeros = 0;
            }
            _ => return None,
        }
        seen = true;
        exponent = exponent.checked_sub(in_fraction.into())?;
    }
    seen.then_some((sign * digits, exponent.checked_add_unsigned(zeros)?))
}
