//! `ringwire call --heart`: asks whether an Otter node or manager is alive.

use std::time::{Duration, Instant};

use ringwire::Runtime;
use ringwire::dubbo::Dubbo;
use ringwire::otter::{Carrier, Client, Heart};
use ringwire::rocketmq::RocketMq;
use serde_json::json;

use crate::target::{Dial, Scheme, Url};
use crate::text;

pub fn send(url: &Url, dial: &Dial, runtime: &Runtime, json: bool) -> anyhow::Result<()> {
    let outcome = match url.scheme {
        Scheme::Dubbo => echo::<Dubbo>(&format!("{url}?{}", url.query), url, dial, runtime),
        Scheme::RocketMq => echo::<RocketMq>(&url.hosts, url, dial, runtime),
    };
    let millis = outcome.map(|time| time.as_secs_f64() * 1e3);
    match &millis {
        Ok(millis) if json => text::emit(text::json(json!({ "echoed_in_ms": millis })))?,
        Ok(millis) => text::emit(format!("the heart event came back in {millis:.1} ms\n"))?,
        Err(error) if json => text::emit(text::json(json!({ "error": error.to_string() })))?,
        Err(_) => {}
    }
    millis.map(drop)
}

/// The time includes connecting.
fn echo<C: Carrier>(
    target: &str,
    url: &Url,
    dial: &Dial,
    runtime: &Runtime,
) -> anyhow::Result<Duration> {
    let settings = dial.settings(url);
    let timeout = settings.calls.timeout;
    let client = Client::<C>::client_builder().runtime(runtime);
    let client = Client::with_client(client.configure(|all| *all = settings), target)?;
    let started = Instant::now();
    let reply = client.call(&Heart::default()).timeout(timeout).wait()?;
    anyhow::ensure!(reply == Heart::default(), "the reply is no heart event");
    Ok(started.elapsed())
}
