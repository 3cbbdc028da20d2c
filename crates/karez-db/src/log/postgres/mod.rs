//! PostgreSQL's logical replication, through one slot and a publication of the same name.

mod stream;
mod text;

use std::time::Duration;

use karez_core::{Cancel, DatabaseUrl, Engine, Error, ErrorKind, Result};

use super::layout::{LogColumn, Marks};
use super::position::{WalPosition, WalSnapshot};
use super::{Followed, Layout, Log, Position, RELOAD, Slot, Stream, by_index, refuse, require_unique, rows};
use crate::connection::{number, quote_name, quote_table, quote_text};
use crate::postgres::Postgres;
use crate::socket::malformed;
use crate::{Connection, connect};

const WRITER_POLL: Duration = Duration::from_millis(20);

pub struct Wal {
    connection: Box<dyn Connection>,
    url: DatabaseUrl,
    /// Only letters, digits and underscores.
    slot: String,
}

fn id_of(table: &str) -> String {
    format!("{}::regclass", quote_text(Engine::Postgres, &quote_table(Engine::Postgres, table)))
}

/// The ids of a table and of its partitions.
fn tree(id: &str) -> String {
    format!("(SELECT relid FROM pg_partition_tree({id}) UNION SELECT {id})")
}

impl Wal {
    pub fn connect(url: &DatabaseUrl, slot: &str) -> Result<Self> {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if !(1..=63).contains(&slot.len()) || !slot.bytes().all(is_plain) {
            return Err(Error::invalid(format!("{slot:?} can't name a slot"))
                .with_fix("use up to 63 small letters, digits and underscores"));
        }
        Ok(Self { connection: connect(url)?, url: url.clone(), slot: slot.to_owned() })
    }

    fn at(&mut self, lsn: &str) -> Result<Position> {
        let [lsn] = self.connection.row(&format!("SELECT {lsn} - '0/0'"))?;
        Ok(Position::Wal(WalPosition {
            slot: self.slot.clone(),
            lsn: number(&lsn).ok_or_else(malformed)?,
            snapshot: None,
        }))
    }

    fn replicate(&self) -> Result<Postgres> {
        Postgres::connect_with(&self.url, &[("replication", "database")])
    }

    /// `None` if there is no publication.
    fn unpublished(&mut self, tables: &[&str]) -> Result<Option<Vec<String>>> {
        let (ids, slot) = (tables.iter().map(|table| id_of(table)).collect::<Vec<_>>().join(", "), &self.slot);
        let is_whole = "pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot AND NOT EXISTS (\
                        SELECT FROM pg_publication_rel r WHERE prpubid = p.oid \
                        AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)";
        match self.connection.value(&format!("SELECT {is_whole} FROM pg_publication p WHERE pubname = '{slot}'"))? {
            None => Ok(None),
            Some(is_whole) if is_whole == "f" => {
                Err(Error::invalid(format!("the publication {slot} leaves out some changes, rows or columns"))
                    .with_fix("drop it and let karez make it, or choose another name with --slot"))
            }
            Some(_) => self
                .connection
                .list(&format!(
                    "SELECT id FROM unnest(ARRAY[{ids}]) AS id WHERE id NOT IN \
                     (SELECT relid FROM pg_get_publication_tables('{slot}'))"
                ))
                .map(Some),
        }
    }
}

impl Log for Wal {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut *self.connection
    }

    fn check_server(&mut self) -> Result<()> {
        let [version, is_standby, level, free_slots, user] = self.connection.row(&format!(
            "SELECT current_setting('server_version_num'), pg_is_in_recovery(), current_setting('wal_level'), \
               current_setting('max_replication_slots')::int - count(*), quote_ident(current_user) \
             FROM pg_replication_slots WHERE slot_name <> '{}'",
            self.slot
        ))?;
        if number(&version) < Some(130_000) || is_standby.as_deref() == Some("t") {
            return Err(
                Error::invalid("--log needs a primary server of PostgreSQL 13 or later").with_fix("use --cursor")
            );
        }
        let mut problems = Vec::new();
        if let Some(level) = level.filter(|level| level != "logical") {
            problems.push((
                format!("wal_level is {level}"),
                "ALTER SYSTEM SET wal_level = logical; -- then restart".into(),
            ));
        }
        if number(&free_slots) <= Some(0) {
            let fix = "ALTER SYSTEM SET max_replication_slots = 64; -- then restart";
            problems.push(("all replication slots are taken".into(), fix.into()));
        }
        match self.replicate() {
            Err(error) if error.kind == ErrorKind::Denied => {
                let fix =
                    format!("ALTER ROLE {} REPLICATION; -- on RDS: GRANT rds_replication", user.unwrap_or_default());
                problems.push((error.message, fix));
            }
            other => drop(other?),
        }
        refuse("the server", problems)
    }

    fn layouts(&mut self, tables: &[&str]) -> Result<Vec<Layout>> {
        let ids = tables.iter().map(|table| id_of(table)).collect::<Vec<_>>().join(", ");
        let named = format!("named(id, position) AS (SELECT * FROM unnest(ARRAY[{ids}]::regclass[]) WITH ORDINALITY)");
        // One statement, so that the marks and the columns are of one moment.
        let sql = format!(
            "WITH RECURSIVE {named}, base(owner, number, type) AS (\
               SELECT attrelid, attnum, atttypid FROM pg_attribute JOIN named ON attrelid = id AND attnum > 0 UNION ALL \
               SELECT owner, number, typbasetype FROM base JOIN pg_type t ON t.oid = type AND typtype = 'd') \
             SELECT c.oid, nspname, relname, \
               concat_ws(' ', (SELECT count(*) FROM pg_attribute WHERE attrelid = id AND attisdropped), \
                 (SELECT concat(p.oid, ' ', r.oid) FROM pg_publication p LEFT JOIN pg_publication_rel r \
                  ON prpubid = p.oid AND prrelid = id WHERE pubname = '{slot}')), relfilenode, \
               (SELECT md5(string_agg(xmin::text, ' ' ORDER BY attnum)) FROM pg_attribute WHERE attrelid = id), \
               (WITH RECURSIVE below(child, made) AS (SELECT id::oid, true UNION ALL \
                  SELECT inhrelid, made AND i.xmin = t.xmin FROM below JOIN pg_inherits i ON inhparent = child \
                  JOIN pg_type t ON typrelid = inhrelid) \
                SELECT coalesce(json_agg(json_build_array(concat(child, ':', p.relfilenode), made) ORDER BY child), '[]') \
                FROM below JOIN pg_class p ON p.oid = child AND child <> id), \
               (SELECT json_agg(json_build_array(attname, format_type(atttypid, atttypmod), \
                  concat(atttypid, ' ', type), EXISTS (SELECT FROM pg_attribute m WHERE m.atthasmissing \
                    AND m.attname = a.attname AND m.attrelid IN {tree})) ORDER BY attnum) \
                FROM pg_attribute a JOIN base ON owner = attrelid AND number = attnum \
                JOIN pg_type t ON t.oid = type AND typtype <> 'd' WHERE attrelid = id) \
             FROM named JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace ORDER BY position",
            slot = self.slot,
            tree = tree("id"),
        );
        let layout = |[id, schema, table, identity, file, entries, partitions, columns]: [String; 8]| {
            let columns: Vec<(String, String, String, bool)> = serde_json::from_str(&columns)?;
            let column =
                |(name, declared, encoding, is_backfilled)| LogColumn { name, declared, encoding, is_backfilled };
            let marks = Marks {
                id: id.parse().map_err(|_| malformed())?,
                identity,
                file,
                entries,
                partitions: serde_json::from_str(&partitions)?,
            };
            Ok(Layout { schema, table, columns: columns.into_iter().map(column).collect(), marks: Some(marks) })
        };
        rows(&mut *self.connection, &sql)?.into_iter().map(layout).collect()
    }

    fn check_table(&mut self, table: &Followed, _ignores_cascades: bool) -> Result<()> {
        let (id, connection) = (id_of(table.name()), &mut *self.connection);
        let tree = tree(&id);
        let unlogged = format!(
            "SELECT 1 FROM pg_class WHERE oid IN {tree} AND (relkind NOT IN ('r', 'p') OR relpersistence <> 'p' \
             OR relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid) OR oid = {id} AND relispartition)"
        );
        if connection.value(&unlogged)?.is_some() {
            return Err(Error::invalid("--log follows only ordinary and partitioned tables that are logged")
                .with_fix("use --cursor for a view, an unlogged table, a single partition or a table with heirs"));
        }
        let generated = connection
            .list(&format!("SELECT attname FROM pg_attribute WHERE attrelid = {id} AND attgenerated <> ''"))?;
        if let Some(name) = generated.iter().find(|name| table.scan.schema.position(name).is_some()) {
            return Err(Error::invalid(format!("the log leaves out the generated column {name}"))
                .with_fix(format_args!("add --exclude-columns {name}")));
        }
        let unique = rows(
            connection,
            &format!(
                "SELECT indexrelid, CASE WHEN attnotnull THEN attname END FROM pg_index LEFT JOIN pg_attribute \
             ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1]) WHERE indrelid = {id} \
             AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL ORDER BY 1"
            ),
        )?;
        require_unique(table, &by_index(&unique))?;
        // Publishing a table without a replica identity would make its users' updates and deletes fail.
        let key =
            table.key_names().iter().map(|name| quote_text(Engine::Postgres, name)).collect::<Vec<_>>().join(", ");
        let unidentified = connection.list(&format!(
            "SELECT c.oid::regclass FROM pg_class c WHERE c.oid IN {tree} AND relreplident <> 'f' AND NOT EXISTS (\
               SELECT FROM pg_index WHERE indrelid = c.oid AND {has_key} AND indimmediate \
               AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END \
               AND ARRAY[{key}]::name[] <@ ARRAY(SELECT attname FROM pg_attribute \
                 WHERE attrelid = c.oid AND attnum = ANY (indkey[:indnkeyatts - 1])))",
            has_key = !key.is_empty(),
        ))?;
        let problem = |name: String| {
            (
                format!("the log of {name} doesn't show the key of a changed row"),
                format!("ALTER TABLE {name} REPLICA IDENTITY FULL;"),
            )
        };
        refuse("the table", unidentified.into_iter().map(problem).collect())
    }

    fn publish(&mut self, tables: &[&str]) -> Result<()> {
        let (slot, name) = (self.slot.clone(), quote_name(Engine::Postgres, &self.slot));
        let all = || tables.iter().map(|table| quote_table(Engine::Postgres, table)).collect::<Vec<_>>().join(", ");
        let sql = match self.unpublished(tables)? {
            None => {
                Some(format!("CREATE PUBLICATION {name} FOR TABLE {} WITH (publish_via_partition_root = true)", all()))
            }
            Some(lacking) if lacking.is_empty() => None,
            Some(lacking) => Some(format!("ALTER PUBLICATION {name} ADD TABLE {}", lacking.join(", "))),
        };
        if let Some(sql) = sql {
            match self.connection.run(&sql) {
                Err(error) if error.kind == ErrorKind::Denied => {
                    refuse("the database", vec![(error.message, format!("{sql};"))])
                }
                other => other.map(drop),
            }?;
        }
        // A slot that has lost its log is of no more use; the tables that relied on it find the new one ahead of them.
        self.connection.run(&format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
             WHERE slot_name = '{slot}' AND database = current_database() AND wal_status = 'lost'"
        ))?;
        let fits = "database = current_database() AND plugin = 'pgoutput'";
        match self
            .connection
            .value(&format!("SELECT ({fits}) IS TRUE FROM pg_replication_slots WHERE slot_name = '{slot}'"))?
        {
            None => self
                .connection
                .run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"))
                .map(drop),
            Some(fits) if fits == "t" => Ok(()),
            Some(_) => Err(Error::invalid(format!("the slot {slot} serves another database or program"))
                .with_fix("choose another name with --slot")),
        }
    }

    /// A writer that began before the table was published may commit after the snapshot, and never be sent.
    fn before_snapshot(&mut self, table: &Followed, cancel: &Cancel) -> Result<Position> {
        let position = self.at("pg_current_wal_flush_lsn()")?;
        let sql = format!(
            "SELECT CASE WHEN pid IS NULL THEN 'prepared' ELSE virtualtransaction END FROM pg_locks \
             WHERE relation IN {} AND mode = 'RowExclusiveLock' AND granted \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            tree(&id_of(table.name()))
        );
        let mut writers = self.connection.list(&sql)?;
        while !writers.is_empty() {
            cancel.check()?;
            std::thread::sleep(WRITER_POLL);
            let now = self.connection.list(&sql)?;
            writers = now.into_iter().filter(|writer| writer == "prepared" || writers.contains(writer)).collect();
        }
        Ok(position)
    }

    fn in_snapshot(&mut self, reader: &mut dyn Connection, position: Position) -> Result<Position> {
        let text = reader.value("SELECT pg_current_snapshot()")?.unwrap_or_default();
        // The log carries ids without their epoch.
        let ids = text.split([':', ',']).filter_map(|id| id.parse::<u64>().ok()).map(|id| (id & 0xFFFF_FFFF) as u32);
        let [_, next, running @ ..] = &ids.collect::<Vec<_>>()[..] else { return Err(malformed()) };
        let snapshot = Some(WalSnapshot { next: *next, running: running.to_vec() });
        Ok(Position::Wal(WalPosition { snapshot, ..position.wal()?.clone() }))
    }

    /// The server sends only what is on disk, and a commit of our own puts all earlier ones there.
    fn now(&mut self) -> Result<Position> {
        self.connection.run(
            "SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'karez', '') \
             WHERE pg_current_wal_insert_lsn() <> pg_current_wal_flush_lsn()",
        )?;
        self.at("pg_current_wal_flush_lsn()")
    }

    fn backlogs(&mut self, positions: &[&Position]) -> Result<Vec<Result<u64>>> {
        let [confirmed, end] = self.connection.row(&format!(
            "SELECT confirmed_flush_lsn - '0/0', pg_current_wal_flush_lsn() - '0/0' FROM pg_replication_slots \
             WHERE slot_name = '{}' AND wal_status <> 'lost'",
            self.slot
        ))?;
        let backlog = |position: &&Position| {
            let WalPosition { slot, lsn, .. } = position.wal()?;
            let problem = match (number::<u64>(&confirmed), number::<u64>(&end)) {
                _ if *slot != self.slot => format!("the table follows the slot {slot}, not {}", self.slot),
                (Some(confirmed), Some(end)) if (confirmed..=end).contains(lsn) => return Ok(end - lsn),
                (_, Some(end)) if end < *lsn => format!("the server's log ends before the table's position {position}"),
                _ => format!(
                    "the slot {slot} no longer holds the log after {position}: it was dropped, moved or cut off"
                ),
            };
            Err(Error::data(problem).with_fix(RELOAD))
        };
        Ok(positions.iter().map(backlog).collect())
    }

    fn open(&mut self, positions: &[&Position]) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::WalStream::start(self.replicate()?, &self.slot, earliest(positions)?)?))
    }

    fn slot(&mut self, tables: &[&str]) -> Result<Option<Slot>> {
        let (ids, slot) = (tables.iter().map(|table| id_of(table)).collect::<Vec<_>>().join(", "), &self.slot);
        let other_tables = self.connection.list(&format!(
            "SELECT prrelid::regclass FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid \
             WHERE pubname = '{slot}' AND prrelid <> ALL (ARRAY[{ids}]::regclass[])"
        ))?;
        let [held, is_active] = self.connection.row(&format!(
            "SELECT pg_current_wal_lsn() - restart_lsn, active FROM pg_replication_slots WHERE slot_name = '{slot}'"
        ))?;
        let (name, held_bytes) = (slot.clone(), number(&held).unwrap_or_default());
        Ok(is_active.map(|is_active| Slot { name, held_bytes, is_active: is_active == "t", other_tables }))
    }

    fn drop_slot(&mut self) -> Result<()> {
        let slot = &self.slot;
        let ours = format!("slot_name = '{slot}' AND database = current_database() AND plugin = 'pgoutput'");
        self.connection
            .run(&format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE {ours}"))?;
        match self.connection.run(&format!("DROP PUBLICATION IF EXISTS {}", quote_name(Engine::Postgres, slot))) {
            // An administrator made it, and without a slot it holds nothing back.
            Err(error) if error.kind == ErrorKind::Denied => Ok(()),
            other => other.map(drop),
        }
    }
}

fn earliest(positions: &[&Position]) -> Result<u64> {
    let each = positions.iter().map(|position| Ok(position.wal()?.lsn));
    Ok(each.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or_default())
}
