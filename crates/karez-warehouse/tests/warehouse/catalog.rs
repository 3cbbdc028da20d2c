use std::fs;

use karez_core::{Check, TableOptions};
use karez_warehouse::Alter;

use crate::*;

#[test]
fn empty_partitions_exist_until_dropped() {
    for fixture in Fixture::both_kinds() {
        let alter = |alter| fixture.warehouse.alter(&fixture.target, alter).unwrap();
        fixture.load(Mode::Create, &[row(1, "a", "n")]).unwrap();
        alter(Alter::AddPartition { spec: spec("REGION=s"), location: None });
        alter(Alter::Truncate(spec("")));
        assert_eq!((fixture.partitions(), fixture.rows()), (vec!["region=n".into(), "region=s".into()], vec![]));
        fixture.load(Mode::Append, &[row(2, "b", "s")]).unwrap();
        alter(Alter::DropPartitions(vec![spec("region=n")]));
        assert_eq!((fixture.partitions(), fixture.rows()), (vec!["region=s".into()], vec![row(2, "b", "s")]));
    }
}

#[test]
fn renaming_and_dropping_take_the_files_along() {
    for mut fixture in Fixture::both_kinds() {
        fixture.load(Mode::Create, &[row(1, "a", "n")]).unwrap();
        let renamed: TableName = "dws.u".parse().unwrap();
        fixture.warehouse.rename_table(&fixture.name, &renamed).unwrap();
        fixture.target = Target::Table(renamed.clone());
        assert_eq!((fixture.warehouse.all_tables().unwrap(), fixture.rows().len()), (vec![renamed], 1));
        assert!(fixture.warehouse.drop_database("dws", false).is_err());
        fixture.warehouse.drop_database("dws", true).unwrap();
        assert_eq!(fixture.warehouse.databases().unwrap(), ["default", "ods"]);
    }
}

#[test]
fn an_external_table_never_loses_files_to_a_drop() {
    let [_, fixture] = Fixture::both_kinds();
    let (warehouse, location) = (&fixture.warehouse, fixture.folder.path().join("outside"));
    let file = location.join("region=n/000000_0");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, "1\x01a\n").unwrap();
    let options = TableOptions {
        format: fixture.format.clone(),
        location: Some(location.clone()),
        external: true,
        ..TableOptions::default()
    };
    warehouse.create_table(&fixture.name, &schema(), &options).unwrap();
    assert_eq!(warehouse.table_over(&location).unwrap(), Some(fixture.name.clone()));
    let drop = || warehouse.alter(&fixture.target, Alter::DropPartitions(vec![spec("region=n")])).unwrap();
    drop();
    assert!(fixture.rows().is_empty() && file.exists());
    warehouse.alter(&fixture.target, Alter::RecoverPartitions).unwrap();
    assert_eq!(fixture.rows(), [row(1, "a", "n")]);
    drop();
    fixture.load(Mode::ReplacePartitions, &[row(2, "b", "n")]).unwrap();
    assert_eq!(fixture.rows(), [row(2, "b", "n")]);
    warehouse.drop_table(&fixture.name).unwrap();
    assert_eq!(fs::read_to_string(location.join("region=n/part-m-00000")).unwrap(), "2\x01b\n");
}

#[test]
fn a_failed_check_publishes_nothing() {
    for fixture in Fixture::both_kinds() {
        fixture.load(Mode::Create, &Vec::from_iter((0..10).map(|id| row(id, "a", "d1")))).unwrap();
        let attempt = |check: Check| {
            let request =
                LoadRequest { checks: vec![check], partition: spec("region=d2"), ..fixture.request(Mode::Replace) };
            let load = fixture.warehouse.begin(request).unwrap();
            let mut writer = load.writer();
            writer.write(batch(&[row(1, "x", ""), row(2, "x", "")]).project(&[0, 1]).unwrap()).unwrap();
            load.commit(vec![writer.finish().unwrap()], None)
        };
        for (check, message) in [
            (Check::MinRows(3), "has 2 rows, fewer than 3"),
            (Check::Unique(vec!["note".into()]), "note=x appears twice"),
            (Check::MaxRowChange(0.5), "2 rows against 10 in region=d1"),
        ] {
            let error = attempt(check).unwrap_err();
            assert!(error.message.contains(message), "{error}");
            assert_eq!(fixture.partitions(), ["region=d1"]);
        }
        for check in [Check::MinRows(2), Check::Unique(vec!["id".into(), "note".into()]), Check::MaxRowChange(0.8)] {
            attempt(check).unwrap();
        }
    }
}

#[test]
fn nested_columns_keep_their_type() {
    use arrow::array::{Int32Builder, ListBuilder, MapBuilder, StringBuilder, StructArray};
    let mut map = MapBuilder::new(None, StringBuilder::new(), ListBuilder::new(Int32Builder::new()));
    map.keys().append_value("k");
    map.values().append_value([Some(1), None]);
    map.append(true).unwrap();
    let nested = StructArray::try_from(vec![("m", Arc::new(map.finish()) as ArrayRef)]).unwrap();
    let rows = RecordBatch::try_from_iter([("s", Arc::new(nested) as ArrayRef)]).unwrap();
    let fixture = Fixture::new(None);
    for _ in 0..2 {
        let request =
            LoadRequest::new(fixture.target.clone(), TableSchema::new(rows.schema().fields().clone()), Mode::Append);
        let load = fixture.warehouse.begin(request).unwrap();
        let mut writer = load.writer();
        writer.write(rows.clone()).unwrap();
        load.commit(vec![writer.finish().unwrap()], None).unwrap();
        assert_eq!(fixture.table().schema(), load.schema());
    }
    let read = fixture.table().scan(&spec(""), None).unwrap().next().unwrap().unwrap();
    assert_eq!(arrow::util::display::array_value_to_string(read.column(0), 0).unwrap(), "{m: {k: [1, ]}}");
}
