//! The verdicts that real ranks cannot be brought to on demand.

use crate::findings::assess_together;
use crate::snapshot::{CollectiveVerdict, CommunicatorState, HangCause, Process, Queue, Snapshot};
use hsatop_event::{CollectiveWait, Communicator, Exit, Host, Operation, SECOND_NS};

const NOW_NS: u64 = 1000 * SECOND_NS;

/// One of four, two to a host, that has launched so many all-reduces and waited for so many seconds.
fn rank(rank: u32, launched: u64, waited: Option<u64>) -> Process {
    let communicator = Communicator {
        id: "5ab2fbaa01234567".into(),
        rank,
        size: 4,
        local_ranks: [rank / 2 * 2, rank / 2 * 2 + 1].into(),
        launched: Some([(Operation::AllReduce, launched)].into()),
        waiting: waited.map(|seconds| CollectiveWait {
            at_head: true,
            stalled_ns: seconds * SECOND_NS,
            ..CollectiveWait::default()
        }),
        ..Communicator::default()
    };
    Process {
        pid: 100 + rank,
        queues: vec![Queue::default()],
        packets: Some(0),
        communicators: Some(vec![CommunicatorState {
            communicator,
            destroyed: false,
        }]),
        communicators_searched_ns: Some(NOW_NS),
        ..Process::default()
    }
}

fn waiter(number: u32) -> Process {
    rank(number, 1042, Some(61))
}

fn host(name: &str, processes: impl Into<Vec<Process>>) -> Snapshot {
    Snapshot {
        time_ns: NOW_NS,
        host: Host {
            hostname: name.to_owned(),
            sees_whole_jobs: true,
            ..Host::default()
        },
        processes: processes.into(),
        ..Snapshot::default()
    }
}

/// With two waiters on host `a`.
fn verdicts(mut b: Snapshot) -> Vec<CollectiveVerdict> {
    let mut a = host("a", [waiter(0), waiter(1)]);
    assess_together(&mut [&mut a, &mut b], true);
    a.verdict.collectives.to_vec()
}

#[test]
fn the_number_is_the_absent_ranks_next_however_far_the_others_have_run_ahead() {
    let verdicts = verdicts(host("b", [rank(2, 1050, Some(61)), rank(3, 1041, None)]));
    assert_eq!(
        verdicts[0].text,
        "Rank 3 on node b has not entered all-reduce 1042, which 3 ranks have waited in for 61.0 s."
    );
    assert_eq!(
        (verdicts[0].sequence, &verdicts[0].absent),
        (Some(1042), &vec![3])
    );
}

#[test]
fn a_host_whose_recording_ended_before_the_hang_is_not_blamed() {
    let early = Snapshot {
        time_ns: NOW_NS - 70 * SECOND_NS,
        ..host("b", [rank(2, 900, None), rank(3, 900, None)])
    };
    let verdict = &verdicts(early)[0];
    assert_eq!(
        (verdict.cause, &verdict.unseen),
        (HangCause::Unseen, &vec![2, 3])
    );
    assert!(verdict.absent.is_empty());
}

#[test]
fn a_rank_is_gone_only_from_a_host_that_was_searched_whole() {
    let cause = |change: fn(&mut Snapshot)| {
        let mut b = host("b", [waiter(2)]);
        change(&mut b);
        verdicts(b)[0].cause
    };
    assert_eq!(cause(|_| {}), HangCause::Ended);
    assert_eq!(cause(|b| b.host.sees_whole_jobs = false), HangCause::Unseen);
    assert_eq!(
        cause(|b| b.processes.push(Process::default())),
        HangCause::Unseen
    );
    assert_eq!(
        cause(|b| b.processes[0].communicators_searched_ns = Some(1)),
        HangCause::Unseen
    );
}

#[test]
fn a_rank_that_was_killed_for_the_hang_is_told_from_one_whose_end_caused_it() {
    let cause = |seconds_ago: u64| {
        let ended = Process {
            ended_ns: Some(NOW_NS - seconds_ago * SECOND_NS),
            exit: Some(Exit::Signal(9)),
            ..rank(3, 1041, None)
        };
        verdicts(host("b", [waiter(2), ended]))[0].cause
    };
    assert_eq!(
        [cause(62), cause(1)],
        [HangCause::Ended, HangCause::NotEntered]
    );
}

#[test]
fn nothing_is_claimed_of_two_communicators_with_one_id() {
    assert_eq!(
        verdicts(host("b", [rank(0, 5, None), rank(3, 5, None)])),
        []
    );
}

#[test]
fn a_rank_that_is_ahead_or_has_only_just_entered_is_not_named() {
    for (other, cause) in [
        (rank(3, 1043, None), HangCause::Unknown),
        (rank(3, 1042, Some(1)), HangCause::AllEntered),
    ] {
        let verdict = &verdicts(host("b", [waiter(2), other]))[0];
        assert_eq!((verdict.cause, verdict.absent.len()), (cause, 0));
    }
}

#[test]
fn local_ranks_give_way_to_those_of_rccl() {
    let mut hosts = [0, 2].map(|first| host("", [waiter(first), waiter(first + 1)]));
    for (process, local) in hosts
        .iter_mut()
        .flat_map(|it| it.processes.iter_mut().zip(0..))
    {
        process.identity.rank = Some(local);
    }
    assess_together(&mut hosts.each_mut(), true);
    let ranks = hosts[0].jobs[0].members.iter().map(|it| it.rank.unwrap());
    assert_eq!(Vec::from_iter(ranks), [0, 1, 2, 3]);
}

/// A further communicator of the process, in which it has waited for so many seconds.
fn also_in(mut process: Process, id: &str, [rank, size]: [u32; 2], waited: Option<u64>) -> Process {
    let mut state = self::rank(rank, 7, waited).communicators.unwrap().remove(0);
    (state.communicator.id, state.communicator.size) = (id.into(), size);
    process.communicators.get_or_insert_default().push(state);
    process
}

fn verdicts_among(processes: impl Into<Vec<Process>>) -> Vec<CollectiveVerdict> {
    let mut host = host("a", processes);
    assess_together(&mut [&mut host], false);
    host.verdict.collectives.to_vec()
}

#[test]
fn the_rank_that_died_is_named_before_one_that_the_launcher_then_ended() {
    let ended = |number, signal| Process {
        ended_ns: Some(NOW_NS - 62 * SECOND_NS),
        exit: Some(Exit::Signal(signal)),
        ..rank(number, 1041, None)
    };
    let text = &verdicts(host("b", [ended(2, 15), ended(3, 9)]))[0].text;
    assert!(
        text.starts_with("Rank 3 on node b has ended, killed by SIGKILL"),
        "{text}"
    );

    let in_pairs = verdicts_among([
        also_in(rank(0, 1041, None), "aa", [0, 2], Some(61)),
        also_in(rank(1, 1041, None), "bb", [0, 2], Some(61)),
        also_in(ended(2, 15), "aa", [1, 2], None),
        also_in(ended(3, 9), "bb", [1, 2], None),
    ]);
    assert_eq!(&*in_pairs[0].communicator, "bb");
}

#[test]
fn a_stuck_stage_of_a_pipeline_is_no_mismatch_of_the_others() {
    let verdicts = verdicts_among([
        also_in(waiter(0), "embedding", [0, 2], None),
        rank(1, 1042, None),
        waiter(2),
        also_in(rank(3, 1042, None), "embedding", [1, 2], Some(61)),
    ]);
    let causes = Vec::from_iter(verdicts.iter().map(|it| it.cause));
    assert_eq!(causes, [HangCause::Idle, HangCause::WaitsElsewhere]);
    assert!(verdicts[0].text.starts_with("Rank 1 has no kernel pending"));
}

#[test]
fn a_rank_in_a_wait_that_is_not_yet_unusual_is_not_blamed_for_another() {
    let mut waiting = also_in(rank(3, 1041, None), "tensor", [0, 2], Some(20));
    waiting.queues[0].longest_run_ns = 30 * SECOND_NS;
    let verdicts = verdicts(host("b", [waiter(2), waiting]));
    assert_eq!(verdicts[0].cause, HangCause::WaitsElsewhere);
}

#[test]
fn the_hangs_of_earlier_attempts_leave_room_for_the_present_one() {
    let mut earlier = rank(3, 1041, None);
    earlier.ended_ns = Some(NOW_NS - SECOND_NS);
    for number in 0..300 {
        earlier = also_in(earlier, &format!("0{number}"), [0, 2], Some(61));
    }
    let verdict = &verdicts(host("b", [waiter(2), earlier]))[0];
    assert_eq!((verdict.past, &verdict.absent), (false, &vec![3]));
}
