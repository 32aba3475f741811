//! The raw figures, which are kept between runs.

use std::collections::BTreeMap;
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::load::Tally;
use crate::peer::Peer;
use crate::workload::Workload;

/// By workload, then by peer.
#[derive(Default, Deserialize, Serialize)]
pub struct Results(BTreeMap<String, BTreeMap<String, Series>>);

/// What one peer did under one workload.
#[derive(Default, Deserialize, Serialize)]
pub struct Series {
    /// The machine and the versions.
    pub setting: String,
    pub rounds: Vec<Round>,
    pub resident_mib: Option<f64>,
    /// Whether a JVM was still getting faster when its time to warm up ran out.
    pub unsettled: bool,
    pub error: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Round {
    #[serde(flatten)]
    pub tally: Tally,
    /// For each request that was answered with success.
    pub cpu_us: f64,
    /// The same for the baseline, in the same round.
    pub baseline_cpu_us: Option<f64>,
}

impl Results {
    pub fn load() -> Result<Self> {
        match fs::read(PATH) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => serde_json::from_slice(&bytes?).context(PATH),
        }
    }

    pub fn save(&self) -> Result<()> {
        fs::write(PATH, serde_json::to_vec_pretty(self)?).context(PATH)
    }

    pub fn get(&self, workload: &Workload, peer: &Peer) -> Option<&Series> {
        self.0.get(workload.name)?.get(peer.name)
    }

    pub fn insert(&mut self, workload: &Workload, peer: &Peer, series: Series) {
        let peers = self.0.entry(workload.name.into()).or_default();
        peers.insert(peer.name.into(), series);
    }
}

impl Series {
    pub fn cpu_us(&self) -> Option<f64> {
        median(self.rounds.iter().map(|round| round.cpu_us))
    }

    /// CPU per request as a multiple of the baseline's.
    pub fn ratio(&self) -> Option<f64> {
        let ratio = |round: &Round| Some(round.cpu_us / round.baseline_cpu_us?);
        median(self.rounds.iter().filter_map(ratio))
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

const PATH: &str = "target/compare/results.json";
