//! A column chunk's dictionary, which is given up as soon as values stop repeating.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::encoding;

const MAX_PAGE_BYTES: usize = 256 << 10;
/// A dictionary of integers pays only if it beats packing them, so it needs more repeats than one of strings.
const INTEGERS_PER_ENTRY: usize = 8;
const STRINGS_PER_ENTRY: usize = 2;
const HEAD_BYTES: usize = size_of::<u128>();
/// For each length, the bits that a string of that length has in its head.
const HEAD_MASKS: [u128; HEAD_BYTES + 1] = {
    let (mut masks, mut length) = ([u128::MAX; HEAD_BYTES + 1], 0);
    while length < HEAD_BYTES {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

#[derive(Default)]
pub struct Dictionary {
    /// The values in the plain encoding.
    page: Vec<u8>,
    entries: u32,
    values_seen: usize,
    is_given_up: bool,
    hasher: RandomState,
    integers: HashTable<(i64, u32)>,
    strings: HashTable<StringEntry>,
}

/// Most repeated strings are short, and are told apart by their first bytes and their length alone.
struct StringEntry {
    head: u128,
    in_page: Range<usize>,
    hash: u64,
    index: u32,
}

impl Dictionary {
    /// The dictionary page and its number of values, if a data page uses it.
    pub fn page(&self) -> Option<(&[u8], u32)> {
        (self.entries > 0).then_some((&self.page, self.entries))
    }

    pub fn page_bytes(&self) -> usize {
        self.page.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.page.len() + self.integers.allocation_size() + self.strings.allocation_size()
    }

    /// The strings that were added after the page had this size.
    pub fn strings_from(&self, page_bytes: usize) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.page[page_bytes..];
        std::iter::from_fn(move || {
            let (length, tail) = rest.split_first_chunk()?;
            let value;
            (value, rest) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(value)
        })
    }

    /// Returns false, and writes nothing, where the dictionary doesn't pay.
    pub fn encode_integers(&mut self, values: &[i64], width: usize, out: &mut Vec<u8>) -> bool {
        self.encode(values, INTEGERS_PER_ENTRY, out, |this, value| {
            let hash = this.hasher.hash_one(value);
            if let Some((_, index)) = this.integers.find(hash, |(known, _)| known == value) {
                return *index;
            }
            this.integers.insert_unique(hash, (*value, this.entries), |(known, _)| this.hasher.hash_one(known));
            this.page.extend_from_slice(&value.to_le_bytes()[..width]);
            this.entries
        })
    }

    pub fn encode_strings(&mut self, ranges: &[Range<usize>], bytes: &[u8], out: &mut Vec<u8>) -> bool {
        self.encode(ranges, STRINGS_PER_ENTRY, out, |this, range| {
            let value = &bytes[range.clone()];
            let head = head(&bytes[range.start..]) & HEAD_MASKS[value.len().min(HEAD_BYTES)];
            let hash = if value.len() <= 2 * HEAD_BYTES {
                this.hasher
                    .hash_one(head ^ value.last_chunk().map_or(0, |tail| u128::from_le_bytes(*tail).rotate_left(29)))
            } else {
                this.hasher.hash_one(value)
            };
            let is_same = |known: &StringEntry| {
                known.head == head
                    && known.in_page.len() == value.len()
                    && (value.len() <= HEAD_BYTES || this.page[known.in_page.clone()] == *value)
            };
            if let Some(known) = this.strings.find(hash, is_same) {
                return known.index;
            }
            encoding::plain_string(value, &mut this.page);
            let in_page = this.page.len() - value.len()..this.page.len();
            this.strings
                .insert_unique(hash, StringEntry { head, in_page, hash, index: this.entries }, |known| known.hash);
            this.entries
        })
    }

    /// `index_of` gives a new value the next index.
    fn encode<T>(
        &mut self,
        values: &[T],
        values_per_entry: usize,
        out: &mut Vec<u8>,
        index_of: impl Fn(&mut Self, &T) -> u32,
    ) -> bool {
        if self.is_given_up {
            return false;
        }
        self.values_seen += values.len();
        let (before, limit) = ((self.entries, self.page.len()), self.values_seen / values_per_entry);
        let mut indices = vec![0; values.len()];
        for (index, value) in indices.iter_mut().zip(values) {
            *index = index_of(self, value);
            if *index == self.entries {
                self.entries += 1;
                if self.entries as usize > limit || self.page.len() > MAX_PAGE_BYTES {
                    self.page.truncate(before.1);
                    *self = Self {
                        page: std::mem::take(&mut self.page),
                        entries: before.0,
                        is_given_up: true,
                        ..Self::default()
                    };
                    return false;
                }
            }
        }
        encoding::dictionary_indices(&mut indices, self.entries, out);
        true
    }
}

/// Reads on into the next values, which is faster than copying a varying length.
fn head(bytes: &[u8]) -> u128 {
    u128::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; HEAD_BYTES];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    }))
}
