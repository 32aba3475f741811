//! The `ringwire` command, an ordinary user of the library's public API.

mod flags;
mod process;
mod serve;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Serve, call and measure RocketMQ and Dubbo endpoints, on io_uring
#[derive(Parser)]
#[command(name = "ringwire", version)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    /// Log more to stderr; repeat for more still. RUST_LOG works too
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Action {
    Serve(serve::Serve),
}

fn main() -> ExitCode {
    let Cli { action, verbose } = Cli::parse();
    log_to_stderr(verbose);
    let outcome = match action {
        Action::Serve(serve) => serve.run(),
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    match error.downcast_ref() {
        Some(ringwire::Error::Config(_)) => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}

fn log_to_stderr(verbose: u8) {
    let level = match verbose {
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        2 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let filter = EnvFilter::builder().with_default_directive(level.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
}
