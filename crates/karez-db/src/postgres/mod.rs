//! PostgreSQL, on a thin blocking client: rows are decoded where they lie in the socket's buffer.

mod decode;
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use karez_core::{DatabaseUrl, Engine, Result};
use postgres_protocol::message::frontend;

use self::decode::{Decoder, decode_rows, result_column};
pub use self::decode::{EPOCH_DAY, EPOCH_MICROS};
use self::wire::{READY, ROW, Wire};
use crate::batch::BatchBuilder;
use crate::connection::{ColumnFacts, ResultColumn, number, quote_table, quote_text};
use crate::socket::{Row, malformed};
use crate::{Answer, BatchSink, Connection, Interrupt, NulledValues, Scan, TableFacts};

/// Text must mean the same on every server, no limit may cut a copy short, and hidden rows must not go unnoticed.
const SESSION: &str = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; \
                       SET bytea_output = hex; SET statement_timeout = 0; SET lock_timeout = '600s'; \
                       SET idle_in_transaction_session_timeout = 0; SET row_security = off; \
                       SET default_transaction_isolation = 'read committed'; \
                       SELECT set_config(name, '0', false) FROM unnest(ARRAY['jit', 'transaction_timeout']) AS name \
                       WHERE current_setting(name, true) IS NOT NULL";

/// Follows `WITH RECURSIVE named(position, id)`: each table with its partitions and other children.
const FAMILY: &str = "family(position, id) AS (SELECT position, id FROM named \
                      UNION ALL SELECT position, inhrelid FROM family JOIN pg_inherits ON inhparent = id)";

pub struct Postgres {
    wire: Wire,
    url: DatabaseUrl,
    product: String,
}

impl Postgres {
    pub fn connect(url: &DatabaseUrl) -> Result<Self> {
        Self::connect_with(url, &[])
    }

    pub fn into_wire(self) -> Wire {
        self.wire
    }

    pub fn connect_with(url: &DatabaseUrl, parameters: &[(&str, &str)]) -> Result<Self> {
        let mut wire = Wire::log_in(url, parameters)?;
        let path = url.schema.iter().map(|path| format!("; SELECT set_config('search_path', {}, false)", text(path)));
        let own =
            url.session_variables.iter().flat_map(|list| list.split(',')).map(|setting| format!("; SET {setting}"));
        wire.query(&format!("{SESSION}{}", path.chain(own).collect::<String>()), None)?;
        let product = format!("PostgreSQL {}", wire.version.split(' ').next().unwrap_or_default());
        Ok(Self { wire, url: url.clone(), product })
    }
}

fn text(value: &str) -> String {
    quote_text(Engine::Postgres, value)
}

fn table_text(name: &str) -> String {
    text(&quote_table(Engine::Postgres, name))
}

fn named(tables: &[&str]) -> String {
    let names = tables.iter().map(|name| table_text(name)).collect::<Vec<_>>().join(", ");
    format!(
        "WITH RECURSIVE named(position, id) AS (SELECT n - 1, to_regclass(name)::oid \
         FROM unnest(ARRAY[{names}]::text[]) WITH ORDINALITY AS names(name, n))"
    )
}

/// The pages of a table, or of its largest partition.
pub fn pages(connection: &mut (dyn Connection + '_), table: &str) -> Result<u64> {
    let largest = "max(pg_relation_size(id)) / current_setting('block_size')::int";
    let [pages] = connection.row(&format!("{}, {FAMILY} SELECT {largest} FROM family", named(&[table])))?;
    Ok(number(&pages).unwrap_or_default())
}

impl Connection for Postgres {
    fn engine(&self) -> Engine {
        Engine::Postgres
    }

    fn product(&self) -> &str {
        &self.product
    }

    fn session_id(&self) -> u64 {
        self.wire.cancel_key.0.unsigned_abs().into()
    }

    fn run(&mut self, sql: &str) -> Result<Answer> {
        self.wire.query(sql, None)
    }

    fn result_columns(&mut self, sql: &str) -> Result<Vec<ResultColumn>> {
        Ok(self.wire.describe(sql)?.iter().map(result_column).collect())
    }

    fn table_facts(&mut self, tables: &[&str]) -> Result<Vec<Option<TableFacts>>> {
        let named = named(tables);
        let mut found = vec![None; tables.len()];
        let sql = format!(
            "{named}, {FAMILY} SELECT position, (SELECT description FROM pg_description \
               WHERE objoid = id AND classoid = 'pg_class'::regclass AND objsubid = 0), stored, bytes \
             FROM named JOIN (SELECT position, bool_and(relkind IN ('r', 'p', 'm')) AS stored, \
               sum(pg_relation_size(id) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0)) AS bytes \
               FROM family JOIN pg_class ON oid = id WHERE relkind IN ('r', 'p', 'm', 'v', 'f') GROUP BY position \
             ) AS sums USING (position)"
        );
        for row in self.run(&sql)?.rows {
            let [position, comment, stored, bytes] = row.try_into().map_err(|_| malformed())?;
            let (is_transactional, bytes) = (stored.as_deref() == Some("t"), number(&bytes).unwrap_or_default());
            *number(&position).and_then(|position: usize| found.get_mut(position)).ok_or_else(malformed)? =
                Some(TableFacts { comment, is_transactional, bytes, ..TableFacts::default() });
        }
        // A key doesn't hold across the children of a plain table.
        let sql = format!(
            "{named} SELECT position, attname, format_type(atttypid, atttypmod), description, array_position(conkey, attnum) \
             FROM named JOIN pg_attribute ON attrelid = id AND attnum > 0 AND NOT attisdropped \
             LEFT JOIN pg_constraint ON conrelid = id AND contype = 'p' \
               AND NOT EXISTS (SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhparent WHERE inhparent = id AND relkind = 'r') \
             LEFT JOIN pg_description ON objoid = id AND classoid = 'pg_class'::regclass AND objsubid = attnum ORDER BY 5"
        );
        for row in self.run(&sql)?.rows {
            let [position, name, declared, comment, key_position] = row.try_into().map_err(|_| malformed())?;
            let Some(Some(facts)) = number(&position).and_then(|position: usize| found.get_mut(position)) else {
                continue;
            };
            let (name, declared) = name.zip(declared).ok_or_else(malformed)?;
            facts.key.extend(key_position.map(|_| name.clone()));
            facts.columns.insert(name, ColumnFacts { declared, comment, ..ColumnFacts::default() });
        }
        Ok(found)
    }

    fn estimate_rows(&mut self, sql: &str) -> Result<u64> {
        let plan = self.value(&format!("EXPLAIN {sql}"))?.unwrap_or_default();
        let rows = plan.rsplit_once(" rows=").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        Ok(rows.unwrap_or_default())
    }

    fn read(&mut self, scan: &Scan, condition: Option<&str>, sink: BatchSink<'_>) -> Result<NulledValues> {
        let sent = self.wire.execute(&scan.sql(condition))?;
        let pairs = sent.iter().zip(scan.schema.columns.fields());
        let decoders =
            pairs.map(|(column, field)| Decoder::new(column, field.data_type())).collect::<Result<Vec<_>>>()?;
        let mut batch = BatchBuilder::new(scan, sink);
        let mut add =
            |rows: &mut [Row<'_>]| batch.add_rows(rows, |rows, columns| decode_rows(rows, &decoders, columns));
        loop {
            match &mut self.wire.buffered_rows()[..] {
                [] => {}
                rows => {
                    add(rows)?;
                    continue;
                }
            }
            match self.wire.message()? {
                (ROW, row) => add(&mut [Row::new(row)])?,
                (READY, _) => return batch.finish(),
                _ => {}
            }
        }
    }

    fn load(&mut self, sql: &str, next: &mut dyn FnMut() -> Result<Option<Vec<u8>>>) -> Result<Answer> {
        self.wire.query(sql, Some(next))
    }

    fn interrupt(&self) -> Interrupt {
        let (close, (process, secret)) = (self.wire.socket.closer(), self.wire.cancel_key);
        let url = DatabaseUrl { connect_timeout: Duration::from_secs(2), ..self.url.clone() };
        Arc::new(move || {
            close();
            // A server that is sorting or waiting doesn't notice a closed socket.
            let _ = Wire::open(&url).and_then(|mut wire| {
                wire.say(|out| frontend::cancel_request(process, secret, out))?;
                wire.socket.take(1).map(drop)
            });
        })
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        self.list("SELECT datname FROM pg_database ORDER BY 1")
    }

    fn tables_in(&mut self, schema: Option<&str>) -> Result<Vec<String>> {
        let scope = schema.map_or_else(
            || "nspname = ANY (current_schemas(false)) AND pg_table_is_visible(c.oid)".to_owned(),
            |schema| format!("nspname = {}", text(schema)),
        );
        self.list(&format!(
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'm', 'v', 'f') AND NOT relispartition AND {scope} ORDER BY 1"
        ))
    }

    fn indexed_columns(&mut self, table: &str) -> Result<Vec<String>> {
        self.list(&format!(
            "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] \
             JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam \
             WHERE indrelid = {}::regclass AND indisvalid AND indpred IS NULL AND amname = 'btree'",
            table_text(table)
        ))
    }

    fn replica_lag(&mut self) -> Result<Option<Duration>> {
        // A standby that is cut off has also replayed all that it received.
        let lag = self.value(
            "SELECT CASE WHEN pg_last_wal_receive_lsn() <= pg_last_wal_replay_lsn() \
             AND EXISTS (SELECT FROM pg_stat_wal_receiver) THEN 0 \
             ELSE coalesce(ceil(abs(extract(epoch FROM now() - pg_last_xact_replay_timestamp()))), -1) END \
             WHERE pg_is_in_recovery()",
        )?;
        Ok(lag.map(|seconds| seconds.parse().map_or(Duration::MAX, Duration::from_secs)))
    }
}
