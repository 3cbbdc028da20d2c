//! Parquet's encodings of levels and values.

use std::ops::Range;

use arrow::buffer::NullBuffer;

/// Values are packed this many at a time, which fills whole 32-bit words at any width.
const GROUP: usize = 32;
const SHORT_STRING: usize = 64;
const GROUPS_PER_BLOCK: usize = 4;
const BLOCK: usize = GROUP * GROUPS_PER_BLOCK;

/// Arrow's validity bits already are the packed levels of a flat column.
pub fn definition_levels(rows: usize, nulls: Option<&NullBuffer>, out: &mut Vec<u8>) {
    let mut levels = Vec::new();
    match nulls.filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            packed_run_header(rows, &mut levels);
            levels.extend_from_slice(&nulls.inner().sliced()[..rows.div_ceil(8)]);
        }
        None => {
            varint((rows as u64) << 1, &mut levels);
            levels.push(1);
        }
    }
    plain_string(&levels, out);
}

/// Arrow's 32-bit offsets bound the length.
pub fn plain_string(value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(value.len() as u32).to_le_bytes());
    out.extend_from_slice(value);
}

pub fn plain_strings(ranges: &[Range<usize>], bytes: &[u8], out: &mut Vec<u8>) {
    for range in ranges {
        // Copying a fixed length and cutting it back is faster than a call that branches on the length.
        match bytes[range.start..].first_chunk::<SHORT_STRING>().filter(|_| range.len() <= SHORT_STRING) {
            Some(padded) => {
                out.extend_from_slice(&(range.len() as u32).to_le_bytes());
                out.extend_from_slice(padded);
                out.truncate(out.len() - SHORT_STRING + range.len());
            }
            None => plain_string(&bytes[range.clone()], out),
        }
    }
}

/// One packed run: compression finds the repeats.
pub fn dictionary_indices(indices: &mut Vec<u32>, entries: u32, out: &mut Vec<u8>) {
    let (count, width) = (indices.len(), bit_width((entries - 1).into()).max(1));
    out.push(width);
    packed_run_header(count, out);
    let end = out.len() + count.div_ceil(8) * usize::from(width);
    indices.resize(count.next_multiple_of(GROUP), 0);
    for group in indices.as_chunks::<GROUP>().0 {
        pack(&group.map(u64::from), width, out);
    }
    out.truncate(end);
}

/// `DELTA_BINARY_PACKED`, for values that span less than 2^54.
pub fn differences(values: &[i64], out: &mut Vec<u8>) {
    let Some(first) = values.first() else { return };
    for number in [BLOCK as u64, GROUPS_PER_BLOCK as u64, values.len() as u64, zigzag(*first)] {
        varint(number, out);
    }
    for (before, after) in values.chunks(BLOCK).zip(values[1..].chunks(BLOCK)) {
        let (mut steps, mut least) = ([0; BLOCK], i64::MAX);
        for (step, (before, after)) in steps.iter_mut().zip(before.iter().zip(after)) {
            *step = after - before;
            least = least.min(*step);
        }
        steps[after.len()..].fill(least);
        varint(zigzag(least), out);
        let widths = out.len();
        out.extend_from_slice(&[0; GROUPS_PER_BLOCK]);
        for (number, group) in steps.as_chunks::<GROUP>().0.iter().enumerate() {
            let group = group.map(|step| (step - least).cast_unsigned());
            let width = bit_width(group.iter().fold(0, |bits, step| bits | step));
            out[widths + number] = width;
            pack(&group, width, out);
        }
    }
}

fn pack(group: &[u64; GROUP], width: u8, out: &mut Vec<u8>) {
    // With the width known at compile time, all shifts are constants.
    macro_rules! by_width {
        ($($known:literal)*) => {
            match width {
                0 => {}
                $($known => pack_at(group, $known, out),)*
                _ => pack_at(group, width.into(), out),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

#[inline(always)]
fn pack_at(group: &[u64; GROUP], width: usize, out: &mut Vec<u8>) {
    let mut bytes = [0; 8 * GROUP + 8];
    let (mut word, mut filled, mut end) = (0, 0, 0);
    // The compiler would not unroll a loop this long.
    macro_rules! each {
        ($($number:literal)*) => {$(
            word |= group[$number] << filled;
            filled += width;
            if filled >= 64 {
                bytes[end..end + 8].copy_from_slice(&word.to_le_bytes());
                (end, filled) = (end + 8, filled - 64);
                word = group[$number] >> (width - filled);
            }
        )*};
    }
    each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    bytes[end..end + 8].copy_from_slice(&word.to_le_bytes());
    out.extend_from_slice(&bytes[..end + filled / 8]);
}

fn packed_run_header(values: usize, out: &mut Vec<u8>) {
    varint((values.div_ceil(8) as u64) << 1 | 1, out);
}

fn bit_width(value: u64) -> u8 {
    (u64::BITS - value.leading_zeros()) as u8
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
