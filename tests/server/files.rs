//! Files on the cores' rings, on the disk pool and on a simulation's disk.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use ringwire::testing::{Faults, World, simulate};
use ringwire::{Backend, File, Runtime, block_on};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Resource, getrlimit, setrlimit};
use tempfile::tempdir;
use tokio::time::sleep;

use crate::kit::{Record, assert_contains, in_own_process};
use crate::per_core::everywhere;
use crate::support::{eventually, on_each_backend, on_each_backend_with, pattern, rounds};

/// Runs a test on a core with a new file, and again on the calling thread.
fn with_a_file(test: impl AsyncFn(File) + Copy + Send + 'static) {
    everywhere(async |runtime| {
        let directory = tempdir().unwrap();
        let open = async |name| {
            File::open_or_create(runtime, directory.path().join(name))
                .await
                .unwrap()
        };
        let file = open("a/b/on a core").await;
        assert_eq!(
            runtime.spawn(1, async move || test(file).await).await,
            Some(())
        );
        test(open("elsewhere").await).await;
    });
}

fn len(file: &File) -> u64 {
    file.as_std().metadata().unwrap().len()
}

#[test]
fn what_is_written_is_read_back_up_to_the_end_of_the_file() {
    with_a_file(async |file| {
        let large = pattern(1, (3 << 20) + 17);
        file.write_at(5, large.clone()).await.unwrap();
        file.write_at(0, "hello").await.unwrap();
        file.write_at(9 << 20, "").await.unwrap();
        file.sync_data().await.unwrap();
        assert_eq!(file.read_at(1, 4).await.unwrap(), "ello");
        assert!(file.read_at(5, 4 << 20).await.unwrap() == large);
        assert_eq!(file.read_at(9 << 20, 10).await.unwrap(), "");
        assert_eq!(file.read_at(0, 0).await.unwrap(), "");

        file.set_len(2).await.unwrap();
        file.allocate(0, 4).await.unwrap();
        assert_eq!(file.read_at(0, 10).await.unwrap(), "he\0\0");
    });
}

#[test]
fn more_operations_than_a_core_has_room_for_all_end() {
    with_a_file(async |file| {
        let write = |number: u64| file.write_at(number * 8, number.to_be_bytes().to_vec());
        assert!(
            join_all((0..1000).map(write))
                .await
                .iter()
                .all(Result::is_ok)
        );
        let all = file.read_at(0, 8000).await.unwrap();
        assert!(all.into_iter().eq((0..1000_u64).flat_map(u64::to_be_bytes)));
    });
}

#[test]
fn operations_that_wait_for_room_hold_up_nobody_while_their_futures_are_not_polled() {
    with_a_file(async |file| {
        let mut kept = Vec::new();
        for number in 0..300 {
            let operation = match number % 100 {
                99 => file.sync_data().boxed_local(),
                _ => file.write_at(number, "x").boxed_local(),
            };
            _ = kept.push_mut(operation).now_or_never();
        }
        file.write_at(300, "end").await.unwrap();
        file.sync_data().await.unwrap();
        assert_eq!(file.read_at(298, 10).await.unwrap(), "x\0end");
    });
}

#[test]
fn a_sync_waits_for_earlier_writes_even_if_their_futures_were_dropped() {
    with_a_file(async |file| {
        let large = pattern(2, 8 << 20);
        _ = file.write_at(0, large.clone()).now_or_never();
        _ = file.read_at(0, 1 << 20).now_or_never();
        file.sync_data().await.unwrap();
        assert_eq!(len(&file), 8 << 20);
        assert!(file.read_at(0, 8 << 20).await.unwrap() == large);
    });
}

#[test]
fn a_write_that_is_dropped_while_it_waits_is_made_or_fails_the_sync() {
    for (writes, fit) in [(1000, true), (1300, false)] {
        simulate(1, async |world| {
            let file = File::from_std(world.runtime(), tempfile::tempfile().unwrap()).unwrap();
            _ = file.write_at(0, "x").now_or_never();
            _ = file.sync_data().now_or_never();
            for offset in 1..writes {
                _ = file.write_at(offset, "x").now_or_never();
            }
            match file.sync_data().await {
                Ok(()) => assert!(fit),
                Err(error) => assert!(!fit && error.to_string().contains("too many writes")),
            }
            let stored = file.read_at(0, 2000).await.unwrap();
            assert_eq!(stored == "x".repeat(writes as usize), fit);
        });
    }
}

#[test]
fn a_write_that_is_dropped_just_as_it_fails_fails_the_next_sync() {
    on_each_backend(|runtime| {
        for round in rounds(5000) {
            let read_only = std::fs::File::open("/dev/null").unwrap();
            let file = File::from_std(runtime, read_only).unwrap();
            let mut write = Box::pin(file.write_at(0, "x"));
            if (&mut write).now_or_never().is_none() {
                let drop_at = Instant::now() + Duration::from_nanos(round * 7919 % 100_000);
                while Instant::now() < drop_at {}
                drop(write);
                let error = block_on(file.sync_data()).unwrap_err();
                assert_contains(error, &["earlier failure"]);
            }
        }
    });
}

#[test]
fn an_operation_that_has_ended_holds_neither_the_file_nor_its_lock() {
    on_each_backend(|runtime| {
        let path = tempfile::NamedTempFile::new().unwrap();
        for _ in 0..500 {
            let file = File::from_std(runtime, path.reopen().unwrap()).unwrap();
            block_on(file.write_at(0, "x")).unwrap();
            assert_eq!(std::sync::Arc::strong_count(file.as_std()), 1);
        }
    });
}

/// Java's `FileLock` is of this kind, which a process loses as it closes any descriptor of the file.
#[test]
fn a_posix_lock_outlasts_operations() {
    on_each_backend(|runtime| {
        let file = File::from_std(runtime, tempfile::tempfile().unwrap()).unwrap();
        fcntl_lock(file.as_std(), FlockOperation::LockExclusive).unwrap();
        block_on(file.write_at(0, "x")).unwrap();
        block_on(file.sync_data()).unwrap();
        let about = format!("/proc/self/fdinfo/{}", file.as_std().as_raw_fd());
        assert_contains(std::fs::read_to_string(about).unwrap(), &["POSIX"]);
    });
}

#[test]
fn impossible_ranges_and_paths_are_errors() {
    with_a_file(async |file| {
        assert_eq!(
            file.write_at(u64::MAX, "x").await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert_eq!(
            file.read_at(u64::MAX, 1).await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert_eq!(
            file.read_at(0, 1 << 62).await.unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        assert_eq!(len(&file), 0);
    });
    everywhere(async |runtime| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = File::open_or_create(runtime, file.path().join("below"))
            .await
            .unwrap_err();
        assert_contains(error, &["below", "Not a directory"]);
        let appending = std::fs::File::options().append(true).open(&file).unwrap();
        assert_contains(
            File::from_std(runtime, appending).unwrap_err(),
            &["appending"],
        );
    });
}

#[test]
fn the_kernels_errors_reach_the_caller_and_a_failed_sync_is_final() {
    on_each_backend(|runtime| {
        // Its writes find no space, and it cannot be synced.
        let full = std::fs::File::options()
            .write(true)
            .open("/dev/full")
            .unwrap();
        let full = File::from_std(runtime, full).unwrap();
        assert_eq!(
            block_on(full.write_at(0, "x")).unwrap_err().kind(),
            ErrorKind::StorageFull
        );
        assert_eq!(
            block_on(full.sync_data()).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert_contains(
            block_on(full.sync_data()).unwrap_err(),
            &["earlier failure"],
        );
        assert_contains(
            block_on(full.write_at(0, "x")).unwrap_err(),
            &["earlier failure"],
        );
    });
}

#[test]
fn the_limit_on_a_files_size_is_an_error_and_no_signal() {
    in_own_process(|_| {
        let mut limit = getrlimit(Resource::Fsize);
        limit.current = Some(1 << 20);
        setrlimit(Resource::Fsize, limit).unwrap();
        on_each_backend(|runtime| {
            let file = File::from_std(runtime, tempfile::tempfile().unwrap()).unwrap();
            for outcome in [
                block_on(file.write_at(0, vec![7; 2 << 20])),
                block_on(file.allocate(0, 2 << 20)),
                block_on(file.set_len(2 << 20)),
            ] {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::FileTooLarge);
            }
        });
    });
}

#[test]
fn a_shutdown_waits_for_the_kernel_and_fails_later_operations() {
    struct Owner(Bytes, Record<()>);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    impl Drop for Owner {
        fn drop(&mut self) {
            self.1.push(());
        }
    }

    on_each_backend(|runtime| {
        let (file, freed) = (
            File::from_std(runtime, tempfile::tempfile().unwrap()).unwrap(),
            Record::new(),
        );
        _ = file
            .write_at(
                0,
                Bytes::from_owner(Owner(vec![7; 32 << 20].into(), freed.clone())),
            )
            .now_or_never();
        runtime.shutdown();
        assert_eq!((len(&file), freed.len()), (32 << 20, 1));
        assert_contains(block_on(file.sync_data()).unwrap_err(), &["shut down"]);
    });
}

#[test]
fn a_ring_needs_no_thread_of_ours_and_epoll_no_more_than_the_setting() {
    in_own_process(|_| {
        let test = |runtime: &Runtime| {
            let file = File::from_std(runtime, tempfile::tempfile().unwrap()).unwrap();
            let store = async |number: u64| {
                file.allocate(number << 16, 1 << 16).await?;
                file.write_at(number << 16, vec![7; 1 << 16]).await?;
                file.sync_data().await
            };
            assert!(
                block_on(join_all((0..40).map(store)))
                    .iter()
                    .all(Result::is_ok)
            );
            block_on(file.read_at(0, 1 << 16)).unwrap();
            let ours = threads_named("disk-");
            let expected = if runtime.backend() != Backend::Uring {
                1..=3
            } else {
                0..=0
            };
            assert!(expected.contains(&ours), "{ours}");
        };
        on_each_backend_with(|settings| settings.disk_threads = 3, test);
    });
}

/// Even a cached page can set off reading ahead, which may wait for the disk.
#[test]
fn a_ring_leaves_every_read_to_a_thread_of_the_kernel() {
    in_own_process(|_| {
        on_each_backend(|runtime| {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(b"cached", 0).unwrap();
            let file = File::from_std(runtime, file).unwrap();
            assert_eq!(block_on(file.read_at(0, 6)).unwrap(), "cached");
            if runtime.backend() == Backend::Uring {
                eventually("it has its name", || threads_named("iou-wrk") > 0);
            }
        });
    });
}

fn threads_named(prefix: &str) -> usize {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let names = threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("comm")).ok());
    names.filter(|name| name.starts_with(prefix)).count()
}

fn set_faults(world: &World, disk_full: f64, failed_sync: f64) {
    let mut faults = Faults::default();
    (faults.disk_full, faults.failed_sync) = (disk_full, failed_sync);
    world.set_faults(faults);
}

#[test]
fn a_power_cut_spares_what_was_synced_and_loses_keeps_or_tears_the_rest() {
    let outcome = |seed| {
        simulate(seed, async |world| {
            let (directory, runtime) = (tempdir().unwrap(), world.new_runtime(1));
            let path = directory.path().join("log");
            let file = File::open_or_create(&runtime, &path).await.unwrap();
            file.as_std().try_lock().unwrap();
            file.write_at(0, vec![1; 4096]).await.unwrap();
            file.sync_data().await.unwrap();
            file.write_at(4096, vec![2; 4096]).await.unwrap();
            world.cut_power(&runtime);
            assert!(file.sync_data().await.is_err());

            let runtime = world.new_runtime(1);
            let file = File::open_or_create(&runtime, &path).await.unwrap();
            file.as_std().try_lock().unwrap();
            let bytes = file.read_at(0, 8192).await.unwrap();
            assert!(bytes[..4096] == [1; 4096]);
            bytes.iter().filter(|byte| **byte == 2).count()
        })
    };
    let kept = Vec::from_iter((0..40).map(outcome));
    assert!(
        kept.contains(&0) && kept.contains(&4096) && kept.iter().any(|it| it % 4096 != 0),
        "{kept:?}"
    );
    assert!((0..40).map(outcome).eq(kept));
}

#[test]
fn a_failure_that_nobody_waited_for_fails_the_next_sync() {
    for is_a_sync in [true, false] {
        simulate(1, async |world| {
            let file = File::from_std(world.runtime(), tempfile::tempfile().unwrap()).unwrap();
            set_faults(&world, 1.0, 1.0);
            assert_eq!(
                file.write_at(0, "heard").await.unwrap_err().kind(),
                ErrorKind::StorageFull
            );
            match is_a_sync {
                true => assert!(file.sync_data().now_or_never().is_none()),
                false => {
                    let mut write = Box::pin(file.write_at(0, "unheard"));
                    assert!(write.as_mut().now_or_never().is_none());
                    sleep(Duration::from_secs(1)).await;
                }
            }
            sleep(Duration::from_secs(1)).await;
            set_faults(&world, 0.0, 0.0);
            assert_contains(file.sync_data().await.unwrap_err(), &["earlier failure"]);
        });
    }
}
