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

/// The year, month and day of a day number.
#[inline]
pub fn date(day_number: i64) -> (i64, u32, u32) {
    let days = day_number + EPOCH_DAY;
    let (era, day_of_era) = (days.div_euclid(DAYS_IN_400_YEARS), days.rem_euclid(DAYS_IN_400_YEARS) as u32);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    let year = era * 400 + i64::from(year_of_era);
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}
