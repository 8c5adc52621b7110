use super::*;

const SECOND: Duration = Duration::from_secs(1);

struct Scene {
    group: Membership,
    now: Instant,
}

type Waiting<T> = oneshot::Receiver<Result<T, Error>>;

fn member(id: &str, generation: i32) -> Credentials {
    Credentials { generation, id: id.to_owned(), instance: None }
}

impl Scene {
    /// Stable in its first generation, with `a` as its leader. `b` is static.
    fn stable() -> Self {
        let now = Instant::now();
        let mut scene = Self { group: Membership::new(GroupMetadata::default(), now), now };
        assert_eq!(scene.join("", "a", None).try_recv(), Ok(Err(Error::MemberIdRequired)));
        let mut joins = [scene.join("a", "", None), scene.join("", "b", Some("i"))];
        assert!(joins[0].try_recv().is_err());
        scene.pass(GATHERING);
        assert_eq!(joins.map(|mut join| join.try_recv().unwrap().unwrap().members.len()), [2, 0]);
        let mut follower = scene.sync("b", 1);
        assert!(follower.try_recv().is_err());
        scene.sync("a", 1);
        assert_eq!(follower.try_recv().unwrap().unwrap().assignment, "for b");
        assert!(scene.group.take_unsaved().is_some());
        scene
    }

    fn join(&mut self, id: &str, fresh_id: &str, instance: Option<&str>) -> Waiting<Joined> {
        let (to, waiting) = oneshot::channel();
        let member = Member {
            instance: instance.map(str::to_owned),
            session: 10 * SECOND,
            rebalance: 5 * SECOND,
            protocols: vec![("range".into(), Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t"))],
            ..Member::default()
        };
        let join = Join {
            id: id.into(),
            fresh_id: fresh_id.into(),
            confirms_id: true,
            protocol_type: "consumer".into(),
            member,
        };
        self.group.join(join, to, self.now);
        self.group.send_replies();
        waiting
    }

    fn sync(&mut self, id: &str, generation: i32) -> Waiting<Synced> {
        let (to, waiting) = oneshot::channel();
        self.group.sync(&member(id, generation), vec![("b".into(), "for b".into())], to, self.now);
        self.group.send_replies();
        waiting
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.group.advance(self.now);
        self.group.send_replies();
    }

    /// What a heartbeat and a commit get.
    fn hears(&mut self, from: &Credentials) -> [Error; 2] {
        [Error::of(&self.group.heartbeat(from, self.now)), Error::of(&self.group.check_commit(from, self.now))]
    }
}

#[test]
fn strangers_and_other_generations_are_refused() {
    let mut scene = Scene::stable();
    assert_eq!(scene.group.topics(), &["t".to_owned()].into());
    assert_eq!(scene.hears(&member("a", 1)), [Error::None; 2]);
    assert_eq!(scene.hears(&member("a", 2)), [Error::IllegalGeneration; 2]);
    assert_eq!(scene.hears(&member("", -1)), [Error::UnknownMemberId; 2]);
}

#[test]
fn commits_pass_while_joins_are_collected_and_heartbeats_while_the_assignment_is_awaited() {
    let mut scene = Scene::stable();
    scene.join("a", "", None);
    assert_eq!(scene.hears(&member("b", 1)), [Error::RebalanceInProgress, Error::None]);
    assert_eq!(scene.join("b", "", Some("i")).try_recv().unwrap().unwrap().generation, 2);
    assert_eq!(scene.hears(&member("b", 2)), [Error::None, Error::RebalanceInProgress]);
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_old_id() {
    let mut scene = Scene::stable();
    assert_eq!(scene.join("", "c", Some("i")).try_recv().unwrap().unwrap().generation, 1);
    assert!(scene.group.take_unsaved().is_some());
    assert_eq!(scene.sync("c", 1).try_recv().unwrap().unwrap().assignment, "for b");
    assert_eq!(
        scene.hears(&Credentials { instance: Some("i".into()), ..member("b", 1) }),
        [Error::FencedInstanceId; 2]
    );
}

#[test]
fn a_rebalance_goes_on_without_those_who_are_late() {
    let mut scene = Scene::stable();
    scene.join("", "c", None);
    let mut join = scene.join("c", "", None);
    scene.pass(5 * SECOND);
    let joined = join.try_recv().unwrap().unwrap();
    assert_eq!(Vec::from_iter(joined.members.iter().map(|(id, ..)| id)), ["b", "c"]);
    assert_eq!(joined.leader, "c");
}

#[test]
fn the_next_coordinator_goes_on_from_the_metadata_until_its_members_fall_silent() {
    let mut scene = Scene::stable();
    scene.group = Membership::new(GroupMetadata::decode(scene.group.metadata().encode().into()).unwrap(), scene.now);
    assert_eq!(scene.hears(&member("a", 1)), [Error::None; 2]);
    scene.pass(10 * SECOND);
    assert!(scene.group.take_unsaved().unwrap().members.is_empty());
    assert_eq!(scene.hears(&member("", -1)), [Error::UnknownMemberId, Error::None]);
}

#[test]
fn a_static_member_whose_new_id_was_never_stored_is_told_to_join_again() {
    let mut scene = Scene::stable();
    scene.group = Membership::new(scene.group.metadata().clone(), scene.now);
    assert_eq!(scene.hears(&Credentials { instance: Some("i".into()), ..member("c", 2) }), [Error::UnknownMemberId; 2]);
}
