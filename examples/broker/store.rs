//! All the logs: which core owns which, and the tasks that write them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ringwire::{CoreStopped, HandlerError, PerCore, Runtime};
use tokio::sync::Notify;
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep;

use crate::directory::Directory;
use crate::log::{Limits, Log};
use crate::message::MAX_TOPIC;
use crate::partition::{self, Partition, Queues, Wake};
use crate::queue::{Queue, QueueId};

pub const QUEUES_PER_TOPIC: u16 = 4;

#[derive(Clone)]
pub struct Store {
    /// Log `n` is on core `n`, counted modulo their number.
    partitions: PerCore<BTreeMap<usize, Partition>>,
    logs: usize,
    topics: BTreeSet<&'static str>,
}

pub struct Options {
    pub directory: PathBuf,
    pub topics: Vec<String>,
    pub flush: Flush,
    pub limits: Limits,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Flush {
    /// Acknowledge a message when it is on the disk
    Sync,
    /// Acknowledge it when the kernel has it, and sync twice a second
    Async,
}

impl Store {
    pub async fn open(runtime: &Runtime, options: Options) -> anyhow::Result<Self> {
        let mut topics = BTreeSet::new();
        for topic in options.topics {
            ensure!(
                (1..=MAX_TOPIC).contains(&topic.len()),
                "{topic:?} is empty or over {MAX_TOPIC} bytes"
            );
            topics.insert(&*topic.leak());
        }
        let directory = Directory::open(runtime, &options.directory).await?;
        let (partitions, logs) = (PerCore::new(runtime, |_| BTreeMap::new()), directory.logs);
        let this = Self {
            partitions,
            logs,
            topics,
        };
        let start = |index| {
            let (this, on, directory) = (this.clone(), runtime.clone(), directory.clone());
            runtime.spawn(index, async move || {
                let mut queues = this.queues_of(index);
                let log = Log::recover(on, directory, index, options.limits, |entry| {
                    partition::replay(&mut queues, &this.topics, entry)
                });
                log.await
                    .map(|log| this.serve(index, log, queues, options.flush))
            })
        };
        for started in Vec::from_iter((0..logs).map(start)) {
            started.await.context("recovery has panicked")??;
        }
        Ok(this)
    }

    pub fn queue(&self, topic: &str, number: u16) -> Result<QueueId, HandlerError> {
        match self.topics.get(topic) {
            Some(topic) if number < QUEUES_PER_TOPIC => Ok(QueueId { topic, number }),
            _ => Err(format!("there is no queue {number} of {topic:?} here").into()),
        }
    }

    /// Runs `work` on the core that owns a queue, after what this core has sent there before.
    pub async fn at<T: Send + 'static>(
        &self,
        queue: QueueId,
        work: impl FnOnce(&mut Partition) -> T + Send + 'static,
    ) -> Result<T, CoreStopped> {
        self.on(self.log_of(queue), work).await
    }

    /// Turns away polls, which a drain would otherwise wait for.
    pub async fn close(&self) -> Result<(), CoreStopped> {
        let close = |all: &mut BTreeMap<_, Partition>| all.values_mut().for_each(Partition::close);
        self.partitions.on_all(close).await.map(drop)
    }

    /// After [`Self::close`], waits until everything is on the disk. Returns the number of messages.
    pub async fn flush(&self) -> anyhow::Result<u64> {
        let (mut messages, mut outcome) = (0, Ok(()));
        for index in 0..self.logs {
            let receipt = self.on(index, |partition| partition.append(None)).await?;
            // One log's failure must not keep the others from their sync.
            outcome = outcome.and(receipt.await?.map(drop));
            messages += self.on(index, |partition| partition.messages()).await?;
        }
        outcome.map(|()| messages).map_err(anyhow::Error::msg)
    }

    /// This is part of the format, so it cannot be `PerCore::core_of`.
    fn log_of(&self, queue: QueueId) -> usize {
        (crc32fast::hash(queue.topic.as_bytes()) as usize + usize::from(queue.number)) % self.logs
    }

    fn queues_of(&self, log: usize) -> Queues {
        let of_topic = |&topic| (0..QUEUES_PER_TOPIC).map(move |number| QueueId { topic, number });
        let ids = self
            .topics
            .iter()
            .flat_map(of_topic)
            .filter(|id| self.log_of(*id) == log);
        ids.map(|id| (id, Queue::default())).collect()
    }

    async fn on<T: Send + 'static>(
        &self,
        log: usize,
        work: impl FnOnce(&mut Partition) -> T + Send + 'static,
    ) -> Result<T, CoreStopped> {
        self.partitions
            .on(log, move |all| work(all.get_mut(&log).expect(OWNED)))
            .await
    }

    fn with<T>(&self, log: usize, work: impl FnOnce(&mut Partition) -> T) -> T {
        self.partitions
            .with(|all| work(all.get_mut(&log).expect(OWNED)))
    }

    /// Runs on the log's core, and leaves a task there.
    fn serve(self, index: usize, log: Rc<Log>, queues: Queues, flush: Flush) {
        let wake = Rc::new(Wake::default());
        let partition = Partition::new(log.clone(), queues, flush == Flush::Sync, wake.clone());
        self.partitions.with(|all| all.insert(index, partition));
        spawn_local(async move {
            let tick = async {
                loop {
                    sleep(TICK).await;
                    self.with(index, Partition::tick);
                }
            };
            let answer_polls = async {
                loop {
                    wake.answerer.notified().await;
                    while self.with(index, Partition::answer_some_polls) {
                        yield_now().await;
                    }
                }
            };
            tokio::join!(
                self.write_batches(index, &log, &wake.writer),
                answer_polls,
                sync_regularly(&log),
                tick
            )
        });
    }

    async fn write_batches(&self, index: usize, log: &Log, has_work: &Notify) {
        let mut is_failing = false;
        loop {
            has_work.notified().await;
            let mut batch = self.with(index, Partition::take_batch);
            let is_empty = batch.bytes.is_empty();
            let result = log.append(mem::take(&mut batch.bytes), batch.syncs).await;
            match &result {
                Err(error) if !is_failing => {
                    is_failing = true;
                    tracing::error!("log {index} refuses messages: {error}");
                }
                // To write nothing succeeds on a full disk too.
                Ok(()) if is_failing && !is_empty => {
                    is_failing = false;
                    tracing::info!("log {index} takes messages again");
                }
                _ => {}
            }
            self.with(index, |partition| partition.conclude(batch, &result));
        }
    }
}

/// With nothing unsynced, as under `--flush sync`, this does not touch the disk.
async fn sync_regularly(log: &Log) {
    loop {
        sleep(TICK).await;
        if let Err(error) = log.sync().await {
            return tracing::error!(
                "a sync has failed, and may have lost the latest messages: {error}"
            );
        }
    }
}

const TICK: Duration = Duration::from_millis(500);
const OWNED: &str = "each log is on its core from the start";
