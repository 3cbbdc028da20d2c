//! Arithmetic that the engines' decoders share.

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
pub const MAX_PRECISION: u8 = 38;

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Days since 1970, or `None` for a day that the calendar lacks.
#[inline]
pub fn epoch_day(year: u16, month: u8, day: u8) -> Option<i32> {
    const DAYS_BEFORE: [i32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let (year, month, day) = (i32::from(year), usize::from(month), i32::from(day));
    let (start, end) = (*DAYS_BEFORE.get(month.wrapping_sub(1))?, *DAYS_BEFORE.get(month)?);
    if day == 0 || day > end - start {
        let is_leap_year = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        if !(is_leap_year && month == 2 && day == 29) {
            return None;
        }
    }
    // Counted from the year -400, so that no division meets a negative number.
    let ended_februaries = (year + 400 - i32::from(month <= 2)).cast_unsigned();
    let leap_days = (ended_februaries / 4 - ended_februaries / 100 + ended_februaries / 400).cast_signed();
    Some(year * 365 + leap_days + start + day - 719_625)
}

/// Plain decimal text as a whole number of `10^-scale`, or `None` if that would drop a digit.
#[inline]
pub fn parse_decimal(text: &[u8], scale: u8) -> Option<i128> {
    let (negative, digits) = match text {
        [b'-', rest @ ..] => (true, rest),
        _ => (false, text),
    };
    let magnitude = parse_short(digits, scale).map(i128::from).or_else(|| parse_long(digits, scale))?;
    Some(if negative { -magnitude } else { magnitude })
}

/// A decimal of at most 16 characters and exactly `scale` decimals at the start of `text`, with no branch on its length.
#[inline(always)]
pub fn parse_small_decimal(text: &[u8], length: usize, scale: u8) -> Option<i64> {
    const EACH_BYTE: u128 = u128::MAX / 0xFF;
    let is_negative = *text.first()? == b'-';
    let (window, length) =
        (*text.get(usize::from(is_negative)..)?.first_chunk()?, length.checked_sub(is_negative.into())?);
    if length > 16 || length <= scale.into() {
        return None;
    }
    // The digits' values, with the last in the highest byte.
    let mut digits = (u128::from_le_bytes(window) ^ (EACH_BYTE * 0x30)) << (8 * (16 - length));
    if scale > 0 {
        let point = 8 * (15 - scale);
        digits ^= u128::from(b'.' ^ b'0') << point;
        let (whole, mark) = (digits & ((1 << point) - 1), digits & (0xFF << point));
        digits = Some(digits ^ whole ^ whole << 8).filter(|_| mark == 0)?;
    }
    let eight = |digits: u64| {
        let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
        (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xFFFF_FFFF
    };
    let are_digits = (digits.wrapping_add(EACH_BYTE * 0x76) | digits) & (EACH_BYTE * 0x80) == 0;
    let magnitude =
        are_digits.then(|| eight(digits as u64) * 100_000_000 + eight((digits >> 64) as u64))?.cast_signed();
    Some(if is_negative { -magnitude } else { magnitude })
}

/// The usual case: exactly `scale` decimals, within 64 bits.
#[inline]
fn parse_short(digits: &[u8], scale: u8) -> Option<u64> {
    let (whole, fraction) = digits.split_at(digits.len().checked_sub(usize::from(scale))?);
    let whole = if scale == 0 { whole } else { whole.strip_suffix(b".")? };
    let (mut value, mut is_plain) = (0u64, (1..=19).contains(&digits.len()));
    for part in [whole, fraction] {
        for byte in part {
            let digit = byte.wrapping_sub(b'0');
            is_plain &= digit <= 9;
            value = value.wrapping_mul(10).wrapping_add(u64::from(digit));
        }
    }
    is_plain.then_some(value)
}

fn parse_long(digits: &[u8], scale: u8) -> Option<i128> {
    let mut parts = digits.splitn(2, |&byte| byte == b'.');
    let (whole, fraction) = (parts.next()?, parts.next().unwrap_or_default());
    let (kept, dropped) = fraction.split_at(fraction.len().min(usize::from(scale)));
    if whole.len() + fraction.len() == 0 || dropped.iter().any(|&byte| byte != b'0') {
        return None;
    }
    let value = whole
        .iter()
        .chain(kept)
        .try_fold(0i128, |value, &byte| value.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into()))?;
    value.checked_mul(*POWERS_OF_TEN.get(usize::from(scale) - kept.len())?)
}
