//! The proleptic Gregorian calendar, over all of Arrow's range. Years here start in March, so leap days come last.

const DAYS_IN_400_YEARS: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01.
const EPOCH_DAY: i64 = 719_468;
pub const SECONDS_A_DAY: i64 = 86_400;

/// Days since 1970, if the date exists.
#[inline]
pub fn day_number(year: i32, month: u32, day: u32) -> Option<i64> {
    let length = match month {
        1 | 3 | 5 | 7 | 8 | 10 | 12 => 31,
        4 | 6 | 9 | 11 => 30,
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        _ => 0,
    };
    if day == 0 || day > length {
        return None;
    }
    let (year, month) = if month > 2 { (i64::from(year), month - 3) } else { (i64::from(year) - 1, month + 9) };
    let leap_days = (year >> 2) - year.div_euclid(100) + year.div_euclid(400);
    Some(year * 365 + leap_days + i64::from((153 * month + 2) / 5 + day - 1) - EPOCH_DAY)
}

/// The year, month and day of a day number, by Neri and Schneider's multiplications.
#[inline(always)]
pub fn date(day_number: i64) -> (i64, u32, u32) {
    let days = day_number + EPOCH_DAY;
    let (era, days) = match u32::try_from(days) {
        Ok(near @ ..0x1000_0000) => (0, near),
        _ => (days.div_euclid(DAYS_IN_400_YEARS), days.rem_euclid(DAYS_IN_400_YEARS) as u32),
    };
    let quarters = 4 * days + 3;
    let (century, in_century) = (quarters / 146_097, (quarters % 146_097) | 3);
    let (year, day_of_year) = (100 * century + in_century / 1461, in_century % 1461 / 4);
    let packed = 2141 * day_of_year + 197_913;
    let (month, day, is_next_year) = (packed >> 16, (packed & 0xffff) / 2141 + 1, u32::from(day_of_year >= 306));
    (era * 400 + i64::from(year + is_next_year), month - 12 * is_next_year, day)
}
