//! A process that for a while cannot start threads, as at a container's limit on them.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use ringwire::rocketmq::Command;
use ringwire::{File, Pool, PoolSettings, Route, Runtime, Server, block_on};
use rustix::process::{Resource, Rlimit, Uid, getrlimit, getuid, setrlimit};

use crate::kit::{Latch, Record, WORK, client_with};
use crate::pki::Authority;
use crate::support::process::alone;
use crate::support::{client_of, echo, echo_router, eventually, on_each_backend, serve, skip};
use crate::tls;

#[test]
fn one_way_requests_wait_for_a_pool_s_first_thread() {
    where_threads_can_run_out(|runtime| {
        let handled = Record::new();
        let list = handled.clone();
        let work = Route::blocking(move |_| {
            list.push(());
            Ok(Command::new(0))
        });
        let server = serve(runtime, echo_router().with(WORK, work));
        let client = client_of(&server);
        client.call(echo("")).wait().unwrap();

        without_threads(|| {
            (0..100).for_each(|_| client.send(Command::new(WORK)).wait().unwrap());
            sleep(Duration::from_millis(100));
        });
        assert_eq!(handled.take_at(100).len(), 100);
    });
}

#[test]
fn a_pool_s_max_wait_holds_after_its_timer_could_not_start() {
    where_threads_can_run_out(|runtime| {
        let mut settings = PoolSettings::fixed(1);
        settings.max_wait = Duration::from_millis(100);
        let (pool, latch) = (Pool::new("store", settings).unwrap(), Latch::default());
        let server = serve(runtime, echo_router().with(WORK, latch.route().on(&pool)));
        let client = client_of(&server);
        client.call(echo("")).wait().unwrap();

        without_threads(|| _ = client.call(Command::new(WORK)).timeout(MOMENT).wait());
        eventually("a call behind the stuck one is refused", || {
            let reply = client.call(Command::new(WORK)).timeout(2 * MOMENT).wait();
            reply.is_ok_and(|reply| reply.code() == BUSY)
        });
        latch.open();
    });
}

#[test]
fn a_tls_client_connects_once_threads_are_back() {
    where_threads_can_run_out(|runtime| {
        let ca = Authority::new("ca");
        let server = tls::serve(runtime, ca.server_tls());
        let client = client_with(&server, |it| it.tls = Some(ca.client_tls(None)));
        without_threads(|| _ = client.call(echo("")).timeout(MOMENT).wait());
        eventually("a call passes", || client.call(echo("")).wait().is_ok());
    });
}

#[test]
fn certificates_are_reloaded_once_threads_are_back() {
    where_threads_can_run_out(|runtime| {
        let folder = tempfile::tempdir().unwrap();
        let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name));
        let issue = |ca: &Authority| {
            let identity = ca.issue("127.0.0.1");
            fs::write(&cert, identity.cert).unwrap();
            fs::write(&key, identity.key).unwrap();
        };
        issue(&Authority::new("old"));
        let server = Server::builder().router(echo_router()).configure(|it| {
            (it.tls.cert, it.tls.key) = (Some((&cert).into()), Some((&key).into()));
            it.tls.reload = MOMENT / 4;
        });
        let server = server.runtime(runtime).bind("127.0.0.1:0").unwrap();
        let server = without_threads(|| {
            let server = server.start().unwrap();
            sleep(MOMENT);
            server
        });

        let ca = Authority::new("new");
        issue(&ca);
        eventually("the new certificate is presented", || {
            tls::call(&server, Some(ca.client_tls(None))).is_ok()
        });
    });
}

#[test]
fn a_file_is_written_and_synced_without_new_threads() {
    where_threads_can_run_out(|runtime| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let file = block_on(File::open_or_create(runtime, &path)).unwrap();
        without_threads(|| {
            block_on(file.write_at(0, "message")).unwrap();
            block_on(file.sync_data()).unwrap();
        });
        assert_eq!(fs::read(path).unwrap(), b"message");
    });
}

fn where_threads_can_run_out(test: impl Fn(&Runtime)) {
    alone(|| {
        // Root has no limit. The threads that this one starts are of its new user.
        let user = Uid::from_raw(54_321);
        if getuid().is_root() && rustix::thread::set_thread_uid(user).is_err() {
            return skip("root cannot become another user");
        }
        on_each_backend(test);
    });
}

fn without_threads<T>(run: impl FnOnce() -> T) -> T {
    let before = getrlimit(Resource::Nproc);
    let current = Some(1);
    setrlimit(Resource::Nproc, Rlimit { current, ..before }).unwrap();
    assert!(std::thread::Builder::new().spawn(|| ()).is_err());
    let result = run();
    setrlimit(Resource::Nproc, before).unwrap();
    result
}

const BUSY: i32 = 2;
const MOMENT: Duration = Duration::from_millis(200);
