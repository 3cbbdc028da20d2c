//! Access keys. A signature can only be checked with the secret itself, so each lies in a file that only its owner reads.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind as IoErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use jiff::Timestamp;
use karez_core::{Context, Error, ErrorKind, Result, Secret, TableName};
use karez_tunnel::Credentials;
use karez_warehouse::Warehouse;
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// The default is every right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights {
    /// Empty means all.
    pub projects: Vec<String>,
    pub read_only: bool,
}

impl Rights {
    pub fn check(&self, project: &str, write: bool) -> Result<()> {
        let problem = if !self.projects.is_empty() && !self.projects.contains(&project.to_lowercase()) {
            "has no access to"
        } else if write && self.read_only {
            "may not write to"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Denied, format!("this key {problem} the project {project}")))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    pub id: String,
    #[serde(flatten)]
    pub rights: Rights,
    pub note: String,
    pub created: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    format: u32,
    secret: String,
    #[serde(flatten)]
    key: Key,
}

pub struct Keys {
    folder: PathBuf,
    /// Has every right, and is never stored.
    first: Option<Credentials>,
}

impl Keys {
    pub fn new(warehouse: &Warehouse, first: Option<Credentials>) -> Self {
        Self { folder: warehouse.state_dir().join("keys"), first }
    }

    pub fn create(&self, mut rights: Rights, note: String) -> Result<(Key, Secret)> {
        rights.projects = rights.projects.iter().map(|name| TableName::part(name)).collect::<Result<_>>()?;
        let random = |length| Alphanumeric.sample_string(&mut rand::rng(), length);
        let key = Key { id: format!("KZ{}", random(14).to_uppercase()), rights, note, created: Timestamp::now() };
        let stored = KeyFile { format: FORMAT, secret: random(40), key };
        self.folder.parent().map(fs::create_dir_all).transpose()?;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec_pretty(&stored)?)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(self.folder.join(&stored.key.id)).map_err(|failure| failure.error)?;
        File::open(&self.folder)?.sync_all()?;
        Ok((stored.key, Secret::new(stored.secret)))
    }

    /// The stored keys, oldest first.
    pub fn list(&self) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        if self.folder.exists() {
            for entry in fs::read_dir(&self.folder).at(|| self.folder.display())? {
                keys.extend(self.find(&entry?.file_name().to_string_lossy())?.map(|(key, _)| key));
            }
        }
        keys.sort_by_key(|key| key.created);
        Ok(keys)
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        let path = self.path(id).filter(|path| path.exists());
        fs::remove_file(
            path.ok_or_else(|| Error::not_found(format!("there is no key {id:?}")).with_fix("see `karez key list`"))?,
        )?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    /// Read afresh each time, so that revoking takes effect at once.
    pub fn find(&self, id: &str) -> Result<Option<(Key, Secret)>> {
        if let Some(first) = self.first.as_ref().filter(|first| first.id == id) {
            let key = Key { id: id.into(), rights: Rights::default(), note: String::new(), created: Timestamp::now() };
            return Ok(Some((key, first.key.clone())));
        }
        let bytes = match self.path(id).map(fs::read) {
            None => return Ok(None),
            Some(Err(error)) if error.kind() == IoErrorKind::NotFound => return Ok(None),
            Some(read) => read?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(KeyFile { format: FORMAT, secret, key }) => Ok(Some((key, Secret::new(secret)))),
            _ => Err(Error::storage(format!("the key {id} is damaged, or from a newer karez"))),
        }
    }

    fn path(&self, id: &str) -> Option<PathBuf> {
        let is_plain = (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        is_plain.then(|| self.folder.join(id))
    }
}
