//! Deletion vectors: the positions of a file's deleted rows, as Roaring bitmaps.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use deltalake_core::kernel::{DeletionVectorDescriptor, StorageType};
use karez_core::{Context, Error, Result};
use roaring::RoaringTreemap;
use uuid::Uuid;

const FILE_VERSION: u8 = 1;
const MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
const ENCODED_UUID_LENGTH: usize = 20;

/// The vectors of one commit, which share a file.
pub struct VectorFile {
    id: Uuid,
    pub bytes: Vec<u8>,
}

impl VectorFile {
    pub fn new() -> Self {
        Self { id: Uuid::new_v4(), bytes: vec![FILE_VERSION] }
    }

    pub fn name(&self) -> String {
        file_name(self.id)
    }

    pub fn push(&mut self, rows: &RoaringTreemap) -> Result<DeletionVectorDescriptor> {
        let mut body = MAGIC.to_vec();
        rows.serialize_into(&mut body)?;
        let descriptor = DeletionVectorDescriptor {
            storage_type: StorageType::UuidRelativePath,
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(self.bytes.len().try_into().map_err(Error::internal)?),
            size_in_bytes: body.len().try_into().map_err(Error::internal)?,
            cardinality: rows.len().cast_signed(),
        };
        self.bytes.extend(descriptor.size_in_bytes.to_be_bytes());
        self.bytes.extend(&body);
        self.bytes.extend(crc32fast::hash(&body).to_be_bytes());
        Ok(descriptor)
    }
}

fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

/// None for a vector that lies in the log itself.
pub fn path(table: &Path, vector: &DeletionVectorDescriptor) -> Result<Option<PathBuf>> {
    let text = &vector.path_or_inline_dv;
    match vector.storage_type {
        StorageType::Inline => Ok(None),
        StorageType::AbsolutePath => Ok(Some(super::uri_path(table, text))),
        StorageType::UuidRelativePath => {
            let path =
                text.split_at_checked(text.len().saturating_sub(ENCODED_UUID_LENGTH)).and_then(|(prefix, id)| {
                    Some(table.join(prefix).join(file_name(Uuid::from_slice(&z85::decode(id).ok()?).ok()?)))
                });
            path.map(Some).ok_or_else(|| Error::storage(format!("the log names a deletion vector {text:?}")))
        }
    }
}

pub fn read(table: &Path, vector: &DeletionVectorDescriptor) -> Result<RoaringTreemap> {
    let path = path(table, vector)?;
    let body = match &path {
        None => z85::decode(&vector.path_or_inline_dv).ok(),
        Some(path) => {
            let mut framed = vec![0; vector.size_in_bytes.unsigned_abs() as usize + 8];
            let offset = vector.offset.unwrap_or(1).unsigned_abs().into();
            File::open(path).and_then(|file| file.read_exact_at(&mut framed, offset)).at(|| path.display())?;
            let (body, checksum) = framed[4..].split_at(framed.len() - 8);
            (crc32fast::hash(body).to_be_bytes() == checksum).then(|| body.to_vec())
        }
    };
    let rows = body.and_then(|body| RoaringTreemap::deserialize_from(body.strip_prefix(&MAGIC)?).ok());
    rows.ok_or_else(|| {
        Error::storage(format!("{}: a deletion vector is damaged", path.as_deref().unwrap_or(table).display()))
    })
}
