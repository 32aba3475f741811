//! The measuring half of ci/compare.sh, which builds the peers and documents the settings.

mod conduct;
mod floor;
mod load;
mod peer;
mod process;
mod report;
mod results;
mod workload;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::results::Results;
use crate::workload::Workload;

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let Err(error) = run(&Vec::from_iter(arguments.iter().map(String::as_str))) {
        eprintln!("{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(arguments: &[&str]) -> Result<()> {
    match *arguments {
        ["measure"] => conduct::run(&mut Results::load()?),
        ["report"] => report::write(&Results::load()?),
        ["floor", port] => floor::serve(port.parse()?),
        ["load", peer, workload, port] => {
            let peer = peer::ALL.iter().find(|known| known.name == peer);
            let workload = Workload::named(workload).context("no such workload")?;
            load::run(peer.context("no such peer")?.share(workload), port.parse()?)
        }
        _ => bail!("expected measure, report, floor PORT or load PEER WORKLOAD PORT"),
    }
}
