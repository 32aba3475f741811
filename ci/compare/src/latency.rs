//! Latency at a fixed rate, as `ringwire bench` measures it.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::peer::CERTIFICATE;
use crate::process::Cpus;
use crate::results::Latency;
use crate::workload::{EXT_FIELDS, Kind, READ_FILE, Workload};

pub fn measure(
    workload: &Workload,
    rate: u32,
    length: Duration,
    port: u16,
    cpus: Cpus,
) -> Result<Latency> {
    let Workload {
        kind,
        connections,
        depth,
        body,
        ..
    } = *workload;
    let echo = format!("rocketmq://127.0.0.1:{port} --size {body}");
    let request = match kind {
        Kind::Echo | Kind::Fields => format!("{echo} --header binary"),
        Kind::Json => format!("{echo} --header json"),
        Kind::Tls => format!("{echo} --header binary --tls-ca {CERTIFICATE}"),
        Kind::File => {
            format!("rocketmq://127.0.0.1:{port} --header binary --code {READ_FILE} --body {body}")
        }
        Kind::Dubbo => format!("dubbo://127.0.0.1:{port}/ringwire.Echo --size {body}"),
    };
    let load = format!(
        "--connections {connections} --depth {depth} --rate {rate} --duration {}ms \
         --warmup 150ms --busy-poll 1ms --json",
        length.as_millis()
    );

    let mut bench = cpus.for_generator(workload);
    bench.arg(env::var("RINGWIRE")?).arg("bench");
    bench.args(request.split(' ')).args(load.split(' '));
    if matches!(kind, Kind::Json | Kind::Fields) {
        bench.args(EXT_FIELDS.map(|(key, value)| format!("--ext={key}={value}")));
    }
    let output = bench.output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let report: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("ringwire bench: {}", complaint.trim()))?;

    let figure = |path| {
        let figure = report.pointer(path).and_then(Value::as_f64);
        figure.with_context(|| format!("ringwire bench reported no {path}"))
    };
    ensure!(figure("/ok")? > 0.0, "no call succeeded at a fixed rate");
    Ok(Latency {
        p50_us: figure("/latency_us/p50")?,
        p99_us: figure("/latency_us/p99")?,
        p999_us: figure("/latency_us/p999")?,
        lost: (figure("/scheduled")? - figure("/ok")?) as u64,
    })
}
