use std::cell::RefCell;
use std::io::Write;

use flate2::write::GzEncoder;
use karez_core::{Compression, Error, Result};
use parquet::basic::{Compression as Codec, GzipLevel, ZstdLevel};
use zstd::zstd_safe::CParameter;

/// Shorter pages say too little about their column.
const MIN_TRIAL_BYTES: usize = 32 << 10;
/// The smallest table of matches that zstd allows.
const QUICK_HASH_LOG: u32 = 6;

thread_local! {
    /// Setting up a context costs more than compressing a small file.
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

/// How hard zstd looks for repeats in a column.
///
/// Where it finds few, as in Chinese text, hashes and measurements, nearly all of its gain comes from entropy coding.
/// Hardly looking is then about three times as fast. A chunk's first large page is compressed both ways to tell.
#[derive(Clone, Copy, Default)]
pub enum Effort {
    #[default]
    Undecided,
    Usual,
    Quick,
}

pub struct Compressor {
    codec: Codec,
}

impl Compressor {
    pub fn new(compression: Compression) -> Result<Self> {
        let codec = match compression {
            Compression::None => Codec::UNCOMPRESSED,
            Compression::Snappy => Codec::SNAPPY,
            Compression::Gzip | Compression::Deflate => Codec::GZIP(GzipLevel::default()),
            Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
            Compression::Bzip2 => {
                return Err(Error::invalid("Parquet has no bzip2 codec").with_fix("use zstd, snappy or gzip"));
            }
        };
        Ok(Self { codec })
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    pub fn compress(&self, page: &[u8], effort: &mut Effort) -> Result<Vec<u8>> {
        match (self.codec, *effort) {
            (Codec::SNAPPY, _) => snap::raw::Encoder::new().compress_vec(page).map_err(Error::data),
            (Codec::GZIP(_), _) => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(page)?;
                Ok(encoder.finish()?)
            }
            (Codec::ZSTD(_), Effort::Undecided) if page.len() >= MIN_TRIAL_BYTES => {
                let trial = &page[..page.len().min(4 * MIN_TRIAL_BYTES)];
                let (usual, quick) = (zstd_level_one(trial, 0)?, zstd_level_one(trial, QUICK_HASH_LOG)?);
                *effort = if quick.len() * 3 <= usual.len() * 4 { Effort::Quick } else { Effort::Usual };
                if trial.len() == page.len() { Ok(usual) } else { self.compress(page, effort) }
            }
            (Codec::ZSTD(_), Effort::Quick) => zstd_level_one(page, QUICK_HASH_LOG),
            (Codec::ZSTD(_), _) => zstd_level_one(page, 0),
            _ => Ok(page.to_vec()),
        }
    }
}

/// A `hash_log` of 0 is the level's own.
fn zstd_level_one(page: &[u8], hash_log: u32) -> Result<Vec<u8>> {
    ZSTD.with_borrow_mut(|zstd| {
        zstd.set_parameter(CParameter::CompressionLevel(1))?;
        zstd.set_parameter(CParameter::HashLog(hash_log))?;
        Ok(zstd.compress(page)?)
    })
}
