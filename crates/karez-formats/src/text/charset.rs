//! Everything inside works on UTF-8, so that no delimiter is matched against half a character.

use std::io::{self, Read};

use encoding_rs::{DecoderResult, Encoding, GB18030, REPLACEMENT, UTF_8, UTF_16BE, UTF_16LE};
use karez_core::{Error, Result};

use super::Clash;

const INPUT_BYTES: u64 = 1 << 18;

pub fn named(label: Option<&str>) -> Result<&'static Encoding> {
    let Some(label) = label else { return Ok(UTF_8) };
    let known = Encoding::for_label(label.as_bytes()).filter(|encoding| *encoding != REPLACEMENT);
    known.or(label.eq_ignore_ascii_case("cp936").then_some(GB18030)).ok_or_else(|| {
        Error::invalid(format!("the charset {label:?} is not known"))
            .with_fix("name one such as utf-8, gbk or utf-16le")
    })
}

/// A stream as UTF-8, without its byte order mark. UTF-8 itself passes unchecked, as fields may be binary.
pub struct Utf8Source<R> {
    input: io::Chain<io::Cursor<Vec<u8>>, R>,
    decoder: Option<encoding_rs::Decoder>,
    pub bytes_read: u64,
    pub is_finished: bool,
}

impl<R: Read> Utf8Source<R> {
    pub fn new(mut input: R, label: Option<&str>) -> Result<Self> {
        let mut head = Vec::new();
        input.by_ref().take(4).read_to_end(&mut head)?;
        if head == b"\xff\xfe\0\0" || head == b"\0\0\xfe\xff" {
            return Err(Error::invalid("the file is in UTF-32, which is not supported").with_fix("save it as UTF-8"));
        }
        let (encoding, mark_length) = Encoding::for_bom(&head).unwrap_or((named(label)?, 0));
        head.drain(..mark_length);
        Ok(Self {
            input: io::Cursor::new(head).chain(input),
            decoder: (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling()),
            bytes_read: mark_length as u64,
            is_finished: false,
        })
    }

    /// Appends until `out` holds `length` bytes or the stream ends. On an error, `out` holds all that came before it.
    pub fn fill(&mut self, out: &mut Vec<u8>, length: usize) -> Result<()> {
        out.reserve(length.saturating_sub(out.len()));
        let mut raw = Vec::new();
        while out.len() < length && !self.is_finished {
            let (wanted, target) = match self.decoder {
                None => ((length - out.len()) as u64, &mut *out),
                Some(_) => (INPUT_BYTES, &mut raw),
            };
            let count = self.input.by_ref().take(wanted).read_to_end(target)? as u64;
            self.bytes_read += count;
            self.is_finished = count < wanted;
            let Some(decoder) = &mut self.decoder else { continue };
            let start = out.len();
            out.resize(start + 3 * raw.len() + 16, 0);
            let (result, _, written) =
                decoder.decode_to_utf8_without_replacement(&raw, &mut out[start..], self.is_finished);
            out.truncate(start + written);
            raw.clear();
            if result != DecoderResult::InputEmpty {
                let message = format!("the text is not valid {}", decoder.encoding().name());
                return Err(Error::data(message).with_fix(super::Fault::CHARSET_FIX));
            }
        }
        Ok(())
    }
}

/// Turns the UTF-8 at `out[start..]` into `encoding`.
pub fn transcode(encoding: &'static Encoding, out: &mut Vec<u8>, start: usize) -> Result<()> {
    if encoding == UTF_8 {
        return Ok(());
    }
    let unfit = |what: String| Clash::Charset.error(format!("{what} can't be written in {}", encoding.name()));
    let text = String::from_utf8(out.split_off(start)).map_err(|_| unfit("binary data".into()))?;
    if encoding == UTF_16LE || encoding == UTF_16BE {
        out.extend(text.encode_utf16().flat_map(if encoding == UTF_16LE {
            u16::to_le_bytes
        } else {
            u16::to_be_bytes
        }));
        return Ok(());
    }
    // Some encoders pick a lookalike without saying so, such as a backslash for the yen sign.
    let faithful = |text: &str| {
        let bytes = encoding.encode(text).0;
        (encoding.decode_without_bom_handling(&bytes).0 == text).then(|| bytes.into_owned())
    };
    let bytes = faithful(&text).ok_or_else(|| {
        let lost = text.chars().find(|character| faithful(character.encode_utf8(&mut [0; 4])).is_none());
        unfit(format!("the character {:?}", lost.unwrap_or(char::REPLACEMENT_CHARACTER)))
    })?;
    out.extend(bytes);
    Ok(())
}
