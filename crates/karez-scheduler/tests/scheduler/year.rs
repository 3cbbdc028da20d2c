//! A year of nights. What should have run is worked out here from the calendar alone, without cron or the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::{Date, Weekday, date};
use karez_core::Error;
use karez_scheduler::{Moment, Outcome, Phase};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::world::World;

const HOUR: Duration = Duration::from_secs(3600);
const PROJECT: &str = r#"
timezone: America/New_York
upkeep: "off"
max_running: 3
sources: {shop: {url_env: SHOP, max_connections: 4}}
defaults: {retries: 20, retry_delay: 1m}
workflows:
  hourly:
    schedule: "0 * * * *"
    tasks:
      events: {sql: "reads writes live.events"}
  nightly:
    schedule: "30 2 * * *"    # doesn't exist in spring
    tasks:
      sync: {sync: {from: shop, tables: "*", to: "ods.{table}", partition: "ds=${bizdate}"}}
      sales: {sql: "reads ods.orders live.events writes dws.sales"}
      balance: {sql: "reads dws.sales writes dws.balance", after_previous: true}
  early:
    schedule: "30 1 * * *"    # comes twice in autumn
    tasks:
      report: {sql: "reads dws.sales writes ads.report"}
  weekly:
    schedule: "0 6 * * MON"
    tasks:
      digest: {sql: "reads dws.balance writes ads.digest"}
"#;

#[test]
fn every_due_instance_succeeds_once_and_after_its_upstreams() {
    let mut world = World::new("2026-12-31 23:59", PROJECT);
    let (mut random, mut luck) = (StdRng::seed_from_u64(7), StdRng::seed_from_u64(8));
    world.machine.behaviour = Box::new(move |_, _| {
        let failure = luck.random_bool(0.05).then(|| Outcome::Failed(Error::connection("connection reset")));
        (Duration::from_secs(luck.random_range(5..900)), failure)
    });
    let (calm, end) = (world.time("2027-12-30"), world.time("2027-12-31 23:59"));
    // Down across the autumn change, and up across the one in spring.
    let (mut autumn, spring) =
        (Some(world.time("2027-11-06 22:00")), world.time("2027-03-10")..world.time("2027-03-15"));
    let (mut kills, mut cut_off) = (0, 0);
    while world.machine.now < end {
        let now = world.machine.now;
        let half_hour = Moment(jiff::Timestamp::from_second((now.0.as_second() / 1800 + 1) * 1800).unwrap());
        world.machine.advance(half_hour.min(world.machine.next_end().unwrap_or(end)).max(now).min(end));
        if autumn.take_if(|start| *start <= now).is_some() {
            world.down_for("9h");
        } else if now < calm && random.random_bool(0.02) {
            kills += 1;
            if random.random_bool(0.5) {
                cut_off += world.machine.flights.len();
                world.machine.lose_power();
            }
            let long = random.random_bool(0.03) && !spring.contains(&now);
            world.down_for(&format!("{}m", random.random_range(0..if long { 2500 } else { 90 })));
        }
        world.tick();
        assert!(world.machine.flights.len() <= 3);
        let connections =
            world.machine.flights.values().filter_map(|flight| flight.job.source.as_ref()?.max_connections);
        assert!(connections.map(usize::from).sum::<usize>() <= 4);
    }
    assert!(kills > 200 && cut_off > 100, "{kills} kills cut {cut_off} attempts off");
    for phase in [Phase::Live, Phase::Running, Phase::Stuck, Phase::Trouble] {
        assert!(world.history.in_phase(phase).unwrap().is_empty(), "{phase:?}");
    }

    let at = |day: Date, time: &str| world.time(&format!("{day} {time}"));
    let nightly = |day: Date| at(day, if day == date(2027, 3, 14) { "03:00" } else { "02:30" });
    let hours = |from: Moment| std::iter::successors(Some(from), |&hour| Some(hour + HOUR));
    let first = date(2027, 1, 1);
    let mut due: BTreeMap<(String, Moment), Vec<(String, Moment)>> = BTreeMap::new();
    let mut expect = |name: &str, run: Moment, upstream: Vec<(&str, Moment)>| {
        due.insert((name.to_owned(), run), upstream.into_iter().map(|(name, run)| (name.to_owned(), run)).collect());
    };
    hours(at(first, "00:00")).take(365 * 24).for_each(|hour| expect("hourly.events", hour, Vec::new()));
    for day in first.series(1.day()).take(365) {
        let (run, before) = (nightly(day), day.yesterday().unwrap());
        expect("nightly.sync", run, Vec::new());
        for table in ["orders", "users", "items"] {
            expect(&format!("nightly.sync.{table}"), run, vec![("nightly.sync", run)]);
        }
        let covering = hours(at(before, "01:00")).take_while(|&hour| hour <= at(day, "00:00"));
        let covering = covering.filter(|&hour| hour >= at(first, "00:00")).map(|hour| ("hourly.events", hour));
        expect("nightly.sales", run, covering.chain([("nightly.sync.orders", run)]).collect());
        let previous = (day > first).then(|| ("nightly.balance", nightly(before)));
        expect("nightly.balance", run, previous.into_iter().chain([("nightly.sales", run)]).collect());
        expect("early.report", at(day, "01:30"), vec![("nightly.sales", run)]);
        if day.weekday() == Weekday::Monday {
            expect("weekly.digest", at(day, "06:00"), vec![("nightly.balance", run)]);
        }
    }

    let mut commits = BTreeMap::new();
    for commit in &world.machine.commits {
        let twice = commits.insert((commit.name.clone(), commit.scheduled), commit).is_some();
        assert!(!twice, "{} of {:?} committed twice", commit.name, commit.scheduled);
    }
    let (wanted, got): (BTreeSet<_>, BTreeSet<_>) = (due.keys().collect(), commits.keys().collect());
    assert_eq!(wanted.symmetric_difference(&got).collect::<Vec<_>>(), Vec::<&&(String, Moment)>::new());
    for (instance, upstream) in &due {
        assert!(commits[instance].started >= instance.1, "{instance:?} started early");
        for other in upstream {
            assert!(commits[other].at <= commits[instance].started, "{instance:?} started before {other:?} ended");
        }
    }
}
