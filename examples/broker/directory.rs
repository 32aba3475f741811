//! The data directory: who has it, which format it is in, and how many logs it holds.
//!
//! ```text
//! format                          "format 1", "logs 2" and "salt 4711", a line each
//! log-0/00000000000000000000      a segment, named for its position in the log
//! ```

use std::fs::TryLockError;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use ringwire::{File, Runtime};

#[derive(Clone)]
pub struct Directory {
    path: PathBuf,
    /// One for each core that the first broker had. Later ones share them out among their own.
    pub logs: usize,
    pub salt: u32,
    /// Locked for as long as any clone of this lives, and no longer than the process.
    _format: File,
}

impl Directory {
    pub async fn open(runtime: &Runtime, path: &Path) -> anyhow::Result<Self> {
        let name = path.join("format");
        let format = File::open_or_create(runtime, &name).await?;
        match format.as_std().try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another broker is using {path:?}"),
            locked => locked.with_context(|| format!("cannot lock {name:?}"))?,
        }
        let text = format.read_at(0, 4096).await;
        let text = text.with_context(|| format!("cannot read {name:?}"))?;
        let text = String::from_utf8_lossy(&text).to_lowercase();
        let (logs, salt) = match parse(text.trim_matches(['\u{feff}', '\0']))
            .with_context(|| format!("cannot use {name:?}"))?
        {
            Some(settings) => settings,
            None if path.join("log-0").exists() => {
                bail!("{name:?} must give the format, the number of logs and the salt")
            }
            // It is new, or the first start has died while it wrote this.
            None => {
                let (logs, salt) = (runtime.cores(), fastrand::u32(..));
                format.set_len(0).await?;
                format
                    .write_at(0, format!("format {FORMAT}\nlogs {logs}\nsalt {salt}\n"))
                    .await
                    .with_context(|| format!("cannot write {name:?}"))?;
                (logs, salt)
            }
        };
        (format.sync_data().await).with_context(|| format!("cannot sync {name:?}"))?;
        ensure!(
            !path.join(format!("log-{logs}")).exists(),
            "{name:?} names too few logs"
        );
        let this = Self {
            path: path.into(),
            logs,
            salt,
            _format: format,
        };
        this.create_logs(runtime).await?;
        Ok(this)
    }

    /// All logs exist before any is written, so one that is missing later has been lost.
    async fn create_logs(&self, runtime: &Runtime) -> anyhow::Result<()> {
        let first = |log| self.segment(log, start_of(log));
        let is_used = (0..self.logs).any(|log| first(log).metadata().is_ok_and(|it| it.len() > 0));
        for log in 0..self.logs {
            if self.segments(log)?.is_empty() {
                ensure!(!is_used, "{:?} is missing", first(log));
                File::open_or_create(runtime, first(log)).await?;
            }
        }
        Ok(())
    }

    pub fn segment(&self, log: usize, position: u64) -> PathBuf {
        self.path.join(format!("log-{log}/{position:020}"))
    }

    /// The positions of a log's segments, in order. This blocks, which only a start can afford.
    pub fn segments(&self, log: usize) -> anyhow::Result<Vec<u64>> {
        let (path, mut positions) = (self.path.join(format!("log-{log}")), Vec::new());
        if path.exists() {
            for file in path
                .read_dir()
                .with_context(|| format!("cannot list {path:?}"))?
            {
                positions.extend(
                    file?
                        .file_name()
                        .to_str()
                        .and_then(|name| name.parse::<u64>().ok()),
                );
            }
        }
        positions.sort_unstable();
        Ok(positions)
    }
}

/// Message ids are made of positions, so no two logs have any in common.
pub fn start_of(log: usize) -> u64 {
    (log as u64) << 48
}

/// The number of logs and the salt.
fn parse(text: &str) -> anyhow::Result<Option<(usize, u32)>> {
    Ok(match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["format", FORMAT, "logs", logs, "salt", salt] => {
            let logs = logs.parse().ok().filter(|logs| (1..=4096).contains(logs));
            logs.zip(salt.parse().ok())
        }
        ["format", other, ..] if other != FORMAT => {
            bail!("the directory is in format {other:?}, and this broker reads only {FORMAT}")
        }
        _ => None,
    })
}

const FORMAT: &str = "1";
