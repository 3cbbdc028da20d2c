//! A column chunk's dictionary, which is given up as soon as values stop repeating.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;

use super::encoding;

const MAX_PAGE_BYTES: usize = 256 << 10;
/// A dictionary of integers pays only if it beats packing them, so it needs more repeats than one of strings.
const INTEGERS_PER_ENTRY: usize = 8;
const STRINGS_PER_ENTRY: usize = 2;
const MIN_SLOTS: usize = 1024;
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
    slots: Slots,
    integers: Vec<i64>,
    /// Each string's head and its place in the page. Most repeated strings are short, and the head is all of them.
    strings: Vec<(u128, Range<usize>)>,
}

/// A hash table of the entries' indices, kept so sparse that the first slot nearly always answers.
#[derive(Default)]
struct Slots {
    /// An index plus one, or zero. The length is a power of two.
    slots: Vec<u32>,
    hashes: Vec<u64>,
}

impl Slots {
    #[inline(always)]
    fn find(&self, hash: u64, is_same: impl Fn(usize) -> bool) -> Option<u32> {
        let mut slot = hash as usize;
        loop {
            let index = self.slots.get(slot & self.slots.len().wrapping_sub(1))?.checked_sub(1)?;
            if is_same(index as usize) {
                return Some(index);
            }
            slot = slot.wrapping_add(1);
        }
    }

    /// Returns the new entry's index.
    #[cold]
    fn insert(&mut self, hash: u64) -> u32 {
        let index = self.hashes.len();
        self.hashes.push(hash);
        let grows = 4 * index >= self.slots.len();
        if grows {
            self.slots = vec![0; (4 * self.slots.len()).max(MIN_SLOTS)];
        }
        let mask = self.slots.len() - 1;
        for (index, hash) in self.hashes.iter().enumerate().skip(if grows { 0 } else { index }) {
            let mut slot = *hash as usize & mask;
            while self.slots[slot] != 0 {
                slot = (slot + 1) & mask;
            }
            self.slots[slot] = index as u32 + 1;
        }
        index as u32
    }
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
        self.page.len()
            + size_of_val(&self.slots.slots[..])
            + size_of_val(&self.slots.hashes[..])
            + size_of_val(&self.integers[..])
            + size_of_val(&self.strings[..])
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
            this.slots.find(hash, |index| this.integers[index] == *value).unwrap_or_else(|| {
                this.integers.push(*value);
                this.page.extend_from_slice(&value.to_le_bytes()[..width]);
                this.slots.insert(hash)
            })
        })
    }

    pub fn encode_strings(&mut self, ranges: &[Range<usize>], bytes: &[u8], out: &mut Vec<u8>) -> bool {
        self.encode(ranges, STRINGS_PER_ENTRY, out, |this, range| {
            let value = &bytes[range.clone()];
            let head = head(&bytes[range.start..]) & HEAD_MASKS[value.len().min(HEAD_BYTES)];
            let hash = if value.len() <= HEAD_BYTES { this.hasher.hash_one(head) } else { this.hasher.hash_one(value) };
            let is_same = |index: usize| {
                let (known_head, in_page) = &this.strings[index];
                *known_head == head
                    && in_page.len() == value.len()
                    && (value.len() <= HEAD_BYTES || this.page[in_page.clone()] == *value)
            };
            this.slots.find(hash, is_same).unwrap_or_else(|| {
                encoding::plain_string(value, &mut this.page);
                this.strings.push((head, this.page.len() - value.len()..this.page.len()));
                this.slots.insert(hash)
            })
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
