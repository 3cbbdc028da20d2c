//! Who may use the web pages and the API. Only hashes are stored, of passwords and of tokens alike.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use karez_core::{Context, Error, ErrorKind, Result};
use karez_scheduler::Moment;
use karez_warehouse::Warehouse;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::Serialize;
use sha2::{Digest, Sha256};

pub const SESSION_LIFE: Duration = Duration::from_hours(7 * 24);
const PASSWORD_LENGTHS: std::ops::RangeInclusive<usize> = 10..=200;
const THROTTLE_WINDOW: Duration = Duration::from_mins(10);
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, operator INTEGER NOT NULL, password TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS tokens (hash TEXT PRIMARY KEY, name TEXT NOT NULL, expires INTEGER);
    PRAGMA user_version = 1;";

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "viewer" => Ok(Self::Viewer),
            "operator" => Ok(Self::Operator),
            _ => Err(Error::invalid("the roles are viewer and operator")),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct User {
    pub name: String,
    pub role: Role,
}

pub struct Logins {
    database: Mutex<Connection>,
    throttle: Mutex<HashMap<String, (Instant, u32)>>,
    /// A hash takes 19 MiB, so one is worked out at a time.
    hashing: Mutex<()>,
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn random_token() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

pub(super) fn digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

fn user(row: &Row) -> rusqlite::Result<User> {
    Ok(User { name: row.get(0)?, role: if row.get(1)? { Role::Operator } else { Role::Viewer } })
}

impl Logins {
    pub fn open(warehouse: &Warehouse) -> Result<Self> {
        let folder = warehouse.state_dir();
        let path = folder.join("logins.db");
        std::fs::create_dir_all(&folder).at(|| folder.display())?;
        std::fs::File::options().create(true).append(true).mode(0o600).open(&path).at(|| path.display())?;
        let database = Connection::open(&path).map_err(Error::storage)?;
        match database.query_row("PRAGMA user_version", [], |row| row.get(0)).map_err(Error::storage)? {
            0 => database.execute_batch(SCHEMA).map_err(Error::storage)?,
            1 => {}
            _ => return Err(Error::invalid("a newer karez wrote it").at(path.display())),
        }
        Ok(Self { database: Mutex::new(database), throttle: Mutex::default(), hashing: Mutex::default() })
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        locked(&self.database).execute(sql, values).map_err(Error::storage)
    }

    fn hash(&self, password: &str) -> Result<String> {
        let _turn = locked(&self.hashing);
        Ok(Argon2::default().hash_password(password.as_bytes()).map_err(Error::internal)?.to_string())
    }

    fn new_hash(&self, password: &str) -> Result<String> {
        if !PASSWORD_LENGTHS.contains(&password.chars().count()) {
            return Err(Error::invalid("a password has 10 to 200 characters"));
        }
        self.hash(password)
    }

    pub fn users(&self) -> Result<Vec<User>> {
        let database = locked(&self.database);
        let mut all = database.prepare("SELECT name, operator FROM users ORDER BY name").map_err(Error::storage)?;
        all.query_map([], user).and_then(Iterator::collect).map_err(Error::storage)
    }

    pub fn add(&self, name: &str, role: Role, password: &str) -> Result<()> {
        if !(1..=64).contains(&name.chars().count()) || !name.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c))
        {
            return Err(Error::invalid("a user's name has up to 64 letters, digits and _-.@"));
        }
        match self.execute(
            "INSERT OR IGNORE INTO users VALUES (?, ?, ?)",
            params![name, role == Role::Operator, self.new_hash(password)?],
        )? {
            0 => Err(Error::conflict(format!("the user {name} exists"))),
            _ => Ok(()),
        }
    }

    /// Also ends the user's sessions and tokens.
    pub fn set_password(&self, name: &str, password: &str) -> Result<()> {
        let changed =
            self.execute("UPDATE users SET password = ? WHERE name = ?", [&self.new_hash(password)?, name])?;
        self.end_sessions(name, changed)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let removed = self.execute("DELETE FROM users WHERE name = ?", [name])?;
        self.end_sessions(name, removed)
    }

    fn end_sessions(&self, name: &str, found: usize) -> Result<()> {
        self.execute("DELETE FROM tokens WHERE name = ?", [name])?;
        if found == 0 { Err(no_user(name)) } else { Ok(()) }
    }

    /// A token that acts as the user: for a session, or without a `life` for a program.
    pub fn issue(&self, name: &str, life: Option<Duration>) -> Result<String> {
        let (token, now) = (random_token(), Moment::now());
        self.execute("DELETE FROM tokens WHERE expires < ?", [now])?;
        let insert = "INSERT INTO tokens SELECT ?, name, ? FROM users WHERE name = ?";
        match self.execute(insert, params![digest(&token), life.map(|life| now + life), name])? {
            0 => Err(no_user(name)),
            _ => Ok(token),
        }
    }

    pub(super) fn revoke(&self, token: &str) -> Result<()> {
        self.execute("DELETE FROM tokens WHERE hash = ?", [digest(token)]).map(drop)
    }

    pub(super) fn holder(&self, token: &str) -> Result<Option<User>> {
        let find = "SELECT name, operator FROM tokens JOIN users USING (name) WHERE hash = ? AND (expires IS NULL OR expires > ?)";
        locked(&self.database)
            .query_row(find, params![digest(token), Moment::now()], user)
            .optional()
            .map_err(Error::storage)
    }

    /// A session's token. Too many wrong guesses are a `Conflict`, and one is `Denied`.
    pub(super) fn log_in(&self, name: &str, password: &str, peer: IpAddr) -> Result<String> {
        // One address can't lock a user out, and many addresses can't guess for long.
        let name_key = digest(name);
        let limits = [(format!("{peer} {name_key}"), 5), (peer.to_string(), 30), (name_key, 50)];
        {
            let mut tries = locked(&self.throttle);
            tries.retain(|_, (first, _)| first.elapsed() < THROTTLE_WINDOW);
            if limits.iter().any(|(key, limit)| tries.get(key).is_some_and(|(_, count)| count >= limit)) {
                return Err(Error::conflict("Too many wrong passwords. Try again in ten minutes."));
            }
            // Counted before the check, so that guesses made at once are counted too.
            limits.iter().for_each(|(key, _)| tries.entry(key.clone()).or_insert((Instant::now(), 0)).1 += 1);
        }
        let find = "SELECT password FROM users WHERE name = ?";
        let stored: Option<String> =
            locked(&self.database).query_row(find, [name], |row| row.get(0)).optional().map_err(Error::storage)?;
        let is_right = match stored {
            Some(stored) => {
                let (hash, _turn) = (PasswordHash::new(&stored).map_err(Error::internal)?, locked(&self.hashing));
                Argon2::default().verify_password(password.as_bytes(), &hash).is_ok()
            }
            // An unknown name takes as long as a known one.
            None => self.hash(password).map(|_| false)?,
        };
        if !is_right {
            return Err(Error::new(ErrorKind::Denied, "Wrong name or password."));
        }
        let mut tries = locked(&self.throttle);
        tries.remove(&limits[0].0);
        limits[1..]
            .iter()
            .for_each(|(key, _)| _ = tries.get_mut(key).map(|(_, count)| *count = count.saturating_sub(1)));
        self.issue(name, Some(SESSION_LIFE))
    }
}

fn no_user(name: &str) -> Error {
    Error::not_found(format!("there is no user {name:?}")).with_fix("karez user list shows them")
}
