//! Numbers to and from their digits.

use std::io::Write;
use std::str::FromStr;

use super::Fault;

const ASCII_ZEROS: u64 = 0x3030_3030_3030_3030;
const TEN_TO_THE_8: u64 = 100_000_000;

pub const POWERS_OF_TEN: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// What becomes of digits beyond the scale.
#[derive(Clone, Copy, PartialEq)]
pub enum Excess {
    Refuse,
    Round,
    Cut,
}

#[inline(always)]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// The number times ten to the power of `scale`.
#[inline(always)]
pub fn parse_scaled(text: &[u8], scale: usize, excess: Excess) -> Result<i128, Fault> {
    let (is_negative, digits) = split_sign(text);
    if digits.len() > 18 || scale > 18 || !digits.first().is_some_and(u8::is_ascii_digit) {
        return parse_any_scaled(text, scale, excess);
    }
    let (mut value, mut point) = (0_i64, None);
    for (index, &byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + i64::from(digit),
            _ if byte == b'.' && point.is_none() => point = Some(index),
            _ => return parse_any_scaled(text, scale, excess),
        }
    }
    let value = i128::from(if is_negative { -value } else { value });
    match scale.checked_sub(point.map_or(0, |point| digits.len() - point - 1)) {
        Some(0) => Ok(value),
        Some(missing) => Ok(value * POWERS_OF_TEN[missing]),
        None => parse_any_scaled(text, scale, excess),
    }
}

#[inline(never)]
fn parse_any_scaled(text: &[u8], scale: usize, excess: Excess) -> Result<i128, Fault> {
    let (is_negative, text) = split_sign(text.trim_ascii());
    let split = |text: &'_ [u8], at: Option<usize>| at.map_or((text.len(), text.len()), |at| (at, at + 1));
    let (end, after) = split(text, text.iter().position(|byte| matches!(byte, b'e' | b'E')));
    let exponent: i32 = if end == after { 0 } else { parse_std(&text[after..])? };
    let (point, after) = split(&text[..end], memchr::memchr(b'.', &text[..end]));
    let digits = || text[..point].iter().chain(&text[after..end]);
    if digits().next().is_none() || !digits().all(u8::is_ascii_digit) {
        return Err(Fault::Malformed);
    }
    let kept = point as i64 + i64::from(exponent) + scale as i64;
    let (mut value, mut position) = (0_i128, 0);
    for digit in digits().map(|digit| i128::from(digit - b'0')) {
        let next = match excess {
            _ if position < kept => value.checked_mul(10).and_then(|value| value.checked_add(digit)),
            Excess::Refuse if digit != 0 => return Err(Fault::TooPrecise),
            Excess::Round if position == kept && digit >= 5 => value.checked_add(1),
            _ => Some(value),
        };
        (value, position) = (next.ok_or(Fault::OutOfRange)?, position + 1);
    }
    if let Ok(missing) = usize::try_from(kept - position)
        && value != 0
    {
        value = POWERS_OF_TEN.get(missing).and_then(|&power| value.checked_mul(power)).ok_or(Fault::OutOfRange)?;
    }
    Ok(if is_negative { -value } else { value })
}

fn parse_std<T: FromStr>(text: &[u8]) -> Result<T, Fault> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Fault::Malformed)
}

#[inline]
pub fn parse_float<T: FromStr + Copy + Into<f64>>(text: &[u8]) -> Result<T, Fault> {
    let value: T = parse_std(text.trim_ascii())?;
    let mantissa = || text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let wide: f64 = value.into();
    let is_lost = (wide.is_infinite() || wide == 0.0) && mantissa().any(|byte| matches!(byte, b'1'..=b'9'));
    if is_lost { Err(Fault::OutOfRange) } else { Ok(value) }
}

pub fn parse_boolean(text: &[u8]) -> Result<bool, Fault> {
    let is_among = |words: [&str; 6]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text.trim_ascii()));
    if is_among(["true", "1", "t", "yes", "y", "on"]) {
        Ok(true)
    } else if is_among(["false", "0", "f", "no", "n", "off"]) {
        Ok(false)
    } else {
        Err(Fault::Malformed)
    }
}

/// The eight digits of a number below 10^8, one a byte, by halving the width of all lanes at once.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - tens * 10) << 8)
}

#[inline(always)]
fn eight_ascii_digits(number: u64) -> [u8; 8] {
    (eight_digits(number) | ASCII_ZEROS).to_le_bytes()
}

/// Writes at least `width` digits.
#[inline(always)]
pub fn write_padded(number: u64, width: usize, out: &mut Vec<u8>) {
    if number >= TEN_TO_THE_8 || width > 8 {
        return write_long(number, width, out);
    }
    let digits = eight_digits(number);
    let unused = (digits.trailing_zeros() as usize / 8).min(8 - width.max(1));
    // A copy of fixed length is one instruction.
    out.extend_from_slice(&((digits | ASCII_ZEROS) >> (8 * unused)).to_le_bytes());
    out.truncate(out.len() - unused);
}

#[inline(never)]
fn write_long(number: u64, width: usize, out: &mut Vec<u8>) {
    write_padded(number / TEN_TO_THE_8, width.saturating_sub(8), out);
    out.extend_from_slice(&eight_ascii_digits(number % TEN_TO_THE_8));
}

#[inline(always)]
pub fn write_integer(number: i64, out: &mut Vec<u8>) {
    if number < 0 {
        out.push(b'-');
    }
    write_padded(number.unsigned_abs(), 1, out);
}

#[inline(always)]
pub fn write_decimal(unscaled: i128, scale: usize, out: &mut Vec<u8>) {
    let (Ok(small @ ..TEN_TO_THE_8), 1..8) = (u64::try_from(unscaled), scale) else {
        return write_any_decimal(unscaled, scale, out);
    };
    let digits = eight_digits(small);
    let unused = (digits.trailing_zeros() as usize / 8).min(7 - scale);
    let (ascii, point) = (digits | ASCII_ZEROS, 8 * (8 - scale));
    let (whole, fraction) = (ascii & ((1 << point) - 1), (ascii >> point) << 8 | u64::from(b'.'));
    let end = out.len() + 9 - unused;
    out.extend_from_slice(&((u128::from(whole) | u128::from(fraction) << point) >> (8 * unused)).to_le_bytes());
    out.truncate(end);
}

#[inline(never)]
fn write_any_decimal(unscaled: i128, scale: usize, out: &mut Vec<u8>) {
    if unscaled < 0 {
        out.push(b'-');
    }
    match u64::try_from(unscaled.unsigned_abs()) {
        Ok(number) => write_padded(number, scale + 1, out),
        Err(_) => _ = write!(out, "{:0width$}", unscaled.unsigned_abs(), width = scale + 1),
    }
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// Writes the shortest digits that read back as the same value: in Java's form, or without an exponent.
pub fn write_float<T: ryu::Float + Into<f64> + std::fmt::LowerExp>(value: T, like_java: bool, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        let word = if wide > 0.0 { "Infinity" } else { "-Infinity" };
        return out.extend_from_slice(if wide.is_nan() { "NaN" } else { word }.as_bytes());
    }
    let mut buffer = ryu::Buffer::new();
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        let text = buffer.format_finite(value);
        return out.extend_from_slice(text.strip_suffix(".0").filter(|_| !like_java).unwrap_or(text).as_bytes());
    }
    let mut scientific = format!("{:e}", value);
    if like_java && !scientific.contains('.') {
        // Java prints the nearest two digits, which differ from the shortest one for the smallest subnormals.
        scientific = format!("{value:.1e}");
    }
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    if like_java {
        return out.extend([mantissa, "E", exponent].iter().flat_map(|part| part.bytes()));
    }
    let digits: Vec<u8> = mantissa.bytes().filter(u8::is_ascii_digit).collect();
    let whole_digits = exponent.parse::<isize>().unwrap_or(0) + 1;
    let (whole, fraction) = digits.split_at(whole_digits.clamp(0, digits.len() as isize) as usize);
    let zeros = |count: isize| std::iter::repeat_n(b'0', count.max(0) as usize);
    out.extend(mantissa.starts_with('-').then_some(b'-'));
    out.extend(whole.iter().copied().chain(zeros(whole_digits.max(1) - whole.len() as isize)));
    if !fraction.is_empty() {
        out.push(b'.');
        out.extend(zeros(-whole_digits).chain(fraction.iter().copied()));
    }
}
