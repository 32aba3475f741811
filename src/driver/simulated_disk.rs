//! A disk that takes its time, fails by chance, and forgets what was not synced.
//!
//! Its files are real ones, so that they can be listed and sent as bodies. Each change is made at
//! once and noted, a sync only discards the notes, and a power cut plays some of them backwards.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, mem};

use bytes::Bytes;

use super::file::{Action, FileOperation};
use super::memory::Faults;
use crate::lock;
use crate::simulation::Machine;

/// The disk as one runtime has it. What that leaves unsynced stays so for the next.
#[derive(Clone)]
pub(crate) struct SimulatedDisk {
    state: Arc<Mutex<State>>,
    machine: Arc<Machine>,
    opened: Arc<Mutex<Vec<Weak<File>>>>,
    under_way: Arc<Mutex<BTreeMap<u64, Begun>>>,
}

impl SimulatedDisk {
    pub(crate) fn new(seed: u64, machine: Arc<Machine>) -> Self {
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            files: BTreeMap::new(),
            changes: 0,
            operations: 0,
        };
        Self::on(Arc::new(Mutex::new(state)), machine)
    }

    pub(crate) fn for_another(&self, machine: Arc<Machine>) -> Self {
        Self::on(self.state.clone(), machine)
    }

    pub(crate) fn set_faults(&self, faults: Faults) {
        lock(&self.state).faults = faults;
    }

    /// Must come before any operation on the file.
    pub(crate) fn adopt(&self, file: &Arc<File>) -> io::Result<()> {
        self.check()?;
        if let Some(inherited) = lock(&self.state).files.get_mut(&inode(file)?) {
            inherited.add(&self.machine);
        }
        lock(&self.opened).push(Arc::downgrade(file));
        Ok(())
    }

    pub(crate) fn start(&self, operation: Box<FileOperation>) {
        if let Err(error) = self.check() {
            return operation.finish(Err(error));
        }
        let mut state = lock(&self.state);
        state.operations += 1;
        let (this, number) = (self.clone(), state.operations);
        lock(&self.under_way).insert(number, (operation, state.changes));
        let delay = Duration::from_millis(state.random.u64(..=LONGEST_DELAY_MS));
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let begun = lock(&this.under_way).remove(&number);
            begun.into_iter().for_each(|begun| this.finish(begun));
        });
    }

    /// Ends the operations that have begun, as a real shutdown waits for them, and frees the locks.
    pub(crate) fn stop(&self) {
        let begun = mem::take(&mut *lock(&self.under_way));
        begun.into_values().for_each(|begun| self.finish(begun));
        let files = mem::take(&mut *lock(&self.opened));
        (files.iter().filter_map(Weak::upgrade)).for_each(|file| _ = file.unlock());
    }

    /// Damages what this machine has of unsynced files.
    pub(crate) fn lose_unsynced(&self) -> io::Result<()> {
        let state = &mut *lock(&self.state);
        let own = state.files.iter().filter(|(_, it)| it.is_on(&self.machine));
        // Not by inode, which a seed does not decide.
        let oldest = |it: &Unsynced| it.changes.first().map(|change| change.number);
        let own = BTreeMap::from_iter(own.map(|(inode, it)| (oldest(it), *inode)));
        own.into_values().try_for_each(|inode| state.forget(inode))
    }

    fn finish(&self, (operation, covered): Begun) {
        let verdict = match self.machine.has_lost_power() {
            true => Err(stopped()),
            false => lock(&self.state).prepare(&operation, covered, &self.machine),
        };
        match (verdict, &operation.action) {
            (Err(error), _) => operation.finish(Err(error)),
            (Ok(()), Action::Sync) => operation.finish(Ok(Bytes::new())),
            (Ok(()), _) => operation.run(),
        }
    }

    fn check(&self) -> io::Result<()> {
        match self.machine.has_stopped() {
            true => Err(stopped()),
            false => Ok(()),
        }
    }

    fn on(state: Arc<Mutex<State>>, machine: Arc<Machine>) -> Self {
        let (opened, under_way) = Default::default();
        Self {
            state,
            machine,
            opened,
            under_way,
        }
    }
}

struct State {
    random: fastrand::Rng,
    faults: Faults,
    files: BTreeMap<Inode, Unsynced>,
    /// How many there have been, which numbers them.
    changes: u64,
    operations: u64,
}

impl State {
    /// Does all that the simulation adds to an operation, or says how that fails.
    fn prepare(
        &mut self,
        operation: &FileOperation,
        covered: u64,
        machine: &Arc<Machine>,
    ) -> io::Result<()> {
        let FileOperation { file, offset, .. } = operation;
        let is_full = self.random.f64() < self.faults.disk_full;
        let full = || Err(io::Error::from_raw_os_error(libc::ENOSPC));
        match &operation.action {
            Action::Read(..) => Ok(()),
            Action::Write(bytes) if is_full => {
                let part = &bytes[..self.random.usize(..bytes.len())];
                self.note(machine, file, *offset, part.len() as u64)?;
                file.write_all_at(part, *offset).and(full())
            }
            Action::Write(bytes) => self.note(machine, file, *offset, bytes.len() as u64),
            Action::Allocate(_) if is_full => full(),
            Action::Allocate(_) => self.note(machine, file, *offset, 0),
            Action::SetLen => self.note(
                machine,
                file,
                *offset,
                file.metadata()?.len().saturating_sub(*offset),
            ),
            // Linux marks the pages clean all the same, so they may go at any time.
            Action::Sync if self.random.f64() < self.faults.failed_sync => {
                self.forget(inode(file)?)?;
                Err(io::Error::from_raw_os_error(libc::EIO))
            }
            Action::Sync => {
                if let Some(unsynced) = self.files.get_mut(&inode(file)?) {
                    unsynced.changes.retain(|change| change.number >= covered);
                }
                self.files.retain(|_, it| !it.changes.is_empty());
                Ok(())
            }
        }
    }

    fn note(
        &mut self,
        machine: &Arc<Machine>,
        file: &File,
        offset: u64,
        len: u64,
    ) -> io::Result<()> {
        let unsynced = match self.files.entry(inode(file)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Unsynced::of(file)?),
        };
        unsynced.add(machine);
        let (number, file_len) = (self.changes, file.metadata()?.len());
        let mut before = vec![0; len as usize];
        let existing = file_len.saturating_sub(offset).min(len) as usize;
        (unsynced.file).read_exact_at(&mut before[..existing], offset)?;
        unsynced.changes.push(Change {
            number,
            offset,
            before,
            file_len,
        });
        self.changes += 1;
        Ok(())
    }

    /// Loses all that is unsynced of a file, or any of its sectors and lengths.
    fn forget(&mut self, inode: Inode) -> io::Result<()> {
        let Some(Unsynced { file, changes, .. }) = self.files.remove(&inode) else {
            return Ok(());
        };
        let chance = [1.0, 0.5, 0.1][self.random.usize(..3)];
        for change in changes.into_iter().rev() {
            let (mut offset, mut rest) = (change.offset, &change.before[..]);
            while !rest.is_empty() {
                let len = rest.len().min((SECTOR - offset % SECTOR) as usize);
                if self.random.f64() < chance {
                    file.write_all_at(&rest[..len], offset)?;
                }
                (offset, rest) = (offset + len as u64, &rest[len..]);
            }
            if self.random.f64() < chance {
                file.set_len(change.file_len)?;
            }
        }
        Ok(())
    }
}

struct Unsynced {
    file: File,
    changes: Vec<Change>,
    /// Those that have made changes, or have opened it since.
    machines: Vec<Arc<Machine>>,
}

impl Unsynced {
    fn of(file: &File) -> io::Result<Self> {
        // Opened anew, because a duplicate would keep its owner's lock.
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let file = File::options().read(true).write(true).open(path)?;
        let (changes, machines) = Default::default();
        Ok(Self {
            file,
            changes,
            machines,
        })
    }

    fn is_on(&self, machine: &Arc<Machine>) -> bool {
        self.machines.iter().any(|it| Arc::ptr_eq(it, machine))
    }

    fn add(&mut self, machine: &Arc<Machine>) {
        if !self.is_on(machine) {
            self.machines.push(machine.clone());
        }
    }
}

/// What a stretch of a file held before it was changed, and how long the file was.
struct Change {
    number: u64,
    offset: u64,
    before: Vec<u8>,
    file_len: u64,
}

type Inode = (u64, u64);
/// With the number of changes by then. A sync covers only those.
type Begun = (Box<FileOperation>, u64);

fn inode(file: &File) -> io::Result<Inode> {
    file.metadata().map(|it| (it.dev(), it.ino()))
}

fn stopped() -> io::Error {
    io::Error::other("the simulated machine has stopped")
}

const SECTOR: u64 = 512;
const LONGEST_DELAY_MS: u64 = 3;
