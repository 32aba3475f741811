//! A disk that takes its time, fails by chance, and forgets what was not synced.
//!
//! Its files are real ones, so that they can be listed and sent as bodies. Each change is made at
//! once and noted, a sync only discards the notes, and a power cut plays some of them backwards.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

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
    opened: Arc<Mutex<Vec<Opened>>>,
}

impl SimulatedDisk {
    pub(crate) fn new(seed: u64, machine: Arc<Machine>) -> Self {
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            files: BTreeMap::new(),
            changes: 0,
            last_opened: BTreeMap::new(),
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
        let (inode, file) = (inode(file)?, Arc::downgrade(file));
        lock(&self.state).last_opened.insert(inode, file.clone());
        lock(&self.opened).push((inode, file));
        Ok(())
    }

    pub(crate) fn start(&self, operation: Box<FileOperation>) {
        let mut state = lock(&self.state);
        // A sync covers only what had been written when it began.
        let (this, covered) = (self.clone(), state.changes);
        let delay = Duration::from_millis(state.random.u64(..=LONGEST_DELAY_MS));
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let verdict =
                (this.check()).and_then(|()| lock(&this.state).prepare(&operation, covered));
            match (verdict, &operation.action) {
                (Err(error), _) => operation.finish(Err(error)),
                (Ok(()), Action::Sync) => operation.finish(Ok(Bytes::new())),
                (Ok(()), _) => operation.run(),
            }
        });
    }

    pub(crate) fn free_locks(&self) {
        let files = lock(&self.opened);
        let open = files.iter().filter_map(|(_, file)| file.upgrade());
        open.for_each(|file| _ = file.unlock());
    }

    /// Damages what is unsynced of the files that this runtime was the last to open.
    pub(crate) fn lose_unsynced(&self) -> io::Result<()> {
        let state = &mut *lock(&self.state);
        for (inode, file) in lock(&self.opened).iter() {
            if state.last_opened[inode].ptr_eq(file) {
                state.forget(*inode)?;
            }
        }
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        match self.machine.has_stopped() {
            true => Err(io::Error::other("the simulated machine has stopped")),
            false => Ok(()),
        }
    }

    fn on(state: Arc<Mutex<State>>, machine: Arc<Machine>) -> Self {
        let opened = Arc::default();
        Self {
            state,
            machine,
            opened,
        }
    }
}

struct State {
    random: fastrand::Rng,
    faults: Faults,
    files: BTreeMap<Inode, Unsynced>,
    /// How many there have been, which numbers them.
    changes: u64,
    /// A deleted file's number may be given to another runtime's new one.
    last_opened: BTreeMap<Inode, Weak<File>>,
}

impl State {
    /// Does all that the simulation adds to an operation, or says how that fails.
    fn prepare(&mut self, operation: &FileOperation, covered: u64) -> io::Result<()> {
        let FileOperation { file, offset, .. } = operation;
        let is_full = self.random.f64() < self.faults.disk_full;
        let full = || Err(io::Error::from_raw_os_error(libc::ENOSPC));
        match &operation.action {
            Action::Read(..) => Ok(()),
            Action::Write(bytes) if is_full => {
                let part = &bytes[..self.random.usize(..bytes.len())];
                self.note(file, *offset, part.len() as u64)?;
                file.write_all_at(part, *offset).and(full())
            }
            Action::Write(bytes) => self.note(file, *offset, bytes.len() as u64),
            Action::Allocate(_) if is_full => full(),
            Action::Allocate(_) => self.note(file, *offset, 0),
            Action::SetLen => self.note(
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

    fn note(&mut self, file: &File, offset: u64, len: u64) -> io::Result<()> {
        let unsynced = match self.files.entry(inode(file)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Unsynced::of(file)?),
        };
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
        let Some(Unsynced { file, changes }) = self.files.remove(&inode) else {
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
}

impl Unsynced {
    fn of(file: &File) -> io::Result<Self> {
        // Opened anew, because a duplicate would keep its owner's lock.
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let file = File::options().read(true).write(true).open(path)?;
        let changes = Vec::new();
        Ok(Self { file, changes })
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
type Opened = (Inode, Weak<File>);

fn inode(file: &File) -> io::Result<Inode> {
    file.metadata().map(|it| (it.dev(), it.ino()))
}

const SECTOR: u64 = 512;
const LONGEST_DELAY_MS: u64 = 3;
