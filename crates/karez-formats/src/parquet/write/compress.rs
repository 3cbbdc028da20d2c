use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use flate2::write::GzEncoder;
use karez_core::{Compression, Error, Result};
use parquet::basic::{Compression as Codec, Encoding, GzipLevel, ZstdLevel};
use zstd::zstd_safe::CParameter;

const PAGES_PER_TRIAL: u64 = 64;
const TRIAL_BYTES: usize = 128 << 10;

thread_local! {
    /// Setting up a context costs more than compressing a small file.
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

/// How hard zstd works on a column.
#[derive(Clone, Copy, Debug, Default)]
enum Effort {
    /// Level 1.
    #[default]
    Usual,
    /// Level 1, hardly looking for repeats. In Chinese text, hashes and measurements most of the gain comes from
    /// entropy coding, and this is about three times as fast.
    Quick,
    /// For pages that don't shrink.
    Least,
}

/// What trials have shown about each column in each encoding. Files of one table can share it.
#[derive(Clone, Debug, Default)]
pub struct Efforts(Arc<Mutex<HashMap<(String, Encoding), Trials>>>);

#[derive(Clone, Copy, Debug, Default)]
struct Trials {
    pages: u64,
    effort: Effort,
}

impl Efforts {
    fn choose(&self, column: &str, encoding: Encoding, page: &[u8]) -> Result<Effort> {
        let update = |change: &dyn Fn(&mut Trials)| {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let trials = all.entry((column.to_owned(), encoding)).or_default();
            change(trials);
            *trials
        };
        let Trials { pages, effort } = update(&|trials| trials.pages += 1);
        // A table of one page isn't worth a trial.
        if pages % PAGES_PER_TRIAL != 2 {
            return Ok(effort);
        }
        let sample = &page[..page.len().min(TRIAL_BYTES)];
        let usual = zstd_at(sample, Effort::Usual)?.len();
        let effort = match usual * 100 >= sample.len() * 97 {
            true => Effort::Least,
            false if zstd_at(sample, Effort::Quick)?.len() * 3 <= usual * 4 => Effort::Quick,
            false => Effort::Usual,
        };
        Ok(update(&|trials| trials.effort = effort).effort)
    }
}

pub struct Compressor {
    codec: Codec,
    efforts: Efforts,
}

impl Compressor {
    pub fn new(compression: Compression, efforts: Efforts) -> Result<Self> {
        let codec = match compression {
            Compression::None => Codec::UNCOMPRESSED,
            Compression::Snappy => Codec::SNAPPY,
            Compression::Gzip | Compression::Deflate => Codec::GZIP(GzipLevel::default()),
            Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
            Compression::Bzip2 => {
                return Err(Error::invalid("Parquet has no bzip2 codec").with_fix("use zstd, snappy or gzip"));
            }
        };
        Ok(Self { codec, efforts })
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// `column` is the name and the encoding of a data page.
    pub fn compress(&self, page: &[u8], column: Option<(&str, Encoding)>) -> Result<Vec<u8>> {
        match (self.codec, column) {
            (Codec::SNAPPY, _) => snap::raw::Encoder::new().compress_vec(page).map_err(Error::data),
            (Codec::GZIP(_), _) => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(page)?;
                Ok(encoder.finish()?)
            }
            (Codec::ZSTD(_), Some((name, encoding))) => zstd_at(page, self.efforts.choose(name, encoding, page)?),
            (Codec::ZSTD(_), None) => zstd_at(page, Effort::Usual),
            _ => Ok(page.to_vec()),
        }
    }
}

fn zstd_at(page: &[u8], effort: Effort) -> Result<Vec<u8>> {
    // A hash log of 0 is the level's own, and 6 is the smallest.
    let (level, hash_log) = match effort {
        Effort::Usual => (1, 0),
        Effort::Quick => (1, 6),
        Effort::Least => (-100, 6),
    };
    ZSTD.with_borrow_mut(|zstd| {
        zstd.set_parameter(CParameter::CompressionLevel(level))?;
        zstd.set_parameter(CParameter::HashLog(hash_log))?;
        // Every reader checks it, so a damaged page is an error and never a wrong value.
        zstd.set_parameter(CParameter::ChecksumFlag(true))?;
        let mut compressed = zstd.compress(page)?;
        compressed.shrink_to_fit();
        Ok(compressed)
    })
}
