//! What the command line can't reach or can't time: interleaved loads, sessions, deletes by key and long histories.

mod catalog;
mod model;
mod races;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type};
use karez_core::{FileFormat, Mode, PartitionSpec, Result, TableName, TableSchema, Target, TextFormat};
use karez_warehouse::{Committed, Load, LoadRequest, Staged, Table, Warehouse};
use tempfile::TempDir;

/// id, note, region
type Row = (i64, String, Option<String>);

fn row(id: i64, note: &str, region: &str) -> Row {
    (id, note.into(), Some(region.into()))
}

fn schema() -> TableSchema {
    let field = |name, kind| Field::new(name, kind, true);
    let columns = vec![field("id", DataType::Int64), field("note", DataType::Utf8), field("region", DataType::Utf8)];
    TableSchema { partition_by: vec!["region".into()], key: vec!["id".into()], ..TableSchema::new(columns) }
}

fn batch(rows: &[Row]) -> RecordBatch {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1))),
        Arc::new(StringArray::from_iter(rows.iter().map(|row| row.2.as_ref()))),
    ];
    RecordBatch::try_new(schema().columns, columns).unwrap()
}

fn stage(load: &Load, rows: &[Row]) -> Staged {
    let mut writer = load.writer();
    writer.write(batch(rows)).unwrap();
    writer.finish().unwrap()
}

fn spec(text: &str) -> PartitionSpec {
    text.parse().unwrap()
}

struct Fixture {
    folder: TempDir,
    warehouse: Warehouse,
    name: TableName,
    target: Target,
    format: Option<FileFormat>,
}

impl Fixture {
    fn new(format: Option<FileFormat>) -> Self {
        let folder = TempDir::new().unwrap();
        let name: TableName = "ods.t".parse().unwrap();
        let warehouse = Warehouse::open(folder.path().join("ware house %41#仓")).unwrap();
        Self { folder, warehouse, target: Target::Table(name.clone()), name, format }
    }

    fn both_kinds() -> [Self; 2] {
        [Self::new(None), Self::new(Some(FileFormat::text(TextFormat::hive())))]
    }

    fn request(&self, mode: Mode) -> LoadRequest {
        let mut request = LoadRequest::new(self.target.clone(), schema(), mode);
        request.options.format = self.format.clone();
        request
    }

    fn begin(&self, mode: Mode) -> Load {
        self.warehouse.begin(self.request(mode)).unwrap()
    }

    fn load(&self, mode: Mode, rows: &[Row]) -> Result<Committed> {
        let load = self.warehouse.begin(self.request(mode))?;
        load.commit(vec![stage(&load, rows)], None)
    }

    fn table(&self) -> Table {
        self.warehouse.require(&self.target).unwrap()
    }

    fn partitions(&self) -> Vec<String> {
        self.table().partitions().iter().map(|partition| partition.spec.to_string()).collect()
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for batch in self.table().scan(&PartitionSpec::default(), None).unwrap() {
            let batch = batch.unwrap();
            let [id, note, region] = ["id", "note", "region"].map(|name| batch.column_by_name(name).unwrap());
            let texts = note.as_string::<i32>().iter().zip(region.as_string::<i32>());
            let values = id.as_primitive::<Int64Type>().values().iter().zip(texts);
            rows.extend(values.map(|(id, (note, region))| (*id, note.unwrap().into(), region.map(String::from))));
        }
        rows.sort();
        rows
    }
}
