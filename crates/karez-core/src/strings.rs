use arrow_array::{BinaryArray, StringArray};

/// None unless every value is UTF-8. Arrow's own check takes ten times as long on text that isn't ASCII.
#[allow(unsafe_code)]
pub fn into_strings(array: BinaryArray) -> Option<StringArray> {
    let (offsets, values, nulls) = array.into_parts();
    let is_valid = values.is_ascii()
        || simdutf8::basic::from_utf8(&values)
            .is_ok_and(|text| offsets.iter().all(|&offset| text.is_char_boundary(offset as usize)));
    // SAFETY: the parts come from a valid binary array, and each of its values has just been found to be UTF-8.
    is_valid.then(|| unsafe { StringArray::new_unchecked(offsets, values, nulls) })
}
