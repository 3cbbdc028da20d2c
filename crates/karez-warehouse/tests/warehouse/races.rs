//! Loads that overlap in time, in the orders that matter.

use std::time::Duration;

use karez_core::ErrorKind;
use serde_json::json;

use crate::*;

#[test]
fn of_two_replaces_the_later_commit_conflicts() {
    for fixture in Fixture::both_kinds() {
        for _ in ["a new table", "an existing one"] {
            let (first, second) = (fixture.begin(Mode::Replace), fixture.begin(Mode::Replace));
            let staged = stage(&second, &[row(2, "second", "s")]);
            first.commit(vec![stage(&first, &[row(1, "first", "n")])], None).unwrap();
            assert_eq!(second.commit(vec![staged], None).unwrap_err().kind, ErrorKind::Conflict);
            assert_eq!(fixture.rows(), [row(1, "first", "n")]);
        }
    }
}

#[test]
fn loads_of_different_partitions_both_land() {
    for fixture in Fixture::both_kinds() {
        let (first, second) = (fixture.begin(Mode::ReplacePartitions), fixture.begin(Mode::ReplacePartitions));
        let staged = stage(&second, &[row(2, "b", "s")]);
        first.commit(vec![stage(&first, &[row(1, "a", "n")])], None).unwrap();
        second.commit(vec![staged], None).unwrap();
        assert_eq!(fixture.rows(), [row(1, "a", "n"), row(2, "b", "s")]);
    }
}

#[test]
fn a_moved_checkpoint_keeps_rows_from_doubling() {
    for fixture in Fixture::both_kinds() {
        let (first, second) = (fixture.begin(Mode::Append), fixture.begin(Mode::Append));
        first.commit(vec![stage(&first, &[row(1, "a", "n")])], Some(json!(1))).unwrap();
        let error = second.commit(vec![stage(&second, &[row(1, "a", "n")])], Some(json!(1))).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Conflict);
        assert_eq!(fixture.rows().len(), 1);
        assert!(!fixture.begin(Mode::Append).commit(Vec::new(), Some(json!(1))).unwrap().wrote);
        fixture.load(Mode::Replace, &[]).unwrap();
        assert_eq!(fixture.table().checkpoint(&spec("")).unwrap(), None);
    }
}

#[test]
fn a_merge_matches_against_what_landed_meanwhile() {
    for fixture in Fixture::both_kinds() {
        fixture.load(Mode::Create, &[row(1, "a", "n")]).unwrap();
        let slow = fixture.begin(Mode::Merge);
        let staged = stage(&slow, &[row(1, "slow", "n"), row(2, "slow", "s")]);
        fixture.load(Mode::Merge, &[row(2, "fast", "n"), row(3, "fast", "n")]).unwrap();
        fixture.warehouse.compact(&fixture.target, &spec("")).unwrap();
        fixture.warehouse.vacuum(&fixture.target, Duration::ZERO, false).unwrap();
        slow.commit(vec![staged], None).unwrap();
        assert_eq!(fixture.rows(), [row(1, "slow", "n"), row(2, "slow", "s"), row(3, "fast", "n")]);
    }
}

#[test]
fn appends_from_many_threads_all_land() {
    for fixture in Fixture::both_kinds() {
        let fixture = &fixture;
        std::thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || {
                    (0..8).for_each(|id| _ = fixture.load(Mode::Append, &[row(thread * 8 + id, "a", "n")]).unwrap())
                });
            }
        });
        assert_eq!(Vec::from_iter(fixture.rows().iter().map(|row| row.0)), Vec::from_iter(0..64));
    }
}

#[test]
fn a_load_into_a_dropped_table_conflicts() {
    for fixture in Fixture::both_kinds() {
        fixture.load(Mode::Create, &[row(1, "a", "n")]).unwrap();
        let load = fixture.begin(Mode::Append);
        fixture.warehouse.drop_table(&fixture.name).unwrap();
        fixture.load(Mode::Create, &[row(2, "b", "n")]).unwrap();
        assert_eq!(load.commit(vec![stage(&load, &[row(3, "c", "n")])], None).unwrap_err().kind, ErrorKind::Conflict);
    }
}

#[test]
fn a_session_outlives_its_load_and_commits_once() {
    for fixture in Fixture::both_kinds() {
        fixture.load(Mode::Create, &[]).unwrap();
        let request = LoadRequest { session: Some("../upload 1".into()), ..fixture.request(Mode::Append) };
        let begin = || fixture.warehouse.begin(request.clone()).unwrap();
        let saved = serde_json::to_string(&[stage(&begin(), &[row(1, "a", "n")])]).unwrap();
        fixture.warehouse.vacuum(&fixture.target, Duration::ZERO, false).unwrap();
        for _ in 0..2 {
            assert_eq!(begin().commit(serde_json::from_str(&saved).unwrap(), None).unwrap().rows, 1);
        }
        assert_eq!(fixture.rows(), [row(1, "a", "n")]);
    }
}

#[test]
fn a_reader_never_mixes_two_loads_of_a_folder() {
    let [_, fixture] = Fixture::both_kinds();
    fixture.load(Mode::Create, &[row(1, "a", "n")]).unwrap();
    let opened = fixture.table();
    fixture.load(Mode::Replace, &[row(2, "bb", "n")]).unwrap();
    assert_eq!(opened.scan(&spec(""), None).unwrap().next().unwrap().unwrap_err().kind, ErrorKind::Conflict);
}
