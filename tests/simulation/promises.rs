//! The checks on a finished run's ledger. Promises 2 and 6 are about peers, so `drain`, `peers` and
//! `clients::stand_by` check those.

use ringwire::CallErrorKind::{ConnectionClosed, NotSent};
use ringwire::CloseReason;
use ringwire::rocketmq::code::{GO_AWAY, NO_PERMISSION, SYSTEM_BUSY, SYSTEM_ERROR};

use crate::ledger::{self, Change, Conditions, End, Entry, Moment, Outcome, Step, saw};
use crate::spec::{Code, Mishap};
use crate::system::System;

pub fn audit(system: &System) {
    let mut requests = ledger::requests();
    excuse_replaced_connections(&mut requests);
    for entry in &requests {
        outcome_tells_whether_it_ran(entry);
        nothing_accepted_is_dropped(entry);
        failure_has_a_cause(entry);
        hooks_run_once(entry, system.settings.has_hooks);
    }
    shedding_is_counted(system, &requests);
    for (end, changes) in ledger::connections() {
        let arrived = requests.iter().filter(|entry| entry.end == Some(end));
        let arrived: Vec<&Entry> = arrived.collect();
        order_is_kept(&arrived, system.is_server(end));
        events_frame_the_handlers(system, end, &changes, &arrived);
    }
    count_situations(system, &requests);
}

/// After three short timeouts in a row a client replaces its connection, under the server's requests.
fn excuse_replaced_connections(requests: &mut [Entry]) {
    let replaced = Change::Closed(CloseReason::Unresponsive.to_string());
    for (end, changes) in ledger::connections() {
        if changes.iter().any(|(_, change)| *change == replaced) {
            let affected = requests.iter_mut().filter(|entry| entry.end == Some(end));
            affected.for_each(|entry| entry.conditions = Conditions::Lossy);
        }
    }
}

/// Promise 5, and what `may_have_run` says. Callers send again what they take not to have run.
fn outcome_tells_whether_it_ran(entry: &Entry) {
    let runs = match entry.outcome() {
        Outcome::Echoed => 1..=1,
        Outcome::Answered(SYSTEM_BUSY) if entry.met(Mishap::HandlerSaysBusy) => 1..=1,
        Outcome::Answered(SYSTEM_BUSY | GO_AWAY | NO_PERMISSION) | Outcome::NoRoom => 0..=0,
        Outcome::Expired { may_have_run } | Outcome::Failed { may_have_run, .. } => {
            0..=may_have_run.into()
        }
        Outcome::Answered(_) | Outcome::Written | Outcome::Queued | Outcome::Abandoned => 0..=1,
    };
    let ran = entry.count(Step::Began);
    assert!(
        runs.contains(&ran),
        "promise 5: it ran {ran} times: {entry:?}"
    );
}

/// Promise 1, and promise 4 for a client that closes behind its requests.
fn nothing_accepted_is_dropped(entry: &Entry) {
    let has_left = match entry.outcome() {
        Outcome::Written => entry.conditions != Conditions::Lossy,
        Outcome::Queued => entry.conditions == Conditions::Sound,
        _ => false,
    };
    let is_shed = (entry.spec.code == Code::Rejected && entry.did(Step::Admitted))
        || entry.met(Mishap::Forbidden)
        || entry.met(Mishap::BeforeSendPanics)
        || entry.met(Mishap::BeforeHandlePanics);
    // Once it is admitted, not even a lost connection is an excuse.
    let must_run = entry.spec.oneway && (has_left || entry.did(Step::Admitted)) && !is_shed;
    assert!(
        !must_run || entry.did(Step::Began),
        "promise 1: it was dropped: {entry:?}"
    );
    assert!(
        entry.did(Step::Began) == entry.did(Step::Ended),
        "promise 1: its handler was cancelled: {entry:?}"
    );
}

/// Promise 1 for calls, which get a reply, and promise 7: no request pays for another's panic.
fn failure_has_a_cause(entry: &Entry) {
    let panics = [
        Mishap::HandlerPanics,
        Mishap::BeforeHandlePanics,
        Mishap::BeforeReplyPanics,
    ];
    let has_panicked = panics.into_iter().any(|mishap| entry.met(mishap));
    let is_right = match entry.outcome() {
        Outcome::Echoed => !has_panicked,
        Outcome::Answered(SYSTEM_ERROR) => {
            let may_fail = matches!(entry.spec.code, Code::Forgotten | Code::Offloaded);
            has_panicked || may_cost_its_connection(entry) || (may_fail && entry.did(Step::Began))
        }
        Outcome::Answered(NO_PERMISSION) => entry.met(Mishap::Forbidden),
        Outcome::Answered(GO_AWAY) => entry.conditions == Conditions::Draining,
        Outcome::Answered(code) => code == SYSTEM_BUSY,
        Outcome::Failed { may_have_run, .. } => match entry.conditions {
            Conditions::Sound => entry.met(Mishap::BeforeSendPanics),
            Conditions::Draining => !may_have_run,
            Conditions::Lossy => true,
        },
        _ => true,
    };
    assert!(
        is_right,
        "promises 1 and 7: nothing explains the outcome of {entry:?}"
    );
}

/// Promise 8.
fn hooks_run_once(entry: &Entry, has_hooks: bool) {
    let Some(began) = entry.when(Step::Began) else {
        return;
    };
    for (hook, applies) in [
        (Step::BeforeHandle, has_hooks),
        (Step::PassedGuard, entry.spec.code == Code::Guarded),
    ] {
        assert!(
            entry.count(hook) == usize::from(applies) && entry.when(hook) < Some(began),
            "promise 8: {hook:?} did not come once, before the handler: {entry:?}"
        );
    }
    let replies = entry.count(Step::BeforeReply);
    assert!(
        entry.outcome() != Outcome::Echoed || replies == usize::from(has_hooks),
        "promise 8: its reply passed {replies} hooks: {entry:?}"
    );
}

/// Promise 1.
fn shedding_is_counted(system: &System, requests: &[Entry]) {
    let route = Code::Rejected as i32;
    let at_server = requests
        .iter()
        .filter(|it| it.end.is_some_and(|end| system.is_server(end)));
    let shed = at_server
        .filter(|it| it.spec.code == Code::Rejected)
        .count() as u64;
    let routes = system.server.metrics().routes.into_iter();
    let routes = routes.filter(|metrics| metrics.route == route.to_string());
    // It also counts those that were refused before they got as far as `reject_if`.
    let counted: u64 = routes.map(|metrics| metrics.refused).sum();
    assert!(
        counted >= shed,
        "promise 1: {shed} were shed, and {counted} counted"
    );
}

/// Promise 3. All that `arrived` at one end was made on one handle.
fn order_is_kept(arrived: &[&Entry], is_server: bool) {
    // A client moves a request off a connection that ends, and like any retry that takes a new place.
    let stayed = |entry: &&Entry| !is_server || entry.conditions == Conditions::Sound;
    let in_order_made = arrived.iter().copied().filter(stayed);
    assert_in_order(in_order_made, Step::Admitted);

    let mut in_order_of_arrival = arrived.to_vec();
    in_order_of_arrival.sort_by_key(|entry| entry.when(Step::Admitted));
    let on_core = in_order_of_arrival.iter().copied();
    assert_in_order(
        on_core.filter(|it| !it.spec.code.begins_on_a_pool()),
        Step::Began,
    );
    for code in [Code::Crowded, Code::Store] {
        let on_pool = in_order_of_arrival.iter().copied();
        assert_in_order(on_pool.filter(|it| it.spec.code == code), Step::Began);
    }
}

fn assert_in_order<'a>(entries: impl Iterator<Item = &'a Entry>, step: Step) {
    let entries: Vec<_> = entries.filter(|entry| entry.did(step)).collect();
    for [first, second] in entries.array_windows() {
        assert!(
            first.when(step) < second.when(step),
            "promise 3: {step:?} came out of order:\n{first:?}\n{second:?}"
        );
    }
}

/// Promises 4, 7 and 9.
fn events_frame_the_handlers(
    system: &System,
    end: End,
    changes: &[(Moment, Change)],
    arrived: &[&Entry],
) {
    let [
        (connected, Change::Connected),
        (_, Change::Closed(reason)),
        (dropped, Change::AttributeDropped),
    ] = changes
    else {
        panic!("promise 4: {end:?} went through {changes:?}");
    };
    assert!(
        !reason.contains("panicked") || arrived.iter().any(|it| may_cost_its_connection(it)),
        "promise 7: {end:?} was closed because {reason}"
    );
    for entry in arrived.iter().filter(|entry| entry.did(Step::Began)) {
        assert!(
            system.settings.dispatch.is_some() || entry.when(Step::Began) > Some(*connected),
            "promise 9: Connected was heard at {connected:?}, after {entry:?}"
        );
        assert!(
            entry.when(Step::Ended) < Some(*dropped),
            "promise 4: the attributes went at {dropped:?}, before the end of {entry:?}"
        );
    }
}

fn may_cost_its_connection(entry: &Entry) -> bool {
    Mishap::COST_A_CONNECTION.iter().any(|it| entry.met(*it))
}

/// Those without which a check above would pass for want of a case.
fn count_situations(system: &System, requests: &[Entry]) {
    let any = |situation: &str, test: &dyn Fn(&Entry) -> bool| {
        saw(situation, requests.iter().any(test));
    };
    let failed = |kind, may_have_run| Outcome::Failed { kind, may_have_run };
    for outcome in [
        Outcome::Echoed,
        Outcome::Answered(SYSTEM_BUSY),
        Outcome::Answered(SYSTEM_ERROR),
        Outcome::Answered(NO_PERMISSION),
        Outcome::Written,
        Outcome::Queued,
        Outcome::NoRoom,
        Outcome::Abandoned,
        failed(ConnectionClosed, true),
        failed(NotSent, false),
    ] {
        any(&format!("a request ended as {outcome:?}"), &|it| {
            it.outcome() == outcome
        });
    }
    for mishap in Mishap::COST_A_REQUEST
        .into_iter()
        .chain(Mishap::COST_A_CONNECTION)
    {
        any(&format!("a request met {mishap:?}"), &|it| it.met(mishap));
    }

    let connections = ledger::connections();
    let change = |entry: &Entry, index: usize| Some(connections[&entry.end?][index].0);
    let waited_to_begin = |entry: &Entry| {
        let times = entry.when(Step::Admitted).zip(entry.when(Step::Began));
        times.is_some_and(|(admitted, began)| admitted.time < began.time)
    };
    any("a client handled a request", &|it| {
        it.did(Step::Began) && it.end.is_some_and(|end| !system.is_server(end))
    });
    any("a request was shed", &|it| {
        it.spec.code == Code::Rejected && it.did(Step::Admitted)
    });
    any("a one-way request waited for a pool", &|it| {
        it.spec.oneway && it.spec.code == Code::Resumed && waited_to_begin(it)
    });
    any("a request waited for another's hook", &|it| {
        it.spec.code == Code::Async && !it.did(Step::HookWaited) && waited_to_begin(it)
    });
    any("a request was made before Connected was heard", &|it| {
        system.settings.dispatch.is_none() && Some(it.made) < change(it, 0)
    });
    any("a handler outlived its connection", &|it| {
        it.when(Step::Ended) > change(it, 1)
    });
    let cores = system.server.metrics().routes.into_iter().map(|it| it.core);
    saw("a third core served requests", cores.max() == Some(2));
}
