//! One rule of scheduling at a time.

use std::time::Duration;

use karez_core::Error;
use karez_scheduler::alerts::Event;
use karez_scheduler::report::{blocking_path, status};
use karez_scheduler::{Engine, Instance, Outcome, Role, State, Wait};
use serde_json::json;

use crate::world::World;

const NIGHTLY: &str = r#"
timezone: Asia/Shanghai
upkeep: "off"
max_running: 4
sources: {shop: {url_env: SHOP, max_replica_lag: 5m}}
alerts: {webhook_env: HOOK}
workflows:
  nightly:
    schedule: "30 0 * * *"
    tasks:
      sync: {sync: {from: shop, tables: "*", to: "ods.{table}", partition: "ds=${bizdate}", where: "day = ${bizdate}"}}
      sales: {sql: "reads ods.orders writes dws.sales ${bizdate}"}
      people: {sql: "reads ods.users writes dws.people ${bizdate}"}
      finance: {export: {from: dws.sales, to: shop.report, mode: upsert}, deadline: "07:00"}
"#;

fn night() -> World {
    World::new("2027-01-10 00:00", NIGHTLY)
}

fn small(start: &str, workflows: &str) -> World {
    World::new(start, &small_project(workflows))
}

fn small_project(workflows: &str) -> String {
    format!("{}workflows: {workflows}", NIGHTLY.split("workflows:").next().unwrap())
}

fn events(world: &World) -> Vec<Event> {
    world.alerts().iter().map(|alert| alert.event).collect()
}

#[test]
fn a_failed_table_blocks_only_its_readers_and_alerts_once() {
    let mut world = night();
    world.misbehave(
        "nightly.sync.orders",
        "2027-01-10 08:00",
        Outcome::Failed(Error::data("orders.amount is text now")),
    );
    world.run_until("2027-01-10 08:00");
    assert_eq!(world.instance("nightly.people", "2027-01-09").state, State::Succeeded);
    let path = blocking_path(&world.project, &world.history, world.instance("nightly.finance", "2027-01-09")).unwrap();
    assert_eq!(
        path.iter().map(Instance::name).collect::<Vec<_>>(),
        ["nightly.finance", "nightly.sales", "nightly.sync.orders"]
    );
    assert_eq!(events(&world), [Event::Failed]);
    let text = &world.alerts()[0].text;
    assert!(
        text.contains("amount is text")
            && text.contains("Blocked tasks: 2")
            && text.contains("At risk: nightly.finance"),
        "{text}"
    );
    let report = status(&world.project, &world.history, world.machine.now).unwrap();
    assert!(
        !report.healthy && report.deadlines[0].late && report.failures.len() == 1 && report.failures[0].blocked == 2
    );

    world.ask(json!({"action": "rerun", "names": ["nightly.sync.orders"]})).unwrap();
    world.run_until("2027-01-10 08:10");
    assert_eq!(world.committed("nightly.finance"), ["01-09"]);
    assert_eq!(world.committed("nightly.sync.users"), ["01-09"]);
    assert_eq!(events(&world), [Event::Failed, Event::Recovered]);
    assert!(status(&world.project, &world.history, world.machine.now).unwrap().healthy);
}

#[test]
fn a_source_that_is_down_is_one_cause_and_retries_back_off() {
    let mut world = World::new("2027-01-10 00:00", &format!("defaults: {{retries: 3, retry_delay: 2m}}\n{NIGHTLY}"));
    world.misbehave("nightly.sync.", "2027-01-10 02:00", Outcome::Failed(Error::connection("refused")));
    world.run_until("2027-01-10 02:00");
    assert_eq!(world.starts("nightly.sync.users"), ["01-10 00:31", "01-10 00:34", "01-10 00:39", "01-10 00:48"]);
    world.ask(json!({"action": "rerun", "names": ["nightly.sync.users"]})).unwrap();
    world.run_until("2027-01-10 02:10");
    assert_eq!(events(&world), [Event::Failed]);
    world.ask(json!({"action": "rerun", "names": ["nightly.sync"], "failed": true})).unwrap();
    world.run_until("2027-01-10 02:20");
    assert_eq!(events(&world), [Event::Failed, Event::Recovered]);
    assert_eq!(world.committed("nightly.sync.users").len(), 1);
}

#[test]
fn a_lagging_replica_is_waited_for_without_using_up_attempts() {
    let mut world = night();
    let behind = Outcome::Deferred { reason: "40m behind".into(), retry_in: Duration::from_secs(300) };
    world.misbehave("nightly.sync.", "2027-01-10 02:00", behind);
    world.run_until("2027-01-10 01:30");
    assert!(
        world.instances("nightly.sync", "2027-01-09").iter().any(|it| matches!(it.wait, Some(Wait::Replica { .. })))
    );
    world.run_until("2027-01-10 02:30");
    assert_eq!(world.committed("nightly.finance"), ["01-09"]);
    assert_eq!(world.history.attempts(world.instance("nightly.sync.orders", "2027-01-09").id).unwrap().len(), 1);
    assert_eq!(events(&world), [Event::Late, Event::Recovered]);
}

#[test]
fn a_timeout_stops_the_attempt_and_a_deadline_only_alerts() {
    let tasks = "{cut: {shell: x, timeout: 10m}, slow: {shell: x, deadline: 20m}}";
    let mut world = small("2027-01-10 00:00", &format!("{{w: {{schedule: '30 0 * * *', tasks: {tasks}}}}}"));
    world.machine.behaviour = Box::new(|_, _| (Duration::from_secs(3600), None));
    world.run_until("2027-01-10 02:00");
    assert_eq!(world.instance("w.cut", "2027-01-09").message, "timed out after 10m");
    assert_eq!(world.instance("w.slow", "2027-01-09").state, State::Succeeded);
    assert_eq!(events(&world), [Event::Failed, Event::Late, Event::Recovered]);
}

#[test]
fn catchup_makes_up_all_the_latest_or_none_within_its_window() {
    let workflow =
        |name: &str, more: &str| format!("{name}: {{schedule: '30 0 * * *', {more}, tasks: {{t: {{shell: x}}}}}}");
    let workflows = [
        workflow("all", "catchup_window: 3d"),
        workflow("latest", "catchup: latest"),
        workflow("none", "catchup: none"),
    ];
    let mut world = small("2027-01-10 12:00", &format!("{{{}}}", workflows.join(", ")));
    world.down_for("5d");
    world.run_until("2027-01-15 13:00");
    assert_eq!(world.committed("all.t"), ["01-12", "01-13", "01-14"]);
    assert_eq!(world.committed("latest.t"), ["01-14"]);
    assert!(world.committed("none.t").is_empty());
    assert_eq!(world.instance("all.t", "2027-01-11").state, State::Missed);
    assert!(world.alerts()[0].text.contains("karez backfill all --from 2027-01-10 --to 2027-01-11"));
}

#[test]
fn a_later_increment_makes_up_for_a_failed_one() {
    let mut world = small(
        "2027-01-09 20:10",
        "{inc: {schedule: '0 * * * *', tasks: {pull: {sync: {from: shop, tables: orders, to: live.orders, cursor: at}}}},
          day: {schedule: '30 0 * * *', tasks: {sum: {sql: 'reads live.orders writes dws.sum'}}}}",
    );
    world.misbehave("inc.pull", "2027-01-10 00:30", Outcome::Failed(Error::connection("refused")));
    world.run_until("2027-01-10 02:00");
    assert_eq!(world.starts("day.sum"), ["01-10 01:01"]);
    assert_eq!(events(&world), [Event::Failed, Event::Recovered]);
}

#[test]
fn what_may_not_be_repeated_is_not_run_again_after_a_power_cut() {
    let tasks = "{add: {export: {from: a.b, to: shop.t, mode: insert}, retries: 3}, sh: {shell: x, repeatable: true}}";
    let mut world = small("2027-01-10 00:00", &format!("{{w: {{schedule: '30 0 * * *', tasks: {tasks}}}}}"));
    world.run_until("2027-01-10 00:30");
    world.machine.lose_power();
    world.down_for("5m");
    world.run_until("2027-01-10 01:00");
    assert!(world.instance("w.add", "2027-01-09").message.contains("may or may not"));
    assert_eq!((world.starts("w.add").len(), world.starts("w.sh").len()), (1, 2));
}

#[test]
fn a_freeze_holds_descendants_until_it_expires_and_a_skip_lets_them_go() {
    let mut world = night();
    world
        .ask(json!({"action": "freeze", "names": ["nightly.sales"], "until": "2027-01-10 02:00", "reason": "upgrade"}))
        .unwrap();
    world.ask(json!({"action": "freeze", "names": ["nightly.sync.users"], "skip": true, "reason": "unused"})).unwrap();
    world.run_until("2027-01-10 03:00");
    assert_eq!(world.starts("nightly.finance"), ["01-10 02:01"]);
    assert_eq!(world.instance("nightly.sync.users", "2027-01-09").state, State::Skipped);
    assert_eq!(world.committed("nightly.people"), ["01-09"]);
}

#[test]
fn a_rerun_restarts_running_descendants_or_marks_finished_ones_stale() {
    let mut world = night();
    world.run_until("2027-01-10 00:33");
    assert_eq!(world.instance("nightly.finance", "2027-01-09").state, State::Running);
    world.ask(json!({"action": "rerun", "names": ["nightly.sync.orders"], "downstream": true})).unwrap();
    world.run_until("2027-01-10 01:00");
    let counts = ["sales", "finance", "people"].map(|task| world.committed(&format!("nightly.{task}")).len());
    assert_eq!(counts, [2, 1, 1]);
    world.ask(json!({"action": "rerun", "names": ["nightly.sync.orders"]})).unwrap();
    assert!(
        world.instance("nightly.finance", "2027-01-09").stale && !world.instance("nightly.people", "2027-01-09").stale
    );
}

#[test]
fn a_backfill_leaves_room_for_the_night_and_goes_on_after_a_failed_date() {
    let mut world = night();
    world.machine.behaviour = Box::new(|job, _| {
        let bad = job.name == "nightly.sales" && job.bizdate.day() == 2 && !job.resumed;
        (Duration::from_secs(600), bad.then(|| Outcome::Failed(Error::data("bad day"))))
    });
    let request = json!({"action": "backfill", "names": ["nightly.sync"], "from": "2027-01-01", "to": "2027-01-06",
        "downstream": true, "skip_exports": true, "parallel": 3});
    world.ask(request.clone()).unwrap();
    world.run_until("2027-01-10 04:00");
    assert!(world.starts("nightly.sync").contains(&"01-10 00:30".to_owned()));
    assert_eq!(world.instance("nightly.sync.orders", "2027-01-09").started, Some(world.time("2027-01-10 00:40")));
    assert_eq!(world.committed("nightly.finance"), ["01-09"]);
    assert_eq!(world.committed("nightly.sales").len(), 6);
    assert_eq!(world.ask(request).unwrap().instances.len(), 1);
    world.run_until("2027-01-10 05:00");
    assert_eq!((world.committed("nightly.sales").len(), world.committed("nightly.people").len()), (7, 7));
}

#[test]
fn backfill_order_follows_the_request_unless_dates_depend_on_each_other() {
    let mut world =
        small("2027-01-10 12:00", "{w: {tasks: {free: {shell: x}, chained: {shell: x, after_previous: true}}}}");
    let backfill = |task: &str, parallel: u8| json!({"action": "backfill", "names": [task], "from": "2027-01-01", "to": "2027-01-03", "descending": true, "parallel": parallel});
    world.ask(backfill("w.free", 1)).unwrap();
    assert_eq!(world.ask(backfill("w.chained", 3)).unwrap().notes.len(), 2);
    world.run_until("2027-01-10 12:10");
    assert_eq!(world.committed("w.free"), ["01-03", "01-02", "01-01"]);
    assert_eq!(world.committed("w.chained"), ["01-01", "01-02", "01-03"]);
}

#[test]
fn a_cancelled_backfill_gives_back_what_it_had_not_started() {
    let mut world = small("2027-01-10 12:00", "{w: {tasks: {t: {shell: x}}}}");
    world.ask(json!({"action": "run", "names": ["w"], "bizdate": "2027-01-02"})).unwrap();
    world.run_until("2027-01-10 12:05");
    let plan =
        world.ask(json!({"action": "backfill", "names": ["w"], "from": "2027-01-01", "to": "2027-01-03"})).unwrap();
    world.tick();
    world.ask(json!({"action": "cancel", "batch": plan.batch})).unwrap();
    world.run_until("2027-01-10 12:10");
    assert_eq!(world.instance("w.t", "2027-01-01").state, State::Killed);
    assert_eq!(world.instance("w.t", "2027-01-02").state, State::Succeeded);
    assert!(world.instances("w.t", "2027-01-03").is_empty());
}

#[test]
fn a_run_ahead_of_time_does_not_stand_for_the_night() {
    let mut world = night();
    world.ask(json!({"action": "run", "names": ["nightly"]})).unwrap();
    world.run_until("2027-01-10 01:00");
    assert_eq!(world.starts("nightly.sync.orders"), ["01-10 00:01", "01-10 00:31"]);
    assert_eq!(world.starts("nightly.finance"), ["01-10 00:03", "01-10 00:33"]);
}

#[test]
fn moving_a_daily_schedule_neither_repeats_nor_loses_a_day() {
    let at = |time: &str| format!("{{w: {{schedule: '{time} * * *', tasks: {{t: {{shell: x}}}}}}}}");
    let mut world = small("2027-01-10 00:00", &at("30 0"));
    world.run_until("2027-01-10 01:00");
    world.edit(&small_project(&at("0 5")));
    world.run_until("2027-01-11 03:00");
    world.edit(&small_project(&at("0 1")));
    world.run_until("2027-01-12 02:00");
    assert_eq!(world.starts("w.t"), ["01-10 00:30", "01-11 03:00", "01-12 01:00"]);
}

#[test]
fn a_broken_edit_leaves_the_old_project_running() {
    let mut world = night();
    world.edit("workflows: [");
    world.run_until("2027-01-10 01:00");
    assert_eq!(world.committed("nightly.finance"), ["01-09"]);
    world.edit(NIGHTLY);
    assert_eq!(events(&world), [Event::Failed, Event::Recovered]);
}

#[test]
fn two_writers_of_one_table_take_turns() {
    let mut world =
        small("2027-01-10 12:00", "{w: {tasks: {a: {sql: 'reads writes x.t'}, b: {sql: 'reads writes x.t'}}}}");
    world.ask(json!({"action": "run", "names": ["w"]})).unwrap();
    world.run_until("2027-01-10 12:05");
    assert_eq!([world.starts("w.a"), world.starts("w.b")], [["01-10 12:00"], ["01-10 12:01"]]);
}

#[test]
fn old_history_is_forgotten() {
    let yaml = "timezone: UTC\nkeep_history: 2d\nworkflows: {w: {schedule: '30 0 * * *', tasks: {t: {shell: x}}}}";
    let mut world = World::new("2027-01-10 00:00", yaml);
    world.run_until("2027-01-13 15:00");
    assert!(world.instances("w.t", "2027-01-09").is_empty());
    assert_eq!(world.instances("w.t", "2027-01-10").len(), 1);
}

#[test]
fn a_second_server_is_refused() {
    let world = night();
    let refusal = Engine::new(world.project.clone(), Role::Server).err().unwrap();
    assert!(refusal.message.contains("another scheduler"));
}
