//! Several nodes on a fake JetStream, in simulated time, under pauses, partitions, deaths and lost
//! buckets. After every step, no skill may have two nodes that would call it if it changed data.

use proptest::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::engine::EngineEffect;
use crate::model::{Hold, Plan, PlanRole, Rollout, StepDependency};
use crate::wire::{Reason, Record, encode_key};

const STEP: Duration = Duration::from_millis(250);

fn secs(seconds: i64) -> Duration {
    Duration::from_secs(seconds)
}

struct TestNode {
    fleet: Fleet,
    session: FakeSession,
    /// The epoch of each skill that runs.
    running: BTreeMap<Arc<str>, u64>,
    /// The skills whose states it has from before, and has not seen a peer's for since.
    dormant: BTreeSet<Arc<str>>,
    /// What it is reading from its database, which takes one step.
    loading: Vec<Arc<str>>,
    paused_until: Timestamp,
    cut_off_until: Timestamp,
    /// Its name was taken, so its daemon has exited.
    is_refused: bool,
}

struct World {
    now: Timestamp,
    server: FakeJetStream,
    nodes: Vec<TestNode>,
    plans: Vec<Plan>,
    had_peers: bool,
    /// Each node's stored states, by its name. A state is the time at which it was shared.
    databases: HashMap<String, HashMap<Arc<str>, Timestamp>>,
    /// How often a skill was started with no state to go on from.
    starts_from_nothing: usize,
    rng: Xoshiro256PlusPlus,
}

fn plans(count: usize) -> Vec<Plan> {
    let plan = |id: &str, role| Plan {
        role,
        ..Plan::every(id, secs(1))
    };
    let rollout = Some(Box::new(Rollout {
        active_id: "s0".into(),
        traffic: 0.1,
    }));
    let grouped = [
        plan(
            "crm/*",
            PlanRole::Listing {
                is_published: false,
            },
        ),
        plan("crm/a", PlanRole::Tool("crm/*".into())),
        plan("crm/b", PlanRole::Tool("crm/*".into())),
        plan(
            "flow",
            PlanRole::Workflow(vec![
                StepDependency {
                    skill: "crm/a".into(),
                    always_runs: true,
                },
                StepDependency {
                    skill: "s1".into(),
                    always_runs: true,
                },
            ]),
        ),
        Plan {
            rollout,
            ..plan("s0@2", PlanRole::Skill)
        },
    ];
    (0..count)
        .map(|n| plan(&format!("s{n}"), PlanRole::Skill))
        .chain(grouped)
        .collect()
}

impl World {
    fn new(seed: u64, nodes: usize, skills: usize) -> Self {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut world = Self {
            now: Timestamp::EPOCH + secs(1000),
            server: FakeJetStream::default(),
            nodes: Vec::new(),
            plans: plans(skills),
            had_peers: false,
            databases: HashMap::new(),
            starts_from_nothing: 0,
            rng,
        };
        for index in 0..nodes {
            world.add(&format!("n{index}"), index as u64);
            let head_start = Duration::from_millis(world.rng.random_range(0..1500));
            world.run(head_start);
        }
        world.run(secs(8));
        world.had_peers = nodes > 1;
        world.starts_from_nothing = 0;
        world
    }

    fn add(&mut self, name: &str, state_dir_id: u64) {
        let identity = NodeIdentity {
            node: name.into(),
            epoch: 1,
            run_id: self.rng.random(),
            state_dir_id,
        };
        let mut fleet = Fleet::new(
            self.now,
            identity,
            FleetStart::on_shared_server(self.had_peers),
        );
        if self.had_peers {
            fleet.handle_skills(self.plans.iter(), true);
        }
        let database = self.databases.entry(name.into()).or_default();
        self.nodes.push(TestNode {
            fleet,
            session: FakeSession::default(),
            running: BTreeMap::new(),
            dormant: database.keys().cloned().collect(),
            loading: Vec::new(),
            paused_until: Timestamp::EPOCH,
            cut_off_until: Timestamp::EPOCH,
            is_refused: false,
        });
    }

    fn run(&mut self, length: Duration) {
        for _ in 0..length / STEP {
            self.now += STEP;
            for round in 0..3 * self.nodes.len() {
                let index = round % self.nodes.len();
                let is_tick = round < self.nodes.len() && self.now == self.now.floor_to(secs(1));
                self.step(index, is_tick);
            }
            self.check_that_no_skill_has_two_exclusive_owners();
        }
    }

    fn step(&mut self, index: usize, is_tick: bool) {
        let now = self.now;
        let TestNode {
            fleet,
            session,
            running,
            dormant,
            loading,
            paused_until,
            cut_off_until,
            is_refused,
        } = &mut self.nodes[index];
        if now >= *cut_off_until && self.rng.random_bool(0.8) {
            session.deliver_writes(now, &fleet.node, &mut self.server);
        }
        if now >= *cut_off_until && self.rng.random_bool(0.8) {
            session.deliver_watch(&self.server);
        }
        if now < *paused_until || *is_refused {
            return;
        }
        fleet.handle_time(now);
        for event in session.incoming.drain(..) {
            fleet.handle_session_event(now, event);
        }
        let database = self.databases.get_mut(&fleet.node).unwrap();
        if !loading.is_empty() {
            fleet.handle_stored_states(loading.drain(..).map(|skill| StoredSkillState {
                state: database.get(&skill).copied(),
                skill,
            }));
        }
        let mut changed = Vec::new();
        while let Some(event) = fleet.poll_event() {
            if let FleetEvent::Start { skill, .. } = &event
                && !dormant.remove(skill)
                && fleet.shared_state::<Timestamp>(skill).is_none()
            {
                self.starts_from_nothing += 1;
            }
            match event {
                FleetEvent::Start { skill, epoch, .. }
                | FleetEvent::ClaimConfirmed { skill, epoch } => {
                    running.insert(skill.clone(), epoch);
                    changed.push(skill);
                }
                FleetEvent::RunAll => {
                    running.extend(self.plans.iter().map(|plan| (plan.id.clone(), 1)));
                    changed.extend(running.keys().cloned());
                }
                FleetEvent::RecordsNeeded => changed.extend(running.keys().cloned()),
                FleetEvent::PeerFound { .. } => {
                    fleet.begin_sharing(running.iter().map(|(skill, epoch)| RunningSkill {
                        skill: skill.clone(),
                        epoch: *epoch,
                    }));
                    fleet.handle_skills(self.plans.iter(), true);
                }
                FleetEvent::OwnershipLost(skill) => {
                    running.remove(&skill);
                    dormant.insert(skill);
                }
                FleetEvent::PeerState(skill) => {
                    if let Some(state) = fleet.shared_state(&skill) {
                        dormant.remove(&skill);
                        database.insert(skill, state);
                    }
                }
                FleetEvent::StateNeeded(skill) => fleet.share_state(&skill, now),
                FleetEvent::StoredStatesNeeded(skills) => *loading = skills,
                FleetEvent::NameTaken => *is_refused = true,
                _ => {}
            }
        }
        if is_tick {
            fleet.handle_tick(now);
            changed.extend(
                running
                    .keys()
                    .filter(|_| self.rng.random_bool(0.2))
                    .cloned(),
            );
        }
        for (skill, epoch) in changed
            .iter()
            .filter_map(|skill| running.get_key_value(skill))
        {
            let record = Record {
                skill: skill.to_string(),
                node: fleet.node.clone(),
                epoch: *epoch,
                seq: now.as_millis() as u64,
                ..Record::default()
            };
            fleet.handle_effect(&EngineEffect::Status(record));
            fleet.share_state(skill, now);
            database.insert(skill.clone(), now);
        }
        for skill in fleet.poll_handovers(|_| false) {
            if running.remove(&skill).is_some() {
                fleet.share_state(&skill, now);
            }
            fleet.release(&skill);
        }
        if let Some(batch) = fleet.poll_batch(now) {
            session.send(batch);
        }
    }

    /// The nodes that would call `skill` now, even if it changed data.
    fn exclusive_owners(&self, skill: &str) -> Vec<&str> {
        let awake = self
            .nodes
            .iter()
            .filter(|node| self.now >= node.paused_until && !node.is_refused);
        // A node that knows of no other is sure even without NATS, which is a limit that the manual
        // states.
        let with_lease =
            awake.filter(|node| node.fleet.has_peers || node.fleet.membership.has_lease(self.now));
        let exclusive = with_lease.filter(|node| {
            node.running.contains_key(skill) && node.fleet.is_exclusive_owner(self.now, skill)
        });
        exclusive.map(|node| &*node.fleet.node).collect()
    }

    fn check_that_no_skill_has_two_exclusive_owners(&self) {
        for plan in &self.plans {
            let owners = self.exclusive_owners(&plan.id);
            assert!(
                owners.len() <= 1,
                "{} is owned by {owners:?} at {:?}",
                plan.id,
                self.now
            );
        }
    }

    fn cut_off_all(&mut self, until: Timestamp) {
        for node in &mut self.nodes {
            node.cut_off_until = until;
        }
    }

    fn lose_store(&mut self) {
        self.check_that_epochs_never_fell();
        self.server.lose_store();
    }

    fn check_that_epochs_never_fell(&self) {
        let mut epochs = HashMap::new();
        for entry in self
            .server
            .log
            .iter()
            .filter(|entry| entry.bucket == KvBucket::Status)
        {
            let record: Record = serde_json::from_slice(entry.body.as_ref().unwrap()).unwrap();
            let before = epochs.insert(record.skill, (record.epoch, record.node.clone()));
            assert!(
                before.as_ref().is_none_or(
                    |before| before.0 < record.epoch || *before == (record.epoch, record.node)
                ),
                "{entry:?} after {before:?}"
            );
        }
    }

    /// The owner of each skill. It checks that just one node runs the skill, and that the record in
    /// the bucket is that node's.
    fn owners(&self) -> BTreeMap<String, String> {
        let owner = |plan: &Plan| {
            let runners: Vec<_> = self
                .nodes
                .iter()
                .filter(|node| node.running.contains_key(&plan.id))
                .collect();
            assert_eq!(runners.len(), 1, "{}", plan.id);
            let record = self
                .server
                .get(KvBucket::Status, &encode_key(&plan.id))
                .unwrap();
            let record: Record = serde_json::from_slice(record).unwrap();
            assert_eq!(
                (&record.node, record.epoch),
                (&runners[0].fleet.node, runners[0].running[&plan.id])
            );
            (record.skill, record.node)
        };
        self.plans.iter().map(owner).collect()
    }

    fn senders(&self, skill: &str) -> Vec<&str> {
        let senders = self
            .nodes
            .iter()
            .filter(|node| node.fleet.alert_sender(skill) == AlertSender::ThisNode);
        senders.map(|node| &*node.fleet.node).collect()
    }

    /// The ownership records that were written since the log had `start` entries, by key.
    fn ownership_writes(&self, start: usize) -> BTreeMap<&str, Vec<Value>> {
        let mut writes = BTreeMap::<_, Vec<_>>::new();
        for entry in &self.server.log[start..] {
            if entry.key.starts_with(KeyKind::Ownership.prefix()) {
                let value = serde_json::from_slice(entry.body.as_ref().unwrap()).unwrap();
                writes.entry(&*entry.key).or_default().push(value);
            }
        }
        writes
    }

    fn inflict_a_fault(&mut self, may_lose_store: bool) {
        let index = self.rng.random_range(0..self.nodes.len());
        let until = self.now + Duration::from_millis(self.rng.random_range(0..30_000));
        match self.rng.random_range(0..6) {
            0 => self.nodes[index].paused_until = until,
            1 => self.nodes[index].cut_off_until = until,
            2 => self.nodes[index].session.close(self.rng.random()),
            3 => self.cut_off_all(until),
            4 if may_lose_store => self.lose_store(),
            _ => {
                let dead = self.nodes.remove(index);
                self.run(until - self.now);
                self.add(&dead.fleet.node, dead.fleet.membership.own.state_dir_id);
            }
        }
    }
}

#[test]
fn shares_are_even_groups_stay_together_and_only_one_share_moves() {
    let mut world = World::new(1, 3, 600);
    let before = world.owners();
    for node in ["n0", "n1", "n2"] {
        assert!((160..240).contains(&before.values().filter(|owner| *owner == node).count()));
    }
    assert!(
        ["crm/a", "crm/b", "flow", "s1"]
            .iter()
            .all(|skill| before[*skill] == before["crm/*"])
    );
    assert_eq!(before["s0@2"], before["s0"]);

    let sender = world.senders("s5")[0].to_owned();
    world.add("n3", 3);
    world.run(secs(5));
    let moved: Vec<_> = world
        .owners()
        .into_iter()
        .filter(|(skill, owner)| before[skill] != *owner)
        .collect();
    assert!((110..190).contains(&moved.len()) && moved.iter().all(|(_, owner)| owner == "n3"));
    assert_eq!(world.senders("s5"), [sender]);

    world.nodes[3].fleet.leave();
    world.run(secs(2));
    assert!(world.nodes[3].fleet.has_handed_over() && world.owners() == before);
}

#[test]
fn a_skill_moves_in_one_write_unless_its_next_owner_takes_no_transfers() {
    let mut world = World::new(8, 3, 60);
    world.nodes[2].fleet.membership.own.epoch = None;
    world.run(secs(3));
    let (before, start) = (world.owners(), world.server.log.len());
    world.nodes[0].fleet.leave();
    world.run(secs(3));

    let (after, writes) = (world.owners(), world.ownership_writes(start));
    let mut successors = BTreeSet::new();
    for (skill, _) in before.iter().filter(|(_, owner)| *owner == "n0") {
        let writes = &writes[&*KeyKind::Ownership.key(skill)];
        let is_released = writes.iter().any(|write| write["data"]["run"].is_null());
        assert_eq!(is_released, after[skill] == "n2", "{writes:?}");
        successors.insert(&*after[skill]);
    }
    assert_eq!(successors, ["n1", "n2"].into());
    assert!(world.nodes[0].fleet.has_handed_over() && world.starts_from_nothing == 0);
}

#[test]
fn a_node_that_does_not_want_a_transfer_lets_the_skill_go_on() {
    let mut world = World::new(9, 3, 60);
    world.nodes[0].fleet.leave();
    world.nodes[1].fleet.leave();
    world.run(secs(5));
    assert!(world.owners().values().all(|owner| owner == "n2"));
    assert_eq!(world.starts_from_nothing, 0);
}

#[test]
fn a_better_state_is_not_lost_to_a_transfer_that_crosses_its_claim() {
    let mut world = World::new(12, 2, 10);
    let owners = world.owners();
    let skill = owners.iter().find(|(_, owner)| *owner == "n0").unwrap().0;
    let start = world.server.log.len();
    world.nodes[0].fleet.share_state(skill, world.now);
    world.nodes[0].fleet.release(skill);
    world.nodes[0].running.remove(&**skill);
    let transfer = world.nodes[0].fleet.poll_batch(world.now).unwrap();
    let better = Timestamp::EPOCH;
    world.nodes[1]
        .fleet
        .override_state(skill.as_str().into(), better);
    while world.nodes[1].fleet.poll_event().is_some() {}

    let sender = &mut world.nodes[0].session;
    sender.send(transfer);
    sender.deliver_writes(world.now, "n0", &mut world.server);
    world.run(secs(3));
    let writes = &world.ownership_writes(start)[&*KeyKind::Ownership.key(skill)];
    assert_eq!(writes[0]["data"]["is_transfer"], true);
    assert_eq!(writes[1]["data"]["saved"], json!(better));
}

#[test]
fn a_node_that_sees_only_the_transfer_back_gives_up_its_own_state() {
    let mut world = World::new(13, 2, 20);
    let before = world.owners();
    let wakes_at = world.now + secs(30);
    world.nodes[0].paused_until = wakes_at;
    world.nodes[0].cut_off_until = Timestamp::MAX;
    world.run(secs(30));
    // Its heartbeat gets out while its watch still lags, so the peer's claims are overwritten.
    let sleeper = &mut world.nodes[0];
    sleeper.fleet.handle_tick(wakes_at);
    sleeper
        .session
        .deliver_writes(wakes_at, "n0", &mut world.server);
    world.step(0, true);
    world.nodes[0]
        .session
        .deliver_writes(wakes_at, "n0", &mut world.server);
    world.run(secs(3));
    assert!(world.nodes[1].running.len() < before.len());

    let sleeper = &mut world.nodes[0];
    sleeper.session.deliver_watch(&world.server);
    for event in sleeper.session.incoming.drain(..) {
        sleeper.fleet.handle_session_event(world.now, event);
    }
    let mut lost = BTreeSet::new();
    for event in &sleeper.fleet.pending_events {
        if let FleetEvent::OwnershipLost(skill) = event {
            lost.insert(skill);
        }
    }
    assert_eq!(lost, sleeper.running.keys().collect());
    sleeper.cut_off_until = world.now;
    world.run(secs(5));
    assert_eq!(world.owners(), before);
}

#[test]
fn no_state_stays_in_memory_and_each_comes_back_from_the_bucket_or_the_database() {
    for loses_store in [false, true] {
        let mut world = World::new(10, 3, 60);
        world.run(STEP * 3);
        for node in &world.nodes {
            let is_held = |plan: &&Plan| !node.fleet.is_state_evicted(&plan.id);
            // Those that were shared at the last tick may be on their way.
            assert!(world.plans.iter().filter(is_held).count() < 10);
        }

        world.nodes.pop();
        if loses_store {
            world.lose_store();
        } else {
            world.databases.values_mut().for_each(HashMap::clear);
        }
        world.run(secs(20));
        assert_eq!((world.owners().len(), world.starts_from_nothing), (65, 0));
    }
}

#[test]
fn a_node_that_is_cut_off_before_it_has_read_a_state_takes_it_from_its_database() {
    let mut world = World::new(11, 2, 10);
    world.nodes.pop();
    while world.nodes[0].fleet.eviction.keys_to_read.is_empty() {
        world.now += STEP;
        world.step(0, world.now == world.now.floor_to(secs(1)));
    }
    world.cut_off_all(world.now + secs(60));
    world.run(secs(25));
    assert_eq!(world.nodes[0].running.len(), world.plans.len());
    assert_eq!(world.starts_from_nothing, 0);
}

#[test]
fn an_outage_of_nats_moves_nothing_and_each_node_alerts_for_its_own() {
    let mut world = World::new(2, 3, 30);
    let before = world.owners();
    let epochs = world.nodes[0].running.clone();
    world.cut_off_all(world.now + secs(60));
    world.run(secs(59));
    assert!(
        before
            .iter()
            .all(|(skill, owner)| world.senders(skill) == [owner])
    );
    assert!(
        world
            .nodes
            .iter()
            .all(|node| node.fleet.may_alert(world.now) && !node.fleet.holds_lease(world.now))
    );
    world.run(secs(15));
    assert_eq!((world.owners(), &world.nodes[0].running), (before, &epochs));
}

#[test]
fn a_node_that_cannot_probe_a_skill_leaves_it_to_one_that_can() {
    let mut world = World::new(3, 2, 30);
    let hold = Some(Hold::new(Reason::Inconclusive, "KEY is not set"));
    let unable: Vec<_> = world
        .plans
        .iter()
        .map(|plan| Plan {
            hold: hold.clone(),
            ..plan.clone()
        })
        .collect();
    world.nodes[0].fleet.handle_skills(unable.iter(), false);
    world.run(secs(5));
    assert!(world.owners().values().all(|owner| owner == "n1") && world.senders("s0") == ["n1"]);
}

#[test]
fn what_a_node_left_behind_is_cleared_after_a_day() {
    let mut world = World::new(4, 2, 3);
    world.nodes[1].fleet.handle_skills(plans(4).iter(), true);
    world.run(secs(5));
    world.nodes.pop();
    world.run(secs(20));
    let is_left = |world: &World| {
        [
            (KvBucket::Status, "s3"),
            (KvBucket::Fleet, "state.s3"),
            (KvBucket::Fleet, "member.n1"),
        ]
        .map(|(bucket, key)| world.server.get(bucket, key).is_some())
    };
    assert_eq!(is_left(&world), [true; 3]);
    world.now += Duration::from_hours(25);
    world.run(secs(5));
    assert_eq!(is_left(&world), [false; 3]);
    assert_eq!(world.owners().len(), 8);
}

#[test]
fn of_two_nodes_with_one_name_exactly_one_stays() {
    for seed in 0..20 {
        let mut world = World::new(seed, seed as usize % 2, 3);
        for index in world.nodes.len()..2 {
            world.add("n0", index as u64 + 1);
        }
        world.run(secs(10));
        assert!(seed % 2 == 0 || !world.nodes[0].is_refused);
        world.nodes.retain(|node| !node.is_refused);
        assert_eq!((world.nodes.len(), world.owners().len()), (1, 8));
    }
}

#[test]
fn a_node_that_starts_on_a_lost_store_waits_for_the_leases_on_the_old_one() {
    let mut world = World::new(5, 2, 10);
    let before = world.owners();
    world.nodes[0].cut_off_until = world.now + secs(60);
    world.nodes.pop();
    world.lose_store();
    world.add("n1", 1);
    world.run(secs(2));
    let skill = before.iter().find(|(_, owner)| *owner == "n0").unwrap().0;
    assert!(world.nodes[1].running.contains_key(&**skill));
    assert_eq!(world.exclusive_owners(skill), ["n0"]);
    world.run(secs(8));
    assert_eq!(world.exclusive_owners(skill), ["n1"]);
}

#[test]
fn a_node_that_leaves_stays_the_sender_until_it_hands_the_alerts_over() {
    let mut world = World::new(6, 2, 10);
    world.nodes[0].fleet.leave();
    world.run(secs(40));
    assert!(world.owners().values().all(|owner| owner == "n1"));
    assert_eq!(
        (
            world.senders("s0"),
            world.nodes[1].fleet.is_primary_sender()
        ),
        (vec!["n0"], false)
    );
    world.nodes[0].fleet.hand_over_alerts();
    world.run(secs(2));
    assert!(world.senders("s0").contains(&"n1") && world.nodes[1].fleet.is_primary_sender());
}

#[test]
fn the_stored_names_stay_as_they_were_released() {
    let stored = json!({
        "run": 1, "home": 2, "at": 3, "joined": 4, "presence": "leaving", "is_solo": true,
        "can_alert": true, "keeps_alerts": true, "is_refilling": true, "definitions": 5,
        "owned": 6, "troubles": 7,
    });
    let heartbeat: MemberHeartbeat = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(heartbeat), stored);

    let world = World::new(7, 2, 1);
    let ownership = world.server.get(KvBucket::Fleet, "state.s0").unwrap();
    let ownership: Value = serde_json::from_slice(ownership).unwrap();
    for path in ["/v", "/node", "/data/run", "/data/epoch", "/data/saved"] {
        assert!(ownership.pointer(path).is_some(), "{path} in {ownership}");
    }
}

/// Inflicts eight faults at random, and checks that the fleet then returns to how it was.
fn check_faults(seed: u64, may_lose_store: bool) {
    let mut world = World::new(seed, 3, 4);
    let before = world.owners();
    for _ in 0..8 {
        world.inflict_a_fault(may_lose_store);
        let calm = Duration::from_millis(world.rng.random_range(0..10_000));
        world.run(calm);
    }
    world.run(secs(45));
    world.check_that_epochs_never_fell();
    for (skill, owner) in &before {
        assert_eq!(world.exclusive_owners(skill), [owner], "{skill}");
    }
    assert_eq!(world.owners(), before);
    assert_eq!(world.senders("s0").len(), 1);
    assert_eq!(world.starts_from_nothing, 0);
}

/// In these seeds a claim crosses its last owner's return, or an old record or claim is restored
/// over a new one.
#[test]
fn rare_races_give_no_skill_two_owners_or_none() {
    for seed in [
        1712,
        2373,
        2494,
        3485,
        4783,
        10_262_549_957_396_815_585,
        1_311_695_832_635_203_243,
    ] {
        check_faults(seed, true);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("SKILLWATCH_SEEDS").map_or(256, |seeds| seeds.parse().unwrap()),
        max_shrink_iters: 0,
        ..crate::seeded()
    })]
    #[test]
    fn faults_never_give_a_skill_two_owners_and_leave_it_with_its_own(
        seed: u64,
        may_lose_store: bool,
    ) {
        check_faults(seed, may_lose_store);
    }
}
