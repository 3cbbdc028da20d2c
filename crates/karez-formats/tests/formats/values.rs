//! The spelling of single values.

use arrow::array::{Date32Array, Float64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Date32, Decimal128, Float32, Float64, Int8, Int64, Utf8};
use karez_core::{TextFormat, instant_type, wall_clock_type};
use karez_formats::text::{Speller, parse_strings};

use crate::data::Dice;

/// Reads the text and writes it again.
fn respell(format: &TextFormat, data_type: &DataType, text: &str) -> Result<String, String> {
    let value = parse_strings(&StringArray::from(vec![text]), data_type, format).map_err(|error| error.message)?;
    let spelled = Speller::new(format).unwrap().to_strings(&value).unwrap();
    Ok(spelled.iter().next().flatten().unwrap_or("NULL").to_owned())
}

fn check(format: &TextFormat, data_type: &DataType, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        match respell(format, data_type, text) {
            Ok(spelled) => assert_eq!(spelled, *expected, "{text}"),
            Err(message) => assert!(expected.starts_with("is ") && message.contains(expected), "{message}"),
        }
    }
}

#[test]
fn numbers_and_dates_are_spelled_as_arrow_spells_them() {
    let (rows, speller) = (Dice::new(7).flat(3000), Speller::new(&TextFormat::tunnel()).unwrap());
    let days = Date32Array::from_iter_values((-719_162..2_932_896).step_by(97));
    for column in [0, 3, 8, 9].map(|index| rows.column(index).as_ref()).into_iter().chain([&days as _]) {
        assert_eq!(
            &speller.to_strings(column).unwrap() as &dyn arrow::array::Array,
            cast(column, &Utf8).unwrap().as_ref()
        );
    }
}

#[test]
fn doubles_are_plain_or_like_java() {
    let values =
        Float64Array::from(vec![1.0, -0.0, 0.001, 1.5e-4, 9_999_999.5, 1e7, -1.25e10, 5e-324, f64::NEG_INFINITY]);
    let spell = |format| {
        Speller::new(&format).unwrap().to_strings(&values).unwrap().iter().flatten().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(spell(TextFormat::sqoop()), "1.0 -0.0 0.001 1.5E-4 9999999.5 1.0E7 -1.25E10 4.9E-324 -Infinity");
    let tiny = format!("0.{}5", "0".repeat(323));
    assert_eq!(
        spell(TextFormat::tunnel()),
        format!("1 -0 0.001 0.00015 9999999.5 10000000 -12500000000 {tiny} -Infinity")
    );
}

#[test]
fn numbers_are_kept_exactly_or_refused() {
    let format = TextFormat::tunnel();
    check(
        &format,
        &Int8,
        &[
            (" +7 ", "7"),
            ("-128", "-128"),
            ("128", "is out of range"),
            ("1.0", "1"),
            ("1.5", "is more precise"),
            ("-", "is not"),
        ],
    );
    check(
        &format,
        &Int64,
        &[
            ("1.5E3", "1500"),
            ("9223372036854775808", "is out of range"),
            ("1,000", "is not"),
            ("1e99999", "is out of range"),
        ],
    );
    check(
        &format,
        &Decimal128(5, 2),
        &[
            (".5", "0.50"),
            ("-1.230", "-1.23"),
            ("1.234", "is more precise"),
            ("1000", "is out of range"),
            ("0e-9", "0.00"),
        ],
    );
    check(
        &format,
        &Float64,
        &[("1e999", "is out of range"), ("1e-999", "is out of range"), ("0e5", "0"), ("NaN", "NaN")],
    );
    check(&format, &Float32, &[("0.1", "0.1"), ("1e39", "is out of range")]);
    check(&TextFormat::hive(), &Int8, &[("1.9", "1"), ("128", "NULL"), ("x", "NULL")]);
    check(&TextFormat::hive(), &Decimal128(5, 2), &[("1.235", "1.24"), ("-0.005", "-0.01"), ("999.999", "NULL")]);
}

#[test]
fn dates_are_read_in_every_unambiguous_spelling() {
    let format = TextFormat::tunnel();
    let days = [
        "2024/3/5",
        "2024.03.05",
        "20240305",
        "2024年3月5日",
        "5 Mar 2024",
        "March 5, 2024",
        "05-Mar-2024",
        "2024-03-05 00:00:00",
    ];
    check(&format, &Date32, &days.map(|text| (text, "2024-03-05")));
    check(
        &format,
        &Date32,
        &[
            ("03/05/2024", "is not"),
            ("5-Mar-24", "is not"),
            ("2023-02-29", "is not"),
            ("2024-03-05 01:00", "is more precise"),
        ],
    );
    let times = [
        "2024-03-05T19:08",
        "2024/3/5 7:08:00 PM",
        "20240305190800",
        "2024-03-05 19:08:00.000000000",
        "2024-03-05T19:08:00Z",
    ];
    check(&format, &wall_clock_type(), &times.map(|text| (text, "2024-03-05 19:08:00")));
    check(
        &format,
        &wall_clock_type(),
        &[("2024-03-05 19:08:00.0000001", "is more precise"), ("2024-03-05 24:00:00", "is not")],
    );
    check(
        &TextFormat::sqoop(),
        &wall_clock_type(),
        &[("1969-12-31 23:59:59.120", "1969-12-31 23:59:59.12"), ("2024-03-05", "2024-03-05 00:00:00.0")],
    );
    check(&TextFormat::hive(), &Date32, &[("20240305", "NULL"), ("2024-3-5", "2024-03-05")]);
}

#[test]
fn instants_survive_the_clock_changes() {
    let chicago = TextFormat { time_zone: Some("America/Chicago".into()), ..TextFormat::tunnel() };
    let cases = [
        ("2024-11-03T06:30:00Z", "2024-11-03 01:30:00"),
        ("2024-11-03T07:30:00Z", "2024-11-03 01:30:00-06:00"),
        ("2024-03-10 02:30:00", "is a time that the zone's clocks skipped"),
    ];
    check(&chicago, &instant_type(), &cases);
    check(
        &chicago,
        &wall_clock_type(),
        &[("2024-03-10 02:30:00", "2024-03-10 02:30:00"), ("2024-01-01 12:00+08", "2023-12-31 22:00:00")],
    );
}

#[test]
fn java_patterns_are_followed() {
    let cases = [
        ("yyyy年MM月dd日", "2024年03月05日"),
        ("dd/MM/yyyy hh:mm a", "05/03/2024 07:08 PM"),
        ("yyyyMMddHHmmss", "20240305190809"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2024-03-05T19:08:09.120+00:00"),
    ];
    let with = |pattern: &str| TextFormat { time_pattern: Some(pattern.into()), ..TextFormat::tunnel() };
    for (pattern, text) in cases {
        check(&with(pattern), &instant_type(), &[(text, text), ("05/03/24 07:08 PM", "is not")]);
    }
    assert!(Speller::new(&with("YYYY-MM-dd")).is_err_and(|error| error.message.contains("\"YYYY\"")));
}
